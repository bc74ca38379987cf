use crate::support::*;
use ringloop::sync::Queue;

#[test]
fn each_order_gives_its_own_sequence() {
    let queues =
        [(Queue::unbounded(), [2, 3, 1]), (Queue::lifo(None), [1, 3, 2]), (Queue::priority(Some(3)), [1, 2, 3])];
    for (queue, expected) in queues {
        [2, 3, 1].into_iter().for_each(|item| queue.try_put(item).unwrap());
        assert_eq!([(); 3].map(|()| queue.try_get().unwrap()), expected);
        assert!(queue.try_get().unwrap_err().is_empty());
    }
}

#[test]
fn an_item_or_room_meant_for_a_dropped_waiter_goes_to_the_next() {
    run(async {
        let queue = Queue::bounded(1);
        let (first, second) = (started(queue.get()).await, started(queue.get()).await);
        queue.try_put(1).unwrap();
        assert!(queue.try_get().is_err(), "a newcomer must not overtake");
        let (dropped, kept) = (started(queue.put(2)).await, started(queue.put(3)).await);
        drop(first);
        assert_eq!(second.await, Some(1));
        assert!(queue.try_put(4).unwrap_err().is_full());
        drop(dropped);
        kept.await.unwrap();
        assert_eq!(queue.get().await, Some(3));
    });
}

#[test]
fn closing_fails_putters_and_lets_getters_finish() {
    run(async {
        let queue = Queue::bounded(1);
        queue.put('a').await.unwrap();
        let putter = started(queue.put('b')).await;
        queue.close();
        assert_eq!(putter.await.unwrap_err().into_inner(), 'b');
        assert_eq!((queue.get().await, queue.get().await), (Some('a'), None));
        assert!(queue.try_get().unwrap_err().is_closed());
    });
}

#[test]
fn join_waits_for_every_task_done() {
    run(async {
        let queue = Queue::unbounded();
        queue.join().await;
        (0..2).for_each(|job| queue.try_put(job).unwrap());
        let mut joined = started(queue.join()).await;
        for left in [1, 0] {
            queue.get().await;
            assert!(poll_once(&mut joined).await.is_pending());
            queue.task_done();
            assert_eq!(queue.len(), left);
        }
        joined.await;
    });
}
