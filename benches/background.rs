//! What background tasks cost a ping, and what they get of a core. The loop and its client have a core each.

#[path = "suite/machine.rs"]
mod machine;
#[allow(dead_code, reason = "only the placing of threads is used")]
#[path = "suite/process.rs"]
mod process;

use ringloop::net::TcpListener;
use ringloop::task::{spawn_background, spawn_blocking, yield_if_needed, yield_now};
use ringloop::time::sleep;
use std::cell::Cell;
use std::io::{Read, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

const PINGS: usize = 1000;
const WINDOW: Duration = Duration::from_millis(300);

fn work_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// Starts tasks that work in steps of `step` for ever, and returns the total of the work that they have done.
fn start_workers(count: usize, step: Duration) -> Rc<Cell<Duration>> {
    let total = Rc::new(Cell::new(Duration::ZERO));
    for total in vec![total.clone(); count] {
        spawn_background(async move {
            loop {
                work_for(step);
                total.set(total.get() + step);
                yield_if_needed().await;
            }
        });
    }
    total
}

/// The share of the time that went to `total` while `future` ran.
async fn share_during<T>(total: &Cell<Duration>, future: impl Future<Output = T>) -> (f64, T) {
    let (start, before) = (Instant::now(), total.get());
    let output = future.await;
    (100.0 * (total.get() - before).div_duration_f64(start.elapsed()), output)
}

/// The round trips to an echo task, in order of size.
async fn ping(core: usize) -> Vec<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut stream, _) = listener.accept().await.unwrap();
    ringloop::spawn(async move {
        while let Ok(Some(buf)) = stream.recv().await {
            stream.send(buf).await.unwrap();
        }
    });
    let pings = spawn_blocking(move || {
        process::move_to(&[core]).unwrap();
        let mut times = Vec::from_iter((0..PINGS).map(|_| {
            work_for(Duration::from_micros(fastrand::u64(200..400)));
            let start = Instant::now();
            client.write_all(b"x").and_then(|()| client.read_exact(&mut [0])).unwrap();
            start.elapsed()
        }));
        times.sort();
        times
    });
    pings.await.unwrap()
}

/// What the background gets beside a foreground task that never rests, and holds each turn for `turn`.
async fn share_beside(total: &Cell<Duration>, turn: Duration) -> f64 {
    let _busy = ringloop::spawn(async move {
        loop {
            work_for(turn);
            yield_now().await;
        }
    })
    .cancel_on_drop();
    share_during(total, sleep(WINDOW)).await.0
}

async fn cost_of_a_call() -> f64 {
    let (start, calls) = (Instant::now(), 20_000_000);
    for _ in 0..calls {
        yield_if_needed().await;
    }
    start.elapsed().as_nanos() as f64 / f64::from(calls)
}

fn main() {
    machine::announce_backend().unwrap();
    let (first, last) = process::cores().unwrap();
    process::move_to(&[first]).unwrap();
    println!(
        "| Background tasks | Yield every | Ping, p50 | p99 | Share meanwhile | Of an idle core | Beside short turns | Beside 2 ms turns |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    for (count, micros) in [(0, 50), (1, 50), (4, 50), (4, 45), (1000, 50), (4, 5)] {
        let step = Duration::from_micros(micros);
        let row = async {
            let total = start_workers(count, step);
            let (meanwhile, times) = share_during(&total, ping(last)).await;
            let (idle, ()) = share_during(&total, sleep(WINDOW)).await;
            let short = share_beside(&total, Duration::ZERO).await;
            let long = share_beside(&total, Duration::from_millis(2)).await;
            let (median, tail) = (times[PINGS / 2], times[PINGS * 99 / 100]);
            println!(
                "| {count} | {step:?} | {median:.0?} | {tail:.0?} | {meanwhile:.0}% | {idle:.0}% | {short:.1}% | {long:.1}% |"
            );
        };
        ringloop::run(row).unwrap();
    }
    let costs = ringloop::run(async { (cost_of_a_call().await, spawn_background(cost_of_a_call()).await.unwrap()) });
    let (foreground, background) = costs.unwrap();
    println!("\n`yield_if_needed` in an empty loop: {foreground:.1} ns, and {background:.1} ns in the background");
}
