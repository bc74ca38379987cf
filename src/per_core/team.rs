//! What the loops of one [`PerCore`](crate::per_core::PerCore) share, in order to start together, find each other and end.
//!
//! A member that is *stopped* has its `main` dropped. A *shutdown* only tells those who listen for it. A failure is a
//! shutdown for the members that listen, with [`GRACE`] to finish, and a stop for the rest.

use crate::io_loop::{Handle, LoopError, Remote};
use crate::signal::{EXIT_SIGNALS, first_of, unix::Signal};
use crate::sync::mpsc::{self, Receiver, Sender, UnboundedReceiver, UnboundedSender};
use crate::sys::signal::Counts;
use std::any::{Any, type_name};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

const GRACE: Duration = Duration::from_secs(30);

/// A flag that is set once, and that tasks of any loop can wait for.
#[derive(Debug)]
pub(super) struct Latch {
    is_set: AtomicBool,
    /// Carries nothing, and closes when the flag is set.
    channel: (UnboundedSender<()>, Mutex<Option<UnboundedReceiver<()>>>),
}

impl Default for Latch {
    fn default() -> Latch {
        let (sender, receiver) = mpsc::unbounded_channel();
        Latch { is_set: AtomicBool::new(false), channel: (sender, Mutex::new(Some(receiver))) }
    }
}

impl Latch {
    /// It wakes those who wait, which must not happen under a lock.
    pub(super) fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
        let _receiver = self.channel.1.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    pub(super) async fn wait(&self) {
        if !self.is_set() {
            self.channel.0.closed().await;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Team {
    members: Mutex<BTreeMap<usize, Member>>,
    /// For those who wait to [`meet`](Team::meet).
    changed: Condvar,
    signals_at_start: OnceLock<Counts>,
    all_ready: Latch,
    pub(super) shutdown: Latch,
    failure: Latch,
    failed_at: OnceLock<Instant>,
    is_stopped: AtomicBool,
}

#[derive(Debug)]
struct Member {
    remote: Remote,
    stop: Arc<Latch>,
    progress: Progress,
    listens: bool,
    /// Its ends of the channels that another member made first. `None` once it has ended, so that they close.
    unclaimed: Option<VecDeque<Box<dyn Any + Send>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    Starting,
    Ready,
    /// Its `main` has returned `Ok`.
    Done,
}

impl Team {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first call is at the start of the run.
    pub(super) fn signals_at_start(&self) -> &Counts {
        self.signals_at_start.get_or_init(Counts::now)
    }

    /// Waits until all `count` loops exist, and returns their remotes and what stops this one; `None` if the run ends
    /// first.
    pub(super) fn meet(&self, index: usize, remote: Remote, count: usize) -> Option<(Vec<Remote>, Arc<Latch>)> {
        let (mut members, stop) = (self.lock(), Arc::<Latch>::default());
        let (progress, unclaimed) = (Progress::Starting, Some(VecDeque::new()));
        members.insert(index, Member { remote, stop: stop.clone(), progress, listens: false, unclaimed });
        if members.len() == count {
            self.changed.notify_all();
        }
        let has_ended = || self.is_stopped() || self.failure.is_set();
        let members = self.changed.wait_while(members, |members| members.len() < count && !has_ended());
        let members = members.unwrap_or_else(PoisonError::into_inner);
        (!has_ended()).then(|| (members.values().map(|member| member.remote.clone()).collect(), stop))
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::SeqCst)
    }

    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        self.stop_members(|_, _| true);
    }

    fn stop_members(&self, is_chosen: impl Fn(usize, &Member) -> bool) {
        let stop_of = |(&index, member): (_, &Member)| is_chosen(index, member).then(|| member.stop.clone());
        let stops: Vec<_> = self.lock().iter().filter_map(stop_of).collect();
        stops.iter().for_each(|stop| stop.set());
        self.changed.notify_all();
    }

    /// A member's `main` has failed, or its loop could not start.
    pub(super) fn fail(&self, failed: usize) {
        self.failed_at.get_or_init(Instant::now);
        self.failure.set();
        self.stop_members(|index, member| index == failed || !member.listens || self.waits_in_vain(member));
        self.shutdown.set();
    }

    fn waits_in_vain(&self, member: &Member) -> bool {
        member.progress == Progress::Ready && self.failure.is_set() && !self.all_ready.is_set()
    }

    pub(super) fn is_grace_over(&self) -> bool {
        self.failed_at.get().is_some_and(|time| time.elapsed() >= GRACE)
    }

    /// Notes that a member listens for the shutdown. Returns whether that is new.
    pub(super) fn listen(&self, index: usize) -> bool {
        self.lock().get_mut(&index).is_some_and(|member| !mem::replace(&mut member.listens, true))
    }

    /// Makes a signal that has come a shutdown, without waiting for a loop to notice it.
    pub(super) fn check_signals(&self) {
        let (start, now) = (self.signals_at_start(), Counts::now());
        if EXIT_SIGNALS.iter().any(|kind| now.of(kind.as_raw_value()) != start.of(kind.as_raw_value())) {
            self.shutdown.set();
        }
    }

    /// Runs on each loop that listens, since any other may be stuck or gone.
    pub(super) async fn watch_for_the_end(self: Arc<Team>) {
        let signals = async {
            match first_of(EXIT_SIGNALS.map(|kind| Signal::since(kind, self.signals_at_start()))).await {
                Ok(()) => self.shutdown.set(),
                Err(error) => Handle::current().report(LoopError::io("cannot listen for SIGINT and SIGTERM", error)),
            }
        };
        let grace = async {
            self.failure.wait().await;
            crate::time::sleep(GRACE).await;
            self.stop();
        };
        crate::join!(signals, grace);
    }

    pub(super) async fn ready(&self, index: usize) {
        self.advance(index, Progress::Ready);
        if self.failure.is_set() {
            self.stop_members(|_, member| self.waits_in_vain(member));
        }
        self.all_ready.wait().await;
    }

    /// A member's `main` has returned `Ok`, so nobody may wait for it to be ready any more.
    pub(super) fn leave(&self, index: usize) {
        self.advance(index, Progress::Done);
    }

    fn advance(&self, index: usize, progress: Progress) {
        let mut members = self.lock();
        members.entry(index).and_modify(|member| member.progress = progress);
        if members.values().all(|member| member.progress != Progress::Starting) && !self.failure.is_set() {
            drop(members);
            self.all_ready.set();
        }
    }

    /// For a member whose `main` has ended, in whatever way.
    pub(super) fn close_channels(&self, index: usize) {
        let _unclaimed = self.lock().get_mut(&index).and_then(|member| member.unclaimed.take());
    }

    /// The member's ends of its next set of channels. The first member to ask makes them for all.
    #[track_caller]
    pub(super) fn channels<T: Send + 'static>(&self, index: usize, capacity: usize) -> (Vec<Sender<T>>, Receiver<T>) {
        let mut members = self.lock();
        if members.get(&index).and_then(|member| member.unclaimed.as_ref()).is_some_and(VecDeque::is_empty) {
            let (senders, receivers): (Vec<_>, Vec<_>) = members.keys().map(|_| mpsc::channel::<T>(capacity)).unzip();
            for (member, receiver) in members.values_mut().zip(receivers) {
                if let Some(unclaimed) = &mut member.unclaimed {
                    unclaimed.push_back(Box::new((senders.clone(), receiver)));
                }
            }
        }
        let ends = members.get_mut(&index).and_then(|member| member.unclaimed.as_mut()?.pop_front());
        let Ok(ends) = ends.expect("this worker has ended: call `channels` before its `main` returns").downcast()
        else {
            panic!(
                "worker {index} asked for channels of `{}`, and another for a different type: every worker must make \
                 the same calls of `channels`, in the same order",
                type_name::<T>()
            )
        };
        *ends
    }
}
