//! A file's descriptor: what kind of thing it is open on, and how to close it without holding up the loop.

use crate::io_loop::{Handle, Op};
use crate::sys::file::{Statx, cached_stat};
use std::fs;
use std::io::{IsTerminal, Seek};
use std::ops::Deref;
use std::os::fd::AsFd;

/// Decides the route of each call. The ring first tries a transfer on the loop's thread, and trusts a poll to say when
/// to try again, so it gets only the kinds for which both are known to be safe.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// On a local file system, or a block device. It goes through the ring, at explicit offsets.
    Local,
    /// Any other file that can seek: on FUSE or NFS, say, or in `/proc`. Threads make std's calls on it.
    Foreign,
    /// As `Foreign`, but it cannot seek.
    ForeignStream,
    /// A pipe, a socket, or something like an eventfd.
    Pipe,
    Terminal,
    /// Any other character device.
    Device,
}

impl Kind {
    pub(super) fn of(mut file: &fs::File) -> Kind {
        // If this fails, so will the read or write, with the same error.
        let Ok(stat) = cached_stat(file.as_fd()) else { return Kind::Foreign };
        match stat.file_type() {
            _ if is_local_file(&stat) => Kind::Local,
            libc::S_IFBLK => Kind::Local,
            libc::S_IFREG | libc::S_IFDIR if file.stream_position().is_ok() => Kind::Foreign,
            libc::S_IFREG | libc::S_IFDIR => Kind::ForeignStream,
            libc::S_IFCHR if file.is_terminal() => Kind::Terminal,
            libc::S_IFCHR => Kind::Device,
            _ => Kind::Pipe,
        }
    }

    /// Whether its bytes can be read only once, and have nothing to do with those written.
    #[inline]
    pub(super) fn is_stream(self) -> bool {
        !matches!(self, Kind::Local | Kind::Foreign)
    }
}

pub(super) fn is_local_file(stat: &Statx) -> bool {
    matches!(stat.file_type(), libc::S_IFREG | libc::S_IFDIR) && stat.is_local()
}

/// Whether a close is known not to wait. One may for a server, for a device to drain, or to free a deleted file.
pub(super) fn closes_at_once(file: &fs::File) -> bool {
    cached_stat(file.as_fd()).is_ok_and(|stat| match stat.file_type() {
        libc::S_IFREG | libc::S_IFDIR => stat.is_local() && stat.links > 0,
        file_type => !matches!(file_type, libc::S_IFCHR | libc::S_IFBLK),
    })
}

/// An open file that, if dropped on a running loop, leaves a close that may wait to a thread.
pub(super) struct Descriptor(Option<fs::File>);

impl Descriptor {
    pub(super) fn new(file: impl Into<fs::File>) -> Descriptor {
        Descriptor(Some(file.into()))
    }

    pub(super) fn into_std(mut self) -> fs::File {
        self.0.take().expect("only this and the destructor take it")
    }
}

impl Deref for Descriptor {
    type Target = fs::File;

    #[inline]
    fn deref(&self) -> &fs::File {
        self.0.as_ref().expect("it is taken only on the way out")
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Some(file) = self.0.take()
            && let Some(handle) = Handle::try_current()
            && !closes_at_once(&file)
        {
            drop_on_thread(&handle, file);
        }
    }
}

/// For a value whose destructor may take long.
pub(super) fn drop_on_thread(handle: &Handle, value: impl Send + 'static) {
    let job = move || {
        drop(value);
        Ok(())
    };
    Op::clean_up(handle, "a blocking job", job).then(drop);
}
