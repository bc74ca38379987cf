//! The protocol between the ends of a channel.
//!
//! 1. Senders push under a mutex. The receiver swaps the whole queue for its own empty one, and then pops with no lock.
//! 2. The receiver leaves its waker only when it finds the queue empty, and the first sender to come takes it. So a
//!    receiver that is awake is never woken, and one that waits is woken once.
//! 3. The receiver gives slots back by adding to an atomic. A sender that has to wait sets a bit in the same atomic, so
//!    either it sees the slot, or the receiver sees the bit and hands the slot to the oldest waiter.
//! 4. Wakers and items may call back in, so none is woken or dropped under the mutex.
//!
//! A test runs this file under loom, which is why it takes its primitives from its parent.

use super::{AtomicUsize, Mutex, MutexGuard, TrySendError, wake};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Poll, Waker};

/// The capacity of a channel with no limit.
pub(super) const UNBOUNDED: usize = usize::MAX;
/// In `freed`: a sender waits for a slot.
const SENDER_WAITS: usize = 1;
/// In `freed`: one slot.
const SLOT: usize = 2;
/// About a microsecond or two, and less than std's mutex spins before it sleeps.
const BACK_OFF_SPINS: usize = 64;

/// A waiting call's key among the waiters. Keys rise, so the smallest has waited longest.
pub(super) type WaitKey = Option<u64>;

/// Keeps what the receiver writes for each item off the senders' cache lines.
#[repr(align(128))]
struct Padded(AtomicUsize);

pub(super) struct Channel<T> {
    state: Mutex<ChannelState<T>>,
    /// Slots that the receiver has emptied since they were last moved to `room`, and [`SENDER_WAITS`].
    freed: Padded,
    pub(super) capacity: usize,
}

struct ChannelState<T> {
    queue: VecDeque<T>,
    /// Free slots. Zero while a sender waits.
    room: usize,
    receiver: Option<Waker>,
    phase: ChannelPhase,
    senders: usize,
    permits: usize,
    /// Senders that wait for a slot. One that is removed while the channel is open has been given a slot.
    want_room: BTreeMap<u64, Waker>,
    want_close: BTreeMap<u64, Waker>,
    last_key: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum ChannelPhase {
    Open,
    /// Only permits can still send.
    Closed,
    ReceiverGone,
}

type Locked<'a, T> = MutexGuard<'a, ChannelState<T>>;

impl<T> ChannelState<T> {
    fn can_grow(&self) -> bool {
        self.permits > 0 || (self.senders > 0 && self.phase == ChannelPhase::Open)
    }

    fn new_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }
}

#[inline]
fn unlock_and_wake_receiver<T>(mut state: Locked<'_, T>) {
    let receiver = state.receiver.take();
    drop(state);
    if let Some(receiver) = receiver {
        wake(receiver);
    }
}

impl<T> Channel<T> {
    /// An open channel with one sender.
    pub(super) fn new(capacity: usize) -> Channel<T> {
        let state = ChannelState {
            queue: VecDeque::new(),
            room: capacity,
            receiver: None,
            phase: ChannelPhase::Open,
            senders: 1,
            permits: 0,
            want_room: BTreeMap::new(),
            want_close: BTreeMap::new(),
            last_key: 0,
        };
        Channel { state: Mutex::new(state), freed: Padded(AtomicUsize::new(0)), capacity }
    }

    #[inline]
    fn lock(&self) -> Locked<'_, T> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The receiver's way to lock. If it followed a busy sender item by item, the mutex and the queue would move between
    /// their cores for each one. So when it meets a sender, it lets that get a batch ahead.
    fn lock_after_senders(&self) -> Locked<'_, T> {
        self.state.try_lock().unwrap_or_else(|_| {
            (0..BACK_OFF_SPINS).for_each(|_| std::hint::spin_loop());
            self.lock()
        })
    }

    /// Takes a slot for a call that has not waited, unless others wait.
    #[inline]
    fn take_slot(&self, state: &mut ChannelState<T>) -> Result<(), TrySendError<()>> {
        if state.phase != ChannelPhase::Open {
            return Err(TrySendError::Closed(()));
        }
        if state.room == 0 && state.want_room.is_empty() {
            state.room = self.freed.0.swap(0, AcqRel) / SLOT;
        }
        if self.capacity != UNBOUNDED {
            state.room = state.room.checked_sub(1).ok_or(TrySendError::Full(()))?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        let mut state = self.lock();
        if let Err(error) = self.take_slot(&mut state) {
            return Err(error.with(item));
        }
        state.queue.push_back(item);
        unlock_and_wake_receiver(state);
        Ok(())
    }

    /// Takes a permit, which must go to [`use_permit`](Self::use_permit) or [`return_permit`](Self::return_permit).
    pub(super) fn try_reserve(&self) -> Result<(), TrySendError<()>> {
        let mut state = self.lock();
        self.take_slot(&mut state).map(|()| state.permits += 1)
    }

    /// Waits for a permit, and gives false if the channel closes first. A key that is left over must go to
    /// [`cancel_reserve`](Self::cancel_reserve).
    pub(super) fn poll_reserve(&self, key: &mut WaitKey, waker: &Waker) -> Poll<bool> {
        let mut waker = waker.clone();
        let mut state = self.lock();
        if state.phase != ChannelPhase::Open {
            *key = None;
            return Poll::Ready(false);
        }
        if let Some(stored) = key.and_then(|key| state.want_room.get_mut(&key)) {
            mem::swap(stored, &mut waker);
            return Poll::Pending;
        }
        if key.take().is_some() || self.take_slot(&mut state).is_ok() {
            state.permits += 1;
            return Poll::Ready(true);
        }
        let new_key = *key.insert(state.new_key());
        state.want_room.insert(new_key, waker);
        self.serve_senders(state);
        Poll::Pending
    }

    /// Leaves the waiters. A slot that the call had been given goes to the next one.
    pub(super) fn cancel_reserve(&self, key: u64) {
        let mut state = self.lock();
        let waker = state.want_room.remove(&key);
        state.room += usize::from(waker.is_none() && state.phase == ChannelPhase::Open);
        self.serve_senders(state);
    }

    pub(super) fn use_permit(&self, item: T) {
        let mut state = self.lock();
        state.permits -= 1;
        if state.phase != ChannelPhase::ReceiverGone {
            state.queue.push_back(item);
            unlock_and_wake_receiver(state);
        }
    }

    pub(super) fn return_permit(&self) {
        let mut state = self.lock();
        state.permits -= 1;
        state.room += 1;
        if state.can_grow() { self.serve_senders(state) } else { unlock_and_wake_receiver(state) }
    }

    /// Gives the free slots to the oldest waiters, leaves [`SENDER_WAITS`] set if any waiter is left, and unlocks.
    fn serve_senders(&self, mut state: Locked<'_, T>) {
        state.room += self.freed.0.swap(SENDER_WAITS, AcqRel) / SLOT;
        let count = state.room.min(state.want_room.len());
        state.room -= count;
        let mut served = (0..count).filter_map(|_| state.want_room.pop_first()).map(|(_, waker)| waker);
        // Nearly always there is only one, which then needs no allocation.
        let (first, others) = (served.next(), served.collect::<Vec<_>>());
        if state.want_room.is_empty() {
            self.freed.0.fetch_and(!SENDER_WAITS, AcqRel);
        }
        drop(state);
        first.into_iter().chain(others).for_each(wake);
    }

    /// Moves all that was sent into `batch`, which must be empty. It stays empty if nothing will ever come.
    pub(super) fn poll_batch(&self, batch: &mut VecDeque<T>, waker: Option<&Waker>) -> Poll<()> {
        let mut state = self.lock_after_senders();
        if !state.queue.is_empty() || !state.can_grow() {
            mem::swap(&mut state.queue, batch);
            return Poll::Ready(());
        }
        let _replaced = waker.and_then(|waker| state.receiver.replace(waker.clone()));
        drop(state);
        Poll::Pending
    }

    /// Shrinks the two queues to room for `kept` items, unless more than that have been sent again already.
    #[cold]
    pub(super) fn shrink(&self, batch: &mut VecDeque<T>, kept: usize) {
        let mut state = self.lock();
        if state.queue.len() <= kept {
            state.queue.shrink_to(kept);
            drop(state);
            batch.shrink_to(kept);
        }
    }

    /// Frees the slots of `count` items that have left the receiver's batch.
    #[inline]
    pub(super) fn release(&self, count: usize) {
        if self.capacity != UNBOUNDED && self.freed.0.fetch_add(count * SLOT, AcqRel) & SENDER_WAITS != 0 {
            self.serve_senders(self.lock());
        }
    }

    pub(super) fn close(&self) {
        self.end(ChannelPhase::Closed);
    }

    /// Closes the channel, and drops what is in it.
    pub(super) fn drop_receiver(&self) {
        self.end(ChannelPhase::ReceiverGone);
    }

    fn end(&self, phase: ChannelPhase) {
        let mut state = self.lock();
        state.phase = phase;
        let (want_room, want_close) = (mem::take(&mut state.want_room), mem::take(&mut state.want_close));
        let _unreceived = (phase == ChannelPhase::ReceiverGone).then(|| mem::take(&mut state.queue));
        unlock_and_wake_receiver(state);
        want_room.into_values().chain(want_close.into_values()).for_each(wake);
    }

    /// Waits for the close. A key that is left over must go to [`cancel_closed`](Self::cancel_closed).
    pub(super) fn poll_closed(&self, key: &mut WaitKey, waker: &Waker) -> Poll<()> {
        let mut state = self.lock();
        if state.phase != ChannelPhase::Open {
            return Poll::Ready(());
        }
        let key = *key.get_or_insert_with(|| state.new_key());
        let _replaced = state.want_close.insert(key, waker.clone());
        drop(state);
        Poll::Pending
    }

    pub(super) fn cancel_closed(&self, key: u64) {
        let _waker = self.lock().want_close.remove(&key);
    }

    /// Counts another sender, unless the last one is gone.
    pub(super) fn add_sender(&self) -> bool {
        let mut state = self.lock();
        state.senders += usize::from(state.senders > 0);
        state.senders > 0
    }

    pub(super) fn drop_sender(&self) {
        let mut state = self.lock();
        state.senders -= 1;
        if state.senders == 0 {
            // A permit cannot outlive its sender, so any that is still counted was forgotten.
            state.permits = 0;
            unlock_and_wake_receiver(state);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        let state = self.lock();
        state.phase != ChannelPhase::Open || state.senders == 0
    }

    /// How many items the receiver has yet to move to its batch.
    pub(super) fn queued(&self) -> usize {
        self.lock().queue.len()
    }

    pub(super) fn free_slots(&self) -> usize {
        let state = self.lock();
        state.room + self.freed.0.load(Acquire) / SLOT
    }
}
