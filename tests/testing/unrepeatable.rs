//! Async methods that consume their receiver or change something once are dropped at each of their awaits.

use crate::every_method::rest_of;
use crate::support::*;
use ringloop::net::*;
use ringloop::testing::check_cancellation;
use ringloop::{Handle, fs, future, spawn, sync, task};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

/// For each entry: runs the set-up, interrupts the call, and checks the outcome, which is `None` if the call was
/// dropped. Then every descriptor has to close, so a test that uses this needs a process of its own.
macro_rules! check {
    ($({ $($set_up:tt)* } $call:expr => |$output:pat_param| $check:expr;)+) => {$(
        println!("{}", stringify!($call));
        // Counted once, since the thread of a dropped name lookup may have a file open when the next round begins.
        let before = std::cell::OnceCell::new();
        run(Box::pin(check_cancellation(async |run| {
            let before = *before.get_or_init(open_descriptors);
            {
                $($set_up)*
                let $output = run.interrupt($call).await;
                assert!($check, "{}", stringify!($check));
            }
            until(|| open_descriptors() == before && Handle::current().stats().operations_in_flight() == 0).await;
        })));
    )+};
}

/// Waits for `condition`, so that one which never holds fails at the deadline.
async fn comes_true(condition: impl FnMut() -> bool) -> bool {
    until(condition).await;
    true
}

/// Whether a change that may or may not take effect when it is dropped has done so if it was not.
fn took_effect<T>(output: Option<std::io::Result<T>>, effect: bool) -> bool {
    output.is_none_or(|result| result.is_ok() && effect)
}

fn is_read_only(path: &Path) -> bool {
    path.metadata().unwrap().permissions().readonly()
}

#[test]
fn files_and_folders() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let name = || folder.path().join(fastrand::u64(..).to_string());
        let made = |make: fn(&Path) -> std::io::Result<()>| Some(name()).inspect(|path| make(path).unwrap()).unwrap();
        let file = || made(|path| std::fs::write(path, "abc"));
        let stored = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let writing = async |path: &Path| {
            let file = fs::File::create(path).await.unwrap();
            _ = poll_once(file.write(b"X")).await;
            file
        };
        let read_only = || std::fs::Permissions::from_mode(0o400);
        check! {
            { let p = file(); } fs::File::open(&p) => |got| took_effect(got, true);
            { let p = name(); } fs::File::create(&p) => |got| took_effect(got, p.exists());
            { let p = name(); } fs::File::create_new(&p) => |got| took_effect(got, p.exists());
            { let (p, mut o) = (name(), fs::File::options()); }
                o.append(true).create(true).open(&p) => |got| took_effect(got, p.exists());
            { let p = name(); let f = writing(&p).await; } f.close() => |got| took_effect(got, stored(&p) == "X");
            { let p = name(); let f = writing(&p).await; } f.into_std() => |got| took_effect(got, stored(&p) == "X");
            {} fs::sync_dir(folder.path()) => |got| took_effect(got, true);
            { let p = name(); } fs::write(&p, "abc") => |got| took_effect(got, stored(&p) == "abc");
            { let p = name(); } fs::create_dir(&p) => |got| took_effect(got, p.is_dir());
            { let p = file(); } fs::remove_file(&p) => |got| took_effect(got, !p.exists());
            { let p = made(|p| std::fs::create_dir(p)); } fs::remove_dir(&p) => |got| took_effect(got, !p.exists());
            { let (p, q) = (file(), name()); } fs::rename(&p, &q) => |got| took_effect(got, q.exists() && !p.exists());
            { let (p, q) = (file(), name()); } fs::hard_link(&p, &q) => |got| took_effect(got, stored(&q) == "abc");
            { let (p, q) = (file(), name()); } fs::symlink(&p, &q) => |got| took_effect(got, q.is_symlink());
            { let (p, q) = (file(), name()); } fs::copy(&p, &q) => |_| comes_true(|| stored(&q) == "abc").await;
            { let p = made(|p| std::fs::create_dir_all(p.join("a/b"))); }
                fs::remove_dir_all(&p) => |_| comes_true(|| !p.exists()).await;
            { let p = file(); } fs::set_permissions(&p, read_only()) => |_| comes_true(|| is_read_only(&p)).await;
            { let p = file(); let f = fs::File::open(&p).await.unwrap(); }
                f.set_permissions(read_only()) => |_| comes_true(|| is_read_only(&p)).await;
            { let p = name(); } fs::fifo::create(&p, 0o600) => |_| comes_true(|| p.exists()).await;
            { let p = name(); fs::fifo::create(&p, 0o600).await.unwrap(); }
                fs::fifo::open_reader(&p) => |got| took_effect(got, true);
            { let p = name(); fs::fifo::create(&p, 0o600).await.unwrap();
              let _reader = fs::fifo::open_reader(&p).await.unwrap(); }
                fs::fifo::open_writer(&p) => |got| took_effect(got, true);
            { let (f, (mut r, mut w)) = (fs::File::open(file()).await.unwrap(), ringloop::io::pipe().unwrap()); }
                f.send_to(&mut w, ..) => |got| {
                    drop(w);
                    let sent = rest_of(&mut r).await;
                    b"abc".starts_with(&sent) && took_effect(got, sent.len() == 3)
                };
        }
    });
}

struct Deaf;

impl Protocol for Deaf {
    fn data_received(&mut self, _: &Transport, _: &[u8]) {}
}

/// Queues more on `stream` than the kernel takes at once, and returns a task that says whether `peer` got it all.
fn backlog(
    stream: &mut impl ringloop::io::WriteStream,
    mut peer: impl ringloop::io::ReadStream + 'static,
) -> ringloop::Task<bool> {
    stream.queue(&pattern(300_000)).unwrap();
    spawn(async move { rest_of(&mut peer).await == pattern(300_000) })
}

#[test]
fn sockets_and_children() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = || folder.path().join(fastrand::u64(..).to_string());
        let narrow_pair = async || {
            let (stream, peer) = loopback_pair().await;
            stream.set_send_buffer_size(64 * 1024).map(|()| (stream, peer)).unwrap()
        };
        check! {
            { let (mut s, peer) = narrow_pair().await; let whole = backlog(&mut s, peer); }
                s.into_std() => |got| took_effect(got, true) && whole.await.unwrap();
            { let (mut s, peer) = UnixStream::pair().unwrap(); let whole = backlog(&mut s, peer); }
                s.into_std() => |got| took_effect(got, true) && whole.await.unwrap();
            { let (mut s, peer) = narrow_pair().await; let whole = backlog(&mut s, peer);
              let to = Handle::current().remote(); }
                s.hand_over(&to, async |_| ()) => |got| took_effect(got, true) && whole.await.unwrap();
            { let ((mut s, mut peer), input) = (UnixStream::pair().unwrap(), std::io::stdin());
              let fds = [input.as_fd()]; }
                s.send_with_fds(b"x", &fds) => |got| { drop(s); took_effect(got, rest_of(&mut peer).await == b"x") };
            { let l = TcpListener::bind("127.0.0.1:0").await.unwrap(); _ = poll_once(l.accept()).await; }
                l.into_std() => |got| got.unwrap().is_ok();
            { let l = UnixListener::bind(path()).unwrap(); _ = poll_once(l.accept()).await; }
                l.into_std() => |got| got.unwrap().is_ok();
            {}
                create_server("localhost:0", || Deaf) => |got| got.is_none_or(|server| server.map(|s| s.close()).is_ok());
            {} create_unix_server(path(), || Deaf) => |got| got.unwrap().map(|server| server.close()).is_ok();
            {}
                start_unix_server(path(), async |_, _| Ok(())) => |got| got.unwrap().map(|server| server.close()).is_ok();
            { let l = TcpListener::bind("127.0.0.1:0").await.unwrap(); }
                create_connection(l.local_addr().unwrap(), Deaf)
                => |got| got.is_none_or(|transport| transport.map(|t| t.close()).is_ok());
            { let p = path(); let _listener = UnixListener::bind(&p).unwrap(); }
                create_unix_connection(&p, Deaf)
                => |got| got.is_none_or(|transport| transport.map(|t| t.close()).is_ok());
            { let c = ringloop::process::Command::new("echo").stdout(std::process::Stdio::piped()).spawn().unwrap(); }
                c.wait_with_output() => |got| got.is_none_or(|output| output.unwrap().stdout == b"\n");
        }
    });
}

#[test]
fn combinators_and_wakes() {
    isolated(|| {
        let child = async |guard| {
            turns(2).await;
            drop::<Rc<()>>(guard);
            Ok::<_, ()>(())
        };
        let signals = || ringloop::signal::unix::signal(libc::SIGUSR1.into()).unwrap();
        // The first listener opens the eventfd that the process keeps.
        run(async { drop(signals()) });
        check! {
            { let g = Rc::new(()); }
                future::gather([child(g.clone()), child(g.clone())]) => |_| Rc::strong_count(&g) == 1;
            { let g = Rc::new(()); } future::try_gather([child(g.clone())]) => |_| Rc::strong_count(&g) == 1;
            { let (p, f) = future::promise(); }
                task::shield(async { turns(2).await; p.set_result(1) }) => |_| f.await.unwrap() == 1;
            { let other = spawn(async {}); } task::yield_now() => |_| other.await.is_ok();
            { let b = Rc::new(sync::Barrier::new(2)); let shared = b.clone();
              let other = spawn(async move { shared.wait().await }); }
                b.wait() => |got| {
                    // If the call was dropped before the barrier opened, the other task still needs a partner.
                    let partner = spawn(async move { b.wait().await });
                    let other_led = other.await.unwrap().is_leader();
                    partner.cancel();
                    got.is_none_or(|got| got.is_leader() != other_led)
                };
            { let p = Rc::new((sync::Mutex::new(()), sync::Condvar::new()));
              let (guard, shared) = (p.0.lock().await, p.clone());
              let other = spawn(async move { drop(shared.0.lock().await); shared.1.notify_one() }); }
                p.1.wait(guard) => |got| { drop(got); other.await.is_ok() && p.0.try_lock().is_ok() };
            { let mut s = signals();
              spawn(async { rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::USR1) });
                }
                s.recv() => |got| got.is_some() || { s.recv().await; true };
        }
    });
}
