use crate::support::*;
use ringloop::testing::{Faults, OpKind, Simulation, check_cancellation};
use ringloop::{Handle, fs, spawn};
use std::collections::HashSet;

fn order_with(seed: u64) -> Vec<u32> {
    let log = Log::new();
    Simulation::new().seeds(seed..seed + 1).run(async || {
        for number in 0..10 {
            let (in_a_task, in_a_callback) = (log.on_drop(number), log.on_drop(100 + number));
            spawn(async { drop(in_a_task) });
            Handle::current().call_soon(|| drop(in_a_callback));
        }
        turns(2).await;
    });
    log.take()
}

#[test]
fn a_seed_fixes_the_order_of_tasks_and_leaves_that_of_callbacks() {
    let orders: HashSet<_> = (0..10).map(order_with).collect();
    assert!(orders.len() == 10 && orders.contains(&order_with(3)));
    assert!(orders.iter().all(|order| order.iter().copied().filter(|&number| number >= 100).eq(100..110)));
}

#[test]
fn a_failure_names_its_seed_and_the_variable_repeats_it() {
    isolated(|| {
        let runs = std::cell::Cell::new(0);
        let failure = || {
            panic_message(|| {
                Simulation::new().run(async || {
                    runs.set(runs.get() + 1);
                    let tasks = [(); 5].map(|()| spawn(async {}));
                    spawn(async move { assert!(tasks.iter().any(|task| task.done()), "ran first") });
                    turns(2).await;
                });
            })
        };
        let first = failure();
        let seed = (runs.take() - 1).to_string();
        assert!(first.contains(&format!("RINGLOOP_SEED={seed}: a task panicked: ran first")), "{first}");
        // SAFETY: this process runs no other test, and no other thread reads the environment.
        unsafe { std::env::set_var("RINGLOOP_SEED", format!(" {seed}\r\n")) };
        assert_eq!((failure(), runs.get()), (first, 1));
    });
}

#[test]
fn each_kind_of_operation_can_be_made_to_fail_and_then_has_done_nothing() {
    use OpKind::*;
    for kind in [Accept, Connect, Recv, Send, Open, Read, Write, Sync, Path] {
        Simulation::new().seeds(0..1).real_network(true).faults(Faults::new().fail(kind, libc::EIO, 1.0)).run(
            async || {
                let (folder, listener) =
                    (tempfile::tempdir().unwrap(), ringloop::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
                let ((mut stream, mut peer), file) = (mixed_pair(), fs::File::from_std(tempfile::tempfile().unwrap()));
                std::io::Write::write_all(&mut peer, b"x").unwrap();
                let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                let results = [
                    (Accept, listener.accept().await.err()),
                    (Connect, ringloop::net::TcpStream::connect(listener.local_addr().unwrap()).await.err()),
                    (Recv, stream.recv().await.err()),
                    (Send, stream.send("x").await.err()),
                    (Open, fs::File::create(folder.path().join("file")).await.err()),
                    (Read, file.read_at(&mut [0], 0).await.err()),
                    (Write, file.write_all(b"x").await.err()),
                    (Sync, file.sync_all().await.err()),
                    (Path, fs::create_dir(folder.path().join("dir")).await.err()),
                ];
                for (tried, error) in results {
                    assert_eq!(
                        error.and_then(|error| error.raw_os_error()),
                        (tried == kind).then_some(libc::EIO),
                        "{tried:?}"
                    );
                }
                assert_eq!(
                    std::fs::read_dir(folder.path()).unwrap().count(),
                    2 - usize::from(matches!(kind, Open | Path))
                );
            },
        );
    }
}

#[test]
fn short_io_and_delays_show_and_repeat_with_their_seed() {
    let observe = |faults: Faults| {
        let mut seen = Vec::new();
        Simulation::new().seeds(0..20).faults(faults).run(async || {
            let ((mut stream, mut peer), file) = (mixed_pair(), fs::File::from_std(tempfile::tempfile().unwrap()));
            std::io::Write::write_all(&mut peer, &[0; 1000]).unwrap();
            let (received, turns) = (stream.recv().await.unwrap().unwrap().len(), Handle::current().stats().turns());
            seen.push((received, file.write(&[0; 1000]).await.unwrap(), turns));
        });
        seen
    };
    let (plain, short, delayed) =
        (observe(Faults::new()), observe(Faults::new().short_io(1.0)), observe(Faults::new().delay(1.0)));
    assert!(plain.iter().all(|&(received, written, _)| (received, written) == (1000, 1000)));
    assert!(short.iter().any(|seen| seen.0 < 1000) && short.iter().all(|seen| seen.1 < 1000));
    assert!(
        short.iter().zip(observe(Faults::new().short_io(1.0))).all(|(one, other)| (one.0, one.1) == (other.0, other.1))
    );
    assert!(delayed.iter().zip(&plain).all(|(delayed, plain)| delayed.2 > plain.2), "{delayed:?} {plain:?}");
}

#[test]
fn files_come_out_right_under_harmless_faults() {
    Simulation::new().seeds(0..20).faults(Faults::harmless().fail(OpKind::Read, libc::EAGAIN, 0.2)).run(async || {
        let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(200_000));
        fs::write(&path, &bytes).await.unwrap();
        let (file, mut lines) = (fs::File::open(&path).await.unwrap(), Vec::new());
        while file.read_until(b'\n', &mut lines).await.unwrap() > 0 {}
        assert!(lines == bytes && file.read_owned_at(vec![0; 300_000], 0).await.1 == bytes);
    });
}

#[test]
fn a_broken_ring_is_a_panic_that_says_so_and_the_loop_still_closes() {
    let broken = Simulation::new().faults(Faults::new().fail_enter(libc::EBADF, 1.0));
    let message = with_deadline(|| panic_message(|| broken.run(async || drop(loopback_pair().await))));
    assert!(message.contains("io_uring_enter failed"), "{message}");
    assert!(panic_message(|| Faults::new().delay(2.0)).contains("from 0 to 1"));
}

#[test]
fn the_checker_counts_awaits_and_names_the_one_that_loses_something() {
    assert_eq!(run(check_cancellation(async |run| _ = run.interrupt(turns(3)).await)), 3);
    let leaky = check_cancellation(async |run| {
        let mut held = 0;
        let work = async {
            turns(1).await;
            held += 1;
            turns(1).await;
            held -= 1;
        };
        run.interrupt(work).await;
        assert_eq!(held, 0);
    });
    assert!(panic_message(|| run(leaky)).starts_with("with the future dropped at await 2, as it began to wait"));
    assert!(panic_message(|| run(check_cancellation(async |_| {}))).contains("must await `interrupt`"));
}
