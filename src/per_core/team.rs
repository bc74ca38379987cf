//! What the loops of one [`PerCore`](super::PerCore) share, in order to start together, find each other and stop.

use crate::io_loop::Remote;
use crate::sync::mpsc::{self, Receiver, Sender};
use crate::sync::oneshot;
use std::any::{Any, type_name};
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

#[derive(Debug, Default)]
pub(super) struct Team {
    stopped: AtomicBool,
    members: Mutex<Members>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Members {
    by_index: BTreeMap<usize, Member>,
    mains: Vec<Waker>,
    /// Told when the last member becomes ready.
    awaiting_ready: Vec<oneshot::Sender<()>>,
}

#[derive(Debug)]
struct Member {
    remote: Remote,
    is_ready: bool,
    /// Its ends of the channels that another member made first. `None` once it has ended, so that they close.
    unclaimed: Option<VecDeque<Box<dyn Any + Send>>>,
}

impl Team {
    fn lock(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Waits until all `count` loops exist, and returns their remotes; `None` if they were stopped first.
    pub(super) fn meet(&self, index: usize, remote: Remote, count: usize) -> Option<Vec<Remote>> {
        let mut members = self.lock();
        members.by_index.insert(index, Member { remote, is_ready: false, unclaimed: Some(VecDeque::new()) });
        if members.by_index.len() == count {
            self.changed.notify_all();
        }
        let members = self.changed.wait_while(members, |members| members.by_index.len() < count && !self.is_stopped());
        let members = &members.unwrap_or_else(PoisonError::into_inner).by_index;
        (members.len() == count).then(|| members.values().map(|member| member.remote.clone()).collect())
    }

    /// Has a stop wake `main`, and returns whether one has already come.
    pub(super) fn enrol(&self, main: &Waker) -> bool {
        self.lock().mains.push(main.clone());
        self.is_stopped()
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        let mains = mem::take(&mut self.lock().mains);
        mains.into_iter().for_each(Waker::wake);
        self.changed.notify_all();
    }

    /// Marks a member as ready. The receiver hears when all are.
    pub(super) fn set_ready(&self, index: usize) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let mut members = self.lock();
        members.by_index.entry(index).and_modify(|member| member.is_ready = true);
        members.awaiting_ready.retain(|waiter| !waiter.is_closed());
        members.awaiting_ready.push(sender);
        if members.by_index.values().all(|member| member.is_ready) {
            let waiters = mem::take(&mut members.awaiting_ready);
            drop(members);
            waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
        }
        receiver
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
