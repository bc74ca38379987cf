//! `add_handler` and `remove_handler`.

use crate::support::*;
use ringloop::{Handle, Interest, IoLoop};
use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

/// A socket with `bytes` to read, and its peer.
fn readable(bytes: &[u8]) -> (UnixStream, UnixStream) {
    let (ours, mut peer) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    peer.write_all(bytes).unwrap();
    (ours, peer)
}

#[test]
fn a_handler_is_called_for_as_long_as_bytes_are_left() {
    run(async {
        let (ours, mut peer) = readable(b"abc");
        let seen = Rc::new(RefCell::new(Vec::new()));
        let sink = seen.clone();
        let one_byte = move |mut socket: &UnixStream, ready: ringloop::Ready| {
            assert!(ready.is_readable());
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            sink.borrow_mut().push(byte[0]);
        };
        Handle::current().add_handler(ours, Interest::READABLE, one_byte).unwrap();
        until(|| seen.borrow().len() == 3).await;
        turns(10).await;
        peer.write_all(b"d").unwrap();
        until(|| seen.borrow().len() == 4).await;
        assert_eq!(*seen.borrow(), b"abcd");
    });
}

#[test]
fn a_handler_that_removes_itself_is_not_called_again_and_its_descriptor_closes() {
    run(async {
        let (ours, mut peer) = readable(b"");
        let calls = Rc::new(Cell::new(0));
        let counter = calls.clone();
        let id = Handle::current().add_handler(ours, Interest::READABLE | Interest::WRITABLE, move |_, ready| {
            assert!(ready.is_writable() && !ready.is_readable());
            counter.set(counter.get() + 1);
            assert!(Handle::current().remove_handler(ready.id()));
        });
        until(|| calls.get() > 0).await;
        turns(10).await;
        assert_eq!(calls.get(), 1);
        assert!(!Handle::current().remove_handler(id.unwrap()));
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn of_two_ready_handlers_that_remove_each_other_only_one_runs() {
    run(async {
        let (ids, calls) = (Rc::new(RefCell::new(Vec::new())), Rc::new(Cell::new(0)));
        let _peers = [readable(b"x"), readable(b"x")].map(|(ours, peer)| {
            let (all, calls) = (ids.clone(), calls.clone());
            let id = Handle::current().add_handler(ours, Interest::READABLE, move |_, _| {
                calls.set(calls.get() + 1);
                all.take().into_iter().for_each(|id| assert!(Handle::current().remove_handler(id)));
            });
            ids.borrow_mut().push(id.unwrap());
            peer
        });
        until(|| calls.get() > 0).await;
        turns(10).await;
        assert_eq!(calls.get(), 1);
    });
}

#[test]
fn removing_a_waiting_handler_closes_its_descriptor_even_while_the_loop_is_not_running() {
    with_deadline(|| {
        let io_loop = IoLoop::new().unwrap();
        let (ours, mut peer) = readable(b"");
        let id = io_loop.handle().add_handler(ours, Interest::READABLE, |_, _| panic!("nothing came")).unwrap();
        io_loop.run_until_complete(turns(2));
        assert!(io_loop.handle().remove_handler(id));
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn a_handler_that_panics_is_reported_once() {
    run(async {
        let reports = collect_reports(&Handle::current());
        let (ours, _peer) = readable(b"x");
        Handle::current().add_handler(ours, Interest::READABLE, |_, _| panic!("in a handler")).unwrap();
        until(|| !reports.borrow().is_empty()).await;
        turns(10).await;
        assert_eq!(*reports.borrow(), ["a handler, which has now been removed, panicked: in a handler"]);
    });
}

#[test]
fn a_hang_up_is_reported_as_readable() {
    run(async {
        let (ours, peer) = readable(b"");
        let (promise, seen) = ringloop::future::promise();
        let mut promise = Some(promise);
        let once = move |_: &UnixStream, ready: ringloop::Ready| {
            Handle::current().remove_handler(ready.id());
            promise.take().unwrap().set_result(ready);
        };
        Handle::current().add_handler(ours, Interest::READABLE, once).unwrap();
        drop(peer);
        let ready = seen.await.unwrap();
        assert!(ready.is_readable() && ready.is_hangup());
    });
}
