//! Receiving a UDP socket's datagrams before they are asked for, many for one system call.
//!
//! 1. Nobody receives from the socket directly unless this is `Idle` and holds nothing, so datagrams keep their order.
//! 2. The kernel gives a socket's pending error, such as a refusal, to the next send or receive, ahead of any datagram.
//!    A receive in the ring takes it as well, so every such call asks here first.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle` | A caller has to wait, and the policy chooses the ring | `InRing` |
//! | `InRing` | A datagram after which the policy wants no more | `Cancelled` |
//! | `InRing`, `Cancelled` | The last completion | `Idle` |

use super::held::Held;
use crate::io::Waiters;
use crate::io_loop::{Handle, LoopError};
use crate::ring::{DatagramSink, OpId};
use crate::sys::message::Datagram;
use crate::sys::socket::{option, peer_addr};
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

/// From this size, the second copy that reading ahead makes costs more than the system call that it saves.
const LARGE: usize = 16 * 1024;
/// A socket stops reading ahead once it holds this much.
const MOST_HELD: usize = 256 * 1024;

/// What a socket that reads ahead last got.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Seen {
    Nothing,
    /// A datagram of this size.
    Datagram(usize),
    /// A receive in the ring ended with nothing, as when other sockets had taken every buffer.
    Setback,
}

/// Whether a socket that reads ahead, and holds `held` bytes, should have the ring receive its next datagram.
#[inline]
fn receives_in_ring(seen: Seen, held: usize) -> bool {
    held < MOST_HELD && matches!(seen, Seen::Nothing | Seen::Datagram(..LARGE))
}

#[derive(Clone, Copy)]
enum Receiving {
    Idle,
    InRing(OpId),
    Cancelled(OpId),
}

pub(super) struct ReadAhead {
    handle: Handle,
    waiters: Rc<Waiters>,
    state: Cell<Receiving>,
    seen: Cell<Seen>,
    held: RefCell<Held>,
    /// The number of the socket's pending error, once that has left the kernel.
    error: Cell<Option<i32>>,
    /// Only a connected UDP socket hears of refusals.
    is_connected: Cell<bool>,
    /// It has sent since the kernel was last seen to have no error. A refusal by this host comes during the send.
    may_be_refused: Cell<bool>,
}

impl ReadAhead {
    pub(super) fn new(handle: &Handle, waiters: Rc<Waiters>, socket: BorrowedFd<'_>) -> Rc<ReadAhead> {
        let ahead = Rc::new(ReadAhead {
            handle: handle.clone(),
            waiters,
            state: Receiving::Idle.into(),
            seen: Seen::Nothing.into(),
            held: RefCell::default(),
            error: None.into(),
            is_connected: false.into(),
            may_be_refused: false.into(),
        });
        ahead.note_peer(socket);
        ahead
    }

    /// Call it again after a connect.
    pub(super) fn note_peer(&self, socket: BorrowedFd<'_>) {
        self.is_connected.set(peer_addr(socket).is_ok_and(|peer| peer.to_inet().is_ok()));
    }

    #[inline]
    pub(super) fn is_connected(&self) -> bool {
        self.is_connected.get()
    }

    /// Whether [`read`](Self::read) has a datagram or an error.
    #[inline]
    pub(super) fn has_result(&self) -> bool {
        self.held.borrow().count() > 0 || self.error.get().is_some()
    }

    /// Shows the oldest datagram to `read`, and removes it if `consume`.
    #[inline(always)]
    pub(super) fn read<T>(
        &self,
        socket: &Rc<OwnedFd>,
        consume: bool,
        read: impl FnOnce(Datagram<'_>) -> T,
    ) -> io::Result<T> {
        if self.error.get().is_some() || self.may_be_refused.get() {
            self.take_error(socket.as_fd())?;
        }
        let mut held = self.held.borrow_mut();
        let output = held.first().map(read).ok_or(io::ErrorKind::WouldBlock)?;
        if consume {
            held.remove_first();
        }
        Ok(output)
    }

    /// Makes `send`, unless the ring has taken the error that it would have met.
    #[inline]
    pub(super) fn send<T>(&self, socket: BorrowedFd<'_>, send: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.is_connected() {
            self.catch_up();
        }
        if self.error.get().is_some() {
            self.take_error(socket)?;
        }
        self.may_be_refused.set(self.is_connected());
        send()
    }

    /// Fails with the socket's pending error, wherever that is. As in the kernel, a newer one replaces an older.
    pub(super) fn take_error(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let newer = option(socket, libc::SOL_SOCKET, libc::SO_ERROR).ok().filter(|&errno| errno != 0);
        self.catch_up();
        self.may_be_refused.set(false);
        newer.or(self.error.take()).map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    /// The ring may have completions that the loop has yet to reap.
    fn catch_up(&self) {
        if let Receiving::InRing(receive) | Receiving::Cancelled(receive) = self.state.get() {
            self.handle.ring().complete_posted(receive);
        }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.state.get(), Receiving::Idle)
    }

    /// Tells the policy of a datagram that was received directly.
    #[inline]
    pub(super) fn saw(&self, len: usize) {
        self.seen.set(Seen::Datagram(len));
    }

    /// Starts to receive, if the policy agrees and the ring can. The loop must be open.
    pub(super) fn start(self: &Rc<Self>, socket: &Rc<OwnedFd>) {
        debug_assert!(self.is_idle() && !self.has_result());
        if receives_in_ring(self.seen.get(), 0)
            && let Some(receive) = self.handle.ring().recv_datagrams(socket.clone(), self.clone())
        {
            self.state.set(Receiving::InRing(receive));
            self.seen.set(Seen::Nothing);
        }
    }

    /// Ends the receive before it returns. What that still brings is held.
    pub(super) fn stop(&self) {
        if let Receiving::InRing(receive) | Receiving::Cancelled(receive) = self.state.get() {
            self.handle.ring().finish(receive);
        }
    }

    /// Stops, and tells the error handler of whatever will now never be read.
    pub(super) fn report_leftovers(&self) {
        self.stop();
        let count = self.held.take().count();
        if count > 0 {
            let loss = io::Error::other(format!("{count} of them are lost"));
            self.handle.report(LoopError::io("a UDP socket went to std with datagrams that it had read ahead", loss));
        }
        if let Some(error) = self.error.take().map(io::Error::from_raw_os_error) {
            self.handle.report(LoopError::io("a UDP socket went to std with an error that it had read ahead", error));
        }
    }
}

impl DatagramSink for ReadAhead {
    #[inline]
    fn store(&self, datagram: Datagram<'_>) {
        self.saw(datagram.payload.len());
        self.held.borrow_mut().push(datagram);
    }

    #[inline]
    fn completed(&self, result: io::Result<()>, last: bool) {
        // A receive that goes on meets any error by itself.
        if result.is_ok() && !last {
            self.may_be_refused.set(false);
        } else if last {
            self.may_be_refused.set(self.is_connected());
        }
        match result.err().map(|error| error.raw_os_error()) {
            None | Some(Some(libc::ECANCELED)) => {}
            // Starting again at once could fail in the same way for ever, unless this receive has made progress.
            Some(None | Some(libc::ENOBUFS | libc::EAGAIN | libc::EINTR)) => {
                self.seen.update(|seen| if seen == Seen::Nothing { Seen::Setback } else { seen })
            }
            Some(errno) => self.error.set(errno),
        }
        match self.state.get() {
            _ if last => self.state.set(Receiving::Idle),
            Receiving::InRing(receive) if !receives_in_ring(self.seen.get(), self.held.borrow().bytes()) => {
                self.state.set(Receiving::Cancelled(receive));
                self.handle.ring().cancel(receive);
            }
            _ => {}
        }
        self.waiters.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;

    #[test]
    fn small_datagrams_are_read_ahead_until_enough_is_held() {
        for (seen, held, in_ring) in [
            (Seen::Nothing, 0, true),
            (Seen::Datagram(0), 0, true),
            (Seen::Datagram(16 * KIB - 1), 256 * KIB - 1, true),
            (Seen::Datagram(16 * KIB), 0, false),
            (Seen::Datagram(64), 256 * KIB, false),
            (Seen::Setback, 0, false),
        ] {
            assert_eq!(receives_in_ring(seen, held), in_ring, "{seen:?} with {held} bytes held");
        }
    }
}
