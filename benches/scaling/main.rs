//! Shows that cost grows in line with size: each case runs at two sizes, ten times apart. Quadratic cost would make
//! each item ten times dearer at the larger one; caches alone make it up to about three times.

#[path = "../suite/machine.rs"]
mod machine;
mod sockets;

use ringloop::future::{as_completed, gather};
use ringloop::sync::Mutex;
use ringloop::task::{ReturnWhen, TaskGroup, wait, yield_now};
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, spawn};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Sleeps that all end at different times, in random order, so that each takes a turn of its own.
fn naps(count: usize) -> impl Iterator<Item = ringloop::time::Sleep> {
    shuffled((1..=count as u64).collect()).into_iter().map(|micros| sleep(Duration::from_micros(micros)))
}

fn shuffled<T>(mut items: Vec<T>) -> Vec<T> {
    fastrand::Rng::with_seed(1).shuffle(&mut items);
    items
}

async fn cancel_waiters(count: usize) {
    let lock = Rc::new(Mutex::new(()));
    let _held = lock.lock().await;
    let waiters =
        std::iter::repeat_n(lock.clone(), count).map(|lock| spawn(async move { drop(lock.lock().await) })).collect();
    yield_now().await;
    shuffled(waiters).iter().for_each(|waiter| _ = waiter.cancel());
    yield_now().await;
}

async fn fire_and_cancel_timers(count: usize) {
    let (handle, mut random) = (Handle::current(), fastrand::Rng::with_seed(1));
    let timers = (0..count).map(|_| handle.call_later(Duration::from_micros(random.u64(1..1 << 30)), || {})).collect();
    shuffled(timers).iter().step_by(2).for_each(|timer| timer.cancel());
    sleep(Duration::from_micros(1 << 30)).await;
}

/// `case` returns how long the part of it took that counts.
fn report_timed(name: &str, size: usize, runs: usize, case: impl Fn(usize) -> io::Result<Duration>) -> io::Result<()> {
    let mut best = [f64::MAX; 2];
    for _ in 0..runs {
        for (best, size) in best.iter_mut().zip([size / 10, size]) {
            *best = best.min(case(size)?.as_nanos() as f64 / size as f64);
        }
    }
    println!("| {name} | {} | {:.0} | {size} | {:.0} |", size / 10, best[0], best[1]);
    Ok(())
}

fn report(name: &str, size: usize, case: impl AsyncFn(usize)) -> io::Result<()> {
    report_timed(name, size, 5, |size| {
        let (io_loop, start) = (IoLoop::builder().virtual_time(true).build()?, Instant::now());
        io_loop.run_until_complete(case(size));
        Ok(start.elapsed())
    })
}

fn report_sockets() -> io::Result<()> {
    let size = sockets::most_connections()?.min(9000);
    report_timed("Idle connections of a loop that closes", size, 3, sockets::close_loop)?;
    report_timed("Lingering streams that end together", size, 3, sockets::end_lingering)?;
    report_timed("TCP streams dropped in one turn", size, 3, sockets::drop_streams)?;
    report_timed("UDP sockets dropped in one turn", size, 3, |count| sockets::drop_udp(count, false))?;
    report_timed("The same, reading ahead", size, 3, |count| sockets::drop_udp(count, true))
}

fn main() -> io::Result<()> {
    machine::announce_backend()?;
    println!("{}\n", machine::describe()?);
    println!("| Case | Size | ns each | Size | ns each |\n| --- | --- | --- | --- | --- |");
    report("Children of one `gather`", 100_000, async |count| _ = gather(naps(count)).await)?;
    report("Children of one `as_completed`", 100_000, async |count| {
        let mut naps = as_completed(naps(count));
        while naps.next().await.is_some() {}
    })?;
    report("Tasks in one `wait`", 100_000, async |count| {
        _ = wait(&mut naps(count).map(spawn).collect(), ReturnWhen::FirstFailure).await
    })?;
    report("Tasks in one `TaskGroup`", 100_000, async |count| {
        let mut group = TaskGroup::<(), ()>::new();
        naps(count).for_each(|nap| {
            _ = group.spawn(async {
                nap.await;
                Ok(())
            })
        });
        group.join().await.expect("no task fails");
    })?;
    report("Waiters on one lock, cancelled in random order", 100_000, cancel_waiters)?;
    report("Timers, half cancelled in random order", 1_000_000, fire_and_cancel_timers)?;
    report_sockets()
}
