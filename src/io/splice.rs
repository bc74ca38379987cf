//! Moving bytes from socket to socket through a pipe, without copying them.
//!
//! 1. The ring's own splice runs on worker threads, so these are direct calls, on non-blocking sockets only.
//! 2. A loop has one pipe, which is empty between calls: what the writer's socket does not take goes to its queue.

use super::channel::{BULK_COST, Channel};
use super::{Descriptor, Reader, Writer};
use crate::io_loop::{Handle, Service, budget};
use crate::ring::{Buf, OpKind};
use crate::sys::fd;
use crate::sys::transfer::{self, Target};
use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

/// The most that one splice takes, which bounds what can end up in the writer's queue.
const CHUNK: usize = 128 * 1024;
/// A pipe holds one fragment for each page of its size, however small the fragment.
const PIPE_SIZE: libc::c_int = 256 * 1024;

#[derive(Default)]
struct LoopPipe(OnceCell<(OwnedFd, OwnedFd)>);

impl Service for LoopPipe {}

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
        if !from.channel().expects_bulk() || !from.buffered().is_empty() || budget::is_spent() {
            return None;
        }
        let (from, to) = (from.channel(), to.channel());
        let are_sockets = matches!(from.fd, Descriptor::Socket(_)) && to.fd.is_socket();
        let suitable = || are_sockets && fd::is_nonblocking(from.as_fd()) && fd::is_nonblocking(to.as_fd());
        if !*self.suitable.get_or_insert_with(suitable) {
            return None;
        }
        from.binding.check().ok()?;
        through_pipe(to.check_writable().ok()?, from, to)
    }
}

fn through_pipe(handle: &Handle, from: &Channel, to: &Rc<Channel>) -> Option<usize> {
    let (ring, pipe) = (handle.ring(), handle.service(LoopPipe::default));
    let (outlet, inlet) = pipe.ends()?;
    let count =
        match ring.direct(OpKind::Recv, || transfer::splice(from.as_fd(), inlet.as_fd(), ring.direct_len(CHUNK))) {
            // Urgent data stops a splice just as the end does, in either of two ways. A read tells them apart.
            Ok(0) => return None,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && from.may_have_urgent_data() => return None,
            Ok(count) => count,
            Err(error) => {
                from.on_read_failed(&error);
                return None;
            }
        };
    from.on_read_directly(handle, count, CHUNK);
    budget::charge(BULK_COST / 4);
    let len = ring.direct_len(count);
    let splice = || transfer::without_sigpipe(len, || transfer::splice(outlet.as_fd(), to.as_fd(), len));
    // If the connection has failed, the send of the rest says so.
    let left = count - ring.direct(OpKind::Send, splice).unwrap_or(0);
    if left > 0 {
        let mut rest = Buf::aligned_with_room(left);
        let read = rest.append_with(left, |vec| transfer::read(outlet.as_fd(), Target::Spare(vec, left)));
        assert_eq!(read.ok(), Some(left), "a pipe gives back what was put into it");
        to.push_buf(handle, rest);
    }
    Some(count)
}
