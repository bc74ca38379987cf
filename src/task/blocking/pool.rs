//! The threads that run one loop's blocking jobs.
//!
//! A job that finds a thread idle, or room for a new one, counts as started at once. Others wait in order.

use crate::io_loop::{Handle, LoopError, Payload, Remote, Reporter};
use crate::sys::surplus::Surplus;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};
use std::{io, mem};

type Job = Box<dyn FnOnce(&Pool) + Send>;

#[derive(Default)]
struct State {
    /// Each of these has a thread set aside for it.
    started: VecDeque<Job>,
    waiting: VecDeque<Job>,
    threads: HashMap<ThreadId, JoinHandle<()>>,
    /// The threads that are running a job or have one in `started`. The rest are idle.
    busy: usize,
    /// Panics of jobs whose tasks were gone, on their way to the error handler.
    panics: Vec<Payload>,
    /// The keys of callbacks whose jobs have ended.
    finished: Vec<usize>,
    closed: bool,
}

pub(super) struct Pool {
    state: Mutex<State>,
    work_arrived: Condvar,
    /// A thread has gone idle, or `finished` has grown.
    progressed: Condvar,
    max_threads: usize,
    keep_alive: Duration,
    remote: Remote,
    this: Weak<Pool>,
}

impl Pool {
    pub(super) fn new(handle: &Handle) -> Arc<Pool> {
        Arc::new_cyclic(|this| Pool {
            state: Mutex::default(),
            work_arrived: Condvar::new(),
            progressed: Condvar::new(),
            max_threads: handle.settings().max_blocking_threads,
            keep_alive: handle.settings().blocking_keep_alive,
            remote: handle.remote(),
            this: this.clone(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the job counts as started. Fails only if there is no thread and none can be started.
    pub(super) fn submit(self: &Arc<Self>, job: Job) -> io::Result<bool> {
        let mut state = self.lock();
        if state.busy == state.threads.len() && state.busy < self.max_threads {
            let pool = self.clone();
            match thread::Builder::new().name("ringloop-blocking".into()).spawn(move || pool.work()) {
                Ok(thread) => _ = state.threads.insert(thread.thread().id(), thread),
                Err(error) if state.threads.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        let has_thread = state.busy < state.threads.len();
        if has_thread {
            state.busy += 1;
            state.started.push_back(job);
            drop(state);
            self.work_arrived.notify_one();
        } else {
            state.waiting.push_back(job);
        }
        Ok(has_thread)
    }

    fn work(&self) {
        while let Some(job) = self.wait_for_job() {
            let mut next = Some(job);
            while let Some(job) = next {
                // The job catches its own panic. This is for the destructor of a result that nobody wants.
                if let Err(payload) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(self))) {
                    self.report_panic(payload);
                }
                let mut state = self.lock();
                next = state.waiting.pop_front();
                state.waiting.release_surplus();
                if next.is_none() {
                    state.busy -= 1;
                    self.progressed.notify_all();
                }
            }
        }
    }

    /// Returns `None` when this thread should exit.
    fn wait_for_job(&self) -> Option<Job> {
        let is_idle = |state: &mut State| state.started.is_empty() && !state.closed;
        let waited = self.work_arrived.wait_timeout_while(self.lock(), self.keep_alive, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let job = state.started.pop_front();
        if job.is_none() && !state.closed {
            state.threads.remove(&thread::current().id());
        }
        job
    }

    /// Has the loop call the callback with this key. All that end before it gets there share one message.
    pub(super) fn post_finished(&self, key: usize) {
        let mut state = self.lock();
        state.finished.push(key);
        let is_first = state.finished.len() == 1;
        drop(state);
        let deliver = || {
            let jobs = Handle::current().jobs();
            jobs.call_back(jobs.pool.take_finished());
        };
        if is_first && self.remote.call_soon(deliver).is_err() {
            self.progressed.notify_all();
        }
    }

    fn take_finished(&self) -> Vec<usize> {
        mem::take(&mut self.lock().finished)
    }

    /// For a loop that is closing, and so takes no messages. Returns no key at `deadline`.
    pub(super) fn wait_for_finished(&self, deadline: Instant) -> Vec<usize> {
        let time = deadline.saturating_duration_since(Instant::now());
        drop(self.progressed.wait_timeout_while(self.lock(), time, |state| state.finished.is_empty()));
        self.take_finished()
    }

    /// Reports the panic of a job whose task is gone. May be called on any thread.
    pub(super) fn report_panic(&self, payload: Payload) {
        self.lock().panics.push(payload);
        let pool = self.this.clone();
        // A loop that is closing delivers them itself. After that, the panic hook's message has to do.
        _ = self
            .remote
            .call_soon(move || pool.upgrade().iter().for_each(|pool| pool.deliver_panics(&Handle::current())));
    }

    pub(super) fn deliver_panics(&self, handle: &Handle) {
        let panics = mem::take(&mut self.lock().panics);
        panics.into_iter().for_each(|payload| handle.report(LoopError::panic("a blocking job", payload)));
    }

    /// Drops the waiting jobs, gives the started ones until `deadline`, and returns how many still run.
    pub(super) fn close(&self, deadline: Instant) -> usize {
        let mut state = self.lock();
        state.closed = true;
        let waiting = mem::take(&mut state.waiting);
        drop(state);
        self.work_arrived.notify_all();
        waiting.into_iter().for_each(|job| Reporter::contain("a blocking job's destructor", || drop(job)));

        let time = deadline.saturating_duration_since(Instant::now());
        let waited = self.progressed.wait_timeout_while(self.lock(), time, |state| state.busy > 0);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (running, threads) = (state.busy, mem::take(&mut state.threads));
        drop(state);
        if running == 0 {
            threads.into_values().for_each(|thread| _ = thread.join());
        }
        running
    }
}
