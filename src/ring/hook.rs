//! The one place where a test's faults reach the ring. Without the `testing` feature it is empty, and costs nothing.

#[cfg(feature = "testing")]
pub(super) use super::inject::Hook;

#[cfg(not(feature = "testing"))]
pub(super) use empty::Hook;

#[cfg(not(feature = "testing"))]
mod empty {
    use crate::ring::queues::{Cqe, Queues};
    use crate::ring::table::Slot;
    use crate::ring::{OpId, OpKind, RingConfig};
    use io_uring::squeue;

    /// Each method is described on the real one.
    #[derive(Clone, Default)]
    pub(in crate::ring) struct Hook(());

    impl Hook {
        pub(in crate::ring) fn new(_: &RingConfig) -> Hook {
            Hook(())
        }

        #[inline]
        pub(in crate::ring) fn is_simulated(&self) -> bool {
            false
        }

        #[inline]
        pub(in crate::ring) fn slows(&self, _: OpKind) -> bool {
            false
        }

        #[inline]
        pub(in crate::ring) fn tamper(&self, _: OpId, _: &mut Slot, _: &mut Queues, _: usize) -> Option<squeue::Entry> {
            None
        }

        #[inline]
        pub(in crate::ring) fn intercept(&self, cqe: Cqe) -> Option<Cqe> {
            Some(cqe)
        }

        #[inline]
        pub(in crate::ring) fn result_of(&self, _: OpId, result: i32) -> i32 {
            result
        }

        #[inline]
        pub(in crate::ring) fn holds_completions(&self) -> bool {
            false
        }

        #[inline]
        pub(in crate::ring) fn count_reap(&self) {}

        #[inline]
        pub(in crate::ring) fn release(&self, _: Option<OpId>) -> Option<Cqe> {
            None
        }

        #[inline]
        pub(in crate::ring) fn direct_error(&self, _: OpKind) -> Option<i32> {
            None
        }

        #[inline]
        pub(in crate::ring) fn shorten(&self, len: usize) -> usize {
            len
        }

        #[inline]
        pub(in crate::ring) fn enter_error(&self) -> Option<i32> {
            None
        }

        pub(in crate::ring) fn close(&self) {}
    }
}
