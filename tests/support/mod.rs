//! What the integration tests share. Each test binary uses only some of it.

#![allow(dead_code, unused_imports)]

mod example;
mod isolate;
mod property;

pub use example::{FALLBACK_NOTE, Server, example, wait_for_exit};
pub use isolate::{deny_system_call, isolated, on_private_network, open_descriptors, set_limit};
pub use property::seeded;

use ringloop::net::{TcpListener, TcpStream};
use ringloop::{Builder, Handle, IoLoop};
use std::cell::RefCell;
use std::future::poll_fn;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::Poll;
use std::time::Duration;
use std::{panic, thread};

/// Far longer than any test needs, even under emulation, so that only a hang reaches it.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Runs `test`, and ends the process if it hangs. The watchdog is a thread, so it adds no timer to any loop.
pub fn with_deadline<T>(test: impl FnOnce() -> T) -> T {
    let name = thread::current().name().unwrap_or("a test").to_owned();
    let (done, watched) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            if watched.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                _ = writeln!(std::io::stderr(), "{name} hangs: it did not end within {DEADLINE:?}");
                std::process::exit(101);
            }
        });
        let _done = done;
        test()
    })
}

/// Runs `main` on a default loop, with a deadline. Fails if anything reaches the error handler that it did not replace.
pub fn run<F: Future>(main: F) -> F::Output {
    run_with(IoLoop::builder(), main)
}

/// As [`run`], in virtual time.
pub fn run_virtual<F: Future>(main: F) -> F::Output {
    run_with(IoLoop::builder().virtual_time(true), main)
}

/// As [`run`], with these settings.
pub fn run_with<F: Future>(settings: Builder, main: F) -> F::Output {
    with_deadline(|| {
        let io_loop = settings.build().unwrap();
        let reports = collect_reports(&io_loop.handle());
        let output = io_loop.run_until_complete(main);
        io_loop.close().unwrap();
        assert_eq!(reports.take(), [""; 0], "nothing should reach the error handler");
        output
    })
}

/// Replaces the loop's error handler with one that collects the messages.
pub fn collect_reports(handle: &Handle) -> Rc<RefCell<Vec<String>>> {
    let reports = Rc::new(RefCell::new(Vec::new()));
    let sink = reports.clone();
    handle.set_error_handler(move |error| sink.borrow_mut().push(error.to_string()));
    reports
}

/// Polls `future` once with the current task's waker. Pass `&mut` or a `Pin<&mut _>` to keep the future.
pub async fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    let mut future = pin!(future);
    poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await
}

/// Lets the loop make `count` turns.
pub async fn turns(count: usize) {
    for _ in 0..count {
        ringloop::task::yield_now().await;
    }
}

/// Lets the loop turn until `condition` holds.
pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        ringloop::task::yield_now().await;
        thread::yield_now();
    }
}

/// Both ends of a loopback TCP connection.
pub async fn loopback_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    listener.set_nodelay(true).unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    client.set_nodelay(true).unwrap();
    (listener.accept().await.unwrap().0, client)
}

/// A loopback connection with one end for the loop and one blocking end. Needs no running loop.
pub fn mixed_pair() -> (TcpStream, std::net::TcpStream) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_nodelay(true).unwrap();
    peer.set_read_timeout(Some(DEADLINE)).unwrap();
    (TcpStream::from_std(listener.accept().unwrap().0).unwrap(), peer)
}

/// Bytes with a long period, so that lost, repeated and swapped pieces all show.
pub fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..len.min(65_521) as u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len().max(1)));
    bytes.truncate(len);
    bytes
}

/// Runs a closure when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// The message with which `f` panics.
#[track_caller]
pub fn panic_message<T>(f: impl FnOnce() -> T) -> String {
    let payload = panic::catch_unwind(panic::AssertUnwindSafe(f)).err().expect("it should have panicked");
    payload.downcast_ref::<String>().cloned().unwrap_or_else(|| payload.downcast_ref::<&str>().unwrap().to_string())
}

/// A list that tasks and callbacks add to, to show what ran and in which order.
pub struct Log<T>(Rc<RefCell<Vec<T>>>);

impl<T: 'static> Log<T> {
    pub fn new() -> Log<T> {
        Log(Rc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.borrow_mut().push(entry);
    }

    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn take(&self) -> Vec<T> {
        self.0.take()
    }

    /// A value that adds `entry` when it is dropped.
    pub fn on_drop(&self, entry: T) -> impl Sized + use<T> {
        let (log, mut entry) = (self.clone(), Some(entry));
        OnDrop(move || log.push(entry.take().unwrap()))
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Log<T> {
        Log(self.0.clone())
    }
}

/// Never ends, and holds `value` until it is dropped.
pub async fn hold<T>(value: impl Sized) -> T {
    let _held = value;
    std::future::pending().await
}

/// Starts `future`, which must have to wait, and keeps it.
pub async fn started<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll_once(&mut future).await.is_pending(), "it should have had to wait");
    future
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[track_caller]
pub fn kind<T: std::fmt::Debug>(result: std::io::Result<T>) -> std::io::ErrorKind {
    result.unwrap_err().kind()
}

/// Fails unless the loop gets back to holding no operation, timer or receive buffer.
pub async fn assert_all_returned(buffers: usize) {
    let stats = || Handle::current().stats();
    until(|| stats().operations_in_flight() == 0).await;
    assert_eq!((stats().free_buffers(), stats().timers()), (buffers, 0));
}

/// Whether the kernel lets this process have an io_uring.
pub fn has_io_uring() -> bool {
    IoLoop::builder().backend(ringloop::Backend::IoUring).build().is_ok()
}

/// For a test that is about the real ring: returns true, and says so, where there is none.
pub fn skipped_without_io_uring(why: &str) -> bool {
    let is_skipped = !has_io_uring();
    if is_skipped {
        say_skipped(&format!("io_uring is denied here, and {why}"));
    }
    is_skipped
}

/// Says it past the harness, which would hide it.
pub fn say_skipped(why: &str) {
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", thread::current().name().unwrap_or("a test"));
}

/// The first two numbers of the kernel's release.
pub fn linux_version() -> (u32, u32) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-']).map(|part| part.trim().parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// As [`isolated`], for a test that reaches into the real ring.
pub fn isolated_on_io_uring(test: impl FnOnce()) {
    if !skipped_without_io_uring("it reaches into the real ring") {
        isolated(test);
    }
}

/// The side that a terminal emulator holds, and the side that a program sees, whose reads wait for `min` bytes.
pub fn terminal(min: u8, tenths_between_bytes: u8) -> (std::fs::File, std::fs::File) {
    let (mut master, mut slave, none) = (0, 0, std::ptr::null_mut());
    // SAFETY: the pointers are to live values or null, and the two descriptors are new.
    unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, none, std::ptr::null(), std::ptr::null()), 0);
        let mut modes = std::mem::zeroed();
        libc::tcgetattr(slave, &mut modes);
        libc::cfmakeraw(&mut modes);
        (modes.c_cc[libc::VMIN], modes.c_cc[libc::VTIME]) = (min, tenths_between_bytes);
        libc::tcsetattr(slave, libc::TCSANOW, &modes);
        (std::fs::File::from_raw_fd(master), std::fs::File::from_raw_fd(slave))
    }
}
