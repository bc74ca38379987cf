//! What belongs to a host, and what a crash, a power cut and a pause do to it and to the others.

use crate::support::*;
use ringloop::fs::{self, BufWriter, File};
use ringloop::net::{TcpListener, TcpStream, UdpSocket, start_server};
use ringloop::testing::{Faults, Host, OpKind, Simulation, host, link, random};
use ringloop::time::{now, sleep, timeout};
use ringloop::{Handle, spawn};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::pending;
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ip(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

pub fn simulate(test: impl AsyncFnMut()) {
    with_deadline(|| Simulation::new().seeds(0..10).run(test));
}

/// Lets everything run that needs no time.
pub async fn settle() {
    sleep(millis(1)).await;
}

/// It listens on port 7.
pub fn echo_host(address: IpAddr) -> Host {
    host(address, async move |_| {
        start_server((address, 7), async |mut stream, _| {
            while let Ok(Some(bytes)) = stream.recv().await {
                _ = stream.send(bytes).await;
            }
            Ok(())
        })
        .await?;
        pending().await
    })
}

pub async fn echoes(stream: &mut TcpStream) -> std::io::Result<()> {
    stream.write_all(b"x").await.and(stream.read_exact(&mut [0]).await).map(drop)
}

/// Counts the milliseconds on the host's clock, in a task and in callbacks.
fn ticking_host(address: IpAddr) -> (Host, Rc<Cell<u32>>) {
    fn call_again(ticks: Rc<Cell<u32>>) {
        Handle::current().call_later(millis(1), move || (ticks.set(ticks.get() + 1), call_again(ticks)).1);
    }
    let ticks = Rc::new(Cell::new(0));
    let shared = ticks.clone();
    let main = async move |_| {
        let ticks = shared.clone();
        spawn(async { drop(spawn(async { call_again(ticks) })) });
        pending().await
    };
    (host(address, main), ticks)
}

#[test]
fn each_host_has_its_own_address_ports_and_folder() {
    let mut folders = Vec::new();
    simulate(async || {
        let addresses = [ip(1), "127.0.0.2".parse().unwrap(), "fd00::1".parse().unwrap()];
        let hosts = addresses.map(|address| {
            host(address, async move |folder| {
                assert_eq!(kind(TcpListener::bind("127.0.0.1:80").await), ErrorKind::AddrNotAvailable);
                assert_eq!(UdpSocket::bind("localhost:1").await?.local_addr()?.ip(), address);
                fs::write(folder.join("name"), address.to_string()).await?;
                let listener = TcpListener::bind("[::]:80").await?;
                loop {
                    let (mut stream, peer) = listener.accept().await?;
                    assert!(peer.ip().to_canonical().is_loopback());
                    assert_eq!(stream.local_addr()?.ip().to_canonical(), address);
                    stream.send(fs::read(folder.join("name")).await?).await?;
                }
            })
        });
        let _own = (TcpListener::bind("0.0.0.0:80").await.unwrap(), TcpListener::bind("127.0.0.3:81").await.unwrap());
        assert_eq!(kind(TcpListener::bind("127.0.0.2:81").await), ErrorKind::AddrNotAvailable);
        for host in &hosts {
            let mut name = String::new();
            TcpStream::connect((host.ip(), 80)).await.unwrap().read_to_string(&mut name).await.unwrap();
            assert_eq!(
                [name, std::fs::read_to_string(host.dir().join("name")).unwrap()],
                [(); 2].map(|()| host.ip().to_string())
            );
        }
        assert_eq!(kind(TcpStream::connect((ip(9), 80)).await), ErrorKind::HostUnreachable);
        folders.extend(hosts.map(|host| host.dir().to_owned()));
    });
    assert!(!folders.iter().any(|folder| folder.exists()));
}

#[test]
fn a_host_that_cannot_be_says_why() {
    let refusal = |simulation: Simulation, address: IpAddr| {
        panic_message(|| simulation.run(async || drop([ip(1), address].map(echo_host))))
    };
    assert!(refusal(Simulation::new(), ip(1)).contains("has a host at 10.0.0.1 already"));
    assert!(refusal(Simulation::new(), [127, 0, 0, 1].into()).contains("the test itself"));
    assert!(refusal(Simulation::new(), [0, 0, 0, 0].into()).contains("cannot be a host's address"));
    assert!(refusal(Simulation::new().real_network(true), ip(2)).contains("real_network"));
    assert!(panic_message(|| echo_host(ip(1))).contains("needs a running `Simulation`"));
    assert!(panic_message(|| simulate(async || echo_host(ip(1)).set_clock_rate(0.0))).contains("from 0.001 to 1000"));
}

#[test]
fn a_crash_ends_all_that_the_host_has_started_and_spares_the_others() {
    simulate(async || {
        let ((victim, its_ticks), (_other, other_ticks)) = (ticking_host(ip(1)), ticking_host(ip(2)));
        sleep(Duration::from_micros(5500)).await;
        victim.crash().await;
        sleep(millis(5)).await;
        assert_eq!((its_ticks.get(), other_ticks.get(), victim.is_running()), (5, 10, false));

        victim.restart();
        sleep(Duration::from_micros(2200)).await;
        // It is crashed first, so there are not two.
        victim.restart();
        sleep(Duration::from_micros(2200)).await;
        assert_eq!((its_ticks.get(), victim.is_running()), (9, true));
    });
}

#[test]
fn a_host_can_crash_itself() {
    simulate(async || {
        let (me, steps) = (Rc::new(RefCell::new(None::<Host>)), Log::new());
        let (shared, log) = (me.clone(), steps.clone());
        me.replace(Some(host(ip(1), async move |_| {
            log.push("before");
            let me = shared.borrow().clone().unwrap();
            me.crash().await;
            log.push("after");
            Ok(())
        })));
        settle().await;
        assert_eq!(steps.take(), ["before"]);
    });
}

#[test]
fn nothing_that_a_crashed_program_held_back_or_does_in_a_destructor_takes_effect() {
    for loses_power in [false, true] {
        simulate(async || {
            let (listener, udp) =
                (TcpListener::bind("127.0.0.1:1").await.unwrap(), UdpSocket::bind("127.0.0.1:1").await.unwrap());
            let dropped = Log::new();
            let log = dropped.clone();
            let victim = host(ip(1), async move |folder| {
                std::fs::write(folder.join("running"), "")?;
                let mut buffered = BufWriter::new(File::from_std(std::fs::File::create(folder.join("buffered"))?));
                let mut by_std = std::io::BufWriter::new(std::fs::File::create(folder.join("by std"))?);
                buffered.write_all(b"lost").await.and(by_std.write_all(b"lost"))?;
                let (mut stream, socket) =
                    (TcpStream::connect("127.0.0.1:1").await?, UdpSocket::bind("0.0.0.0:0").await?);
                let _farewell = OnDrop(|| {
                    _ = (stream.queue(b"bye"), socket.try_send_to(b"bye", ([127, 0, 0, 1], 1).into()));
                    _ = (
                        socket.queue_to(b"bye", ([127, 0, 0, 1], 1).into()),
                        std::fs::remove_file(folder.join("running")),
                    );
                    std::fs::write(folder.join("clean"), "").unwrap();
                    spawn(fs::write(folder.join("later"), ""));
                    log.push(());
                });
                pending().await
            });
            let (mut stream, _) = listener.accept().await.unwrap();
            settle().await;
            if loses_power {
                victim.power_cut().await
            } else {
                victim.crash().await
            }
            assert_eq!(dropped.len(), 1);

            let heard = timeout(HOUR, stream.recv()).await.map(|read| read.unwrap().is_some()).ok();
            assert_eq!(heard, (!loses_power).then_some(false));
            assert!(timeout(HOUR, udp.recv_from(&mut [0])).await.is_err());
            let entries = std::fs::read_dir(victim.dir()).unwrap().map(Result::unwrap);
            let files: BTreeSet<_> =
                entries.map(|entry| (entry.file_name(), entry.metadata().unwrap().len())).collect();
            assert_eq!(files, ["buffered", "by std", "running"].map(|name| (name.into(), 0)).into());
        });
    }
}

#[test]
fn a_crash_keeps_the_page_cache_and_a_power_cut_takes_it_from_that_host_alone() {
    let mut found = BTreeSet::new();
    Simulation::new().seeds(0..30).run(async || {
        let [victim, other] = [1, 2].map(|number| {
            host(ip(number), async |folder| {
                let file = File::create(folder.join("f")).await?;
                file.write_all(b"a").await.and(file.sync_data().await).and(fs::sync_dir(&folder).await)?;
                file.write_all(b"b").await?;
                pending().await
            })
        });
        let stored = |host: &Host| std::fs::read_to_string(host.dir().join("f")).unwrap();
        settle().await;
        victim.crash().await;
        ringloop::testing::power_cut().await;
        assert_eq!(stored(&victim), "ab");
        victim.power_cut().await;
        assert_eq!(stored(&other), "ab");
        found.insert(stored(&victim));
    });
    assert_eq!(Vec::from_iter(found), ["a", "a\0", "ab"]);
}

#[test]
fn ports_and_locks_are_free_afterwards_even_if_the_program_leaked_them() {
    for loses_power in [false, true] {
        simulate(async || {
            let kept = Log::new();
            let leak = kept.clone();
            let victim = host(ip(1), async move |folder| {
                let (start, file) = (now(), File::create(folder.join("lock")).await?);
                file.try_lock().await?;
                leak.push((file, TcpListener::bind("0.0.0.0:1").await?, UdpSocket::bind("0.0.0.0:1").await?));
                assert_eq!(now(), start);
                pending().await
            });
            for starts in 1..4 {
                settle().await;
                assert_eq!(kept.len(), starts);
                if loses_power {
                    victim.power_cut().await
                } else {
                    victim.crash().await
                }
                victim.restart();
            }
        });
    }
}

#[test]
fn a_crash_spares_the_lock_that_another_host_has_in_its_folder() {
    simulate(async || {
        let server = echo_host(ip(1));
        let held = File::create(server.dir().join("lock")).await.unwrap();
        held.lock().await.unwrap();
        settle().await;
        server.crash().await;
        let rival = std::fs::File::open(server.dir().join("lock")).unwrap();
        assert!(matches!(rival.try_lock(), Err(std::fs::TryLockError::WouldBlock)));
    });
}

#[test]
fn peers_hear_of_a_crash_at_once_and_of_a_power_cut_only_when_they_speak_after_the_restart() {
    simulate(async || {
        let server = echo_host(ip(1));
        let connect = async || TcpStream::connect((ip(1), 7)).await;
        let (mut idle, mut unread) = (connect().await.unwrap(), connect().await.unwrap());
        echoes(&mut idle).await.unwrap();
        server.pause(HOUR);
        unread.write_all(b"x").await.unwrap();
        server.crash().await;
        assert!(idle.recv().await.unwrap().is_none());
        assert_eq!(
            [kind(unread.recv().await), kind(connect().await)],
            [ErrorKind::ConnectionReset, ErrorKind::ConnectionRefused]
        );

        server.restart();
        let (mut silent, mut speaking) = (connect().await.unwrap(), connect().await.unwrap());
        server.power_cut().await;
        let mut connecting = spawn(TcpStream::connect((ip(1), 7)));
        assert!(timeout(HOUR, echoes(&mut speaking)).await.is_err() && timeout(HOUR, &mut connecting).await.is_err());
        server.restart();
        assert_eq!(kind(speaking.recv().await), ErrorKind::ConnectionReset);
        echoes(&mut connecting.await.unwrap().unwrap()).await.unwrap();
        assert!(timeout(HOUR, silent.recv()).await.is_err());
        assert_eq!(kind(echoes(&mut silent).await), ErrorKind::ConnectionReset);
    });
}

#[test]
fn keepalive_finds_a_peer_that_has_lost_its_power() {
    for restarts in [false, true] {
        simulate(async || {
            let (server, start) = (echo_host(ip(1)), now());
            let mut stream = TcpStream::connect((ip(1), 7)).await.unwrap();
            stream.set_keepalive(Some(Duration::from_secs(10))).unwrap();
            server.power_cut().await;
            restarts.then(|| server.restart());
            let found = (kind(stream.recv().await), (now() - start).as_secs());
            assert_eq!(
                found,
                if restarts { (ErrorKind::ConnectionReset, 10) } else { (ErrorKind::TimedOut, 10 + 9 * 75) }
            );
        });
    }
}

#[test]
fn when_main_returns_its_tasks_end_and_what_it_has_queued_is_still_sent() {
    simulate(async || {
        let (listener, dropped) = (TcpListener::bind("127.0.0.1:1").await.unwrap(), Log::new());
        let log = dropped.clone();
        let sender = host(ip(1), async move |_| {
            spawn(hold::<()>(log.on_drop(())));
            TcpStream::connect("127.0.0.1:1").await?.queue(&pattern(5 << 20))
        });
        link(ip(1), [127, 0, 0, 1].into()).set_latency(millis(1)..millis(30));
        let (mut stream, mut bytes) = (listener.accept().await.unwrap().0, Vec::new());
        stream.read_to_end(&mut bytes).await.unwrap();
        assert!(bytes == pattern(5 << 20) && dropped.len() == 1 && !sender.is_running());
    });
}

#[test]
fn a_paused_host_does_nothing_while_its_clock_and_its_kernel_go_on() {
    simulate(async || {
        let (server, (ticking, ticks), start) = (echo_host(ip(1)), ticking_host(ip(2)), now());
        settle().await;
        [&server, &ticking].into_iter().for_each(|host| host.pause(millis(500)));
        let (before, mut stream) = (ticks.get(), TcpStream::connect((ip(1), 7)).await.unwrap());
        assert_eq!(now() - start, millis(1));
        echoes(&mut stream).await.unwrap();
        assert_eq!(now() - start, millis(501));
        assert!(ticks.get() <= before + 1);
    });
}

#[test]
fn a_hosts_clock_runs_at_its_own_rate_and_never_jumps() {
    simulate(async || {
        let ((fast, fast_ticks), (slow, slow_ticks)) = (ticking_host(ip(1)), ticking_host(ip(2)));
        fast.set_clock_rate(3.0);
        slow.set_clock_rate(0.1);
        sleep(Duration::from_micros(30_100)).await;
        assert_eq!((fast_ticks.get(), slow_ticks.get()), (90, 3));
        let before = fast_ticks.get();
        fast.set_clock_rate(1.0);
        sleep(millis(10)).await;
        assert_eq!(fast_ticks.get(), before + 10);
    });
}

#[test]
fn a_host_has_its_own_faults_and_its_own_draws() {
    let run = |extra_draws: usize| {
        let log = Log::new();
        Simulation::new().seeds(0..1).faults(Faults::new().fail(OpKind::Open, libc::EIO, 1.0)).run(async || {
            let [_, spared] = [1, 2].map(|number| {
                let log = log.clone();
                host(ip(number), async move |folder| {
                    log.push((number, fs::write(folder.join("f"), "").await.is_ok(), random()));
                    Ok(())
                })
            });
            spared.set_faults(Faults::new());
            (0..extra_draws).for_each(|_| _ = random());
            settle().await;
        });
        Vec::from_iter(BTreeSet::from_iter(log.take()))
    };
    let seen = run(0);
    assert!(!seen[0].1 && seen[1].1 && seen[0].2 != seen[1].2 && seen == run(3), "{seen:?}");
}

#[test]
fn a_disk_fills_up_part_of_the_way_through_a_write_and_has_room_again_after_a_removal() {
    simulate(async || {
        let server = host(ip(1), async |folder| {
            fs::create_dir(folder.join("old")).await.and(fs::write(folder.join("old/a"), [0; 600]).await)?;
            let file = File::create(folder.join("b")).await?;
            assert_eq!(kind(file.write_all(&[0; 600]).await), ErrorKind::StorageFull);
            assert_eq!(file.stat().await?.len(), 400);
            assert_eq!([kind(file.allocate(0, 401).await), kind(file.set_len(401).await)], [ErrorKind::StorageFull; 2]);
            assert_eq!(kind(fs::copy(folder.join("b"), folder.join("c")).await), ErrorKind::StorageFull);
            file.write_all_at(&[1; 400], 0).await?;
            fs::remove_file(folder.join("old/a")).await?;
            fs::write(folder.join("c"), [0; 600]).await
        });
        server.set_disk_capacity(1000);
        settle().await;
        assert_eq!(server.dir().join("c").metadata().unwrap().len(), 600);
    });
}

#[test]
fn runs_with_crashes_leave_no_descriptor_open() {
    isolated(|| {
        let before = open_descriptors();
        simulate(async || {
            let hosts = [1, 2, 3].map(|number| echo_host(ip(number)));
            let _streams = ringloop::future::gather(hosts.iter().map(|host| TcpStream::connect((host.ip(), 7)))).await;
            hosts[0].crash().await;
            hosts[1].power_cut().await;
            hosts[1].restart();
        });
        assert_eq!(open_descriptors(), before);
    });
}
