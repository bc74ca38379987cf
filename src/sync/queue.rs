//! A queue for any number of producers and consumers.
//!
//! 1. An item enters or leaves only in the poll that returns, so a dropped call changes nothing.
//! 2. Closing ends a `get` only once the queue is empty, since a getter that is dropped leaves its item behind.

use super::wait_queue::{UNLIMITED, WaitQueue, WaitSlot};
use crate::sys::surplus::Surplus;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::error::Error;
use std::fmt;
use std::rc::Rc;

/// Passes items from any number of producers to any number of consumers. Each item goes to one of them.
///
/// A clone is another handle to the same queue. Dropping handles never closes it: call [`close`](Self::close).
///
/// ```
/// use ringloop::sync::Queue;
///
/// ringloop::run(async {
///     let queue = Queue::bounded(2);
///     let jobs = queue.clone();
///     let worker = ringloop::spawn(async move {
///         let mut sum = 0;
///         while let Some(job) = jobs.get().await {
///             sum += job;
///         }
///         sum
///     });
///     for job in 1..=10 {
///         queue.put(job).await.unwrap();
///     }
///     queue.close();
///     assert_eq!(worker.await.unwrap(), 55);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Queue<T> {
    state: Rc<QueueState<T>>,
    /// This handle's place among `streams`.
    slot: Cell<WaitSlot>,
}

struct QueueState<T> {
    items: RefCell<Items<T>>,
    capacity: Option<usize>,
    closed: Cell<bool>,
    /// Items put, less calls of `task_done`.
    unfinished: Cell<u64>,
    getters: WaitQueue,
    putters: WaitQueue,
    joiners: WaitQueue,
    /// Handles polled as streams. Nothing is set aside for them, as nothing tells when one has stopped polling.
    streams: WaitQueue,
}

impl<T> QueueState<T> {
    fn len(&self) -> usize {
        self.items.borrow().len()
    }

    fn is_drained(&self) -> bool {
        self.closed.get() && self.len() == 0
    }

    /// The getters' supply.
    fn gettable(&self) -> usize {
        if self.is_drained() { UNLIMITED } else { self.len() }
    }

    /// The putters' supply.
    fn room(&self) -> usize {
        self.capacity.filter(|_| !self.closed.get()).map_or(UNLIMITED, |capacity| capacity - self.len())
    }

    fn can_get(&self) -> bool {
        self.getters.unclaimed(self.gettable()) > 0
    }

    fn serve_getters(&self) {
        self.getters.serve(|| self.gettable());
        self.tell_streams();
    }

    fn tell_streams(&self) {
        if self.streams.waiting() > 0 && self.can_get() {
            self.streams.release_all();
        }
    }

    fn push(&self, item: T) -> Result<(), PutError<T>> {
        if self.closed.get() {
            return Err(PutError { item, closed: true });
        }
        self.unfinished.set(self.unfinished.get() + 1);
        self.items.borrow_mut().push(item);
        self.serve_getters();
        Ok(())
    }

    fn pop(&self, owed: usize) -> Option<T> {
        let item = self.items.borrow_mut().pop(owed)?;
        self.putters.serve(|| self.room());
        if self.closed.get() {
            self.serve_getters();
        }
        Some(item)
    }
}

/// Offers the streams the item that a dropped `get` may have left behind.
struct TellStreams<'a, T>(&'a QueueState<T>);

impl<T> Drop for TellStreams<'_, T> {
    fn drop(&mut self) {
        self.0.tell_streams();
    }
}

impl<T> Queue<T> {
    /// A first-in, first-out queue with no limit.
    pub fn unbounded() -> Queue<T> {
        Queue::with_items(Items::Fifo(Fifo::default()), None)
    }

    /// A first-in, first-out queue that holds at most `capacity` items. Memory is taken only as it fills.
    ///
    /// # Panics
    ///
    /// If `capacity` is zero.
    #[track_caller]
    pub fn bounded(capacity: usize) -> Queue<T> {
        Queue::with_items(Items::Fifo(Fifo::default()), Some(capacity))
    }

    /// A queue that gives its newest item first, with no limit if `capacity` is `None`.
    ///
    /// # Panics
    ///
    /// If `capacity` is `Some(0)`.
    #[track_caller]
    pub fn lifo(capacity: Option<usize>) -> Queue<T> {
        Queue::with_items(Items::Lifo(Vec::new()), capacity)
    }

    /// A queue that gives its smallest item first, and equal ones in order of arrival, with no limit if `capacity` is
    /// `None`. Wrap items in [`Reverse`](std::cmp::Reverse) to get the greatest first.
    ///
    /// # Panics
    ///
    /// If `capacity` is `Some(0)`. Later calls panic if comparing two items panics or uses this queue.
    #[track_caller]
    pub fn priority(capacity: Option<usize>) -> Queue<T>
    where
        T: Ord,
    {
        Queue::with_items(Items::priority(), capacity)
    }

    #[track_caller]
    fn with_items(items: Items<T>, capacity: Option<usize>) -> Queue<T> {
        assert!(
            capacity != Some(0),
            "a queue of capacity zero could never take an item: pass at least 1, or for no limit use \
             `Queue::unbounded` or `None`"
        );
        let state = QueueState {
            items: RefCell::new(items),
            capacity,
            closed: Cell::new(false),
            unfinished: Cell::new(0),
            getters: WaitQueue::default(),
            putters: WaitQueue::default(),
            joiners: WaitQueue::default(),
            streams: WaitQueue::default(),
        };
        Queue { state: Rc::new(state), slot: Cell::default() }
    }

    /// Waits for room and adds `item`. Gives it back in the error if the queue is closed first.
    ///
    /// # Cancel safety
    ///
    /// A dropped call adds nothing and drops its own item. Room that was set aside for it goes to the next waiter.
    pub async fn put(&self, item: T) -> Result<(), PutError<T>> {
        let state = &*self.state;
        state.putters.claim(1, "room in a queue", || state.room()).await;
        state.push(item)
    }

    /// Adds `item`, unless the queue is closed, or full, counting the room set aside for waiting calls of `put`.
    pub fn try_put(&self, item: T) -> Result<(), PutError<T>> {
        if self.is_full() && !self.is_closed() {
            return Err(PutError { item, closed: false });
        }
        self.state.push(item)
    }

    /// Waits for an item and takes it, or returns `None` once the queue is closed and empty.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. An item that was set aside for a dropped call keeps its position, and goes to the next one.
    pub async fn get(&self) -> Option<T> {
        let state = &*self.state;
        let _tell_streams = TellStreams(state);
        let owed = state.getters.claim(1, "an item in a queue", || state.gettable()).await;
        state.pop(owed)
    }

    /// Takes an item, unless there is none that is not set aside for a waiting call of `get`.
    pub fn try_get(&self) -> Result<T, TryGetError> {
        let state = &*self.state;
        let item = if state.can_get() { state.pop(state.getters.set_aside()) } else { None };
        item.ok_or_else(|| TryGetError { closed: state.is_drained() })
    }

    /// `Stream::poll_next`. A pending poll claims nothing, so waiting calls of `get` come first.
    #[cfg(feature = "futures-io")]
    pub(crate) fn poll_next(&self, cx: &std::task::Context<'_>) -> std::task::Poll<Option<T>> {
        let (state, mut slot) = (&*self.state, self.slot.take());
        let polled = state.streams.poll_until(&mut slot, cx, "an item in a queue", state.can_get());
        self.slot.set(slot);
        polled.map(|()| self.try_get().ok())
    }

    /// Whether the next item would wake a call of `get`, or a stream.
    pub(crate) fn is_awaited(&self) -> bool {
        self.state.getters.waiting() + self.state.streams.waiting() > 0
    }

    /// Says that the work on one item is finished. See [`join`](Self::join).
    ///
    /// # Panics
    ///
    /// If it is called more often than items were taken.
    #[track_caller]
    pub fn task_done(&self) {
        let QueueState { unfinished, joiners, .. } = &*self.state;
        assert!(
            unfinished.get() > self.len() as u64,
            "`task_done` was called more often than items were taken: call it once after each `get`"
        );
        unfinished.set(unfinished.get() - 1);
        if unfinished.get() == 0 {
            joiners.release_all();
        }
    }

    /// Waits until every item that was put has been taken and marked with [`task_done`](Self::task_done).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting takes nothing from the queue.
    pub async fn join(&self) {
        let QueueState { unfinished, joiners, .. } = &*self.state;
        joiners.claim(1, "a queue's work to be done", || if unfinished.get() == 0 { UNLIMITED } else { 0 }).await;
    }

    /// Makes every `put` fail, waiting ones too. The items already in the queue can still be taken, and
    /// [`join`](Self::join) still waits for them.
    pub fn close(&self) {
        self.state.closed.set(true);
        self.state.putters.release_all();
        self.state.serve_getters();
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.state.closed.get()
    }

    /// How many items it holds, counting those set aside for calls of `get` that have yet to run.
    pub fn len(&self) -> usize {
        self.state.len()
    }

    /// Whether it holds no item.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it has no room, counting the room set aside for calls of `put` that have yet to run.
    pub fn is_full(&self) -> bool {
        self.capacity().is_some_and(|capacity| self.state.putters.unclaimed(capacity - self.len()) == 0)
    }

    /// The most items that it can hold, if there is a limit.
    pub fn capacity(&self) -> Option<usize> {
        self.state.capacity
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Queue<T> {
        Queue { state: self.state.clone(), slot: Cell::default() }
    }
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        self.state.streams.leave(self.slot.get_mut());
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .field("closed", &self.is_closed())
            .field("getters", &self.state.getters.waiting())
            .field("putters", &self.state.putters.waiting())
            .finish()
    }
}

/// A queue did not take an item, which this holds. Only [`try_put`](Queue::try_put) finds a queue full.
#[derive(Clone, PartialEq, Eq)]
pub struct PutError<T> {
    item: T,
    closed: bool,
}

impl<T> PutError<T> {
    /// Whether the queue is closed, and will never take another item.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether the queue is open, but has no room for now.
    pub fn is_full(&self) -> bool {
        !self.closed
    }

    /// The item that was refused.
    pub fn into_inner(self) -> T {
        self.item
    }
}

impl<T> fmt::Debug for PutError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PutError").field("closed", &self.closed).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for PutError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed { "the queue is closed" } else { "the queue is full" })
    }
}

impl<T> Error for PutError<T> {}

/// A queue had no item to give without waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TryGetError {
    closed: bool,
}

impl TryGetError {
    /// Whether the queue is closed and drained, and will never give another item.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether an item may yet come.
    pub fn is_empty(&self) -> bool {
        !self.closed
    }
}

impl fmt::Display for TryGetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed { "the queue is closed and empty" } else { "the queue is empty" })
    }
}

impl Error for TryGetError {}

/// Smallest first, and among equals the first to arrive.
type Heap<T> = BinaryHeap<Reverse<(T, u64)>>;

/// A queue's items, in one of the three orders.
enum Items<T> {
    Fifo(Fifo<T>),
    Lifo(Vec<T>),
    /// The functions carry `T: Ord`, so that the other orders need no such bound.
    Priority {
        heap: Heap<T>,
        arrivals: u64,
        push: fn(&mut Heap<T>, T, u64),
        pop: fn(&mut Heap<T>) -> Option<T>,
    },
}

impl<T> Items<T> {
    fn priority() -> Items<T>
    where
        T: Ord,
    {
        Items::Priority {
            heap: Heap::new(),
            arrivals: 0,
            push: |heap, item, arrival| heap.push(Reverse((item, arrival))),
            pop: |heap| heap.pop().map(|Reverse((item, _))| item),
        }
    }

    fn len(&self) -> usize {
        match self {
            Items::Fifo(items) => items.len(),
            Items::Lifo(items) => items.len(),
            Items::Priority { heap, .. } => heap.len(),
        }
    }

    fn push(&mut self, item: T) {
        match self {
            Items::Fifo(items) => items.push(item),
            Items::Lifo(items) => items.push(item),
            Items::Priority { heap, arrivals, push, .. } => {
                *arrivals += 1;
                push(heap, item, *arrivals);
            }
        }
    }

    /// The next item. Where that is the oldest, the `owed` oldest stay for getters who came earlier.
    fn pop(&mut self, owed: usize) -> Option<T> {
        match self {
            Items::Fifo(items) if owed == 0 => items.pop(),
            Items::Fifo(items) => items.pop_after(owed),
            Items::Lifo(items) => {
                items.release_surplus();
                items.pop()
            }
            Items::Priority { heap, pop, .. } => {
                heap.release_surplus();
                pop(heap)
            }
        }
    }
}

/// Items in order of arrival, of which the oldest may be set aside for getters who have yet to take them.
///
/// The items are `skipped` followed by `rest`. Two parts make taking one from between them cheap.
struct Fifo<T> {
    skipped: VecDeque<T>,
    rest: VecDeque<T>,
}

impl<T> Default for Fifo<T> {
    fn default() -> Fifo<T> {
        Fifo { skipped: VecDeque::new(), rest: VecDeque::new() }
    }
}

impl<T> Fifo<T> {
    fn len(&self) -> usize {
        self.skipped.len() + self.rest.len()
    }

    fn push(&mut self, item: T) {
        self.rest.push_back(item);
    }

    #[inline]
    fn pop(&mut self) -> Option<T> {
        self.release_surplus();
        self.skipped.pop_front().or_else(|| self.rest.pop_front())
    }

    /// Takes the item after the oldest `count`. The cost is the change in `count` since the last call.
    fn pop_after(&mut self, count: usize) -> Option<T> {
        self.release_surplus();
        while self.skipped.len() < count
            && let Some(item) = self.rest.pop_front()
        {
            self.skipped.push_back(item);
        }
        while self.skipped.len() > count
            && let Some(item) = self.skipped.pop_back()
        {
            self.rest.push_front(item);
        }
        self.rest.pop_front()
    }

    #[inline]
    fn release_surplus(&mut self) {
        self.skipped.release_surplus();
        self.rest.release_surplus();
    }
}
