//! Moving bytes from socket to socket through a pipe, without copying them.
//!
//! 1. The ring's own splice runs on worker threads, so these are direct calls, on non-blocking sockets only.
//! 2. A loop has one pipe, which is empty between calls: what the writer's socket does not take goes to its queue.

use super::stream::route::{self, SPLICE_CHUNK, StreamKind};
use super::{Reader, Writer};
use crate::buf::Buf;
use crate::io_loop::{Handle, budget};
use crate::ring::OpKind;
use crate::sys::fd;
use crate::sys::transfer::{self, Target};
use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// A pipe holds one fragment for each page of its size, however small the fragment.
const PIPE_SIZE: libc::c_int = 256 * 1024;

#[derive(Default)]
struct LoopPipe(OnceCell<(OwnedFd, OwnedFd)>);

impl LoopPipe {
    fn ends(&self) -> Option<&(OwnedFd, OwnedFd)> {
        self.0.get().or_else(|| {
            let ends = fd::pipe().ok()?;
            // A user who is over the limit for pipes keeps the default size, which works too.
            _ = fd::set_pipe_size(ends.0.as_fd(), PIPE_SIZE);
            Some(self.0.get_or_init(|| ends))
        })
    }
}

/// Remembers whether the two streams of one copy can be spliced.
#[derive(Default)]
pub(super) struct Splicer {
    suitable: Option<bool>,
}

impl Splicer {
    /// Moves some bytes to a writer with nothing queued. `None` leaves it to an ordinary read.
    #[inline]
    pub(super) fn splice(&mut self, from: &Reader, to: &Writer) -> Option<usize> {
        if !from.stream.favours_splice() || !from.buffered().is_empty() || budget::is_spent() {
            return None;
        }
        let is_to_socket = matches!(to.stream.kind, StreamKind::Tcp | StreamKind::Unix);
        let suitable = || is_to_socket && fd::is_nonblocking(from.as_fd()) && fd::is_nonblocking(to.as_fd());
        if !*self.suitable.get_or_insert_with(suitable) {
            return None;
        }
        to.stream.check_writable().ok()?;
        through_pipe(from.stream.binding().check().ok()?, from, to)
    }
}

fn through_pipe(handle: &Handle, from: &Reader, to: &Writer) -> Option<usize> {
    let (ring, pipe) = (handle.ring(), handle.local(LoopPipe::default));
    let ((outlet, inlet), asked) = (pipe.ends()?, ring.direct_len(SPLICE_CHUNK));
    let count = match ring.direct(OpKind::Recv, || transfer::splice(from.as_fd(), inlet.as_fd(), asked)) {
        // Urgent data stops a splice just as the end or an empty socket does. A read tells them apart.
        Ok(0) => return None,
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => return None,
        result => from.stream.on_read_directly(result, asked, false)?,
    };
    budget::charge(route::SPLICE_COST);
    let len = ring.direct_len(count);
    let splice = || transfer::without_sigpipe(len, || transfer::splice(outlet.as_fd(), to.as_fd(), len));
    let sent = ring.direct(OpKind::Send, splice).inspect_err(|error| to.note_direct_error(error)).unwrap_or(0);
    if let left @ 1.. = count - sent {
        let mut rest = Buf::aligned_with_room(left);
        let read = rest.append_with(left, |vec| transfer::read(outlet.as_fd(), Target::Spare(vec, left)));
        assert_eq!(read.ok(), Some(left), "a pipe gives back what was put into it");
        // A failure stays with the writer, and the copy meets it in its next flush.
        _ = to.stream.check_writable().and_then(|()| to.stream.send_buf(rest));
    }
    Some(count)
}
