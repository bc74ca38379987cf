//! Serving a small cached file takes no operation, no thread and no turn of the loop, and is never out of date.

use crate::support::*;
use ringloop::Handle;
use ringloop::fs::{self, File};
use rustix::fs::{OFlags, fcntl_getfl};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::task::Poll;

/// The output of a call that must not have to wait.
async fn at_once<T>(call: impl Future<Output = std::io::Result<T>>) -> std::io::Result<T> {
    // For a fresh budget.
    turns(1).await;
    let before = Handle::current().stats().ring_operations();
    let Poll::Ready(output) = poll_once(call).await else { panic!("it had to wait") };
    assert_eq!(Handle::current().stats().ring_operations(), before);
    output
}

fn named_file(contents: &[u8]) -> tempfile::NamedTempFile {
    let mut named = tempfile::NamedTempFile::new().unwrap();
    named.write_all(contents).unwrap();
    named
}

/// It is isolated, as some of these tests count descriptors or change the process.
fn with_file(test: impl AsyncFnOnce(&mut tempfile::NamedTempFile)) {
    isolated(|| run_virtual(test(&mut named_file(b"one"))));
}

/// Opens in place. The kernel may refuse a cached lookup now and then, such as when anything is mounted.
async fn open_in_place(path: impl AsRef<std::path::Path>) -> std::io::Result<File> {
    for _ in 0..100 {
        turns(1).await;
        if let Poll::Ready(opened) = poll_once(File::open(&path)).await {
            return opened;
        }
        until(|| Handle::current().stats().operations_in_flight() == 0).await;
    }
    panic!("no open was made in place");
}

#[test]
fn a_file_is_opened_and_examined_in_place_and_every_change_shows() {
    with_file(async |named| {
        let file = open_in_place(&named).await.unwrap();
        let lengths = async {
            let first = file.stat().await?.len();
            named.write_all(b"two")?;
            Ok([first, file.stat().await?.len()])
        };
        assert_eq!(at_once(lengths).await.unwrap(), [3, 6]);

        named_file(b"replaced").persist(&named).unwrap();
        assert_eq!(at_once(file.stat()).await.unwrap().nlink(), 0);
        assert_eq!(open_in_place(&named).await.unwrap().read_buf_at(99, 0).await.unwrap(), "replaced");
        std::fs::remove_file(&named).unwrap();
        assert_eq!(kind(File::open(&named).await), ErrorKind::NotFound);
    });
}

#[test]
fn a_small_file_that_was_just_examined_is_closed_without_another_look() {
    with_file(async |named| {
        let before = open_descriptors();
        let [just_seen, seen_earlier] = [open_in_place(&named).await.unwrap(), open_in_place(&named).await.unwrap()];
        seen_earlier.stat().await.unwrap();
        at_once(just_seen.stat()).await.unwrap();
        // A close that looks again learns nothing from now on, and goes to a thread.
        deny_system_call(libc::SYS_statx, libc::EPERM).unwrap();
        let threads = crate::never_waiting::blocking_threads;
        drop(just_seen);
        assert_eq!(open_descriptors(), before + 1);
        drop(seen_earlier);
        until(|| threads() > 0).await;
    });
}

#[test]
fn the_flag_that_an_open_in_place_adds_is_never_seen() {
    with_file(async |named| {
        let is_blocking = |fd: &dyn AsFd| !fcntl_getfl(fd).unwrap().contains(OFlags::NONBLOCK);
        assert!(is_blocking(&open_in_place(&named).await.unwrap()));
        assert!(is_blocking(&open_in_place(&named).await.unwrap().into_std().await.unwrap()));
        assert!(!is_blocking(&File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&named).await.unwrap()));

        named.as_file().sync_all().unwrap();
        rustix::fs::fadvise(named.as_file(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert_eq!(open_in_place(&named).await.unwrap().read_buf_at(9, 0).await.unwrap(), "one");
    });
}

#[test]
fn an_open_waits_for_a_lease_without_holding_the_loop() {
    with_file(async |named| {
        // SAFETY: the calls take no pointers, and this process runs no other test.
        let lease = |kind: libc::c_int| unsafe {
            libc::signal(libc::SIGIO, libc::SIG_IGN);
            libc::fcntl(named.as_file().as_raw_fd(), libc::F_SETLEASE, kind) == 0
        };
        if !lease(libc::F_WRLCK) {
            return crate::skipped("this file system gives no leases");
        }
        let mut open = Box::pin(File::open(named.path()));
        assert!(ringloop::time::timeout(millis(100), &mut open).await.is_err());
        assert!(lease(libc::F_UNLCK));
        open.await.unwrap();
    });
}

#[test]
fn a_task_that_only_opens_files_lets_others_run() {
    with_file(async |named| {
        for path in [named.path().to_owned(), named.path().with_extension("missing")] {
            let other = ringloop::spawn(async {});
            while !other.done() {
                _ = fs::read(&path).await;
            }
        }
    });
}
