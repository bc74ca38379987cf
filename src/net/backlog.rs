//! Taking connections from a backlog that others take from too: other loops, or another process.
//!
//! 1. A connection stays in the backlog until the poll that returns it, so one that this loop does not get to is left
//!    for the others. No accept is parked in the ring: the kernel wakes only one of those for each connection, even if
//!    its loop is stuck or about to cancel it. It wakes every poll.
//! 2. A loop takes what it would get if each connection that waits went to a loop with the fewest, and asks the loops
//!    that are due the rest. One that does not answer in time is stuck, and is left out until it does.
//! 3. One loop is *on duty*: it is polling the socket, or about to look. Another that is woken for nothing *rests*
//!    for a moment before it polls again, so a stream of connections does not wake every loop for each. No loop rests
//!    longer, so any of them notices a connection that is left waiting, and none has a timer while nothing arrives.

use crate::io::OpenCount;
use crate::io_loop::{Handle, Watch, WatchOwner};
use crate::ring::{OpId, ops::Timeout};
use crate::sys::{fd, socket};
use libc::c_short;
use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

const REST: Duration = Duration::from_millis(5);
/// How long a loop has to answer. On a busy machine, its thread may wait some milliseconds for a core.
const PATIENCE: Duration = Duration::from_millis(10);
/// A loop wins this many ties in a row, since that wakes nobody. Then it loses one, so that connections which are too
/// brief to count, or which leave their loop, are spread too.
const TIES_IN_A_ROW: u32 = 16;
/// A loop that rests takes over the duty once it has this many connections fewer. A smaller lead comes and goes with
/// every connection, and each change of duty costs a wake.
const LEAD_FOR_DUTY: usize = 3;

/// What the loops that accept on one socket know of each other.
#[derive(Debug)]
pub(crate) struct Sharers {
    by_index: Box<[Sharer]>,
    on_duty: AtomicUsize,
    began: Instant,
}

#[derive(Debug, Default)]
struct Sharer {
    open: AtomicUsize,
    is_accepting: AtomicBool,
    /// In nanoseconds from `Sharers::began`, or zero once it has answered.
    asked_at: AtomicU64,
    /// That of the call which is first in line.
    waker: Mutex<Option<Waker>>,
}

impl Sharer {
    fn lock_waker(&self) -> MutexGuard<'_, Option<Waker>> {
        self.waker.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self) {
        let waker = self.lock_waker().take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Sharers {
    pub(crate) fn new(count: usize) -> Arc<Sharers> {
        let by_index = (0..count).map(|_| Sharer::default()).collect();
        Arc::new(Sharers { by_index, on_duty: AtomicUsize::new(0), began: Instant::now() })
    }

    pub(crate) fn len(&self) -> usize {
        self.by_index.len()
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64 + 1
    }

    /// How many connections a loop has open, if it is accepting and not stuck.
    fn load(&self, index: usize) -> Option<usize> {
        let Sharer { open, is_accepting, asked_at, .. } = &self.by_index[index];
        let is_stuck = |asked_at| asked_at != 0 && Duration::from_nanos(self.now().saturating_sub(asked_at)) > PATIENCE;
        (is_accepting.load(SeqCst) && !is_stuck(asked_at.load(SeqCst))).then(|| open.load(SeqCst))
    }

    /// Has a loop look at the backlog.
    fn ask(&self, index: usize) {
        let sharer = &self.by_index[index];
        if sharer.asked_at.compare_exchange(0, self.now(), SeqCst, SeqCst).is_ok() {
            sharer.wake();
        }
    }
}

/// One loop's watch on the backlog. It has one caller at a time, and must be [stopped](Self::stop) before the
/// descriptor closes.
pub(super) struct BacklogWatch {
    sharers: Arc<Sharers>,
    index: usize,
    /// Its loop and descriptor, once it has been polled.
    place: OnceCell<(Handle, RawFd)>,
    watch: Watch,
    /// The timer that ends a rest. It is the ring's, as the other loops run in real time.
    rest: Cell<Option<OpId>>,
    has_rested: Cell<bool>,
    /// How many more connections are this loop's, by its last look.
    share: Cell<usize>,
    ties_won: Cell<u32>,
    /// The load and index of each loop that can take a connection, fewest first. Kept for its capacity.
    ranking: RefCell<Vec<(usize, usize)>>,
}

impl BacklogWatch {
    pub(super) fn new(sharers: Arc<Sharers>, index: usize) -> Rc<BacklogWatch> {
        Rc::new(BacklogWatch {
            sharers,
            index,
            place: OnceCell::new(),
            watch: Watch::new(libc::POLLIN),
            rest: Cell::new(None),
            has_rested: Cell::new(false),
            share: Cell::new(0),
            ties_won: Cell::new(0),
            ranking: RefCell::default(),
        })
    }

    /// For a socket that no other loop is known to accept on.
    pub(super) fn alone() -> Rc<BacklogWatch> {
        BacklogWatch::new(Sharers::new(1), 0)
    }

    fn own(&self) -> &Sharer {
        &self.sharers.by_index[self.index]
    }

    /// Must come before each [`poll_accept`](Self::poll_accept).
    pub(super) fn register(&self, waker: &Waker) {
        let waker = waker.clone();
        let _earlier = self.own().lock_waker().replace(waker);
    }

    /// Whether the next connection would be one more of the same batch.
    pub(super) fn has_share(&self) -> bool {
        self.share.get() > 0
    }

    /// Calls `accept` if a connection waits that is this loop's. That gives `WouldBlock` if another took it first.
    pub(super) fn poll_accept<T>(
        self: &Rc<Self>,
        handle: &Handle,
        listener: BorrowedFd<'_>,
        accept: impl FnOnce() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.place.get_or_init(|| (handle.clone(), listener.as_raw_fd()));
        let was_asked = self.own().asked_at.swap(0, SeqCst) != 0;
        if self.share.get() == 0 {
            self.own().is_accepting.store(true, SeqCst);
            if self.watch.is_waiting() && !was_asked {
                return Poll::Pending;
            }
            let is_woken = self.watch.take_answer().transpose()?.is_some();
            if self.look(listener, is_woken) > 0 && self.share.get() == 0 {
                self.begin_rest();
                return Poll::Pending;
            }
        }
        if self.share.get() > 0 {
            self.share.update(|share| share - 1);
            let accepted = accept();
            if self.watch.note(handle, &accepted) {
                self.sharers.on_duty.store(self.index, SeqCst);
                self.has_rested.set(false);
                return Poll::Ready(accepted);
            }
            self.share.set(0);
        }
        self.wait_for_more();
        Poll::Pending
    }

    /// Deals out the connections that wait, and returns their number.
    fn look(&self, listener: BorrowedFd<'_>, is_woken: bool) -> usize {
        // The loads come first. A connection that is taken in between then makes a share too small, never too large.
        let mut ranking = self.ranking.borrow_mut();
        self.rank(&mut ranking);
        // The connection that woke it needs no counting, and the next look finds any others.
        let waiting = if is_woken && ranking[0].1 == self.index { 1 } else { count_waiting(listener, is_woken) };
        let (level, fewest) = (level(ranking.iter().map(|&(load, _)| load), waiting), ranking[0].0);
        for &(load, index) in ranking.iter().take(waiting).take_while(|&&(load, _)| load < level || load == fewest) {
            if index == self.index {
                // What does not divide evenly is taken one at a time, as several loops may each count on it.
                self.share.set(level.saturating_sub(load).max(1));
                self.ties_won.update(|ties| ties.saturating_add(1));
            } else {
                self.sharers.on_duty.store(index, SeqCst);
                self.sharers.ask(index);
            }
        }
        waiting
    }

    fn rank(&self, ranking: &mut Vec<(usize, usize)>) {
        let count = self.sharers.len();
        let first = self.index + usize::from(self.ties_won.get() >= TIES_IN_A_ROW);
        let load =
            |index| if index == self.index { Some(self.own().open.load(SeqCst)) } else { self.sharers.load(index) };
        ranking.clear();
        ranking.extend((first..first + count).filter_map(|index| Some((load(index % count)?, index % count))));
        ranking.sort_by_key(|&(load, _)| load);
    }

    fn should_be_on_duty(&self) -> bool {
        let (on_duty, own) = (self.sharers.on_duty.load(SeqCst), self.own().open.load(SeqCst));
        on_duty == self.index || self.sharers.load(on_duty).is_none_or(|load| load >= own + LEAD_FOR_DUTY)
    }

    /// For when nothing waits.
    fn wait_for_more(self: &Rc<Self>) {
        let has_rested = self.has_rested.take();
        if self.should_be_on_duty() {
            self.sharers.on_duty.store(self.index, SeqCst);
        } else if !has_rested {
            return self.begin_rest();
        }
        self.watch.wait(self);
    }

    fn begin_rest(self: &Rc<Self>) {
        self.watch.stop(self.handle());
        self.has_rested.set(false);
        self.ties_won.set(0);
        if self.rest.get().is_none() {
            let resting = self.clone();
            self.rest.set(Some(self.handle().ring().submit(Timeout::new(REST), move |_| {
                resting.rest.set(None);
                if !resting.watch.is_armed() {
                    resting.has_rested.set(true);
                    resting.wake();
                }
            })));
        }
    }

    /// Has the caller poll again.
    pub(super) fn wake(&self) {
        self.own().wake();
    }

    /// Leaves the connections to the other loops, until the next poll.
    pub(super) fn step_aside(&self) {
        self.share.set(0);
        if self.own().is_accepting.swap(false, SeqCst) {
            let loads = (0..self.sharers.len()).filter_map(|index| Some((self.sharers.load(index)?, index)));
            if let Some((_, index)) = loads.min() {
                self.sharers.on_duty.store(index, SeqCst);
                self.sharers.ask(index);
            }
        }
    }

    /// Steps aside for good. The kernel has let go of the descriptor by the time that it returns.
    pub(super) fn stop(&self) {
        self.step_aside();
        if let Some((handle, _)) = self.place.get() {
            self.watch.finish(handle);
            self.rest.take().inspect(|&rest| handle.ring().cancel(rest));
        }
    }
}

impl OpenCount for BacklogWatch {
    fn on_opened(&self) {
        self.own().open.fetch_add(1, SeqCst);
    }

    fn on_closed(&self) {
        self.own().open.fetch_sub(1, SeqCst);
        // The loop on duty may be busy, and this one now has the time.
        if self.rest.get().is_some() && !self.watch.is_armed() && self.should_be_on_duty() {
            self.wake();
        }
    }
}

impl WatchOwner for BacklogWatch {
    fn handle(&self) -> &Handle {
        &self.place.get().expect("it waits only once it has been polled").0
    }

    fn raw_fd(&self) -> RawFd {
        self.place.get().expect("it waits only once it has been polled").1
    }

    fn watch(&self, _: c_short) -> &Watch {
        &self.watch
    }

    fn on_ready(self: Rc<Self>, _: c_short) {
        self.wake();
    }
}

fn count_waiting(listener: BorrowedFd<'_>, is_woken: bool) -> usize {
    match socket::backlog_len(listener) {
        Ok(waiting) if waiting > 0 || !is_woken => waiting,
        // A Unix socket does not tell, nor does every sandbox, and a broken socket has an error to give.
        _ => usize::from(fd::is_readable(listener)),
    }
}

/// The highest load to which `waiting` connections can bring every loop that has less. `loads` is in rising order.
fn level(loads: impl Iterator<Item = usize>, waiting: usize) -> usize {
    let (mut total, mut level) = (waiting, usize::MAX);
    for (count, load) in (1..).zip(loads) {
        if load >= level {
            break;
        }
        total += load;
        level = total / count;
    }
    level
}

#[test]
fn the_level_is_where_dealing_one_by_one_leaves_the_fewest() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut loads: Vec<_> = (0..random.usize(1..6)).map(|_| random.usize(..20)).collect();
        loads.sort_unstable();
        let (waiting, mut dealt) = (random.usize(..60), loads.clone());
        (0..waiting).for_each(|_| *dealt.iter_mut().min().unwrap() += 1);
        assert_eq!(Some(level(loads.iter().copied(), waiting)), dealt.into_iter().min(), "{loads:?} and {waiting}");
    }
}
