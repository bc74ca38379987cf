//! Closing a loop: it ends at once, and leaves nothing behind.

use crate::support::*;
use ringloop::net::{TcpListener, TcpStream};
use ringloop::time::sleep;
use ringloop::{Handle, Interest, IoLoop, spawn};
use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::io::{ErrorKind, Read, Write};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;
use std::{fs, thread};

#[test]
fn run_returns_with_an_accept_and_a_read_parked_and_frees_the_port() {
    isolated(|| {
        let (mut ours, mut peer) = mixed_pair();
        let addr = run(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let addr = listener.local_addr().unwrap();
            spawn(async move { listener.accept().await.map(drop) });
            spawn(async move { ours.recv().await.map(drop) });
            spawn(sleep(Duration::MAX));
            turns(3).await;
            addr
        });
        std::net::TcpListener::bind(addr).unwrap();
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn closing_drops_tasks_and_callbacks_silently_with_the_loop_current() {
    let dropped = Rc::new(Cell::new(0));
    let guard = || {
        let dropped = dropped.clone();
        OnDrop(move || {
            // What a destructor spawns is dropped too, without running.
            spawn(async { panic!("this must not run") });
            dropped.set(dropped.get() + 1);
        })
    };
    run(async {
        let (started, unstarted, soon, later) = (guard(), guard(), guard(), guard());
        spawn(async move { (pending::<()>().await, drop(started)) });
        turns(1).await;
        spawn(async move {
            let _held = unstarted;
            panic!("this must not run")
        });
        Handle::current().call_soon(move || {
            let _held = soon;
            panic!("this must not run")
        });
        Handle::current().call_later(Duration::MAX, move || drop(later));
    });
    assert_eq!(dropped.get(), 4);
}

#[test]
fn what_outlives_its_loop_fails_cleanly() {
    let (mut ours, mut peer) = mixed_pair();
    peer.write_all(b"kept").unwrap();
    let (handle, buf) = run(async { (Handle::current(), ours.recv().await.unwrap().unwrap()) });

    assert_eq!(buf, b"kept");
    assert!(handle.spawn(async {}).result().unwrap().unwrap_err().is_cancelled());
    assert!(handle.remote().call_soon(|| {}).is_err());
    assert!(handle.add_handler(peer, Interest::READABLE, |_, _| {}).is_err());
    run(async {
        assert_eq!(ours.recv().await.unwrap_err().to_string(), "the loop is closed");
        assert!(ours.write_all(b"x").await.is_err());
    });
}

#[test]
fn a_socket_used_on_another_loop_returns_an_error_and_still_works_on_its_own() {
    with_deadline(|| {
        let (first, second) = (IoLoop::new().unwrap(), IoLoop::new().unwrap());
        let (mut ours, mut peer) = first.run_until_complete(loopback_pair());
        let error = second.run_until_complete(ours.write_all(b"lost")).unwrap_err();
        assert!(error.to_string().contains("another loop"), "{error}");
        first.run_until_complete(ours.write_all(b"sent")).unwrap();
        assert_eq!(first.run_until_complete(peer.recv()).unwrap().unwrap(), b"sent");
    });
}

#[test]
fn closing_sends_what_is_queued() {
    let (mut ours, mut peer) = mixed_pair();
    let message = pattern(6 << 20);
    let reader = thread::spawn(move || {
        let mut all = Vec::new();
        peer.read_to_end(&mut all).map(|_| all)
    });
    run_with(IoLoop::builder().close_timeout(DEADLINE), async {
        ours.queue(&message).unwrap();
        drop(ours);
    });
    assert!(reader.join().unwrap().unwrap() == message);
}

#[test]
fn bytes_that_cannot_be_sent_in_time_are_reported_once_and_the_peer_sees_a_reset() {
    with_deadline(|| {
        let (mut ours, mut peer) = mixed_pair();
        let io_loop = IoLoop::builder().close_timeout(Duration::from_millis(10)).build().unwrap();
        let reports = collect_reports(&io_loop.handle());
        io_loop.run_until_complete(async move { ours.queue(&vec![7; 32 << 20]).unwrap() });
        assert_eq!(kind(io_loop.close()), ErrorKind::TimedOut);
        assert!(matches!(&reports.take()[..], [only] if only.ends_with("not sent before the loop closed")));
        assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

/// Leaves work parked on a loop, and returns things that outlive it.
fn use_a_loop() -> impl Sized {
    let parked = async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        stream.set_zero_linger().unwrap();
        spawn(async move { stream.recv().await.map(drop) });
        spawn(async move { (listener.accept().await, listener.accept().await) });
        turns(3).await;
        (poll_fn(|cx| Poll::Ready(cx.waker().clone())).await, Handle::current().remote(), Handle::current())
    };
    ringloop::run(parked).unwrap()
}

#[test]
fn a_thousand_loops_leave_nothing_behind_though_a_waker_and_remote_of_each_is_kept() {
    isolated(|| {
        let rings_mapped = || fs::read_to_string("/proc/self/maps").unwrap().matches("io_uring").count();
        let mapped_pages =
            || -> u64 { fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap() };
        use_a_loop();
        let (descriptors, pages) = (open_descriptors(), mapped_pages());
        let kept: Vec<_> = (0..1000).map(|_| use_a_loop()).collect();
        assert_eq!((open_descriptors(), rings_mapped()), (descriptors, 0));
        // A thousand buffer pools would be four million pages.
        assert!(mapped_pages() < pages + 100_000);
        drop(kept);
    });
}
