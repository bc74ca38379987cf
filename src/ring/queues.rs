//! The submission and completion queues. Nothing above them knows whether the kernel or the stand-in is behind them.

#[cfg(any(feature = "fallback", feature = "testing"))]
use super::emulated::Emulator;
use super::hook::Hook;
use super::uring::Uring;
use super::{Backend, Wait};
use io_uring::{squeue, types::BufRingEntry};
use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::time::Duration;

/// A batch is whole with this many completions besides those of the entries that go with the enter. More would
/// outrun the receive buffers that the pool offers at first.
pub(super) const BATCH: u32 = 32;

/// One completion, copied out of the queue.
#[derive(Clone, Copy)]
pub(super) struct Cqe {
    pub(super) user_data: u64,
    pub(super) result: i32,
    pub(super) flags: u32,
}

/// Who takes the entries. Both have the same methods.
#[allow(clippy::large_enum_variant, reason = "there is one for each loop, and the ring is the usual one")]
pub(super) enum Server {
    Uring(Uring),
    #[cfg(any(feature = "fallback", feature = "testing"))]
    Emulated(Box<Emulator>),
}

macro_rules! on_either {
    ($server:expr, $name:ident => $call:expr) => {
        match $server {
            Server::Uring($name) => $call,
            #[cfg(any(feature = "fallback", feature = "testing"))]
            Server::Emulated($name) => $call,
        }
    };
}

pub(super) struct Queues {
    server: Server,
    pub(super) enters: u64,
    pub(super) hook: Hook,
}

impl Queues {
    pub(super) fn new(server: Server) -> Queues {
        Queues { server, enters: 0, hook: Hook::default() }
    }

    pub(super) fn backend(&self) -> Backend {
        if matches!(self.server, Server::Uring(_)) { Backend::IoUring } else { Backend::Emulated }
    }

    #[cfg(feature = "testing")]
    pub(super) fn emulator(&mut self) -> Option<&mut Emulator> {
        if let Server::Emulated(emulator) = &mut self.server { Some(emulator) } else { None }
    }

    /// Becomes readable when there is something to reap, or for an enter to find.
    pub(super) fn descriptor(&self) -> RawFd {
        on_either!(&self.server, server => server.descriptor())
    }

    /// Lets receives on `group` take their buffers from `entries`.
    ///
    /// # Safety
    ///
    /// `entries` must be a page-aligned ring of `count` entries, a power of two, that only this thread writes to, and
    /// that stays mapped while a receive on `group` is in flight.
    pub(super) unsafe fn register_buffers(
        &mut self,
        entries: NonNull<BufRingEntry>,
        count: u16,
        group: u16,
    ) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { on_either!(&mut self.server, server => server.register_buffers(entries, count, group)) }
    }

    /// Queues `entry`, and returns false if it had to go to the backlog.
    ///
    /// # Safety
    ///
    /// The memory and descriptors that the entry names must stay valid until its final completion.
    #[inline]
    pub(super) unsafe fn push(&mut self, entry: squeue::Entry) -> bool {
        // SAFETY: the caller's promise.
        unsafe { on_either!(&mut self.server, server => server.push(entry)) }
    }

    pub(super) fn has_room_for(&mut self, count: usize) -> bool {
        on_either!(&mut self.server, server => server.has_room_for(count))
    }

    /// Whether there are entries to submit, or may be completions that only an enter will post.
    #[inline]
    pub(super) fn needs_enter(&mut self) -> bool {
        on_either!(&mut self.server, server => server.needs_enter())
    }

    pub(super) fn has_entries(&mut self) -> bool {
        on_either!(&mut self.server, server => server.has_entries())
    }

    #[inline]
    pub(super) fn has_completions(&mut self) -> bool {
        on_either!(&mut self.server, server => server.has_completions())
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Cqe> {
        on_either!(&mut self.server, server => server.pop())
    }

    /// Submits what it can and waits. Passing errors count as success: the caller looks at the queue and the clock.
    pub(super) fn enter(&mut self, wait: Wait) -> io::Result<()> {
        while on_either!(&mut self.server, server => server.has_backlog()) {
            if self.enter_once(Wait::No)? == 0 {
                return Ok(());
            }
        }
        self.enter_once(wait).map(drop)
    }

    /// Returns how many entries were taken.
    #[inline]
    fn enter_once(&mut self, wait: Wait) -> io::Result<usize> {
        self.enters += 1;
        let result = match self.hook.enter_error() {
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => on_either!(&mut self.server, server => server.enter(wait)),
        };
        result.or_else(|error| self.ride_out(error, wait))
    }

    /// Gives zero for an error that will pass.
    fn ride_out(&mut self, error: io::Error, wait: Wait) -> io::Result<usize> {
        match error.raw_os_error() {
            Some(libc::ETIME | libc::EINTR) => Ok(0),
            Some(libc::EAGAIN | libc::EBUSY | libc::ENOMEM) => {
                // The kernel is short of memory. With nothing to reap, an immediate retry would only spin.
                if !matches!(wait, Wait::No) && !self.has_completions() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Ok(0)
            }
            _ => Err(error),
        }
    }
}
