//! One seed gives one history, and faults take the time and hit the operations that they were aimed at.

use crate::support::*;
use ringloop::fs::{self, File};
use ringloop::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use ringloop::testing::{Faults, OpKind, Simulation, power_cut, seed};
use ringloop::time::{now, sleep, timeout};
use ringloop::{Backend, Handle, IoLoop, future, spawn};
use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::pin::Pin;
use std::time::{Duration, Instant};

/// What happened, in which turn of the loop, and at what virtual time.
#[derive(Clone)]
struct History(Log<String>, Instant);

impl History {
    fn note(&self, event: impl std::fmt::Debug) {
        self.0.push(format!("{event:?} {} {:?}", Handle::current().stats().turns(), now() - self.1));
    }
}

async fn use_files(history: History, folder: PathBuf) -> io::Result<()> {
    fs::create_dir_all(&folder).await?;
    let file = File::create_new(folder.join("a")).await?;
    for round in 0..3 {
        history.note(("wrote", file.write(&pattern(1500)).await?));
        history.note(("length", fs::metadata(folder.join("a")).await?.len()));
        history.note(("read", file.read_at(&mut [0; 4000], 0).await?));
        history.note(("synced", round == 1 && timeout(millis(2), file.sync_data()).await.is_ok()));
    }
    fs::copy(folder.join("a"), folder.join("b")).await?;
    history.note(("renamed", fs::rename(folder.join("b"), folder.join("c")).await?));
    Ok(())
}

/// Writes twice before each read, which makes TCP hold the second write for an acknowledgement.
macro_rules! converse {
    ($history:expr, $name:expr, $ours:expr, $theirs:expr) => {{
        let (history, (mut from_them, mut to_them), (mut from_us, mut to_us)) = ($history, $ours, $theirs);
        spawn(async move { ringloop::io::copy(&mut from_us, &mut to_us).await });
        for _ in 0..6 {
            to_them.write_all(b"one").await?;
            turns(1).await;
            to_them.write_all(b"two").await?;
            let mut left = 6;
            while left > 0 {
                left -= timeout(millis(500), from_them.read(&mut [0; 6])).await.unwrap()?;
                history.note(($name, left));
            }
        }
        Ok(())
    }};
}

async fn use_tcp(history: History) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (client, server) = ringloop::join!(TcpStream::connect(listener.local_addr()?), listener.accept());
    converse!(history, "tcp", client?.into_split(), server?.0.into_split())
}

async fn use_unix(history: History) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    converse!(history, "unix", ours.into_split(), theirs.into_split())
}

async fn use_pipes(history: History) -> io::Result<()> {
    let (there, back) = (ringloop::io::pipe()?, ringloop::io::pipe()?);
    converse!(history, "pipe", (back.0, there.1), (there.0, back.1))
}

async fn use_udp_and_timers(history: History) -> io::Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0").await?;
    for len in 1..4 {
        socket.send_to(&pattern(len), socket.local_addr()?).await?;
        history.note(("udp", socket.recv_from(&mut [0; 9]).await?.0));
        history.note(("won", ringloop::select! { () = sleep(millis(1)) => 1, () = sleep(millis(1)) => 2 }));
    }
    Ok(())
}

fn history_of(seed: u64, faults: &Faults) -> Vec<String> {
    let log = Log::new();
    Simulation::new().seeds(seed..seed + 1).faults(faults.clone()).run(async || {
        let (history, folder) = (History(log.clone(), now()), tempfile::tempdir().unwrap());
        let work: [Pin<Box<dyn Future<Output = io::Result<()>>>>; 7] = [
            Box::pin(use_files(history.clone(), folder.path().join("x"))),
            Box::pin(use_files(history.clone(), folder.path().join("y"))),
            Box::pin(use_tcp(history.clone())),
            Box::pin(use_tcp(history.clone())),
            Box::pin(use_unix(history.clone())),
            Box::pin(use_pipes(history.clone())),
            Box::pin(use_udp_and_timers(history.clone())),
        ];
        future::gather(work.map(spawn)).await.into_iter().for_each(|result| result.unwrap().unwrap());
        power_cut().await;
        for name in ["x/a", "x/b", "x/c", "y/a", "y/b", "y/c"] {
            history.note(fs::read(folder.path().join(name)).await.map(|bytes| bytes.len()).ok());
        }
    });
    log.take()
}

#[test]
fn one_seed_gives_one_history_and_each_seed_its_own() {
    let slow = |faults: Faults, kind| faults.latency(kind, millis(0)..millis(4));
    let slow = [OpKind::Sync, OpKind::Write, OpKind::Send, OpKind::Recv].into_iter().fold(Faults::harmless(), slow);
    with_deadline(|| {
        for faults in [Faults::new(), Faults::harmless(), slow] {
            let histories: Vec<_> = (0..5).map(|seed| history_of(seed, &faults)).collect();
            assert_eq!(histories.iter().collect::<HashSet<_>>().len(), 5);
            for seed in (0..5).chain(0..5) {
                assert_eq!(history_of(seed, &faults), histories[seed as usize], "seed {seed} with {faults:?}");
            }
        }
    });
}

#[test]
fn the_seed_draws_the_order_of_one_tasks_operations() {
    let mut last_writers = HashSet::new();
    Simulation::new().seeds(0..30).run(async || {
        let (file, mut last) = (File::from_std(tempfile::tempfile().unwrap()), [0]);
        future::try_gather([b"a", b"b", b"c"].map(|byte| file.write_all_at(byte, 0))).await.unwrap();
        file.read_at(&mut last, 0).await.unwrap();
        last_writers.insert(last);
    });
    assert_eq!(last_writers.len(), 3);
}

#[test]
fn a_simulation_needs_no_io_uring_and_still_serves_threads_and_outside_peers() {
    let denied = std::thread::spawn(|| {
        deny_system_call(libc::SYS_io_uring_setup, libc::EPERM).unwrap();
        Simulation::new().seeds(7..9).run(async || {
            assert!(Handle::current().backend() == Backend::Emulated && (7..9).contains(&seed()));
            let ((mut stream, mut peer), mut word) = (mixed_pair(), [0; 2]);
            let job =
                ringloop::task::spawn_blocking(move || peer.read_exact(&mut word).and_then(|()| peer.write(&word)));
            stream.write_all(b"hi").await.unwrap();
            assert_eq!(&stream.recv().await.unwrap().unwrap()[..], b"hi");
            assert_eq!(job.await.unwrap().unwrap(), 2);
        });
    });
    with_deadline(|| denied.join().unwrap());
    assert!(panic_message(seed).contains("needs a running `Simulation`"));
}

async fn time_of(work: impl Future<Output = io::Result<impl Sized>>) -> Duration {
    let start = now();
    work.await.unwrap();
    now() - start
}

#[test]
fn file_operations_take_their_latency_and_do_nothing_until_it_is_over() {
    let (hour, mut times) = (Duration::from_secs(3600), HashSet::new());
    let faults = Faults::new().latency(OpKind::Sync, hour..2 * hour).latency(OpKind::Path, millis(7)..millis(7));
    let faults = faults.latency(OpKind::Read, millis(3)..millis(3)).latency(OpKind::Metadata, millis(2)..millis(2));
    Simulation::new().seeds(0..5).faults(faults).run(async || {
        let (file, folder) = (File::from_std(tempfile::tempfile().unwrap()), tempfile::tempdir().unwrap());
        assert_eq!(time_of(file.write_all(b"x")).await, Duration::ZERO);
        assert_eq!(time_of(file.read_at(&mut [0], 0)).await, millis(3));
        assert_eq!(time_of(fs::metadata(&folder)).await, millis(2));
        assert_eq!(time_of(fs::stat(&folder)).await, millis(2));
        times.insert(time_of(file.sync_all()).await);
        let creation = spawn(time_of(fs::create_dir(folder.path().join("new"))));
        sleep(millis(6)).await;
        assert!(!folder.path().join("new").exists());
        assert_eq!(creation.await.unwrap(), millis(7));
        assert!(timeout(millis(1), file.sync_all()).await.is_err());
    });
    assert!(times.len() == 5 && times.iter().all(|time| (hour..2 * hour).contains(time)), "{times:?}");
}

#[test]
fn sockets_take_their_latency_and_a_timeout_meanwhile_loses_nothing() {
    for kind in [OpKind::Send, OpKind::Recv] {
        Simulation::new().seeds(0..3).faults(Faults::new().latency(kind, millis(40)..millis(40))).run(async || {
            let (mut ours, mut theirs) = loopback_pair().await;
            let udp = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            for len in [1, 20_000, 20_000, 20_000, 1] {
                let (start, mut bytes) = (now(), vec![0; len]);
                theirs.queue(&pattern(len)).unwrap();
                assert!(timeout(millis(39), ours.read_exact(&mut bytes)).await.is_err(), "{kind:?} {len}");
                ours.read_exact(&mut bytes).await.unwrap();
                assert_eq!((now() - start, bytes == pattern(len)), (millis(40), true), "{kind:?} {len}");
            }
            let round_trip = async {
                udp.send_to(b"x", udp.local_addr()?).await?;
                udp.recv_from(&mut [0]).await
            };
            assert_eq!(time_of(round_trip).await, millis(40), "{kind:?}");
        });
    }
    let slow =
        Faults::new().latency(OpKind::Connect, millis(5)..millis(5)).latency(OpKind::Accept, millis(2)..millis(2));
    Simulation::new().seeds(0..3).faults(slow).run(async || {
        assert_eq!(time_of(async { Ok(loopback_pair().await) }).await, millis(7));
    });
}

#[test]
fn a_loop_that_closes_waits_out_no_latency() {
    let (hour, mut peers) = (Duration::from_secs(3600), Vec::new());
    let real_time = Simulation::new().builder(IoLoop::builder()).seeds(0..2);
    with_deadline(|| {
        real_time.faults(Faults::new().latency(OpKind::Send, hour..hour)).run(async || {
            let (mut stream, peer) = mixed_pair();
            stream.queue(b"last words").unwrap();
            turns(seed() as usize * 3).await;
            peers.push(peer);
        });
    });
    assert!(peers.into_iter().all(|peer| io::read_to_string(peer).unwrap() == "last words"));
}

#[test]
fn a_fault_can_be_aimed_at_a_path_and_at_the_nth_call() {
    let failures = |faults: Faults| {
        let mut failed = Vec::new();
        Simulation::new().seeds(0..1).faults(faults).run(async || {
            let folder = tempfile::tempdir().unwrap();
            std::fs::create_dir(folder.path().join("data")).unwrap();
            for (index, name) in ["log", "data/log", "catalog", "data/index", "log"].into_iter().enumerate() {
                let path = folder.path().join(name);
                let used =
                    async { fs::write(&path, "x").await.and(fs::metadata(&path).await).and(fs::read(&path).await) };
                failed.extend(used.await.err().map(|_| index));
            }
        });
        failed
    };
    for kind in [OpKind::Open, OpKind::Write, OpKind::Read, OpKind::Metadata] {
        let always = || Faults::new().fail(kind, libc::EIO, 1.0);
        assert_eq!(failures(always().only_path("log")), [0, 1, 4], "{kind:?}");
        assert_eq!(failures(always().only_path("./data/")), [1, 3], "{kind:?}");
        assert_eq!(failures(always().only_path("data/log")), [1], "{kind:?}");
    }
    let writes = || Faults::new().fail(OpKind::Write, libc::EIO, 1.0);
    assert_eq!(failures(writes().only_nth(3)), [2]);
    assert_eq!(failures(writes().only_path("log").only_nth(3)), [4]);
    assert!(panic_message(|| Faults::new().only_nth(1)).contains("call `fail` or `latency` first"));
}

/// Every way to send, and messages that follow each other more closely than the latency.
#[test]
fn a_latency_applies_to_every_message() {
    let time = millis(40);
    for kind in [OpKind::Send, OpKind::Recv] {
        Simulation::new().seeds(0..3).faults(Faults::new().latency(kind, time..time)).run(async || {
            let ((near, far), (left, right)) = (loopback_pair().await, UnixStream::pair().unwrap());
            let tcp = (near.into_split().0, far.into_split().1);
            for (mut reader, mut writer) in
                [tcp, (left.into_split().0, right.into_split().1), ringloop::io::pipe().unwrap()]
            {
                for _ in 0..3 {
                    let by_write_some = async { writer.write_some(b"x").await.and(reader.recv().await) };
                    assert_eq!(time_of(by_write_some).await, time, "{kind:?}");
                    let by_write_all = async { writer.write_all(b"x").await.and(reader.recv().await) };
                    assert_eq!(time_of(by_write_all).await, time, "{kind:?}");
                }
            }

            let ((mut near, mut far), udp) = (loopback_pair().await, UdpSocket::bind("127.0.0.1:0").await.unwrap());
            let (to, start) = (udp.local_addr().unwrap(), now());
            let send = async {
                for number in 0..4 {
                    if number % 2 == 0 { udp.queue_to(b"x", to) } else { udp.try_send_to(b"x", to).map(drop) }.unwrap();
                    far.queue(b"x").unwrap();
                    sleep(millis(10)).await;
                }
            };
            let receive = async {
                for number in 0..4 {
                    udp.recv_from(&mut [0]).await.unwrap();
                    assert_eq!(now() - start, time + number * millis(10), "{kind:?}");
                }
            };
            let read = async {
                for number in 0..4 {
                    near.read_exact(&mut [0]).await.unwrap();
                    assert!(now() - start >= time + number * millis(10), "{kind:?}");
                }
            };
            ringloop::join!(send, receive, read);
        });
    }
}

#[test]
fn an_injected_reset_reaches_both_ends() {
    for (is_real, kind) in [false, true].into_iter().flat_map(|real| [(real, OpKind::Send), (real, OpKind::Recv)]) {
        let faults = Faults::new().fail(kind, libc::ECONNRESET, 1.0).only_nth(1);
        Simulation::new().seeds(0..5).real_network(is_real).faults(faults).run(async || {
            let (mut ours, mut theirs) = loopback_pair().await;
            let first = if kind == OpKind::Send { ours.write_all(b"x").await } else { ours.recv().await.map(drop) };
            assert_eq!(crate::support::kind(first), io::ErrorKind::ConnectionReset);
            assert_eq!(crate::support::kind(theirs.recv().await), io::ErrorKind::ConnectionReset, "{kind:?} {is_real}");
            assert!(ours.write_all(b"x").await.is_err() && ours.recv().await.is_err(), "{kind:?} {is_real}");
        });
    }
}

#[test]
fn harmless_faults_fire_no_timeout() {
    let hour = Duration::from_secs(3600);
    for (is_real, faults) in [false, true]
        .into_iter()
        .flat_map(|real| [(real, Faults::harmless()), (real, Faults::new().fail_enter(libc::EINTR, 0.7))])
    {
        Simulation::new().seeds(0..30).real_network(is_real).faults(faults).run(async || {
            let ((mut near, mut far), (mut reader, mut writer)) =
                (loopback_pair().await, ringloop::io::pipe().unwrap());
            let udp = UdpSocket::bind("127.0.0.1:0").await.unwrap();
            let to = udp.local_addr().unwrap();
            spawn(async move {
                far.write_all(b"?").await?;
                UdpSocket::bind("127.0.0.1:0").await?.send_to(b"?", to).await?;
                writer.write_all(b"?").await
            });
            let all = async { near.recv().await.and(udp.recv_from(&mut [0]).await).and(reader.recv().await) };
            timeout(hour, all).await.expect("nothing here takes time").unwrap();
        });
    }
}

#[test]
fn the_order_of_a_listing_comes_from_the_seed_and_the_names_alone() {
    let mut orders = HashSet::new();
    Simulation::new().seeds(0..5).run(async || {
        let mut listings = Vec::new();
        for names in [Vec::from_iter(0..300), Vec::from_iter((0..300).rev())] {
            let folder = tempfile::tempdir().unwrap();
            names.iter().for_each(|name| std::fs::write(folder.path().join(name.to_string()), "").unwrap());
            let (mut entries, mut listed) = (fs::read_dir(&folder).await.unwrap(), Vec::new());
            while let Some(entry) = entries.next_entry().await.unwrap() {
                listed.push(entry.file_name());
            }
            listings.push(listed);
        }
        assert!(listings[0] == listings[1] && listings[0].len() == 300 && !listings[0].is_sorted());
        orders.extend(listings);
    });
    assert_eq!(orders.len(), 5);
}

#[test]
fn work_takes_no_time_unless_it_never_rests() {
    with_deadline(|| {
        Simulation::new().seeds(0..1).run(async || {
            let ((mut near, mut far), start) = (loopback_pair().await, now());
            for _ in 0..2000 {
                near.write_all(b"x").await.and(far.recv().await).unwrap();
            }
            assert_eq!(now(), start);

            let file = File::from_std(tempfile::tempfile().unwrap());
            let scrubber =
                ringloop::task::spawn_background(async move { while file.read_at(&mut [0], 0).await.is_ok() {} });
            sleep(millis(20)).await;
            scrubber.cancel();
            sleep(millis(1)).await;
            spawn(turns(usize::MAX));
            sleep(millis(20)).await;
            assert!((millis(41)..millis(45)).contains(&(now() - start)));
        });
    });
}
