//! The cost of tasks, wakes and timers.

use super::{Runtime, join_all, nanos_each};
use crate::suite::process::resident_bytes;
use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{io, mem, process};

const BATCH: usize = 1000;

pub async fn spawn<R: Runtime>(time: Duration) -> f64 {
    nanos_each(time, async || {
        for _ in 0..BATCH / 4 {
            R::spawn(async {}).await;
        }
        BATCH / 4
    })
    .await
}

pub async fn spawn_batch<R: Runtime>(time: Duration) -> f64 {
    nanos_each(time, async || {
        join_all((0..BATCH).map(|_| R::spawn(async {}))).await;
        BATCH
    })
    .await
}

/// The yield that works on every runtime.
async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

pub async fn yields<R: Runtime>(time: Duration) -> f64 {
    const TASKS: usize = 100;
    let task = || async {
        for _ in 0..BATCH {
            yield_now().await;
        }
    };
    nanos_each(time, async || {
        join_all((0..TASKS).map(|_| R::spawn(task()))).await;
        TASKS * BATCH
    })
    .await
}

pub async fn wake<R: Runtime>(time: Duration) -> f64 {
    const WAKES: usize = 20 * BATCH;
    thread_local! {
        static LEFT: Cell<usize> = const { Cell::new(0) };
        static OTHER: Cell<Option<Waker>> = const { Cell::new(None) };
    }
    let relay = || {
        poll_fn(|cx| {
            if let Some(other) = OTHER.replace(Some(cx.waker().clone())) {
                other.wake();
            }
            if LEFT.replace(LEFT.get().saturating_sub(1)) == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
    };
    nanos_each(time, async || {
        LEFT.set(WAKES);
        join_all((0..2).map(|_| R::spawn(relay()))).await;
        OTHER.take();
        WAKES
    })
    .await
}

pub async fn timer<R: Runtime>(time: Duration) -> f64 {
    const OTHERS: u64 = 10_000;
    let delay = move |index: u64| 2 * time + Duration::from_millis(20_000 + index % OTHERS);
    for index in 0..OTHERS {
        // Forgotten, because some runtimes cancel a task whose handle is dropped.
        mem::forget(R::spawn(async move { _ = R::sleep(delay(index)).await }));
    }
    R::spawn(async {}).await;
    let mut index = 0;
    nanos_each(time, async || {
        for _ in 0..BATCH {
            let mut timer = pin!(R::sleep(delay(index)));
            assert!(poll_fn(|cx| Poll::Ready(timer.as_mut().poll(cx).is_pending())).await);
            index += 1;
            if index % 64 == 0 {
                yield_now().await; // A task that has spent its budget would not register the timer.
            }
        }
        BATCH
    })
    .await
}

pub async fn memory<R: Runtime>() -> io::Result<f64> {
    const TASKS: usize = 1_000_000;
    let before = resident_bytes(process::id())?;
    (0..TASKS).for_each(|_| mem::forget(R::spawn(pending())));
    R::spawn(async {}).await;
    Ok((resident_bytes(process::id())? - before) / TASKS as f64)
}
