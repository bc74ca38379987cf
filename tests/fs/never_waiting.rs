//! The loop's thread never waits for a file, and whatever std can open works.

use crate::fuse::{self, with_fuse};
use crate::support::*;
use ringloop::fs::{self, File};
use ringloop::{Handle, IoLoop, join, spawn};
use std::io::{ErrorKind, Read, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::rc::Rc;

/// The server answers `request` only once the loop has made turns while it was stalled, so a loop that waits hangs.
pub async fn beside_stalled<T>(fuse: &fuse::Fuse, request: u32, call: impl Future<Output = T>) -> T {
    fuse.with(|state| state.stalls = Some(request));
    let release = async {
        until(|| fuse.with(|state| state.is_stalled)).await;
        turns(3).await;
        fuse.with(|state| (state.stalls, state.is_stalled) = (None, false));
    };
    join!(call, release).0
}

#[test]
fn a_file_systems_server_holds_up_only_the_caller() {
    with_fuse(b"one\ntwo\n", async |fuse| {
        for request in [fuse::OPEN, fuse::READ, fuse::FLUSH] {
            assert_eq!(beside_stalled(fuse, request, fs::read(&fuse.path)).await.unwrap(), b"one\ntwo\n");
        }
        let adopted = File::from_std(std::fs::File::options().read(true).write(true).open(&fuse.path).unwrap());
        assert_eq!(beside_stalled(fuse, fuse::GETATTR, adopted.seek(SeekFrom::End(-4))).await.unwrap(), 4);
        beside_stalled(fuse, fuse::WRITE, adopted.write_all(b"T")).await.unwrap();
        beside_stalled(fuse, fuse::WRITE, adopted.write_all_at(b"O", 0)).await.unwrap();
        beside_stalled(fuse, fuse::FSYNC, adopted.sync_all()).await.unwrap();
        assert_eq!(beside_stalled(fuse, fuse::GETATTR, adopted.stat()).await.unwrap().len(), 8);
        assert_eq!(beside_stalled(fuse, fuse::READ, adopted.read_buf_at(99, 0)).await.unwrap(), "One\nTwo\n");
        let (mut ours, _peer) = loopback_pair().await;
        assert_eq!(beside_stalled(fuse, fuse::READ, adopted.send_to(&mut ours, ..)).await.unwrap(), 8);
        beside_stalled(fuse, fuse::FLUSH, adopted.close()).await.unwrap();

        let open = started(File::open(&fuse.path)).await;
        until(|| Handle::current().stats().operations_in_flight() == 0).await;
        beside_stalled(fuse, fuse::FLUSH, async { drop(open) }).await;
    });
}

#[test]
fn a_foreign_file_has_one_position_and_its_close_can_fail() {
    with_fuse(b"one\ntwo\nthree\n", async |fuse| {
        let (file, mut text) = (File::options().read(true).write(true).open(&fuse.path).await.unwrap(), String::new());
        drop(started(file.read(&mut [0; 2])).await);
        assert_eq!(file.stream_position().await.unwrap(), 0, "a dropped read does not move it");
        file.read_line(&mut text).await.and(file.write_all(b"T").await).unwrap();
        file.write_all_at(b"O", 6).await.and(file.read_line(&mut text).await).unwrap();
        assert_eq!((text.as_str(), file.seek(SeekFrom::Current(1)).await.unwrap()), ("one\nwO\n", 9));
        file.read_until(b'r', &mut Vec::new()).await.unwrap();
        assert_eq!(std::io::read_to_string(file.into_std().await.unwrap()).unwrap(), "ee\n");

        let file = File::open(&fuse.path).await.unwrap();
        fuse.with(|state| state.fails = Some(fuse::FLUSH));
        assert_eq!(file.close().await.unwrap_err().raw_os_error(), Some(libc::EIO));

        fuse.with(|state| state.cannot_seek = true);
        assert_eq!(fs::read(&fuse.path).await.unwrap(), b"one\nTwO\nthree\n");
        let file = File::options().write(true).open(&fuse.path).await.unwrap();
        file.write_all(b"O").await.and(file.write_all(b"N").await).unwrap();
        assert!(fuse.with(|state| state.contents.starts_with(b"ONe")));
        assert_eq!(kind(file.rewind().await), ErrorKind::NotSeekable);
    });
}

pub fn blocking_threads() -> usize {
    let names =
        std::fs::read_dir("/proc/self/task").unwrap().flat_map(|task| std::fs::read(task.unwrap().path().join("comm")));
    names.filter(|name| name.starts_with(b"ringloop-block")).count()
}

#[test]
fn a_named_file_closes_at_once_and_a_deleted_one_on_a_thread() {
    isolated(|| {
        run_with(IoLoop::builder().max_blocking_threads(1), async {
            let named = tempfile::NamedTempFile::new().unwrap();
            let [kept, deleted] = [File::open(&named).await.unwrap(), File::open(&named).await.unwrap()];
            let (release, released) = std::sync::mpsc::channel::<()>();
            let only_thread = ringloop::task::spawn_blocking(move || released.recv());
            until(|| blocking_threads() > 0).await;
            let is_open = |fd: i32| std::fs::symlink_metadata(format!("/proc/self/fd/{fd}")).is_ok();
            let fds = [kept.as_raw_fd(), deleted.as_raw_fd()];
            drop((kept, named, deleted));
            assert_eq!(fds.map(is_open), [false, true]);
            drop(release);
            _ = only_thread.await;
            until(|| !is_open(fds[1])).await;
        });
    });
}

#[test]
fn a_terminal_is_written_while_a_read_waits_for_more_bytes() {
    isolated(|| {
        run(async {
            let (mut master, slave) = terminal(2, 255);
            let (file, mut seen) = (Rc::new(File::from_std(slave)), [0; 1]);
            let reading = file.clone();
            let read = spawn(async move { reading.read(&mut [0; 8]).await });
            master.write_all(b"a").unwrap();
            ringloop::time::sleep(millis(20)).await;
            file.write_all(b"?").await.and(file.flush().await).and(master.read_exact(&mut seen)).unwrap();
            master.write_all(b"b").unwrap();
            assert_eq!((&seen, read.await.unwrap().unwrap()), (b"?", 2), "the read waited out its timer");
        });
    });
}

#[test]
fn what_was_read_before_an_error_is_kept() {
    isolated(|| {
        run(async {
            for as_text in [false, true] {
                let ((master, mut slave), mut bytes, mut text) = (terminal(1, 0), Vec::new(), String::new());
                slave.write_all(b"last words").unwrap();
                drop(slave);
                let file = File::from_std(master);
                let result =
                    if as_text { file.read_to_string(&mut text).await } else { file.read_to_end(&mut bytes).await };
                assert_eq!(result.unwrap_err().raw_os_error(), Some(libc::EIO));
                assert_eq!([bytes, text.into()].concat(), b"last words");
            }
        });
    });
}

#[test]
fn devices_and_kernel_files_work_whatever_their_poll_says() {
    run(async {
        fs::write("/dev/random", "stirred in").await.unwrap();
        let (zero, mut bytes) = (File::open("/dev/zero").await.unwrap(), [1; 6]);
        zero.read_exact(&mut bytes[..3]).await.and(zero.read_exact_at(&mut bytes[3..], 9).await).unwrap();
        assert_eq!(bytes, [0; 6]);
        for path in ["/proc/bus/input/devices", "/proc/filesystems", "/proc/sys/kernel/ostype", "/sys/kernel/fscaps"] {
            assert_eq!(fs::read(path).await.ok(), std::fs::read(path).ok(), "{path}");
        }
    });
}

#[test]
fn opens_of_a_fifo_take_no_worker_and_its_next_writer_is_heard() {
    run_with(IoLoop::builder().max_kernel_workers(1), async {
        let folder = tempfile::tempdir().unwrap();
        let [fifo, link, plain] = ["fifo", "link", "plain"].map(|name| folder.path().join(name));
        fs::fifo::create(&fifo, 0o600).await.and(fs::symlink(&fifo, &link).await).unwrap();
        let waiting: Vec<_> = (0..20).map(|_| spawn(File::create(link.clone()))).collect();
        turns(2).await;
        fs::write(&plain, "x").await.unwrap();
        let reader = File::open(&link).await.unwrap();
        for writer in ringloop::future::try_gather(waiting).await.unwrap() {
            let writer = writer.unwrap();
            // SAFETY: the call takes no pointers.
            assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETFL) } & libc::O_NONBLOCK, 0);
        }
        for message in ["first", "second"] {
            let mut text = String::new();
            fs::write(&link, message).await.and(reader.read_to_string(&mut text).await).unwrap();
            assert_eq!(text, message);
        }
    });
}

#[test]
fn large_calls_are_worked_off_in_steps_and_an_append_stays_one_write() {
    run(async {
        let (folder, text) = (tempfile::tempdir().unwrap(), "né€😀".repeat(900_000));
        let (path, stats) = (folder.path().join("log"), || Handle::current().stats());
        let log = File::options().read(true).append(true).create(true).open(&path).await.unwrap();
        let before = stats();
        let mut append = started(log.write_all(text.as_bytes())).await;
        assert_eq!(stats().operations_in_flight(), 0, "it was all copied in one poll");
        (&mut append).await.unwrap();
        assert_eq!(stats().ring_operations() - before.ring_operations(), 1);

        let (mut read, mut bytes) = (String::from("> "), b"> ".to_vec());
        // Dropped at every await in turn, it leaves nothing behind and loses nothing.
        log.rewind().await.unwrap();
        for polls in 1.. {
            let mut call = Box::pin(log.read_to_string(&mut read));
            let mut is_done = false;
            for _ in 0..polls {
                is_done = is_done || poll_once(&mut call).await.map(Result::unwrap).is_ready();
                turns(1).await;
            }
            drop(call);
            if is_done {
                assert!(polls > 8, "9 MB were checked and copied in {polls} polls");
                break;
            }
            assert_eq!(read, "> ");
        }
        log.rewind().await.and(log.read_to_end(&mut bytes).await).unwrap();
        assert!(read[2..] == text && bytes == read.as_bytes() && fs::read_to_string(&path).await.unwrap() == text);
    });
}

#[test]
fn at_the_thread_limit_a_call_names_the_cause() {
    if skipped_without_io_uring("the fallback has threads of its own") {
        return;
    }
    isolated(|| {
        // SAFETY: the call takes no pointers, and this process runs no other test. Root has no such limit.
        assert!(!rustix::process::geteuid().is_root() || unsafe { libc::setuid(65_534) } == 0);
        run(async {
            set_limit(libc::RLIMIT_NPROC, 0);
            for error in [fs::stat("/").await.unwrap_err(), fs::metadata("/").await.unwrap_err()] {
                assert!(error.to_string().contains("the limit on threads"), "{error}");
            }
        });
    });
}
