//! What a burst grows is given back, and ordinary traffic does not pay for that.

use crate::allocator::{allocations, bytes_held};
use crate::support::*;
use ringloop::sync::{CancellationToken, Event, Queue, broadcast, mpsc};
use ringloop::task::{JoinSet, TaskGroup};

const BURST: usize = 30_000;
const LITTLE: isize = 200_000;

type Item = [u8; 128];
const ITEM: Item = [0; 128];

/// A way to put an item into one collection, and to take one out.
type Ends = (Box<dyn FnMut()>, Box<dyn FnMut()>);

fn each_kind() -> [(&'static str, Ends); 6] {
    fn ends<A, B>(mut put: impl FnMut() -> A + 'static, mut take: impl FnMut() -> B + 'static) -> Ends {
        (Box::new(move || _ = put()), Box::new(move || _ = take()))
    }
    let queue = |queue: Queue<Item>| {
        let other = queue.clone();
        ends(move || queue.try_put(ITEM).unwrap(), move || other.try_get().unwrap())
    };
    let (mut bounded, mut unbounded) = (mpsc::channel(BURST), mpsc::unbounded_channel());
    let mut all = broadcast::channel(BURST);
    [
        ("bounded", ends(move || bounded.0.try_send(ITEM).unwrap(), move || bounded.1.try_recv().unwrap())),
        ("unbounded", ends(move || unbounded.0.send(ITEM).unwrap(), move || unbounded.1.try_recv().unwrap())),
        ("broadcast", ends(move || all.0.send(ITEM).unwrap(), move || all.1.try_recv().unwrap())),
        ("fifo", queue(Queue::unbounded())),
        ("lifo", queue(Queue::lifo(None))),
        ("priority", queue(Queue::priority(None))),
    ]
}

#[test]
fn an_emptied_channel_or_queue_gives_its_memory_back() {
    // More items come while the burst is being taken: none, a few, or another burst.
    for late in [0, 1, 400, BURST / 2] {
        for (name, (mut put, mut take)) in each_kind() {
            let before = bytes_held();
            (0..BURST).for_each(|_| put());
            (0..BURST / 2).for_each(|_| take());
            (0..late).for_each(|_| put());
            (0..BURST / 2 + late).for_each(|_| take());
            assert!(bytes_held() - before < LITTLE, "{name} holds {} bytes", bytes_held() - before);
        }
    }
}

#[test]
fn ordinary_traffic_allocates_nothing_after_a_burst() {
    // A broadcast allocates each message.
    for (name, (mut put, mut take)) in each_kind().into_iter().filter(|(name, _)| *name != "broadcast") {
        let mut round = |count| {
            let before = allocations();
            (0..count).for_each(|_| put());
            (0..count).for_each(|_| take());
            allocations() - before
        };
        assert_eq!([BURST, 400, 400, 400, 400].map(&mut round)[3..], [0, 0], "{name}");
    }
}

#[test]
fn waiters_and_child_tokens_leave_nothing_behind() {
    run(async {
        let (event, token, before) = (Event::new(), CancellationToken::new(), bytes_held());
        let mut waits = Vec::new();
        for _ in 0..BURST {
            waits.push((started(event.wait()).await, token.child_token()));
        }
        event.set();
        drop(waits);
        assert!(bytes_held() - before < LITTLE, "{} bytes are held", bytes_held() - before);
    });
}

#[test]
fn a_set_or_group_gives_back_what_its_finished_tasks_took() {
    run(async {
        let (mut set, mut group) = (JoinSet::new(), TaskGroup::<Item>::new());
        for _ in 0..BURST {
            set.spawn(async {});
            group.spawn(async { Ok(ITEM) });
        }
        turns(2).await;
        while set.join_next().await.is_some() && group.next().await.is_some() {}
        let with_them = bytes_held();
        drop((set, group));
        assert!(with_them - bytes_held() < 2 * LITTLE, "they held {} bytes", with_them - bytes_held());
    });
}

#[test]
fn a_group_whose_tasks_return_nothing_does_not_grow() {
    run(async {
        let mut group = TaskGroup::<()>::new();
        let serve = async |rounds| {
            for _ in 0..rounds {
                (0..100).for_each(|_| _ = group.spawn(async { Ok(()) }));
                turns(2).await;
            }
            bytes_held()
        };
        assert_eq!(serve(10).await, serve(100).await);
        assert!(group.next().await.is_some());
        assert_eq!((group.len(), group.join().await.unwrap().len()), (10_999, 10_999));
    });
}
