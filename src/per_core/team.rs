//! What the loops of one [`PerCore`](crate::per_core::PerCore) share, in order to start together, find each other and stop.

use crate::io_loop::Remote;
use crate::sync::mpsc::{self, Receiver, Sender, UnboundedReceiver, UnboundedSender};
use std::any::{Any, type_name};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

#[derive(Debug)]
pub(super) struct Team {
    stopped: AtomicBool,
    members: Mutex<Members>,
    changed: Condvar,
    /// Carries nothing. It closes when the last member becomes ready.
    starting: UnboundedSender<()>,
}

#[derive(Debug)]
struct Members {
    by_index: BTreeMap<usize, Member>,
    /// Keeps `Team::starting` open.
    not_all_ready: Option<UnboundedReceiver<()>>,
}

#[derive(Debug)]
struct Member {
    remote: Remote,
    /// Wakes its `main` for a stop.
    main: Option<Waker>,
    is_ready: bool,
    /// Its ends of the channels that another member made first. `None` once it has ended, so that they close.
    unclaimed: Option<VecDeque<Box<dyn Any + Send>>>,
}

impl Team {
    pub(super) fn new() -> Team {
        let (starting, not_all_ready) = mpsc::unbounded_channel();
        let members = Mutex::new(Members { by_index: BTreeMap::new(), not_all_ready: Some(not_all_ready) });
        Team { stopped: AtomicBool::new(false), members, changed: Condvar::new(), starting }
    }

    fn lock(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Waits until all `count` loops exist, and returns their remotes; `None` if they were stopped first.
    pub(super) fn meet(&self, index: usize, remote: Remote, count: usize) -> Option<Vec<Remote>> {
        let mut members = self.lock();
        members
            .by_index
            .insert(index, Member { remote, main: None, is_ready: false, unclaimed: Some(VecDeque::new()) });
        if members.by_index.len() == count {
            self.changed.notify_all();
        }
        let members = self.changed.wait_while(members, |members| members.by_index.len() < count && !self.is_stopped());
        let members = &members.unwrap_or_else(PoisonError::into_inner).by_index;
        (members.len() == count).then(|| members.values().map(|member| member.remote.clone()).collect())
    }

    /// Has a stop wake `main`, and returns whether one has already come.
    pub(super) fn enrol(&self, index: usize, main: &Waker) -> bool {
        self.lock().by_index.entry(index).and_modify(|member| member.main = Some(main.clone()));
        self.is_stopped()
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        let mains: Vec<_> = self.lock().by_index.values_mut().filter_map(|member| member.main.take()).collect();
        mains.into_iter().for_each(Waker::wake);
        self.changed.notify_all();
    }

    pub(super) fn set_ready(&self, index: usize) {
        let mut members = self.lock();
        members.by_index.entry(index).and_modify(|member| member.is_ready = true);
        if members.by_index.values().all(|member| member.is_ready) {
            // Dropping it wakes those who wait, which must not happen under the lock.
            let _not_all_ready = members.not_all_ready.take();
            drop(members);
        }
    }

    pub(super) async fn all_ready(&self) {
        self.starting.closed().await;
    }

    /// A member's `main` has returned `Ok`, so nobody may wait for it any more.
    pub(super) fn leave(&self, index: usize) {
        let _unclaimed = self.lock().by_index.get_mut(&index).and_then(|member| member.unclaimed.take());
        self.set_ready(index);
    }

    /// The member's ends of its next set of channels. The first member to ask makes them for all.
    #[track_caller]
    pub(super) fn channels<T: Send + 'static>(&self, index: usize, capacity: usize) -> (Vec<Sender<T>>, Receiver<T>) {
        let members = &mut self.lock().by_index;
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
