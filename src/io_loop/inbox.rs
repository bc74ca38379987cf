//! How other threads reach a loop: what they can send, the two ends of its mailbox, and the directory of loops.

use super::doorbell::Doorbell;
use super::ids::TimerId;
use super::mail_spin::MailSpin;
use super::mailbox::{Bell, Mailbox};
use super::notes::Origin;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::Write;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// Past this many wakes in one batch of mail, repeated ones are left out, so that waking in a tight loop takes no memory.
const UNCHECKED_WAKES: usize = 256;

/// A closure from another thread.
pub(super) type Call = (Box<dyn FnOnce() + Send>, Origin);

/// What has arrived since the loop last looked.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) wakes: Vec<u32>,
    /// The members of `wakes` past [`UNCHECKED_WAKES`].
    woken: BTreeSet<u32>,
    calls: VecDeque<Call>,
    pub(super) dropped_timers: Vec<TimerId>,
}

/// What wakes a loop, and on which thread. `None` once it has closed, so that a sender does not keep the descriptor open.
struct EventFd(Mutex<Option<Arc<File>>>, ThreadNumber);

impl Bell for EventFd {
    fn ring(&self) {
        if let Some(eventfd) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            // Fails only if the counter is full, which takes 2^64 rings.
            _ = (&**eventfd).write(&1u64.to_ne_bytes());
        }
    }
}

/// The senders' end of a loop's mailbox.
#[derive(Clone)]
pub(super) struct Address(Arc<Mailbox<Mail, Doorbell<EventFd>>>);

impl Address {
    /// Gives the call back if the loop is closed.
    pub(super) fn call(&self, call: Call) -> Result<(), Call> {
        self.0.post(call, |mail, call| mail.calls.push_back(call))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// The loop's end of its mailbox.
pub(super) struct Inbox {
    address: Address,
    /// Calls that have arrived, and wait for a place in a turn.
    backlog: RefCell<VecDeque<Call>>,
    spin: MailSpin,
}

impl Inbox {
    /// Makes an inbox, and lists it in the directory under an id that no open loop has.
    pub(super) fn open(eventfd: Arc<File>) -> (NonZeroU32, Inbox) {
        let doorbell = Doorbell::new(EventFd(Mutex::new(Some(eventfd)), ThreadNumber::assign()));
        let address = Address(Arc::new(Mailbox::new(doorbell)));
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

    /// Refuses further mail. What has already arrived can still be taken.
    pub(super) fn close(&self, id: NonZeroU32) {
        DIRECTORY.write().unwrap_or_else(PoisonError::into_inner).addresses.remove(&id);
        self.address.0.close();
        self.doorbell().alarm.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    #[inline]
    fn doorbell(&self) -> &Doorbell<EventFd> {
        &self.address.0.bell
    }

    pub(super) fn address(&self) -> Address {
        self.address.clone()
    }

    /// Whether there is mail to take, or a call in the backlog.
    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.doorbell().has_rung()
    }

    /// Takes what has arrived, except for calls, which join the backlog.
    pub(super) fn take(&self) -> Option<Mail> {
        self.doorbell().answer();
        let mut mail = self.address.0.take()?;
        self.spin.note_mail();
        let mut backlog = self.backlog.borrow_mut();
        if backlog.is_empty() {
            std::mem::swap(&mut *backlog, &mut mail.calls);
        }
        backlog.append(&mut mail.calls);
        Some(mail)
    }

    /// Takes the oldest calls from the backlog. Any that are left keep the bell rung.
    pub(super) fn take_calls(&self, most: usize) -> VecDeque<Call> {
        let mut backlog = self.backlog.borrow_mut();
        if backlog.len() <= most {
            return std::mem::take(&mut *backlog);
        }
        self.doorbell().ring();
        backlog.drain(..most).collect()
    }

    pub(super) fn backlog(&self) -> usize {
        self.backlog.borrow().len()
    }

    /// Whether more mail is likely so soon that [`spin`](Self::spin) is better than sleeping.
    #[inline]
    pub(super) fn is_worth_a_spin(&self) -> bool {
        self.spin.is_due()
    }

    /// Waits a few microseconds for mail, and returns whether it came.
    pub(super) fn spin(&self) -> bool {
        self.spin.wait(|| self.has_mail())
    }

    /// Returns whether the loop may sleep. If so, senders write to its eventfd until [`wake_up`](Self::wake_up).
    #[inline]
    pub(super) fn fall_asleep(&self) -> bool {
        self.doorbell().fall_asleep()
    }

    #[inline]
    pub(super) fn wake_up(&self) {
        self.doorbell().wake_up();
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
}

pub(super) fn addresses_on(thread: ThreadNumber) -> Vec<Address> {
    let directory = DIRECTORY.read().unwrap_or_else(PoisonError::into_inner);
    directory.addresses.values().filter(|address| address.0.bell.alarm.1 == thread).cloned().collect()
}

/// The open loops, by id. Wakers and alarms name their loop by number, so they keep nothing of it alive.
struct Directory {
    addresses: BTreeMap<NonZeroU32, Address>,
    last_id: u32,
}

static DIRECTORY: RwLock<Directory> = RwLock::new(Directory { addresses: BTreeMap::new(), last_id: 0 });

const RECENT_LOOPS: usize = 16;

thread_local! {
    /// Loops that this thread has lately written to, which saves it the lock that all threads share.
    static RECENT: RefCell<[Option<(NonZeroU32, Address)>; RECENT_LOOPS]> =
        const { RefCell::new([const { None }; RECENT_LOOPS]) };
}

fn post_by_id(loop_id: NonZeroU32, add: impl Fn(&mut Mail)) {
    let post = |address: &Address| address.0.post((), |mail, ()| add(mail)).is_ok();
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
pub(super) fn wake(loop_id: NonZeroU32, slot: u32) {
    post_by_id(loop_id, |mail| {
        if mail.wakes.len() < UNCHECKED_WAKES || mail.woken.insert(slot) {
            mail.wakes.push(slot);
        }
    });
}

/// Removes a timer of a loop that is not the current one.
#[cold]
pub(super) fn remove_timer(loop_id: NonZeroU32, timer: TimerId) {
    post_by_id(loop_id, |mail| mail.dropped_timers.push(timer));
}
