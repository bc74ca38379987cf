//! Accepting: no connection is lost, and waiters are served in order.

use crate::support::*;
use ringloop::net::TcpListener;
use ringloop::time::{now, timeout};
use ringloop::{Handle, spawn};
use std::collections::BTreeSet;
use std::fs::File;
use std::net::{SocketAddr, TcpStream as StdStream};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::thread;
use std::time::Duration;

async fn listener() -> (Rc<TcpListener>, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    (Rc::new(listener), addr)
}

#[test]
fn a_connection_accepted_for_a_dropped_call_goes_to_the_next() {
    run(async {
        let (listener, addr) = listener().await;
        for turns_before_the_drop in 0..4 {
            let mut call = Box::pin(listener.accept());
            assert!(poll_once(&mut call).await.is_pending());
            let client = StdStream::connect(addr).unwrap();
            turns(turns_before_the_drop).await;
            drop(call);
            assert_eq!(listener.accept().await.unwrap().1, client.local_addr().unwrap());
        }
    });
}

#[test]
fn polling_once_and_dropping_makes_progress() {
    run(async {
        let (listener, addr) = listener().await;
        let _client = StdStream::connect(addr).unwrap();
        while poll_once(listener.accept()).await.is_pending() {
            turns(1).await;
        }
    });
}

#[test]
fn short_timeouts_lose_no_connection() {
    run(async {
        let (listener, addr) = listener().await;
        let connect = move |_| {
            thread::sleep(Duration::from_micros(100));
            StdStream::connect(addr).unwrap()
        };
        let clients = thread::spawn(move || (0..150).map(connect).collect::<Vec<_>>());
        let mut seen = BTreeSet::new();
        while seen.len() < 150 {
            if let Ok(accepted) = timeout(Duration::from_micros(100), listener.accept()).await {
                assert!(seen.insert(accepted.unwrap().1));
            }
        }
        assert_eq!(seen, clients.join().unwrap().iter().map(|client| client.local_addr().unwrap()).collect());
    });
}

#[test]
fn waiting_tasks_are_served_in_order() {
    run(async {
        let (listener, addr) = listener().await;
        let accept = |listener: Rc<TcpListener>| spawn(async move { listener.accept().await.unwrap().1 });
        let waiters: Vec<_> = (0..20).map(|_| accept(listener.clone())).collect();
        turns(2).await;
        let clients: Vec<_> = (0..20).map(|_| StdStream::connect(addr).unwrap()).collect();
        for (waiter, client) in waiters.into_iter().zip(&clients) {
            assert_eq!(waiter.await.unwrap(), client.local_addr().unwrap());
        }
    });
}

#[test]
fn a_waiter_that_is_chosen_and_then_dropped_passes_its_connection_on() {
    run(async {
        let (listener, addr) = listener().await;
        let mut first = Box::pin(listener.accept());
        assert!(poll_once(&mut first).await.is_pending());
        let shared = listener.clone();
        let second = spawn(async move { shared.accept().await.unwrap().1 });
        turns(2).await;
        let client = StdStream::connect(addr).unwrap();
        turns(5).await;
        assert!(!second.done());
        drop(first);
        assert_eq!(second.await.unwrap(), client.local_addr().unwrap());
    });
}

#[test]
fn nothing_is_accepted_while_nobody_waits() {
    isolated(|| {
        run(async {
            let (listener, addr) = listener().await;
            let _clients: Vec<_> = (0..10).map(|_| StdStream::connect(addr).unwrap()).collect();
            let before = open_descriptors();
            let _accepted = listener.accept().await.unwrap();
            turns(20).await;
            assert_eq!(open_descriptors(), before + 1);
        })
    });
}

#[test]
fn a_shortage_is_returned_without_a_spin_and_loses_no_connection() {
    isolated(|| {
        run(async {
            let (listener, addr) = listener().await;
            let client = StdStream::connect(addr).unwrap();
            set_limit(libc::RLIMIT_NOFILE, 64);
            let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

            let (start, turns_before) = (now(), Handle::current().stats().turns());
            for _ in 0..4 {
                assert_eq!(listener.accept().await.unwrap_err().raw_os_error(), Some(libc::EMFILE));
            }
            assert!(now() - start >= Duration::from_millis(30), "each retry should wait a little");
            assert!(Handle::current().stats().turns() - turns_before < 40);

            drop(hoard);
            assert_eq!(listener.accept().await.unwrap().1, client.local_addr().unwrap());
        })
    });
}

#[test]
fn a_blocking_listener_from_std_never_blocks_the_loop() {
    run(async {
        let listener = TcpListener::from_std(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        let _clients: Vec<_> = (0..5).map(|_| StdStream::connect(listener.local_addr().unwrap()).unwrap()).collect();
        for _ in 0..5 {
            listener.accept().await.unwrap();
        }
        let mut one_more = pin!(listener.accept());
        for _ in 0..3 {
            assert!(matches!(poll_once(&mut one_more).await, Poll::Pending));
            turns(1).await;
        }
    });
}

#[test]
fn into_std_hands_back_a_connection_that_no_call_returned() {
    run(async {
        let (listener, addr) = listener().await;
        assert!(poll_once(listener.accept()).await.is_pending());
        let client = StdStream::connect(addr).unwrap();
        let parked = Handle::current().stats().operations_in_flight();
        until(|| Handle::current().stats().operations_in_flight() < parked).await;

        let (listener, accepted) = Rc::into_inner(listener).unwrap().into_std().await.unwrap();
        assert!(matches!(&accepted[..], [only] if only.peer_addr().unwrap() == client.local_addr().unwrap()));
        let next = StdStream::connect(addr).unwrap();
        assert_eq!(listener.accept().unwrap().1, next.local_addr().unwrap());
    });
}
