//! Receiving a UDP socket's datagrams before they are asked for, many for one system call.
//!
//! Order is kept by two rules. A receive starts only when nothing is held, so an error follows the datagrams before it.
//! And nobody calls the socket directly unless this is `Idle` and holds nothing.
//!
//! | From | On | To |
//! | --- | --- | --- |
//! | `Idle` | A caller has to wait, and the policy chooses the ring | `InRing` |
//! | `InRing` | A datagram after which the policy wants no more | `Cancelled` |
//! | `InRing`, `Cancelled` | The last completion | `Idle` |

use super::held::Held;
use crate::io::Waiters;
use crate::io::policy::datagrams::{Seen, receives_in_ring};
use crate::io_loop::{Handle, LoopError};
use crate::ring::{DatagramSink, OpId};
use crate::sys::message::Datagram;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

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
    /// The number of the error that ended the last receive.
    error: Cell<Option<i32>>,
}

impl ReadAhead {
    pub(super) fn new(handle: &Handle, waiters: Rc<Waiters>) -> Rc<ReadAhead> {
        Rc::new(ReadAhead {
            handle: handle.clone(),
            waiters,
            state: Receiving::Idle.into(),
            seen: Seen::Nothing.into(),
            held: RefCell::default(),
            error: None.into(),
        })
    }

    /// Whether [`read`](Self::read) has a datagram or an error.
    #[inline]
    pub(super) fn has_result(&self) -> bool {
        self.held.borrow().count() > 0 || self.error.get().is_some()
    }

    /// Shows the oldest datagram to `read`, and removes it if `consume`. After the last comes the error, once.
    #[inline(always)]
    pub(super) fn read<T>(&self, consume: bool, read: impl FnOnce(Datagram<'_>) -> T) -> io::Result<T> {
        let mut held = self.held.borrow_mut();
        let Some(output) = held.first().map(read) else {
            return Err(self.take_error().unwrap_or_else(|| io::ErrorKind::WouldBlock.into()));
        };
        if consume {
            held.remove_first();
        }
        Ok(output)
    }

    pub(super) fn take_error(&self) -> Option<io::Error> {
        self.error.take().map(io::Error::from_raw_os_error)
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
        if let Some(error) = self.take_error() {
            self.handle.report(LoopError::io("a UDP socket went to std with an error that it had read ahead", error));
        }
    }
}

impl DatagramSink for ReadAhead {
    #[inline]
    fn store(&self, datagram: Datagram<'_>) {
        self.saw(datagram.payload.len());
        self.handle.ring().count_bytes_in(datagram.payload.len());
        self.held.borrow_mut().push(datagram);
    }

    #[inline]
    fn completed(&self, result: io::Result<()>, last: bool) {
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
