//! What ends a run, what does not, and what the failure says.

use crate::support::*;
use ringloop::net::{TcpListener, TcpStream, start_server};
use ringloop::sync::{Mutex, oneshot};
use ringloop::testing::{Simulation, history, host};
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, spawn};
use std::future::pending;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

const SERVER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));
/// Longer than a deadlock takes to be called one.
const LONG_SILENCE: Duration = Duration::from_millis(2300);

fn once() -> Simulation {
    Simulation::new().seeds(7..8)
}

#[track_caller]
fn assert_fails_with(simulation: Simulation, test: impl AsyncFnMut(), parts: &[&str]) {
    let message = with_deadline(|| panic_message(|| simulation.run(test)));
    assert!(message.starts_with("seed 7 failed; repeat it with RINGLOOP_SEED=7: "), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

async fn tick_for_ever<T>() -> T {
    loop {
        sleep(Duration::from_secs(1)).await;
    }
}

#[test]
fn a_panic_anywhere_ends_the_run_at_once() {
    let places: [fn(); 5] = [
        || drop(spawn(async { panic!("planned") })),
        || std::mem::forget(spawn(async { panic!("planned") })),
        || drop(spawn(async { _ = spawn(async { panic!("planned") }).await })),
        || drop(Handle::current().call_soon(|| panic!("planned"))),
        || drop(ringloop::task::spawn_blocking(|| panic!("planned"))),
    ];
    for place in places {
        let program = async move || {
            Handle::current().set_error_handler(|_| {});
            place();
            tick_for_ever::<()>().await;
        };
        assert_fails_with(once(), program, &["panicked: planned", "the test: waiting for a timer"]);
        let on_a_host = async || {
            host(SERVER, async move |_| {
                program().await;
                Ok(())
            });
            tick_for_ever().await
        };
        assert_fails_with(once(), on_a_host, &["on 10.0.0.1, ", "panicked: planned"]);
    }
}

#[test]
fn code_that_recovers_from_a_panic_can_be_tested_too() {
    let tolerant = || once().tolerate_panics(true);
    tolerant().run(async || assert!(spawn(async { panic!("planned") }).await.unwrap_err().is_panic()));
    let untaken = async || {
        spawn(async { panic!("planned") });
        tick_for_ever().await
    };
    assert_fails_with(tolerant(), untaken, &["panicked: planned"]);
}

#[test]
fn a_deadlock_says_what_each_task_waits_for() {
    let start = Instant::now();
    let test = async || {
        host(SERVER, async |_| {
            let (stream, _) = TcpListener::bind((SERVER, 80)).await?.accept().await?;
            stream.set_keepalive(Some(Duration::from_secs(1)))?;
            spawn(async { stream.into_split().0.recv().await }).set_name("reader");
            pending().await
        });
        let (_stream, lock) = (TcpStream::connect((SERVER, 80)).await.unwrap(), Mutex::new(()));
        let _both = (lock.lock().await, lock.lock().await);
    };
    let waits =
        ["deadlock", "127.0.0.1    the test: waiting for a mutex", "10.0.0.1     reader: waiting for bytes to read"];
    assert_fails_with(once(), test, &waits);
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn another_thread_may_wake_the_test_or_a_host() {
    once().time_limit(millis(1)).run(async || {
        let ((tell_host, on_host), (tell_test, in_test)) = (oneshot::channel(), oneshot::channel());
        let ends = std::cell::Cell::new(Some((on_host, tell_test)));
        host(SERVER, async move |_| {
            let (on_host, tell_test) = ends.take().unwrap();
            on_host.await.unwrap();
            std::thread::spawn(|| (std::thread::sleep(millis(20)), tell_test.send(())));
            Ok(())
        });
        std::thread::spawn(|| (std::thread::sleep(millis(20)), tell_host.send(())));
        in_test.await.unwrap();
    });
}

#[test]
fn a_long_blocking_job_is_no_deadlock() {
    once().run(async || ringloop::task::spawn_blocking(|| std::thread::sleep(LONG_SILENCE)).await.unwrap());
}

#[test]
fn a_long_wait_for_a_real_descriptor_is_no_deadlock() {
    once().run(async || {
        let (mut stream, peer) = mixed_pair();
        std::thread::spawn(|| (std::thread::sleep(LONG_SILENCE), drop(peer)));
        assert!(stream.recv().await.unwrap().is_none());
    });
}

#[test]
fn a_time_limit_ends_a_run_that_waits_in_vain_and_spares_one_that_ends_by_then() {
    let hour = Duration::from_secs(3600);
    assert_fails_with(
        once().time_limit(hour),
        tick_for_ever,
        &["time limit of 3600s", "After 3600s", "waiting for a timer"],
    );
    assert_fails_with(once().time_limit(millis(5)), async || turns(usize::MAX).await, &["time limit"]);
    let on_a_pipe = async || {
        let (mut reader, _writer) = ringloop::io::pipe().unwrap();
        _ = reader.recv().await;
    };
    assert_fails_with(once().time_limit(hour), on_a_pipe, &["time limit", "bytes to read"]);
    assert_fails_with(once().builder(IoLoop::builder()).time_limit(millis(20)), tick_for_ever, &["time limit"]);
    once().time_limit(hour).run(async || sleep(hour).await);
}

#[cfg(feature = "tokio-runtime")]
#[test]
fn a_loop_that_tokio_runs_has_faults_and_failures_too() {
    use ringloop::testing::{Faults, OpKind};
    let beside_tokio = || once().builder(IoLoop::builder().tokio_runtime(true));
    beside_tokio().faults(Faults::new().latency(OpKind::Sync, millis(20)..millis(20))).run(async || {
        let (file, start) = (ringloop::fs::File::from_std(tempfile::tempfile().unwrap()), Instant::now());
        tokio::spawn(async {}).await.unwrap();
        file.sync_all().await.unwrap();
        assert!(start.elapsed() >= millis(20));
    });
    assert_fails_with(beside_tokio().time_limit(millis(20)), tick_for_ever, &["time limit"]);
}

#[test]
fn an_error_of_a_hosts_main_fails_the_run() {
    let test = async || {
        host(SERVER, async |_| Err(io::Error::other("planned")));
        tick_for_ever().await
    };
    assert_fails_with(once(), test, &["on 10.0.0.1, `main` failed: planned"]);
}

#[test]
fn a_handlers_error_fails_the_run_unless_the_test_broke_its_connection() {
    let with_client = |ending: fn(TcpStream)| {
        async move || {
            host(SERVER, async |_| {
                start_server((SERVER, 80), async |mut stream, _| match stream.recv().await? {
                    Some(_) => Err(io::Error::other("planned")),
                    None => Ok(()),
                })
                .await?;
                pending().await
            });
            ending(TcpStream::connect((SERVER, 80)).await.unwrap());
            sleep(millis(1)).await;
        }
    };
    fn reset() {
        ringloop::testing::link([127, 0, 0, 1].into(), SERVER).reset_connections();
    }
    assert_fails_with(once(), with_client(TcpStream::abort), &["on 10.0.0.1, the handler of", "reset"]);
    once().run(with_client(|_stream| reset()));
    let other_error = with_client(|mut stream| {
        ringloop::testing::link(SERVER, SERVER).cut();
        stream.queue(b"x").unwrap();
    });
    assert_fails_with(once(), other_error, &["planned"]);
}

#[test]
fn the_history_has_the_time_the_host_the_operation_and_its_result() {
    once().keep_history(true).run(async || {
        let server = host(SERVER, async |folder| {
            sleep(millis(1500)).await;
            ringloop::fs::write(folder.join("file"), "abc").await?;
            TcpStream::connect("127.0.0.1:1").await.unwrap_err();
            pending().await
        });
        sleep(millis(2000)).await;
        server.crash().await;
        let history = history();
        let lines: Vec<_> = history.lines().collect();
        assert!(lines.contains(&"   1.500000000 10.0.0.1     write 3 bytes to ./file at 0: 3"), "{history}");
        assert!(history.contains("with 127.0.0.1:1: Connection refused"), "{history}");
        assert_eq!(lines.last(), Some(&"   2.000000000 10.0.0.1     crash"));
    });
    assert_fails_with(once(), async || drop(history()), &["keep_history"]);
}

#[test]
fn repeating_a_seed_prints_its_history() {
    let name = std::thread::current().name().unwrap().to_owned();
    if std::env::var_os("RINGLOOP_SEED").is_some() {
        return once().run(async || drop(TcpStream::connect("127.0.0.1:1").await.unwrap()));
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let printed =
        String::from_utf8(again.args([&name, "--exact"]).env("RINGLOOP_SEED", "3").output().unwrap().stdout).unwrap();
    assert!(printed.contains("The history of seed 3:\n   0.000000000 127.0.0.1    connect tcp"), "{printed}");
}
