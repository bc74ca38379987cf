//! The threads that make the calls which may block, as the kernel's workers do. They start on demand, and exit when
//! idle or when the loop closes. Disks and peers have a pool each, so that stuck terminals hold up no file.

use super::attempt::Blocking;
use super::calls::with_signals_blocked;
use super::interrupt::{Interrupter, unused_signal};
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
struct Pool {
    /// By their tickets, so oldest first.
    queued: BTreeMap<u64, (usize, Sqe, Blocking)>,
    threads: usize,
    /// Threads that are making a call.
    busy: usize,
}

#[derive(Default)]
struct State {
    pools: [Pool; 2],
    /// The calls under way that a signal may end, by their tickets.
    interruptible: BTreeMap<u64, Interrupter>,
    /// The requests' keys, with their results.
    finished: Vec<(usize, i32)>,
    is_closed: bool,
}

struct Shared {
    state: Mutex<State>,
    /// For each pool.
    work_queued: [Condvar; 2],
    /// An eventfd, rung by whoever finds `finished` empty.
    bell: File,
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// For each pool.
    limit: usize,
    last_ticket: u64,
}

impl Workers {
    pub(super) fn new(limit: usize) -> io::Result<Workers> {
        let shared =
            Shared { state: Mutex::default(), work_queued: Default::default(), bell: crate::sys::eventfd()?.into() };
        Ok(Workers { shared: Arc::new(shared), threads: Vec::new(), limit, last_ticket: 0 })
    }

    /// Queues a call, and returns its ticket, or `None` if there is no thread and none can be started.
    ///
    /// # Safety
    ///
    /// The entry must stay in flight until its result has been taken, or it has been withdrawn.
    pub(super) unsafe fn submit(&mut self, key: usize, sqe: Sqe, blocking: Blocking) -> Option<u64> {
        let (mut state, index) = (self.shared.lock(), usize::from(blocking != Blocking::OnDisk));
        let pool = &mut state.pools[index];
        if pool.queued.len() + pool.busy >= pool.threads && pool.threads < self.limit {
            let (shared, signal) = (self.shared.clone(), unused_signal());
            let work = move || shared.work(index, signal.map(Interrupter::of_this_thread));
            let builder = thread::Builder::new().name("ringloop-io".into()).stack_size(STACK_SIZE);
            if let Ok(thread) = with_signals_blocked(|| builder.spawn(work)) {
                self.threads.retain(|thread| !thread.is_finished());
                self.threads.push(thread);
                pool.threads += 1;
            } else if pool.threads == 0 {
                return None;
            }
        }
        self.last_ticket += 1;
        pool.queued.insert(self.last_ticket, (key, sqe, blocking));
        let any_idle = pool.busy < pool.threads;
        drop(state);
        if any_idle {
            self.shared.work_queued[index].notify_one();
        }
        Some(self.last_ticket)
    }

    /// Returns false if the call has already begun.
    pub(super) fn withdraw(&self, ticket: u64) -> bool {
        self.shared.lock().pools.iter_mut().any(|pool| pool.queued.remove(&ticket).is_some())
    }

    /// Makes the call end with EINTR, or a short count, if it is waiting now.
    pub(super) fn interrupt(&self, ticket: u64) {
        // The lock keeps the thread alive.
        self.shared.lock().interruptible.get(&ticket).inspect(|thread| thread.interrupt());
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
        self.shared.work_queued.iter().for_each(Condvar::notify_all);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, index: usize, interrupter: Option<Interrupter>) {
        let mut state = self.lock();
        loop {
            let has_nothing_to_do = |state: &mut State| state.pools[index].queued.is_empty() && !state.is_closed;
            let waited = self.work_queued[index].wait_timeout_while(state, KEEP_ALIVE, has_nothing_to_do);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            let Some((ticket, (key, sqe, blocking))) = state.pools[index].queued.pop_first() else { break };
            let interrupter = interrupter.filter(|_| blocking.may_interrupt(&sqe));
            state.interruptible.extend(interrupter.map(|interrupter| (ticket, interrupter)));
            state.pools[index].busy += 1;
            drop(state);
            // SAFETY: the promise made to `submit`.
            let call = || unsafe { blocking.call(&sqe) };
            let result = interrupter.map_or_else(call, |interrupter| interrupter.allow(call));
            state = self.lock();
            state.pools[index].busy -= 1;
            state.interruptible.remove(&ticket);
            state.finished.push((key, result));
            if state.finished.len() == 1 {
                drop(state);
                // Fails only if the counter is full, which takes 2^64 rings.
                _ = (&self.bell).write(&1u64.to_ne_bytes());
                state = self.lock();
            }
        }
        state.pools[index].threads -= 1;
    }
}
