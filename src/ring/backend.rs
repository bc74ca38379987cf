//! Which of the two carries out a loop's operations: the kernel's io_uring, or the stand-in.

use super::{OpKind, Ring};

/// What carries out a loop's operations. Programs behave the same on both.
///
/// ```
/// use ringloop::{Backend, Handle};
///
/// ringloop::run(async {
///     if Handle::current().backend() == Backend::Emulated {
///         eprintln!("io_uring is not available here, so this will be slower");
///     }
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring, or the stand-in if the kernel refuses that. The stand-in is the default feature `fallback`.
    #[default]
    Auto,
    /// io_uring, or an error that says why it cannot start.
    IoUring,
    /// A stand-in for io_uring, made of epoll, ordinary system calls and a few threads. Needs the `fallback` feature.
    Emulated,
}

impl Ring {
    /// Never `Auto`.
    pub(crate) fn backend(&self) -> Backend {
        self.backend
    }

    /// Whether a simulation carries out this ring's operations. Files must then be used through it alone.
    #[inline]
    pub(crate) fn is_simulated(&self) -> bool {
        self.hook.is_simulated()
    }

    /// Whether a direct call may take the place of an operation of that kind.
    #[inline]
    pub(crate) fn allows_direct(&self, kind: OpKind) -> bool {
        !(self.hook.slows(kind) || matches!(kind, OpKind::Read | OpKind::Open) && self.is_simulated())
    }
}
