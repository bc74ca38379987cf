//! The calls that `fs` gives to threads, as operations of a simulation.

use crate::ring::emulated::sqe::{Sqe, pointer};
use crate::ring::{Effect, OpKind, Operation};
use io_uring::{opcode, squeue};
use std::cell::Cell;
use std::io;
use std::rc::Rc;

/// Not one of the kernel's. The entry's address is that of a [`Call`].
pub(super) const OPCODE: u8 = u8::MAX;

pub(super) struct Call {
    pub(super) effect: Effect,
    /// Gives zero, or a negated `errno`.
    run: Option<Box<dyn FnOnce() -> i32>>,
}

/// A blocking call that a simulation makes on the loop's thread, in its turn among the operations.
pub(crate) struct Job<T> {
    call: Call,
    output: Rc<Cell<Option<io::Result<T>>>>,
}

impl<T: 'static> Job<T> {
    pub(crate) fn new(effect: Effect, call: impl FnOnce() -> io::Result<T> + 'static) -> Job<T> {
        let output = Rc::new(Cell::new(None));
        let target = output.clone();
        let run = move || {
            let result = call();
            let status = result.as_ref().map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), |_| 0);
            target.set(Some(result));
            status
        };
        Job { call: Call { effect, run: Some(Box::new(run)) }, output }
    }
}

// SAFETY: the entry names only `call`.
unsafe impl<T: 'static> Operation for Job<T> {
    type Output = io::Result<T>;
    /// Faults go by the effect instead.
    const KIND: OpKind = OpKind::Metadata;

    fn entry(&mut self) -> squeue::Entry {
        let mut sqe = Sqe::from(opcode::Nop::new().build());
        (sqe.opcode, sqe.addr) = (OPCODE, (&raw mut self.call).expose_provenance() as u64);
        sqe.into_entry()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        self.output.take().unwrap_or_else(|| Err(result.expect_err("a job that did not run has failed")))
    }
}

/// # Safety
///
/// The entry must be a job's, and in flight.
pub(super) unsafe fn run(sqe: &Sqe) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { (*pointer::<Call>(sqe.addr)).run.take() }.expect("a job has one turn")()
}
