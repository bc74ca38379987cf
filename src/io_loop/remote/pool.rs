//! A loop's blocking threads, and the jobs that they run.
//!
//! 1. A job that finds a thread idle, or room for a new one, counts as started at once. Others wait in order, and can
//!    be withdrawn until then.
//! 2. Each job's callback is called exactly once, on the loop: with its result, which comes by mail, or with the reason
//!    why it has none.

use super::inbox::{Address, FinishedJob};
use crate::io_loop::core::{Core, Handle};
use crate::io_loop::report::{LoopError, LoopErrorKind, Payload, Reporter};
use crate::sys::process::unpinned;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;
use std::{io, mem};

type Value = Box<dyn Any + Send>;
type Work = Box<dyn FnOnce() -> Value + Send>;

/// Calls a blocking thread's whole work in the context that its jobs expect. A loop with a host has one as a local.
pub(crate) type ThreadContext = Arc<dyn Fn(&dyn Fn()) + Send + Sync>;

/// Why a job has no result.
pub(crate) enum JobError {
    Panicked(Payload),
    NoThread(io::Error),
    Withdrawn,
    /// It still ran when the loop closed.
    Outlasted,
}

impl From<JobError> for io::Error {
    fn from(error: JobError) -> io::Error {
        match error {
            JobError::Panicked(_) => io::Error::other("the blocking job panicked"),
            JobError::NoThread(cause) => no_thread("a blocking thread", cause),
            JobError::Withdrawn => io::Error::from_raw_os_error(libc::ECANCELED),
            JobError::Outlasted => io::Error::new(io::ErrorKind::TimedOut, "it had not ended when the loop closed"),
        }
    }
}

/// Names the cause and the remedy when the system refuses to start `what`.
pub(crate) fn no_thread(what: &str, cause: io::Error) -> io::Error {
    let remedy = "the limit on threads has been reached, or memory is short; raise RLIMIT_NPROC (ulimit -u) or the \
                  cgroup's pids.max";
    io::Error::new(io::ErrorKind::QuotaExceeded, format!("cannot start {what}: {cause}: {remedy}"))
}

/// Names one job of a loop.
#[derive(Clone, Copy)]
pub(crate) struct Job(u64);

impl Job {
    /// Runs `work` on a thread, and later `done` on the loop. If no thread can be started, `done` is called at once.
    pub(in crate::io_loop) fn start<T: Send + 'static>(
        core: &Core,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(Result<T, JobError>) + 'static,
    ) -> Job {
        let jobs = core.local(|| Jobs::new(core));
        jobs.last_id.update(|id| id + 1);
        let id = jobs.last_id.get();
        let unbox = |value: Value| *value.downcast().expect("it is this job's value");
        let done = Box::new(move |result: Result<Value, JobError>| done(result.map(unbox)));
        jobs.callbacks.borrow_mut().insert(id, Callback { done, is_wanted: true });
        jobs.wanted.update(|count| count + 1);
        if let Err(error) = jobs.pool.submit(id, Box::new(|| Box::new(work()))) {
            jobs.finish(id, Err(JobError::NoThread(error)));
        }
        Job(id)
    }

    /// Keeps the job from starting, and returns false if it is too late for that.
    pub(crate) fn withdraw(self, handle: &Handle) -> bool {
        let Some(jobs) = handle.core.existing_local::<Jobs>() else { return false };
        let Some(work) = jobs.pool.lock().waiting.remove(&self.0) else { return false };
        Reporter::contain("a blocking job's destructor", || drop(work));
        jobs.finish(self.0, Err(JobError::Withdrawn));
        true
    }

    /// Withdraws the job, or else lets virtual time move on without it.
    pub(in crate::io_loop) fn cancel(self, handle: &Handle) {
        if !self.withdraw(handle)
            && let Some(jobs) = handle.core.existing_local::<Jobs>()
            && let Some(callback) = jobs.callbacks.borrow_mut().get_mut(&self.0)
            && mem::take(&mut callback.is_wanted)
        {
            jobs.wanted.update(|count| count - 1);
        }
    }
}

struct Callback {
    done: Box<dyn FnOnce(Result<Value, JobError>)>,
    is_wanted: bool,
}

/// The loop's side of its pool.
pub(in crate::io_loop) struct Jobs {
    pool: Arc<Pool>,
    callbacks: RefCell<BTreeMap<u64, Callback>>,
    /// How many of those belong to jobs that have not been cancelled.
    wanted: Cell<usize>,
    last_id: Cell<u64>,
}

impl Jobs {
    fn new(core: &Core) -> Jobs {
        let pool = Arc::new(Pool {
            state: Mutex::default(),
            work_arrived: Condvar::new(),
            max_threads: core.settings.max_blocking_threads,
            keep_alive: core.settings.blocking_keep_alive,
            address: core.inbox.address.clone(),
            context: core.existing_local::<ThreadContext>().map(|context| (*context).clone()),
        });
        Jobs { pool, callbacks: RefCell::default(), wanted: 0.into(), last_id: 0.into() }
    }

    pub(in crate::io_loop) fn is_any_running(core: &Core) -> bool {
        core.existing_local::<Jobs>().is_some_and(|jobs| !jobs.callbacks.borrow().is_empty())
    }

    /// Virtual time stands still while this holds.
    pub(in crate::io_loop) fn is_any_wanted(core: &Core) -> bool {
        core.existing_local::<Jobs>().is_some_and(|jobs| jobs.wanted.get() > 0)
    }

    pub(in crate::io_loop) fn deliver(core: &Core, finished: Vec<FinishedJob>) {
        let Some(jobs) = core.existing_local::<Jobs>() else { return };
        finished.into_iter().for_each(|(id, result)| jobs.finish(id, result.map_err(JobError::Panicked)));
    }

    fn finish(&self, id: u64, result: Result<Value, JobError>) {
        let callback = self.callbacks.borrow_mut().remove(&id).expect("each job ends once");
        self.wanted.update(|count| count - usize::from(callback.is_wanted));
        Reporter::contain("a waker or destructor", || (callback.done)(result));
    }

    /// Gives up on the jobs that are left, and joins the threads if there was none. No more mail may come.
    pub(in crate::io_loop) fn close(core: &Core) {
        let Some(jobs) = core.existing_local::<Jobs>() else { return };
        let (waiting, threads) = {
            let mut state = jobs.pool.lock();
            state.is_closed = true;
            (mem::take(&mut state.waiting), mem::take(&mut state.threads))
        };
        jobs.pool.work_arrived.notify_all();
        let running = jobs.callbacks.borrow().len() - waiting.len();
        waiting.into_values().for_each(|work| Reporter::contain("a blocking job's destructor", || drop(work)));
        while let Some(id) = { jobs.callbacks.borrow().keys().next().copied() } {
            jobs.finish(id, Err(JobError::Outlasted));
        }
        if running == 0 {
            threads.into_values().for_each(|thread| _ = thread.join());
        } else {
            let message = format!("blocking jobs still running when the loop closed: {running}");
            core.reporter().report(LoopError::new(LoopErrorKind::BlockingJobs, message, None));
        }
    }
}

#[derive(Default)]
struct State {
    /// Each of these has a thread set aside for it.
    started: VecDeque<(u64, Work)>,
    waiting: BTreeMap<u64, Work>,
    threads: HashMap<ThreadId, JoinHandle<()>>,
    /// The threads that are running a job or have one in `started`. The rest are idle.
    busy: usize,
    is_closed: bool,
}

/// What the threads share.
struct Pool {
    state: Mutex<State>,
    work_arrived: Condvar,
    max_threads: usize,
    keep_alive: Duration,
    address: Arc<Address>,
    context: Option<ThreadContext>,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails only if there is no thread and none can be started.
    fn submit(self: &Arc<Self>, id: u64, work: Work) -> io::Result<()> {
        let mut state = self.lock();
        if state.busy == state.threads.len() && state.busy < self.max_threads {
            let pool = self.clone();
            let serve = move || match &pool.context {
                Some(context) => context(&|| pool.serve()),
                None => pool.serve(),
            };
            match unpinned(|| thread::Builder::new().name("ringloop-blocking".into()).spawn(serve)) {
                Ok(thread) => _ = state.threads.insert(thread.thread().id(), thread),
                Err(error) if state.threads.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        if state.busy < state.threads.len() {
            state.busy += 1;
            state.started.push_back((id, work));
            drop(state);
            self.work_arrived.notify_one();
        } else {
            state.waiting.insert(id, work);
        }
        Ok(())
    }

    fn serve(&self) {
        let mut next = None;
        while let Some((id, work)) = next.or_else(|| self.wait_for_job()) {
            let result = catch_unwind(AssertUnwindSafe(work));
            // Before the loop hears of it, so that its next job finds this thread idle.
            let mut state = self.lock();
            next = state.waiting.pop_first();
            state.busy -= usize::from(next.is_none());
            drop(state);
            _ = self.address.post((id, result), |mail, finished| mail.finished_jobs.push(finished));
        }
    }

    /// Returns `None` when this thread should exit.
    fn wait_for_job(&self) -> Option<(u64, Work)> {
        let is_idle = |state: &mut State| state.started.is_empty() && !state.is_closed;
        let waited = self.work_arrived.wait_timeout_while(self.lock(), self.keep_alive, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let job = state.started.pop_front();
        if job.is_none() {
            state.threads.remove(&thread::current().id());
        }
        job
    }
}
