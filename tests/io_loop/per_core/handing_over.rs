//! Giving a listening socket to a successor, and taking nothing from it afterwards.

use crate::support::*;
use ringloop::net::{TcpListener, UnixListener};
use ringloop::per_core::Listeners;
use std::io::ErrorKind;
use std::net::{TcpListener as StdListener, TcpStream as Client};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net as unix;

fn backlog(listener: &StdListener) -> usize {
    listener.set_nonblocking(true).unwrap();
    listener.incoming().take_while(Result::is_ok).count()
}

fn copy_of(listener: &TcpListener) -> StdListener {
    listener.as_fd().try_clone_to_owned().unwrap().into()
}

#[test]
fn the_socket_closes_with_the_last_listener_and_a_copy_keeps_its_backlog() {
    // No other test may fork with the socket open, or take its port.
    isolated(|| {
        run(async {
            let listeners = Listeners::bind("127.0.0.1:0", 2).unwrap();
            let (addr, first) = (listeners.local_addr(), listeners.take().unwrap());
            drop(first);
            let last = listeners.take().unwrap();
            assert!(listeners.take().is_err());
            drop(started(last.accept()).await);
            turns(2).await;

            let (copy, client) = (listeners.try_clone_std().unwrap(), Client::connect(addr).unwrap());
            drop(last);
            assert!(listeners.try_clone_std().unwrap_err().to_string().contains("closed"));
            let successor = Listeners::from_std(copy, 1).unwrap();
            assert_eq!(successor.local_addr(), addr);
            let listener = successor.take().unwrap();
            assert_eq!(listener.accept().await.unwrap().1, client.local_addr().unwrap());

            drop(started(listener.accept()).await);
            drop(listener);
            assert_eq!(kind(Client::connect(addr)), ErrorKind::ConnectionRefused);
        })
    });
}

#[test]
fn a_socket_that_cannot_serve_is_refused_and_a_mode_is_left_alone() {
    let adopt = |fd: OwnedFd, count| kind(Listeners::from_std(fd.into(), count));
    let listener = StdListener::bind("127.0.0.1:0").unwrap();
    let copy = || listener.try_clone().unwrap();
    assert_eq!([0, usize::MAX].map(|count| adopt(copy().into(), count)), [ErrorKind::InvalidInput; 2]);
    assert_eq!(adopt(Client::connect(listener.local_addr().unwrap()).unwrap().into(), 1), ErrorKind::InvalidInput);
    assert_eq!(adopt(unix::UnixStream::pair().unwrap().0.into(), 1), ErrorKind::InvalidInput);

    run(async { Listeners::from_std(copy(), 2).unwrap().take().unwrap().accept().await.unwrap() });
    assert!(!socket2::SockRef::from(&listener).nonblocking().unwrap());
}

#[test]
fn a_listener_that_nobody_waits_on_any_more_takes_no_connection() {
    run(async {
        let listeners = Listeners::bind("127.0.0.1:0", 1).unwrap();
        let adopted = TcpListener::from_std(StdListener::bind("127.0.0.1:0").unwrap()).unwrap();
        for listener in [TcpListener::bind("127.0.0.1:0").await.unwrap(), adopted, listeners.take().unwrap()] {
            let call = started(listener.accept()).await;
            turns(2).await;
            drop(call);
            turns(1).await;
            let _client = Client::connect(listener.local_addr().unwrap()).unwrap();
            turns(5).await;
            assert_eq!(backlog(&copy_of(&listener)), 1);
        }
    });
}

#[test]
fn a_server_whose_limit_is_lowered_takes_no_connection() {
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (successor, server) = (copy_of(&listener), listener.serve(async |_, _| Ok(())).unwrap());
        turns(2).await;
        server.set_max_connections(0);
        turns(2).await;
        let _client = Client::connect(server.local_addr().unwrap()).unwrap();
        turns(5).await;
        assert_eq!(backlog(&successor), 1);
    });
}

#[cfg(feature = "futures-io")]
#[test]
fn a_stream_of_connections_that_is_no_longer_polled_takes_none() {
    use futures_util::StreamExt;
    run(async {
        let mut listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert!(poll_once(listener.next()).await.is_pending());
        let _client = Client::connect(listener.local_addr().unwrap()).unwrap();
        turns(5).await;
        assert_eq!(backlog(&copy_of(&listener)), 1);
    });
}

/// As in a `select!` that gets its signal in the same turn as a connection.
#[test]
fn a_connection_that_comes_as_its_caller_leaves_stays_in_the_backlog() {
    run(async {
        for is_blocking in [false, true] {
            let successor = StdListener::bind("127.0.0.1:0").unwrap();
            successor.set_nonblocking(!is_blocking).unwrap();
            let listener = TcpListener::from_std(successor.try_clone().unwrap()).unwrap();
            let call = started(listener.accept()).await;
            let _client = Client::connect(successor.local_addr().unwrap()).unwrap();
            turns(5).await;
            drop(call);
            drop(listener);
            assert_eq!(backlog(&successor), 1);
        }
    });
}

#[test]
fn an_adopted_listener_accepts_however_briefly_it_is_polled() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        for is_blocking in [false, true] {
            let path = folder.path().join(is_blocking.to_string());
            let socket = unix::UnixListener::bind(&path).unwrap();
            socket.set_nonblocking(!is_blocking).unwrap();
            let listener = UnixListener::from_std(socket).unwrap();
            for _ in 0..3 {
                assert!(poll_once(listener.accept()).await.is_pending());
                let _client = unix::UnixStream::connect(&path).unwrap();
                while poll_once(listener.accept()).await.is_pending() {
                    turns(1).await;
                }
            }
        }
    });
}

#[test]
fn a_shared_socket_that_breaks_gives_its_error() {
    run(async {
        let listener = Listeners::bind("127.0.0.1:0", 2).unwrap().take().unwrap();
        let call = started(listener.accept()).await;
        socket2::SockRef::from(&listener).shutdown(std::net::Shutdown::Both).unwrap();
        assert_eq!(kind(call.await), ErrorKind::InvalidInput);
        assert_eq!(kind(listener.accept().await), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_shortage_on_a_shared_socket_neither_spins_nor_loses_a_connection() {
    isolated(|| {
        run(async {
            let listener = Listeners::bind("127.0.0.1:0", 2).unwrap().take().unwrap();
            let client = Client::connect(listener.local_addr().unwrap()).unwrap();
            set_limit(libc::RLIMIT_NOFILE, 64);
            let hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            let start = ringloop::time::now();
            for _ in 0..3 {
                assert_eq!(listener.accept().await.unwrap_err().raw_os_error(), Some(libc::EMFILE));
            }
            assert!(ringloop::time::now() - start >= millis(30) && ringloop::Handle::current().stats().turns() < 40);
            drop(hoard);
            assert_eq!(listener.accept().await.unwrap().1, client.local_addr().unwrap());
        })
    });
}

#[cfg(feature = "hyper")]
#[test]
fn a_graceful_shutdown_answers_the_backlog_of_a_blocking_socket() {
    use std::io::{Read, Write};
    let socket = StdListener::bind("127.0.0.1:0").unwrap();
    let mut clients: Vec<_> = (0..5).map(|_| Client::connect(socket.local_addr().unwrap()).unwrap()).collect();
    clients.iter_mut().for_each(|client| client.write_all(b"GET / HTTP/1.1\r\nhost: here\r\n\r\n").unwrap());
    run(async {
        let listener = Listeners::from_std(socket, 1).unwrap().take().unwrap();
        ringloop::compat::hyper::serve(listener, axum::Router::new()).with_graceful_shutdown(async {}).await.unwrap();
    });
    for mut client in clients {
        let mut answer = String::new();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
    }
}
