//! Binding an address that a process which has just died may still hold.
//!
//! The kernel takes a dead process's ring down about 50 ms after `wait` has returned, and until then the operations in
//! it keep their sockets bound. So `AddrInUse` is believed only once it has lasted for a while.

use super::lookup::{ToSocketAddrs, no_addresses, resolve};
use crate::io_loop::{Handle, Stats};
use crate::sys::socket::{self, RawAddr};
use crate::time::sleep;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// The pauses between tries, in milliseconds. One call has them once, however many addresses it tries.
const PAUSES: [u64; 14] = [1, 2, 4, 8, 10, 10, 15, 25, 25, 50, 50, 100, 100, 100];

pub(crate) struct Patience(std::slice::Iter<'static, u64>);

impl Patience {
    pub(crate) fn new() -> Patience {
        Patience(PAUSES.iter())
    }

    fn pause_after<T>(&mut self, result: &io::Result<T>) -> Option<Duration> {
        result.as_ref().err().filter(|error| error.kind() == io::ErrorKind::AddrInUse)?;
        self.0.next().copied().map(Duration::from_millis)
    }

    pub(super) async fn retry<T>(&mut self, mut bind: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            let result = bind();
            let Some(pause) = self.pause_after(&result) else { return result };
            sleep(pause).await;
        }
    }

    /// For a call that is not async. It waits only if that holds up nothing: no loop runs, or it has no other work.
    pub(crate) fn retry_blocking<T>(&mut self, mut bind: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let other_work = |of: Stats| of.tasks() + of.timers() + of.operations_in_flight() + of.run_queue_len();
        let may_block = || Handle::try_current().is_none_or(|handle| other_work(handle.stats()) == 0);
        loop {
            let result = bind();
            let Some(pause) = self.pause_after(&result).filter(|_| may_block()) else { return result };
            std::thread::sleep(pause);
        }
    }
}

/// Tries `bind` on each of `host`'s addresses in turn, and returns the first success or the last error.
pub(super) async fn first_free<T>(
    host: impl ToSocketAddrs,
    mut bind: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let (mut patience, mut last_error) = (Patience::new(), no_addresses());
    for addr in resolve(&host).await? {
        match patience.retry(|| bind(addr)).await {
            Err(error) => last_error = error,
            bound => return bound,
        }
    }
    Err(last_error)
}

/// `bind(2)`, as patient as a call that is not async can be.
pub(super) fn bind(socket: BorrowedFd<'_>, addr: &RawAddr) -> io::Result<()> {
    // A socket file stays until it is removed, so waiting for that would be in vain.
    if addr.to_unix().is_ok_and(|addr| addr.as_pathname().is_some()) {
        return socket::bind(socket, addr);
    }
    Patience::new().retry_blocking(|| socket::bind(socket, addr))
}
