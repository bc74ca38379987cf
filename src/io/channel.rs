//! What a stream's two halves and its operations share: the descriptor, and the state of each direction.
//!
//! The descriptor closes when the last of them lets go, so it is never closed under an operation.

use super::inbound::Inbound;
use super::outbound::Outbound;
use super::passed_fds::PassedFds;
use super::{Descriptor, Reader, Writer};
use crate::io_loop::LoopBinding;
use crate::ring::{Buf, Transfers};
use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

/// Transfers of this size or more are made by a direct system call, which cannot block: the call costs less than the
/// copy that it saves, and the bytes stay in cache.
pub(super) const BULK: usize = 12 * 1024;
/// What such a transfer takes from the task's budget.
pub(super) const BULK_COST: u32 = 32;

pub(super) struct Channel {
    pub(super) fd: Descriptor,
    pub(super) binding: LoopBinding,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    extras: OnceCell<Box<Extras>>,
}

/// State that only the streams which use it pay for.
pub(super) struct Extras {
    limits: Cell<Limits>,
    pub(super) fds: RefCell<PassedFds>,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) line: usize,
    pub(crate) high_water: usize,
    pub(crate) queue: usize,
}

const DEFAULT_LIMITS: Limits = Limits { line: 128 * 1024, high_water: 64 * 1024, queue: 8 << 20 };

impl Channel {
    #[inline]
    pub(super) fn limits(&self) -> Limits {
        self.extras.get().map_or(DEFAULT_LIMITS, |extras| extras.limits.get())
    }

    pub(super) fn set_limits(&self, limits: Limits) {
        self.extras().limits.set(limits);
    }

    pub(super) fn extras(&self) -> &Extras {
        self.extras.get_or_init(|| Box::new(Extras { limits: Cell::new(DEFAULT_LIMITS), fds: RefCell::default() }))
    }
}

/// The two halves of a stream. One that the descriptor does not support is simply dropped.
pub(crate) fn open(fd: Descriptor, binding: LoopBinding) -> (Reader, Writer) {
    let channel = Rc::new(Channel {
        fd,
        binding,
        inbound: Inbound::default(),
        outbound: Outbound::default(),
        extras: OnceCell::new(),
    });
    (Reader::new(channel.clone()), Writer::new(channel))
}

/// Sends what is queued and ends the receive. Returns the descriptor and the bytes that arrived but were not read.
pub(crate) async fn into_fd(mut reader: Reader, mut writer: Writer) -> io::Result<(OwnedFd, Vec<u8>)> {
    poll_fn(|cx| writer.poll_flush(cx)).await?;
    let unread = reader.stop_and_take_unread();
    let channel = reader.channel().clone();
    drop((reader, writer));
    let fd = match Rc::try_unwrap(channel) {
        Ok(channel) => channel.fd.into_owned()?,
        // A cancelled poll or this turn's list of senders has yet to let go. Neither touches the socket again.
        Err(shared) => shared.as_fd().try_clone_to_owned()?,
    };
    Ok((fd, unread))
}

impl AsFd for Channel {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Transfers for Channel {
    fn received(&self, result: io::Result<Buf>, last: bool) {
        self.on_received(result, last);
    }

    fn received_fds(&self, passed: crate::sys::message::Passed) {
        self.keep_fds(passed);
    }

    fn sent(self: Rc<Self>, buf: Buf, result: io::Result<usize>) {
        self.on_sent(buf, result);
    }
}

/// An OS error's number, which is all that a stream needs to keep of it.
pub(super) fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}
