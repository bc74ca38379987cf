//! User code that calls back into the loop, or panics, from every place where the loop runs user code.

use crate::allocator::poisoned;
use crate::support::*;
use ringloop::future::promise;
use ringloop::net::UnixStream;
use ringloop::{Handle, Interest, IoLoop, spawn, sync, time};
use std::io::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

/// Uses every table that the loop has, and then perhaps panics.
struct Meddler {
    panics: bool,
    calls: AtomicUsize,
}

impl Meddler {
    fn meddle(&self) {
        self.calls.fetch_add(1, Relaxed);
        let (handle, mut cx) = (Handle::current(), Context::from_waker(Waker::noop()));
        spawn(async {}).cancel();
        handle.call_later(millis(1), || {}).cancel();
        _ = Pin::new(&mut time::sleep(millis(5))).poll(&mut cx);
        let (mut ours, _peer) = mixed_pair();
        _ = Box::pin(ours.recv()).as_mut().poll(&mut cx);
        let listener =
            ringloop::net::TcpListener::from_std(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        _ = Box::pin(listener.accept()).as_mut().poll(&mut cx);
        _ = handle.add_handler(ours, Interest::READABLE, |_, _| {}).map(|id| handle.remove_handler(id));
        _ = (handle.stats(), handle.dump_tasks(), handle.remote().call_soon(|| {}));
        assert!(!self.panics, "meddled");
    }
}

impl Wake for Meddler {
    fn wake(self: Arc<Self>) {
        self.meddle();
    }
}

/// Starts `future` with a waker that meddles.
fn wait_with<F: Future>(meddler: &Arc<Meddler>, future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(future.as_mut().poll(&mut Context::from_waker(&meddler.clone().into())).is_pending());
    future
}

/// Returns how many times it has had the meddler called, counting those that come when the loop closes.
async fn from_everywhere(meddler: &Arc<Meddler>) -> usize {
    let handle = Handle::current();
    let call = || {
        let meddler = meddler.clone();
        move || meddler.meddle()
    };
    let (in_a_poll, in_a_handler, done) = (call(), call(), call());
    spawn(async move { in_a_poll() });
    spawn(hold::<()>(OnDrop(call()))).cancel();
    spawn(std::future::ready(OnDrop(call())));
    spawn(async {}).add_done_callback(move |_| done());
    handle.call_soon(call());
    handle.call_later(millis(1), call());
    let remote_call = call();
    handle.remote().call_soon(remote_call).unwrap();
    let (watched, mut other_end) = std::os::unix::net::UnixStream::pair().unwrap();
    other_end.write_all(b"x").unwrap();
    let handler = move |_: &_, ready: ringloop::Ready| {
        Handle::current().remove_handler(ready.id());
        in_a_handler();
    };
    handle.add_handler(watched, Interest::READABLE, handler).unwrap();

    let ((mut tcp, mut tcp_peer), (mut unix, mut unix_peer)) = (loopback_pair().await, UnixStream::pair().unwrap());
    let (listener, event) = (ringloop::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), sync::Event::new());
    let ((promised, future), file) = (promise(), ringloop::fs::File::from_std(tempfile::tempfile().unwrap()));
    let _waits = (
        wait_with(meddler, tcp.recv()),
        wait_with(meddler, unix.recv()),
        wait_with(meddler, unix_peer.write_all(b"x")),
        wait_with(meddler, listener.accept()),
        wait_with(meddler, file.sync_all()),
        wait_with(meddler, event.wait()),
        wait_with(meddler, future),
        wait_with(meddler, spawn(async {})),
        wait_with(meddler, time::sleep(millis(1000))),
    );
    tcp_peer.write_all(b"x").await.unwrap();
    let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    event.set();
    handle.call_soon(move || promised.set_result(()));
    until(|| meddler.calls.load(Relaxed) >= 17).await;

    spawn(hold::<()>(OnDrop(call())));
    let (in_a_timer, in_a_handler) = (OnDrop(call()), OnDrop(call()));
    handle.call_later(millis(1_000_000), move || drop(in_a_timer));
    let (silent, other_end) = std::os::unix::net::UnixStream::pair().unwrap();
    handle.add_handler(silent, Interest::READABLE, move |_, _| _ = (&in_a_handler, &other_end)).unwrap();
    20
}

#[test]
fn the_loop_goes_on_and_reports_each_panic_once() {
    for panics in [false, true] {
        let meddler = Arc::new(Meddler { panics, calls: 0.into() });
        let spoiled = with_deadline(|| {
            poisoned(|| {
                let io_loop = IoLoop::builder().entries(1).build().unwrap();
                let reports = collect_reports(&io_loop.handle());
                let expected = io_loop.run_until_complete(from_everywhere(&meddler));
                io_loop.close().unwrap();
                let reports = reports.take();
                assert!(reports.iter().all(|report| report.ends_with("meddled")), "{reports:#?}");
                assert_eq!((meddler.calls.load(Relaxed), reports.len()), (expected, if panics { expected } else { 0 }));
            })
        });
        assert_eq!(spoiled, 0);
    }
}

#[test]
fn a_loop_can_be_closed_from_inside_another_loops_task() {
    let inner = IoLoop::new().unwrap();
    let (mut stream, mut peer) = mixed_pair();
    inner.handle().spawn(async move { stream.recv().await });
    inner.run_until_complete(turns(2));
    run(async {
        drop(inner);
        assert_eq!(spawn(async { 1 }).await.unwrap(), 1);
    });
    assert_eq!(std::io::Read::read(&mut peer, &mut [0]).unwrap(), 0);
}
