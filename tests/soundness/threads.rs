//! What may cross threads. Each assertion fails to compile if it does not hold.

use crate::support::*;
use ringloop::compat::SendWrapper;
use ringloop::{fs, future, io, net, process, signal, sync, task, time};
use static_assertions::{assert_impl_all, assert_not_impl_any};
use std::rc::Rc;

macro_rules! shared {
    ($($type:ty),+ $(,)?) => { $(assert_impl_all!($type: Send, Sync);)+ };
}

macro_rules! local {
    ($($type:ty),+ $(,)?) => { $(assert_not_impl_any!($type: Send, Sync);)+ };
}

shared!(
    ringloop::Remote,
    ringloop::RemoteTask<std::cell::Cell<u8>>,
    ringloop::JoinError,
    time::Sleep,
    SendWrapper<Rc<()>>
);
assert_impl_all!(sync::mpsc::Sender<u8>: Send);
assert_impl_all!(sync::mpsc::Receiver<u8>: Send);
assert_impl_all!(sync::oneshot::Sender<u8>: Send);
assert_impl_all!(sync::oneshot::Receiver<u8>: Send);
shared!(ringloop::Builder, ringloop::Stats, fs::AlignedBuf, ringloop::per_core::Listeners, ringloop::per_core::Stopper);
#[cfg(feature = "hyper")]
shared!(ringloop::compat::hyper::Io<net::TcpStream>, ringloop::compat::hyper::Connector);
local!(ringloop::IoLoop, ringloop::Handle, ringloop::Scheduled, ringloop::Buf, ringloop::RemoteTask<Rc<()>>);
local!(ringloop::Task<()>, task::CancelHandle, task::CancelOnDrop<()>, task::TaskGroup<()>, task::GroupSpawner<()>);
local!(future::Promise<()>, future::LoopFuture<()>, future::AsCompleted<std::future::Ready<()>>, time::Interval);
local!(sync::Mutex<()>, sync::RwLock<()>, sync::Semaphore, sync::Event, sync::Condvar, sync::Barrier, sync::Queue<()>);
local!(sync::MutexGuard<'static, ()>, sync::OwnedSemaphorePermit, sync::CancellationToken);
local!(sync::broadcast::Sender<()>, sync::broadcast::Receiver<()>, sync::watch::Sender<()>, sync::watch::Receiver<()>);
local!(io::Reader, io::Writer, io::Stdin, io::Stdout, io::Stderr, io::AsyncFd<std::fs::File>);
local!(net::TcpListener, net::TcpStream, net::TcpSocket, net::UdpSocket, net::Server, net::Transport);
local!(
    net::UnixListener,
    net::UnixStream,
    net::UnixDatagram,
    fs::File,
    fs::BufferPool,
    fs::ReadDir,
    process::Child,
    signal::unix::Signal
);

#[test]
fn a_wrapper_panics_when_used_on_another_thread_and_is_never_dropped_there() {
    let token = Rc::new(());
    let wrapper = SendWrapper::new(token.clone());
    let message = std::thread::spawn(move || panic_message(|| Rc::strong_count(&wrapper))).join().unwrap();
    assert!(message.contains("off the thread that made it") && Rc::strong_count(&token) == 2);

    // One that may borrow must not be dropped later either.
    run(async {
        let wrappers = (SendWrapper::scoped(token.clone()), SendWrapper::new(token.clone()).clone());
        std::thread::spawn(move || drop(wrappers)).join().unwrap();
        assert_eq!(Rc::strong_count(&token), 4);
    });
    assert_eq!(Rc::strong_count(&token), 3);
}

#[test]
fn the_wakers_of_a_gather_work_on_other_threads_and_outlive_it() {
    let wakers = run(async {
        let (sender, receiver) = std::sync::mpsc::channel();
        let child = |_| {
            let (sender, mut sent) = (sender.clone(), false);
            std::future::poll_fn(move |cx| {
                if std::mem::replace(&mut sent, true) {
                    return std::task::Poll::Ready(cx.waker().clone());
                }
                sender.send(cx.waker().clone()).unwrap();
                std::task::Poll::Pending
            })
        };
        std::thread::spawn(move || receiver.iter().for_each(std::task::Waker::wake));
        future::gather((0..500).map(child)).await
    });
    std::thread::spawn(|| wakers.into_iter().for_each(std::task::Waker::wake)).join().unwrap();
}
