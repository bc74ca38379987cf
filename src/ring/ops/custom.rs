//! Operations that users define.

use crate::ring::entry::OpKind;
use io_uring::squeue;
use std::io;

/// The crate that builds entries, in the version that [`Operation`] needs.
pub use io_uring as uring;

/// A request that the kernel answers with exactly one completion. Run it with [`submit`](crate::custom::submit).
///
/// # Safety
///
/// - The entry may name only memory and descriptors that `self` keeps alive and that nothing else touches until
///   `complete`. `self` does not move between `entry` and `complete`, so pointers to its fields are allowed.
/// - The entry must complete exactly once: it must not be multishot, zero-copy or linked, select a buffer, or skip
///   its completion. It must not act on the ring, its buffers or other operations.
pub unsafe trait Operation: 'static {
    /// What awaiting it gives. If nobody waits any more, it is dropped, so let it own what the kernel created.
    type Output;

    /// Called once. The entry's `user_data` is replaced.
    fn entry(&mut self) -> squeue::Entry;

    /// Turns the completion into the output. It is called even after a cancel, when `result` may still be a success.
    ///
    /// # Safety
    ///
    /// `result` and `flags` must be the kernel's answer to this operation's entry, or `result` an error.
    unsafe fn complete(self, result: io::Result<usize>, flags: u32) -> Self::Output;
}

/// Makes the entry beforehand, so that no user code runs while the ring is borrowed.
pub(crate) struct Custom<T> {
    /// One element. Unlike a `Box`, a `Vec` can move without invalidating pointers to its contents.
    operation: Vec<T>,
    entry: squeue::Entry,
}

impl<T: Operation> Custom<T> {
    pub(crate) fn new(operation: T) -> Custom<T> {
        let mut operation = vec![operation];
        let entry = operation[0].entry();
        Custom { operation, entry }
    }
}

// SAFETY: the user's trait promises the same, and the operation stays in its heap block until `complete`.
unsafe impl<T: Operation> super::Operation for Custom<T> {
    type Output = T::Output;
    const KIND: OpKind = OpKind::Custom;

    fn entry(&mut self) -> squeue::Entry {
        self.entry.clone()
    }

    fn waits_on_peer(&self) -> bool {
        true
    }

    unsafe fn complete(mut self, result: io::Result<usize>, flags: u32) -> T::Output {
        // SAFETY: the caller's promise.
        unsafe { self.operation.remove(0).complete(result, flags) }
    }
}
