//! The crate's own blocking jobs, whose results go to a callback instead of a task.
//!
//! Unlike a task, such a job is seen through when the loop closes: until the close's deadline it still runs, and its
//! callback is still called, so that a late failure is reported and a chain of writes reaches its end.

use super::Jobs;
use super::pool::Pool;
use crate::io_loop::{Handle, Reporter};
use crate::sys::surplus::Surplus;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

/// Takes a job's result, if it has one by now, to its owner.
pub(super) type Callback = Box<dyn FnOnce()>;

impl Handle {
    /// Runs `job` on a blocking thread, and later `done` on this one, exactly once. `done` gets an error if no thread
    /// can be started, or if the loop closes and the job outlasts `close_timeout`.
    ///
    /// Once the ring has closed, there is no loop left to hold up, and both run before this returns.
    pub(crate) fn run_job<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
        done: impl FnOnce(io::Result<T>) + 'static,
    ) {
        if self.ring().is_closed() {
            return done(job());
        }
        let (jobs, slot) = (self.jobs(), Arc::new(Mutex::new(None)));
        let replace =
            move |result| std::mem::replace(&mut *slot.lock().unwrap_or_else(PoisonError::into_inner), result);
        let (take, put, put_refusal) = (replace.clone(), replace.clone(), replace);
        let outlasted = || Err(io::Error::new(io::ErrorKind::TimedOut, "it had not ended when the loop closed"));
        let key = jobs.callbacks.borrow_mut().insert(Box::new(move || done(take(None).unwrap_or_else(outlasted))));
        let job = move |pool: &Pool| {
            let panicked = |_| Err(io::Error::other("the blocking job panicked"));
            put(Some(catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(panicked)));
            pool.post_finished(key);
        };
        if let Err(error) = jobs.pool.submit(Box::new(job)) {
            put_refusal(Some(Err(no_thread("a blocking thread", error))));
            jobs.pool.post_finished(key);
        }
    }
}

/// Names the cause and the remedy when the system refuses to start `what`.
pub(crate) fn no_thread(what: &str, cause: io::Error) -> io::Error {
    let remedy = "the limit on threads has been reached, or memory is short; raise RLIMIT_NPROC (ulimit -u) or the \
                  cgroup's pids.max";
    io::Error::new(io::ErrorKind::QuotaExceeded, format!("cannot start {what}: {cause}: {remedy}"))
}

impl Jobs {
    pub(super) fn call_back(&self, finished: Vec<usize>) {
        for key in finished {
            let callback = self.callbacks.borrow_mut().remove(key);
            Reporter::contain("a waker or destructor", callback);
        }
        self.callbacks.borrow_mut().release_surplus();
    }

    /// Calls every callback that is left, each when its job has ended or else at `deadline`.
    pub(super) fn finish_callbacks(&self, deadline: Instant) {
        while !self.callbacks.borrow().is_empty() {
            let mut finished = self.pool.wait_for_finished(deadline);
            if finished.is_empty() {
                finished = self.callbacks.borrow().iter().map(|(key, _)| key).collect();
            }
            self.call_back(finished);
        }
    }
}
