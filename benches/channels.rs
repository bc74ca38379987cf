//! Channels between two loops, beside tokio's between two current-thread runtimes. Each thread has a core of its own.

#[path = "suite/machine.rs"]
mod machine;
#[allow(dead_code, reason = "only the placing of threads is used")]
#[path = "suite/process.rs"]
mod process;

use std::time::{Duration, Instant};

const ROUNDS: usize = 9;
const CAPACITY: usize = 1024;

/// Runs the two sides on the first and the last core, and returns how long they took.
fn timed(client: impl FnOnce() + Send, server: impl FnOnce() + Send) -> Duration {
    let ((first, last), start) = (process::cores().unwrap(), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| process::move_to(&[first]).map(|()| client()).unwrap());
        scope.spawn(|| process::move_to(&[last]).map(|()| server()).unwrap());
    });
    start.elapsed()
}

/// The same programs for either runtime.
macro_rules! contestant {
    ($name:ident, $runtime:ident, $run:ident) => {
        mod $name {
            use super::{CAPACITY, Duration, timed, $run};
            use $runtime::sync::{mpsc, oneshot};

            pub fn stream(count: u64) -> Duration {
                let (sender, mut receiver) = mpsc::channel(CAPACITY);
                let produce = async move {
                    for number in 0..count {
                        sender.send(number).await.unwrap();
                    }
                };
                let consume = async move {
                    let mut sum = 0;
                    while let Some(number) = receiver.recv().await {
                        sum += number;
                    }
                    assert_eq!(sum, count * (count - 1) / 2);
                };
                timed(|| $run(produce), || $run(consume))
            }

            pub fn requests<const IN_FLIGHT: u64>(count: u64) -> Duration {
                let (sender, mut receiver) = mpsc::channel::<(u64, oneshot::Sender<u64>)>(CAPACITY);
                let ask = move |sender: mpsc::Sender<_>| async move {
                    for number in 0..count / IN_FLIGHT {
                        let (reply, answer) = oneshot::channel();
                        sender.send((number, reply)).await.unwrap();
                        assert_eq!(answer.await, Ok(number + 1));
                    }
                };
                let clients = move || async move {
                    let tasks: Vec<_> = (0..IN_FLIGHT).map(|_| $runtime::spawn(ask(sender.clone()))).collect();
                    for task in tasks {
                        task.await.unwrap();
                    }
                };
                let serve = async move {
                    while let Some((number, reply)) = receiver.recv().await {
                        reply.send(number + 1).unwrap();
                    }
                };
                timed(|| $run(clients()), || $run(serve))
            }
        }
    };
}

fn run_on_ringloop(main: impl Future<Output = ()> + 'static) {
    let io_loop = ringloop::IoLoop::new().unwrap();
    io_loop.run_until_complete(async { ringloop::spawn(main).await }).unwrap();
}

fn run_on_tokio(main: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(main)).unwrap();
}

contestant!(ours, ringloop, run_on_ringloop);
contestant!(theirs, tokio, run_on_tokio);

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn report(name: &str, count: u64, contestants: [fn(u64) -> Duration; 2]) {
    let rounds = [(); ROUNDS].map(|()| contestants.map(|play| count as f64 / play(count).as_secs_f64()));
    let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|rates| rates[side]).collect()));
    let ratio = median(rounds.iter().map(|[ours, theirs]| ours / theirs).collect());
    println!("| {name} | {ours:.0} | {theirs:.0} | {ratio:.2} |");
}

fn main() {
    machine::announce_backend().unwrap();
    println!("| Items per second | ringloop | tokio | Ratio |\n| --- | --- | --- | --- |");
    report("A stream", 1_000_000, [ours::stream, theirs::stream]);
    report("Requests, 64 in flight", 256_000, [ours::requests::<64>, theirs::requests::<64>]);
    report("Requests, 1 in flight", 3_000, [ours::requests::<1>, theirs::requests::<1>]);
}
