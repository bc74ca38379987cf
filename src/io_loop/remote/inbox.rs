//! How other threads reach a loop: what they can send, the two ends of its mailbox, and the directory of loops.

use super::mailbox::Mailbox;
use crate::io_loop::sched::debug::SpawnedAt;
use crate::io_loop::stats::LoopCounters;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::Write;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread;

/// Past this many wakes in one batch of mail, repeated ones are left out, so that waking in a tight loop takes no memory.
const UNCHECKED_WAKES: usize = 256;

/// A closure from another thread.
pub(in crate::io_loop) type Call = (Box<dyn FnOnce() + Send>, SpawnedAt);

/// A blocking job's number, and what it returned or panicked with.
pub(in crate::io_loop) type FinishedJob = (u64, thread::Result<Box<dyn Any + Send>>);

/// What has arrived since the loop last looked.
#[derive(Default)]
pub(in crate::io_loop) struct Mail {
    pub(in crate::io_loop) wakes: Vec<u32>,
    /// The members of `wakes` past [`UNCHECKED_WAKES`].
    woken: BTreeSet<u32>,
    calls: VecDeque<Call>,
    pub(in crate::io_loop) dropped_timers: Vec<u32>,
    pub(in crate::io_loop) finished_jobs: Vec<FinishedJob>,
}

/// The senders' end of a loop's mailbox, and what they may know of the loop.
pub(in crate::io_loop) struct Address {
    mailbox: Mailbox<Mail>,
    /// `None` once the loop has closed, so that a sender does not keep the descriptor open.
    eventfd: Mutex<Option<Arc<File>>>,
    thread: ThreadNumber,
    is_closing: AtomicBool,
    pub(in crate::io_loop) counters: Arc<LoopCounters>,
}

impl Address {
    /// Gives `item` back if the loop has closed. One that is still closing takes it.
    pub(in crate::io_loop) fn post<T>(&self, item: T, add: impl FnOnce(&mut Mail, T)) -> Result<(), T> {
        self.mailbox.post(item, add, || {
            if let Some(eventfd) = &*self.eventfd.lock().unwrap_or_else(PoisonError::into_inner) {
                // Fails only if the counter is full, which takes 2^64 writes.
                _ = (&**eventfd).write(&1u64.to_ne_bytes());
            }
        })
    }

    pub(in crate::io_loop) fn call(&self, call: Call) -> Result<(), Call> {
        self.post(call, |mail, call| mail.calls.push_back(call))
    }

    pub(in crate::io_loop) fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Acquire)
    }
}

/// The loop's end of its mailbox.
pub(in crate::io_loop) struct Inbox {
    pub(in crate::io_loop) address: Arc<Address>,
    /// Calls that have arrived, and wait for a place in a turn.
    backlog: RefCell<VecDeque<Call>>,
    spin: MailSpin,
}

impl Inbox {
    /// Makes an inbox, and lists it in the directory under an id that no open loop has.
    pub(in crate::io_loop) fn open(eventfd: Arc<File>, counters: Arc<LoopCounters>) -> (NonZeroU32, Inbox) {
        let (eventfd, thread) = (Mutex::new(Some(eventfd)), ThreadNumber::assign());
        let address =
            Arc::new(Address { mailbox: Mailbox::new(), eventfd, thread, is_closing: false.into(), counters });
        let Directory { addresses, last_id } = &mut *DIRECTORY.write().unwrap_or_else(PoisonError::into_inner);
        let id = loop {
            *last_id = last_id.wrapping_add(1);
            if let Some(id) = NonZeroU32::new(*last_id).filter(|id| !addresses.contains_key(id)) {
                break id;
            }
        };
        addresses.insert(id, address.clone());
        (id, Inbox { address, backlog: RefCell::default(), spin: MailSpin::default() })
    }

    pub(in crate::io_loop) fn begin_close(&self) {
        self.address.is_closing.store(true, Ordering::Release);
    }

    /// Refuses further mail. What has already arrived can still be taken.
    pub(in crate::io_loop) fn close(&self, id: NonZeroU32) {
        DIRECTORY.write().unwrap_or_else(PoisonError::into_inner).addresses.remove(&id);
        self.address.mailbox.close();
        self.address.eventfd.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Whether there is mail to take, or a call in the backlog.
    #[inline]
    pub(in crate::io_loop) fn has_mail(&self) -> bool {
        self.address.mailbox.has_rung()
    }

    /// Takes what has arrived, except for calls, which join the backlog.
    pub(in crate::io_loop) fn take(&self) -> Option<Mail> {
        let mut mail = self.address.mailbox.take()?;
        self.spin.note_mail();
        let mut backlog = self.backlog.borrow_mut();
        if backlog.is_empty() {
            std::mem::swap(&mut *backlog, &mut mail.calls);
        }
        backlog.append(&mut mail.calls);
        self.address.counters.backlog.set(backlog.len());
        Some(mail)
    }

    /// Takes the oldest calls from the backlog. Any that are left keep the bell rung.
    pub(in crate::io_loop) fn take_calls(&self, most: usize) -> VecDeque<Call> {
        let mut backlog = self.backlog.borrow_mut();
        self.address.counters.backlog.set(backlog.len().saturating_sub(most));
        if backlog.len() <= most {
            return std::mem::take(&mut *backlog);
        }
        self.address.mailbox.ring();
        backlog.drain(..most).collect()
    }

    /// Whether more mail is likely so soon that [`spin`](Self::spin) is better than sleeping.
    #[inline]
    pub(in crate::io_loop) fn is_worth_a_spin(&self) -> bool {
        self.spin.is_due()
    }

    /// Waits a few microseconds for mail, and returns whether it came.
    pub(in crate::io_loop) fn spin(&self) -> bool {
        self.spin.wait(|| self.has_mail())
    }

    /// Returns whether the loop may sleep. If so, senders write to its eventfd until [`wake_up`](Self::wake_up).
    #[inline]
    pub(in crate::io_loop) fn fall_asleep(&self) -> bool {
        self.address.mailbox.fall_asleep()
    }

    #[inline]
    pub(in crate::io_loop) fn wake_up(&self) {
        self.address.mailbox.wake_up();
    }
}

/// A short spin before a loop sleeps, when another thread has just written to it.
///
/// Two loops that work together run dry for a microsecond at a time, and a sleep and a wake cost many times that. After
/// a spin in vain the next ones are skipped, so slow traffic, or a sender that shares the core, pays almost nothing.
#[derive(Default)]
struct MailSpin {
    had_mail: Cell<bool>,
    left_to_skip: Cell<u8>,
    last_skipped: Cell<u8>,
}

impl MailSpin {
    /// A few microseconds in all.
    const SPINS: usize = 128;
    const MOST_SKIPPED: u8 = 16;

    fn note_mail(&self) {
        self.had_mail.set(true);
    }

    /// Whether mail has come since this was last asked, and it is not a turn to skip.
    #[inline]
    fn is_due(&self) -> bool {
        self.had_mail.take() && self.left_to_skip.replace(self.left_to_skip.get().saturating_sub(1)) == 0
    }

    /// Spins briefly, and returns whether `has_mail` came true meanwhile.
    fn wait(&self, has_mail: impl Fn() -> bool) -> bool {
        let came = (0..Self::SPINS).inspect(|_| std::hint::spin_loop()).any(|_| has_mail());
        self.last_skipped.update(|skipped| if came { 0 } else { (2 * skipped + 1).min(Self::MOST_SKIPPED) });
        self.left_to_skip.set(self.last_skipped.get());
        came
    }
}

/// Names a thread. Unlike an address, a number is never used for a second one, and it is cheaper to check than std's id.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ThreadNumber(u64);

thread_local! {
    /// Zero until this thread is first given one.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

impl ThreadNumber {
    /// The calling thread's.
    pub(crate) fn assign() -> ThreadNumber {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if THREAD.get() == 0 {
            THREAD.set(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        ThreadNumber(THREAD.get())
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == THREAD.get()
    }

    /// Gives each loop that is open on this thread a closure from `make`. One that closes first drops it there.
    #[track_caller]
    pub(crate) fn post_to_loops<F: FnOnce() + Send + 'static>(self, make: impl Fn() -> F) {
        let directory = DIRECTORY.read().unwrap_or_else(PoisonError::into_inner);
        let loops: Vec<_> = directory.addresses.values().filter(|address| address.thread == self).cloned().collect();
        drop(directory);
        for address in loops {
            _ = address.call((Box::new(make()), std::panic::Location::caller()));
        }
    }
}

/// The open loops, by id. Wakers and alarms name their loop by number, so they keep nothing of it alive.
struct Directory {
    addresses: BTreeMap<NonZeroU32, Arc<Address>>,
    last_id: u32,
}

static DIRECTORY: RwLock<Directory> = RwLock::new(Directory { addresses: BTreeMap::new(), last_id: 0 });

const RECENT_LOOPS: usize = 16;

type Recent = (NonZeroU32, Arc<Address>);

thread_local! {
    /// Loops that this thread has lately written to, which saves it the lock that all threads share.
    static RECENT: RefCell<[Option<Recent>; RECENT_LOOPS]> =
        const { RefCell::new([const { None }; RECENT_LOOPS]) };
}

fn post_by_id(loop_id: NonZeroU32, add: impl Fn(&mut Mail)) {
    let post = |address: &Arc<Address>| address.post((), |mail, ()| add(mail)).is_ok();
    let index = loop_id.get() as usize % RECENT_LOOPS;
    let posted =
        RECENT.try_with(|recent| matches!(&recent.borrow()[index], Some((id, to)) if *id == loop_id && post(to)));
    if posted != Ok(true) {
        let address = DIRECTORY.read().unwrap_or_else(PoisonError::into_inner).addresses.get(&loop_id).cloned();
        if let Some(address) = address.filter(post) {
            _ = RECENT.try_with(|recent| recent.borrow_mut()[index].replace((loop_id, address)));
        }
    }
}

/// Wakes a task of a loop that is not the current one.
#[cold]
pub(in crate::io_loop) fn wake(loop_id: NonZeroU32, slot: u32) {
    post_by_id(loop_id, |mail| {
        if mail.wakes.len() < UNCHECKED_WAKES || mail.woken.insert(slot) {
            mail.wakes.push(slot);
        }
    });
}

/// Removes a timer of a loop that is not the current one.
#[cold]
pub(in crate::io_loop) fn remove_timer(loop_id: NonZeroU32, timer: u32) {
    post_by_id(loop_id, |mail| mail.dropped_timers.push(timer));
}

#[test]
fn it_spins_only_after_mail_and_seldom_in_vain() {
    let spin = MailSpin::default();
    let spins_in_100_waits = |had_mail: bool, more_comes: bool| {
        let spins = |_: &usize| {
            had_mail.then(|| spin.note_mail());
            spin.is_due() && spin.wait(|| more_comes) == more_comes
        };
        (0..100).filter(spins).count()
    };
    assert_eq!(spins_in_100_waits(false, true), 0);
    assert_eq!(spins_in_100_waits(true, true), 100);
    assert!(spins_in_100_waits(true, false) < 10);
    assert!(spins_in_100_waits(true, true) >= 100 - usize::from(MailSpin::MOST_SKIPPED));
}
