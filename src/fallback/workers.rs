//! The threads that make the calls which may block, as the kernel's workers do. They start on demand, and exit when
//! idle or when the loop closes. Disks and peers have a crew each, so that stuck terminals hold up no file.
//!
//! A call that is stuck is ended with a signal, as the kernel does to its own workers. Nothing else ends a wait on a
//! descriptor in blocking mode, and that mode is shared with the descriptor's other holders.
//!
//! The signal is a real-time one that the program neither handles, ignores nor blocks. It gets a handler only when a
//! call first has to be interrupted, which most processes never need.

use super::attempt::Blocking;
use super::calls::syscall;
use super::sqe::Sqe;
use crate::sys::process::unpinned;
use libc::c_int;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A worker only makes system calls.
const STACK_SIZE: usize = 128 * 1024;

/// The threads for one kind of call.
#[derive(Default)]
struct Crew {
    /// By their serial numbers, so oldest first.
    queued: BTreeMap<u64, (usize, Sqe, Blocking)>,
    threads: usize,
    /// Threads that are making a call.
    busy: usize,
}

fn crew_for(blocking: Blocking) -> usize {
    usize::from(blocking != Blocking::OnDisk)
}

#[derive(Default)]
struct Calls {
    crews: [Crew; 2],
    /// The calls under way that a signal may end, by their serial numbers.
    interruptible: BTreeMap<u64, Interrupter>,
    /// The requests' keys, with their results.
    finished: Vec<(usize, i32)>,
    is_closed: bool,
}

/// What the loop and its workers share.
struct Workshop {
    calls: Mutex<Calls>,
    /// For each crew.
    work_queued: [Condvar; 2],
    /// An eventfd, rung by whoever finds `finished` empty.
    bell: File,
}

pub(super) struct Workers {
    workshop: Arc<Workshop>,
    threads: Vec<JoinHandle<()>>,
    /// For each crew.
    limit: usize,
    last_serial: u64,
}

impl Workers {
    pub(super) fn new(limit: usize) -> io::Result<Workers> {
        let workshop =
            Workshop { calls: Mutex::default(), work_queued: Default::default(), bell: crate::sys::eventfd()?.into() };
        Ok(Workers { workshop: Arc::new(workshop), threads: Vec::new(), limit, last_serial: 0 })
    }

    /// Queues a call, and returns its serial number, or `None` if there is no thread and none can be started.
    ///
    /// # Safety
    ///
    /// The entry must stay in flight until its result has been taken, or it has been withdrawn.
    pub(super) unsafe fn submit(&mut self, key: usize, sqe: Sqe, blocking: Blocking) -> Option<u64> {
        let (mut calls, index) = (self.workshop.lock(), crew_for(blocking));
        let crew = &mut calls.crews[index];
        if crew.queued.len() + crew.busy >= crew.threads && crew.threads < self.limit {
            let (workshop, signal) = (self.workshop.clone(), unused_signal());
            let work = move || workshop.work(index, signal.map(Interrupter::of_this_thread));
            let builder = thread::Builder::new().name("ringloop-io".into()).stack_size(STACK_SIZE);
            if let Ok(thread) = with_signals_blocked(|| unpinned(|| builder.spawn(work))) {
                self.threads.retain(|thread| !thread.is_finished());
                self.threads.push(thread);
                crew.threads += 1;
            } else if crew.threads == 0 {
                return None;
            }
        }
        self.last_serial += 1;
        crew.queued.insert(self.last_serial, (key, sqe, blocking));
        let any_idle = crew.busy < crew.threads;
        drop(calls);
        if any_idle {
            self.workshop.work_queued[index].notify_one();
        }
        Some(self.last_serial)
    }

    /// Whether no call of this kind waits for another to end.
    pub(super) fn has_thread_for_each(&self, blocking: Blocking) -> bool {
        let crew = &self.workshop.lock().crews[crew_for(blocking)];
        crew.queued.len() + crew.busy <= crew.threads
    }

    /// Returns false if the call has already begun.
    pub(super) fn withdraw(&self, serial: u64) -> bool {
        self.workshop.lock().crews.iter_mut().any(|crew| crew.queued.remove(&serial).is_some())
    }

    /// Makes the call end with EINTR, or a short count, if it is waiting now.
    pub(super) fn interrupt(&self, serial: u64) {
        // The lock keeps the thread alive.
        self.workshop.lock().interruptible.get(&serial).inspect(|thread| thread.interrupt());
    }

    pub(super) fn take_finished(&self) -> Vec<(usize, i32)> {
        mem::take(&mut self.workshop.lock().finished)
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.workshop.bell.as_fd()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A ring with an operation in flight is leaked instead, so no thread is in a call.
        self.workshop.lock().is_closed = true;
        self.workshop.work_queued.iter().for_each(Condvar::notify_all);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Workshop {
    fn lock(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, index: usize, interrupter: Option<Interrupter>) {
        let mut calls = self.lock();
        loop {
            let has_nothing_to_do = |calls: &mut Calls| calls.crews[index].queued.is_empty() && !calls.is_closed;
            let waited = self.work_queued[index].wait_timeout_while(calls, KEEP_ALIVE, has_nothing_to_do);
            calls = waited.unwrap_or_else(PoisonError::into_inner).0;
            let Some((serial, (key, sqe, blocking))) = calls.crews[index].queued.pop_first() else { break };
            let interrupter = interrupter.filter(|_| blocking.may_interrupt(&sqe));
            calls.interruptible.extend(interrupter.map(|interrupter| (serial, interrupter)));
            calls.crews[index].busy += 1;
            drop(calls);
            // SAFETY: the promise made to `submit`.
            let call = || unsafe { blocking.call(&sqe) };
            let result = interrupter.map_or_else(call, |interrupter| interrupter.allow(call));
            calls = self.lock();
            calls.crews[index].busy -= 1;
            calls.interruptible.remove(&serial);
            calls.finished.push((key, result));
            if calls.finished.len() == 1 {
                drop(calls);
                // Fails only if the counter is full, which takes 2^64 rings.
                _ = (&self.bell).write(&1u64.to_ne_bytes());
                calls = self.lock();
            }
        }
        calls.crews[index].threads -= 1;
    }
}

/// Runs `start` with every signal blocked, so that a thread which it starts takes none, like a kernel worker.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes is a valid set, and every pointer is to one of the two sets.
    let before = unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        before
    };
    let started = start();
    // SAFETY: the set is valid, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    started
}

/// A worker thread, and the signal that it can take.
#[derive(Clone, Copy)]
struct Interrupter {
    thread: libc::pid_t,
    signal: c_int,
}

extern "C" fn only_interrupt(_: c_int) {}

fn our_handler() -> libc::sighandler_t {
    only_interrupt as extern "C" fn(c_int) as libc::sighandler_t
}

fn is_unused(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid action, and with no new one the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && [libc::SIG_DFL, our_handler()].contains(&action.sa_sigaction)
    }
}

/// Call it on the loop's thread: a program that waits for a signal, as with a signalfd, has blocked it there.
fn unused_signal() -> Option<c_int> {
    // SAFETY: all zeroes is a valid set, and with no new mask the call only fills that in.
    unsafe {
        let mut blocked: libc::sigset_t = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        (libc::SIGRTMIN()..=libc::SIGRTMAX())
            .rfind(|&signal| libc::sigismember(&blocked, signal) == 0 && is_unused(signal))
    }
}

impl Interrupter {
    fn of_this_thread(signal: c_int) -> Interrupter {
        // SAFETY: the call takes no pointers.
        Interrupter { thread: unsafe { syscall!(SYS_gettid) }, signal }
    }

    /// Makes `call` with the signal unblocked. One that came late for an earlier call is taken before this one begins.
    fn allow<T>(self, call: impl FnOnce() -> T) -> T {
        // SAFETY: all zeroes is the empty set, and the old mask is not asked for.
        let mask = |how| unsafe {
            let mut set: libc::sigset_t = mem::zeroed();
            libc::sigaddset(&mut set, self.signal);
            libc::pthread_sigmask(how, &set, ptr::null_mut());
        };
        mask(libc::SIG_UNBLOCK);
        let result = call();
        mask(libc::SIG_BLOCK);
        result
    }

    /// The thread must be alive. This misses a call that has yet to begin its wait, so repeat it.
    fn interrupt(self) {
        if !is_unused(self.signal) {
            return;
        }
        // SAFETY: all zeroes is a valid action, whose flags lack `SA_RESTART`, and the handler does nothing.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = our_handler();
            if libc::sigaction(self.signal, &action, ptr::null_mut()) == 0 {
                syscall!(SYS_tgkill, libc::getpid(), self.thread, self.signal);
            }
        }
    }
}
