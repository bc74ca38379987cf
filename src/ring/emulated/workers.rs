//! The threads that make the calls which may block, as the kernel's workers do. They start on demand, and exit when
//! idle or when the loop closes.

use super::attempt::Blocking;
use super::calls::with_signals_blocked;
use super::sqe::Sqe;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A worker only makes system calls.
const STACK_SIZE: usize = 128 * 1024;

#[derive(Default)]
struct State {
    /// By their tickets, so oldest first.
    queued: BTreeMap<u64, (usize, Sqe, Blocking)>,
    /// The requests' keys, with their results.
    finished: Vec<(usize, i32)>,
    threads: usize,
    /// Threads that are making a call.
    busy: usize,
    is_closed: bool,
}

struct Shared {
    state: Mutex<State>,
    work_queued: Condvar,
    /// An eventfd, rung by whoever finds `finished` empty.
    bell: File,
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    limit: usize,
    last_ticket: u64,
}

impl Workers {
    pub(super) fn new(limit: usize) -> io::Result<Workers> {
        let shared =
            Shared { state: Mutex::default(), work_queued: Condvar::new(), bell: crate::sys::eventfd()?.into() };
        Ok(Workers { shared: Arc::new(shared), threads: Vec::new(), limit, last_ticket: 0 })
    }

    /// Queues a call, and returns its ticket, or `None` if there is no thread and none can be started.
    ///
    /// # Safety
    ///
    /// The entry must stay in flight until its result has been taken, or it has been withdrawn.
    pub(super) unsafe fn submit(&mut self, key: usize, sqe: Sqe, blocking: Blocking) -> Option<u64> {
        let mut state = self.shared.lock();
        if state.queued.len() + state.busy >= state.threads && state.threads < self.limit {
            let shared = self.shared.clone();
            let builder = thread::Builder::new().name("ringloop-io".into()).stack_size(STACK_SIZE);
            if let Ok(thread) = with_signals_blocked(|| builder.spawn(move || shared.work())) {
                self.threads.retain(|thread| !thread.is_finished());
                self.threads.push(thread);
                state.threads += 1;
            } else if state.threads == 0 {
                return None;
            }
        }
        self.last_ticket += 1;
        state.queued.insert(self.last_ticket, (key, sqe, blocking));
        let any_idle = state.busy < state.threads;
        drop(state);
        if any_idle {
            self.shared.work_queued.notify_one();
        }
        Some(self.last_ticket)
    }

    /// Returns false if the call has already begun.
    pub(super) fn withdraw(&self, ticket: u64) -> bool {
        self.shared.lock().queued.remove(&ticket).is_some()
    }

    pub(super) fn take_finished(&self) -> Vec<(usize, i32)> {
        mem::take(&mut self.shared.lock().finished)
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A ring with an operation in flight is leaked instead, so no thread is in a call.
        self.shared.lock().is_closed = true;
        self.shared.work_queued.notify_all();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let mut state = self.lock();
        loop {
            let has_nothing_to_do = |state: &mut State| state.queued.is_empty() && !state.is_closed;
            let waited = self.work_queued.wait_timeout_while(state, KEEP_ALIVE, has_nothing_to_do);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            let Some((_, (key, sqe, blocking))) = state.queued.pop_first() else { break };
            state.busy += 1;
            drop(state);
            // SAFETY: the promise made to `submit`.
            let result = unsafe { blocking.call(&sqe) };
            state = self.lock();
            state.busy -= 1;
            state.finished.push((key, result));
            if state.finished.len() == 1 {
                drop(state);
                // Fails only if the counter is full, which takes 2^64 rings.
                _ = (&self.bell).write(&1u64.to_ne_bytes());
                state = self.lock();
            }
        }
        state.threads -= 1;
    }
}
