//! `mpsc` and `oneshot`, on one loop and between threads.

use crate::support::*;
use proptest::prelude::*;
use ringloop::sync::mpsc::error::{SendError, TryRecvError, TrySendError};
use ringloop::sync::{mpsc, oneshot};
use ringloop::{spawn, time};
use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

// `Cell` is `Send` but not `Sync`.
static_assertions::assert_impl_all!(mpsc::Sender<Cell<u8>>: Send, Sync, Clone, Unpin);
static_assertions::assert_impl_all!(mpsc::Receiver<Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(mpsc::UnboundedSender<Cell<u8>>: Send, Sync, Clone, Unpin);
static_assertions::assert_impl_all!(mpsc::UnboundedReceiver<Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(mpsc::OwnedPermit<Cell<u8>>: Send, Sync);
static_assertions::assert_impl_all!(oneshot::Sender<Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(oneshot::Receiver<Cell<u8>>: Send, Sync, Unpin);
static_assertions::assert_not_impl_any!(mpsc::Sender<std::rc::Rc<u8>>: Send, Sync);

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Wakes {
    fn poll<F: Future>(self: &Arc<Self>, future: F) -> Poll<F::Output> {
        pin!(future).poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    fn take(&self) -> usize {
        self.0.swap(0, SeqCst)
    }
}

#[test]
fn items_from_loops_threads_and_tokio_all_arrive_in_each_senders_order() {
    const COUNT: usize = 3000;
    for capacity in [1, 7, 1024] {
        let (sender, mut receiver) = mpsc::channel(capacity);
        let feed = async |sender: mpsc::Sender<_>, id| {
            for number in 0..COUNT {
                sender.send((id, number)).await.unwrap();
            }
        };
        let [first, second, third] = [sender.clone(), sender.clone(), sender];
        thread::scope(|scope| {
            scope.spawn(|| run(feed(first, 0)));
            scope.spawn(move || (0..COUNT).for_each(|number| second.blocking_send((1, number)).unwrap()));
            let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
            scope.spawn(move || tokio.block_on(tokio.spawn(feed(third, 2))).unwrap());
            let mut next = [0; 3];
            run(async {
                while let Some((id, number)) = receiver.recv().await {
                    assert!(receiver.len() <= capacity);
                    assert_eq!(std::mem::replace(&mut next[id], number + 1), number);
                }
            });
            assert_eq!(next, [COUNT; 3]);
        });
    }
}

#[test]
fn a_waiting_receiver_is_woken_once_and_one_that_is_awake_not_at_all() {
    let ((sender, mut receiver), wakes) = (mpsc::channel(100), Arc::<Wakes>::default());
    assert!(wakes.poll(receiver.recv()).is_pending());
    (0..50).for_each(|item| sender.try_send(item).unwrap());
    assert_eq!(wakes.take(), 1);
    assert_eq!(wakes.poll(receiver.recv()), Poll::Ready(Some(0)));
    (50..100).for_each(|item| sender.try_send(item).unwrap());
    let mut rest = Vec::new();
    assert_eq!(wakes.poll(receiver.recv_many(&mut rest, 0)), Poll::Ready(0));
    assert_eq!(wakes.poll(receiver.recv_many(&mut rest, usize::MAX)), Poll::Ready(99));
    sender.try_send(100).unwrap();
    assert_eq!((wakes.take(), rest), (0, (1..100).collect()));
}

#[test]
fn channels_that_are_always_ready_let_a_timeout_fire() {
    async fn must_time_out(mut step: impl AsyncFnMut()) {
        let forever = async {
            loop {
                step().await;
            }
        };
        assert!(time::timeout(millis(2), forever).await.is_err());
    }
    run(async {
        let (sender, mut receiver) = mpsc::channel(4);
        must_time_out(async || _ = (sender.try_send(1), receiver.recv().await)).await;
        must_time_out(async || _ = (sender.try_send(1), receiver.recv_many(&mut Vec::new(), 9).await)).await;
        must_time_out(async || _ = (sender.send(1).await, receiver.try_recv())).await;
        must_time_out(async || drop(sender.reserve().await)).await;
        receiver.close();
        must_time_out(async || _ = sender.send(1).await).await;
        must_time_out(async || _ = receiver.recv().await).await;
        must_time_out(async || sender.closed().await).await;
        must_time_out(async || {
            let (_, receiver) = oneshot::channel::<u8>();
            _ = receiver.await;
        })
        .await;
    });
}

#[test]
fn a_loop_that_closes_closes_the_channels_of_its_tasks_and_the_requests_in_them() {
    let (requests, inbox) = mpsc::channel::<oneshot::Sender<u8>>(1);
    let (events, mut listener) = mpsc::unbounded_channel::<u8>();
    let (stop, stopped) = oneshot::channel::<()>();
    let other = thread::spawn(|| {
        run(async {
            spawn(hold::<()>((inbox, events)));
            stopped.await.unwrap();
        })
    });
    run(async {
        let (reply, answer) = oneshot::channel();
        requests.send(reply).await.unwrap();
        let blocked = started(requests.send(oneshot::channel().0)).await;
        let closed = started(requests.closed()).await;
        stop.send(()).unwrap();
        assert!(answer.await.is_err() && blocked.await.is_err() && listener.recv().await.is_none());
        closed.await;
    });
    other.join().unwrap();
}

#[test]
fn an_item_whose_destructor_uses_its_own_channel_causes_no_deadlock() {
    struct Item(#[expect(dead_code)] mpsc::Sender<Item>);
    with_deadline(|| {
        let (sender, receiver) = mpsc::channel(2);
        let (weak, permit) = (sender.downgrade(), sender.clone().try_reserve_owned().unwrap());
        sender.try_send(Item(sender.clone())).unwrap();
        drop(receiver);
        permit.send(Item(sender));
        assert!(weak.upgrade().is_none(), "both items should have been dropped");
    });
}

#[test]
fn a_forgotten_permit_does_not_keep_the_channel_open() {
    let (sender, mut receiver) = mpsc::channel::<u8>(1);
    std::mem::forget(sender.try_reserve().unwrap());
    drop(sender);
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn misuse_panics_with_the_remedy() {
    assert!(panic_message(|| mpsc::channel::<u8>(0)).contains("at least 1"));
    run(async {
        let (sender, mut receiver) = mpsc::channel(usize::MAX);
        assert!(panic_message(|| sender.blocking_send(1)).contains("spawn_blocking"));
        assert!(panic_message(|| receiver.blocking_recv()).contains("spawn_blocking"));
        assert!(panic_message(|| oneshot::channel::<u8>().1.blocking_recv()).contains("spawn_blocking"));
    });
}

#[test]
fn a_oneshot_wakes_either_end_and_never_loses_its_value() {
    let wakes = Arc::<Wakes>::default();
    let (sender, mut receiver) = oneshot::channel();
    assert!(wakes.poll(&mut receiver).is_pending());
    assert_eq!((sender.send(7), wakes.take()), (Ok(()), 1));
    receiver.close();
    assert_eq!(wakes.poll(&mut receiver), Poll::Ready(Ok(7)));
    assert!(panic_message(|| wakes.poll(&mut receiver)).contains("is_terminated"));

    let (mut sender, receiver) = oneshot::channel();
    assert!(wakes.poll(sender.closed()).is_pending() && !sender.is_closed());
    drop(receiver);
    assert!(wakes.take() == 1 && wakes.poll(sender.closed()).is_ready());
    assert_eq!(sender.send(7), Err(7));

    let (sender, mut receiver) = oneshot::channel::<u8>();
    assert!(wakes.poll(&mut receiver).is_pending());
    drop(sender);
    assert!(wakes.take() == 1 && matches!(wakes.poll(receiver), Poll::Ready(Err(_))));
}

#[test]
fn a_oneshot_says_whether_its_value_is_to_come_is_there_or_is_gone() {
    use oneshot::error::TryRecvError::{Closed, Empty};
    let (sender, mut receiver) = oneshot::channel();
    assert!(receiver.is_empty() && receiver.try_recv() == Err(Empty) && !receiver.is_terminated());
    sender.send(7).unwrap();
    assert!(!receiver.is_empty() && receiver.try_recv() == Ok(7));
    assert!(receiver.is_terminated() && receiver.try_recv() == Err(Closed));
}

#[test]
fn an_unbounded_channel_gives_what_it_holds_after_a_close() {
    let (wakes, (sender, mut receiver)) = (Arc::<Wakes>::default(), mpsc::unbounded_channel());
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    (1..=5).for_each(|item| sender.send(item).unwrap());
    assert!(wakes.poll(sender.closed()).is_pending() && !sender.is_closed() && !receiver.is_closed());
    receiver.close();
    assert!(wakes.poll(sender.closed()).is_ready() && sender.is_closed() && receiver.is_closed());
    assert_eq!((sender.send(6), receiver.len()), (Err(SendError(6)), 5));

    let mut items = vec![receiver.blocking_recv().unwrap()];
    assert_eq!(receiver.blocking_recv_many(&mut items, 3), 3);
    assert_eq!(wakes.poll(receiver.recv_many(&mut items, 3)), Poll::Ready(1));
    assert_eq!(items, [1, 2, 3, 4, 5]);
    assert!(receiver.is_empty() && receiver.try_recv() == Err(TryRecvError::Disconnected));
}

#[test]
fn a_weak_sender_does_not_keep_its_channel_open() {
    let (sender, receiver) = mpsc::channel::<u8>(1);
    let weak = sender.downgrade();
    assert!(weak.upgrade().unwrap().same_channel(&sender) && !sender.same_channel(&mpsc::channel(1).0));
    assert!(!receiver.is_closed());
    drop(sender);
    assert!(receiver.is_closed() && weak.upgrade().is_none());

    let (sender, receiver) = mpsc::unbounded_channel::<u8>();
    let weak = sender.downgrade();
    assert!(weak.upgrade().unwrap().same_channel(&sender) && !sender.same_channel(&mpsc::unbounded_channel().0));
    assert!(!receiver.is_closed());
    drop(sender);
    assert!(receiver.is_closed() && weak.upgrade().is_none());
}

#[test]
fn an_owned_permit_holds_room_until_it_is_used_or_given_up() {
    let (sender, mut receiver) = mpsc::channel(1);
    let permit = sender.clone().try_reserve_owned().unwrap();
    assert_eq!((sender.capacity(), receiver.capacity(), sender.max_capacity(), receiver.max_capacity()), (0, 0, 1, 1));
    assert!(matches!(sender.clone().try_reserve_owned(), Err(TrySendError::Full(_))));
    drop(permit.release().try_reserve_owned().unwrap());

    let permit = sender.try_reserve_owned().unwrap();
    receiver.close();
    permit.send(7);
    assert_eq!(receiver.try_recv(), Ok(7));
}

/// A `send` that waits, beside what should have become of it.
struct Waiter<'a> {
    call: Pin<Box<dyn Future<Output = Result<(), SendError<usize>>> + 'a>>,
    item: usize,
    wakes: Arc<Wakes>,
    has_slot: bool,
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_order_of_calls_and_drops_matches_a_plain_model(
        capacity in 1..4usize,
        steps in prop::collection::vec((0..33u8, 0..4usize), 0..80),
    ) {
        let (sender, mut receiver) = mpsc::channel(capacity);
        let (mut items, mut waiters, mut permits) = (VecDeque::new(), Vec::<Waiter>::new(), Vec::new());
        let (mut free, mut closed) = (capacity, false);
        for (item, (step, pick)) in steps.into_iter().enumerate() {
            let expected = match (closed, free) {
                (true, _) => Err(TrySendError::Closed(())),
                (false, 0) => Err(TrySendError::Full(())),
                _ => Ok(()),
            };
            match step / 4 {
                0 | 1 => {
                    let (mut call, wakes) = (Box::pin(sender.send(item)), Arc::<Wakes>::default());
                    let polled = wakes.poll(&mut call);
                    match expected {
                        Ok(()) => {
                            assert_eq!(polled, Poll::Ready(Ok(())));
                            items.push_back(item);
                            free -= 1;
                        }
                        Err(TrySendError::Closed(())) => assert_eq!(polled, Poll::Ready(Err(SendError(item)))),
                        Err(TrySendError::Full(())) => {
                            assert!(polled.is_pending());
                            waiters.push(Waiter { call, item, wakes, has_slot: false });
                        }
                    }
                }
                2 => {
                    assert_eq!(sender.try_reserve().map(|permit| permits.push(permit)), expected);
                    free -= usize::from(expected.is_ok());
                }
                3 if pick < waiters.len() => free += usize::from(waiters.remove(pick).has_slot),
                4 if pick < waiters.len() => {
                    let Waiter { call, item, wakes, has_slot } = &mut waiters[pick];
                    let polled = wakes.poll(call);
                    assert_eq!(polled.map(|sent| sent.is_ok()), if closed || *has_slot { Poll::Ready(!closed) } else { Poll::Pending });
                    items.extend((polled == Poll::Ready(Ok(()))).then_some(*item));
                    if polled.is_ready() {
                        waiters.remove(pick);
                    }
                }
                5 if !permits.is_empty() && pick == 0 => free += usize::from(permits.pop().is_some()),
                5 if !permits.is_empty() => {
                    permits.remove(0).send(item);
                    items.push_back(item);
                }
                8 => {
                    receiver.close();
                    closed = true;
                }
                _ => {
                    let ended = closed && permits.is_empty();
                    free += usize::from(!items.is_empty());
                    let error = if ended { TryRecvError::Disconnected } else { TryRecvError::Empty };
                    assert_eq!(receiver.try_recv(), items.pop_front().ok_or(error));
                }
            }
            for waiter in &mut waiters {
                if !closed && !waiter.has_slot && free > 0 {
                    (waiter.has_slot, free) = (true, free - 1);
                }
                assert_eq!(waiter.wakes.0.load(SeqCst), usize::from(closed || waiter.has_slot));
            }
            assert!(receiver.len() == items.len() && (closed || sender.capacity() == free));
        }
    }
}
