//! Which loop a socket, file or other resource belongs to.

use super::handle::Handle;
use super::remote::Closed;
use super::{budget, current};
use std::cell::OnceCell;
use std::io;
use std::task::{Context, Poll};

/// Binds to the loop on which it is first used, and refuses every other.
#[derive(Clone, Default)]
pub(crate) struct LoopBinding(OnceCell<Handle>);

impl LoopBinding {
    /// The loop, if its ring is open and no other loop is running.
    #[inline]
    pub(crate) fn check(&self) -> io::Result<&Handle> {
        match self.0.get() {
            Some(handle) if handle.is_current() && !handle.ring().is_closed() => Ok(handle),
            _ => self.bind_or_refuse(),
        }
    }

    /// As [`check`](Self::check). A refusal spends budget, so that a caller who ignores errors still yields.
    #[inline]
    pub(crate) fn poll_check(&self, cx: &Context<'_>) -> Poll<io::Result<&Handle>> {
        match self.check() {
            Ok(handle) => Poll::Ready(Ok(handle)),
            Err(error) => budget::poll_spend(cx).map(|()| Err(error)),
        }
    }

    #[cold]
    fn bind_or_refuse(&self) -> io::Result<&Handle> {
        let handle = match self.0.get() {
            Some(handle) => handle,
            None => {
                let no_loop = || io::Error::other("no ringloop loop is running: use this inside `ringloop::run`");
                let current = Handle::try_current().ok_or_else(no_loop)?;
                self.0.get_or_init(|| current)
            }
        };
        if handle.ring().is_closed() {
            Err(Closed(()).into())
        } else if handle.is_current() || !current::is_loop_running() {
            Ok(handle)
        } else {
            Err(io::Error::other("this belongs to another loop: move it with `into_std` and `from_std`"))
        }
    }

    /// The loop, whatever its state, if this has been used.
    #[inline]
    pub(crate) fn get(&self) -> Option<&Handle> {
        self.0.get()
    }

    /// As [`Handle::abandon`], if this has been used.
    pub(crate) fn abandon(&self, op: crate::ring::OpId) {
        self.get().inspect(|handle| handle.abandon(op));
    }
}

impl From<Handle> for LoopBinding {
    #[inline]
    fn from(handle: Handle) -> LoopBinding {
        LoopBinding(handle.into())
    }
}
