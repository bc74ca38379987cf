//! Random waits, cancels and releases, against plain models. A waiter is polled only if its own waker was woken, so a
//! lost wake shows as a difference.

use crate::support::seeded;
use proptest::prelude::*;
use proptest::sample::Index;
use ringloop::sync::{Queue, Semaphore};
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

type Waiter<'a, T> = (Pin<Box<dyn Future<Output = T> + 'a>>, Arc<Woken>);

struct Waiters<'a, T>(Vec<Waiter<'a, T>>);

impl<'a, T> Waiters<'a, T> {
    fn add(&mut self, future: impl Future<Output = T> + 'a) {
        self.0.push((Box::pin(future), Arc::new(Woken(true.into()))));
    }

    /// The outputs of the woken waiters that can finish.
    fn settle(&mut self) -> Vec<T> {
        let mut outputs = Vec::new();
        while let Some(at) = self.0.iter().position(|(_, woken)| woken.0.swap(false, Relaxed)) {
            let (future, woken) = &mut self.0[at];
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&Waker::from(woken.clone()))) {
                drop(self.0.remove(at));
                outputs.push(output);
            }
        }
        outputs
    }

    /// Drops one waiter, here and in the model.
    fn cancel<M>(&mut self, which: Index, model: &mut VecDeque<M>) {
        if !model.is_empty() {
            let at = which.index(model.len());
            drop((self.0.remove(at), model.remove(at)));
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<(u8, Index, bool)>> {
    prop::collection::vec((0..4u8, any::<Index>(), any::<bool>()), 0..80)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_semaphore_is_first_come_first_served(steps in steps()) {
        let semaphore = Semaphore::new(4);
        let (mut waiters, mut held, mut line, mut free) = (Waiters(Vec::new()), Vec::new(), VecDeque::new(), 4);
        for (step, which, then_cancel) in steps {
            match step {
                0 | 1 => {
                    line.push_back(which.index(4) + 1);
                    waiters.add(semaphore.acquire_many(which.index(4) + 1));
                }
                2 if !held.is_empty() => free += ringloop::sync::SemaphorePermit::num_permits(&held.remove(which.index(held.len()))),
                _ => {}
            }
            // Before the waiters run, so that it may hit one that has just been chosen.
            if then_cancel && step >= 2 {
                waiters.cancel(which, &mut line);
            }
            let granted: Vec<_> = std::iter::from_fn(|| line.pop_front_if(|want| *want <= free).inspect(|want| free -= want)).collect();
            let permits = waiters.settle();
            prop_assert_eq!(permits.iter().map(|permit| permit.num_permits()).collect::<Vec<_>>(), granted);
            prop_assert_eq!(semaphore.available_permits(), free);
            held.extend(permits);
        }
    }

    #[test]
    fn a_queue_gives_every_item_once_and_in_order(steps in steps(), capacity in 1..4usize) {
        let queue = Queue::bounded(capacity);
        let (mut getters, mut putters) = (Waiters(Vec::new()), Waiters(Vec::new()));
        let (mut getting, mut putting, mut stock) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
        for (item, (step, which, then_cancel)) in steps.into_iter().enumerate() {
            if step < 2 {
                putting.push_back(item);
                putters.add(queue.put(item));
            } else {
                getting.push_back(());
                getters.add(queue.get());
            }
            for round in 0..2 * (putting.len() + getting.len()) {
                putters.settle().into_iter().for_each(Result::unwrap);
                stock.extend(putting.drain(..putting.len().min(capacity - stock.len())));
                if then_cancel && round == 0 && step == 0 {
                    getters.cancel(which, &mut getting);
                }
                let count = getting.len().min(stock.len());
                getting.drain(..count);
                prop_assert_eq!(getters.settle(), stock.drain(..count).map(Some).collect::<Vec<_>>());
                if then_cancel && round == 0 && step == 2 {
                    putters.cancel(which, &mut putting);
                }
            }
            prop_assert_eq!((queue.len(), putters.0.len(), getters.0.len()), (stock.len(), putting.len(), getting.len()));
        }
    }
}
