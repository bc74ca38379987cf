//! A server that was killed starts again at once, although its ring outlives it for a moment.

use crate::support::*;
use ringloop::net::{TcpListener, TcpSocket, UdpSocket, UnixListener};
use ringloop::per_core::Listeners;
use ringloop::spawn;
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

const ADDRESS: &str = "RINGLOOP_TEST_ADDRESS";

fn abstract_name(addr: SocketAddr) -> String {
    format!("\0ringloop-{addr}")
}

/// Starts this test again as a server on `addr`, and kills it once it waits on all of its sockets.
fn start_and_kill(addr: SocketAddr) -> SocketAddr {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(ADDRESS, addr.to_string());
    let mut server = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    server.kill().and_then(|()| server.wait()).unwrap();
    line.parse().expect(&line)
}

#[test]
fn every_kind_of_bind_outwaits_a_killed_server() {
    if let Ok(addr) = std::env::var(ADDRESS) {
        return run(async {
            let tcp = TcpListener::bind(addr).await.unwrap();
            let addr = tcp.local_addr().unwrap();
            let (udp, unix) = (UdpSocket::bind(addr).await.unwrap(), UnixListener::bind(abstract_name(addr)).unwrap());
            spawn(async move { ringloop::join!(tcp.accept(), unix.accept(), udp.readable()) });
            turns(3).await;
            eprintln!("{addr}");
            hold(()).await
        });
    }
    // An address of its own, so that no other test takes the port in between.
    isolated(|| {
        let mut addr = SocketAddr::from(([127, 20, 0, 1], 0));
        for round in 0..20 {
            addr = start_and_kill(addr);
            let with_options = || {
                let socket = TcpSocket::new_v4()?;
                socket.set_reuseaddr(true).and_then(|()| socket.bind(addr))
            };
            match round % 5 {
                0 => run(TcpListener::bind(addr)).map(drop),
                1 => run(UdpSocket::bind(addr)).map(drop),
                2 => run(async { with_options() }),
                3 => run(async { UnixListener::bind(abstract_name(addr)).map(drop) }),
                _ => Listeners::bind(addr, 2).map(drop),
            }
            .unwrap_or_else(|error| panic!("round {round}: {error}"));
        }
    });
}

#[test]
fn a_real_conflict_fails_within_a_second_and_the_loop_turns_meanwhile() {
    run_virtual(async {
        let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (start, other) = (ringloop::time::now(), spawn(ringloop::time::sleep(millis(100))));
        assert_eq!(kind(TcpListener::bind(&[taken.local_addr().unwrap(); 5][..]).await), ErrorKind::AddrInUse);
        assert!(other.done() && ringloop::time::now() - start < millis(1000));
    });
}

#[test]
fn a_server_turns_nagle_off_also_for_clients_that_came_before_it() {
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect = ringloop::net::TcpStream::connect;
        let (addr, seen) = (listener.local_addr().unwrap(), Log::new());
        drop(started(listener.accept()).await);
        let _early = [connect(addr).await.unwrap(), connect(addr).await.unwrap()];
        let log = seen.clone();
        listener.serve(move |stream, _| std::future::ready(stream.nodelay().map(|is_on| log.push(is_on)))).unwrap();
        let _late = connect(addr).await.unwrap();
        until(|| seen.len() == 3).await;
        assert_eq!(seen.take(), [true; 3]);
    });
}
