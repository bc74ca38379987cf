//! Each async method that can be repeated is dropped at each of its awaits, and called again if it had not ended.

use crate::support::*;
use ringloop::io::{Reader, Writer};
use ringloop::net::*;
use ringloop::testing::check_cancellation;
use ringloop::{IoLoop, fs, future, spawn, sync, task, time};
use std::io::{IoSlice, SeekFrom};
use std::os::fd::AsFd;
use std::rc::Rc;

/// For each entry: runs the set-up, interrupts the call, repeats it if it was dropped, and checks the outcome.
macro_rules! check {
    ($({ $($set_up:tt)* } $call:expr => |$output:pat_param| $check:expr;)+) => {$(
        println!("{}", stringify!($call));
        run_with(IoLoop::builder().virtual_time(true), async {
            Box::pin(check_cancellation(async |run| {
                $($set_up)*
                let $output = match run.interrupt($call).await {
                    Some(output) => output,
                    None => $call.await,
                };
                assert!($check, "{}", stringify!($check));
            }))
            .await;
            until(|| ringloop::Handle::current().stats().operations_in_flight() == 0).await;
        });
    )+};
}

/// Runs `act` a little later, so that whoever waits for it has to wait.
fn later(act: impl Future + 'static) {
    spawn(async {
        time::sleep(millis(1)).await;
        act.await;
    });
}

async fn halves(kind: u8) -> (Reader, Writer) {
    match kind {
        0 => {
            let (left, right) = loopback_pair().await;
            (left.into_split().0, right.into_split().1)
        }
        1 => UnixStream::pair().map(|(left, right)| (left.into_split().0, right.into_split().1)).unwrap(),
        _ => ringloop::io::pipe().unwrap(),
    }
}

/// A stream on which "ab", "c\nd" and the end arrive one by one.
async fn trickle(kind: u8) -> Reader {
    let (reader, mut writer) = halves(kind).await;
    later(async move {
        for piece in ["ab", "c\nd"] {
            _ = writer.send(piece).await;
            time::sleep(millis(1)).await;
        }
    });
    reader
}

async fn rest(mut reader: Reader) -> Vec<u8> {
    rest_of(&mut reader).await
}

pub async fn rest_of(reader: &mut impl ringloop::io::ReadStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).await.map(|_| bytes).unwrap()
}

#[test]
fn stream_reads() {
    for kind in 0..3 {
        check! {
            { let mut r = trickle(kind).await; }
                r.recv() => |got| [&got.unwrap().unwrap(), &rest(r).await[..]].concat() == b"abc\nd";
            { let (mut r, mut b) = (trickle(kind).await, [0]); }
                r.read(&mut b) => |_| b == *b"a" && rest(r).await == b"bc\nd";
            { let (mut r, mut b) = (trickle(kind).await, [0]); }
                r.peek(&mut b) => |_| b == *b"a" && rest(r).await == b"abc\nd";
            { let mut r = trickle(kind).await; } r.fill_buf() => |got| got.unwrap().starts_with(b"ab");
            { let (mut r, mut b) = (trickle(kind).await, [0; 3]); }
                r.read_exact(&mut b) => |_| b == *b"abc" && rest(r).await == b"\nd";
            { let (mut r, mut s) = (trickle(kind).await, String::new()); }
                r.read_line(&mut s) => |_| s == "abc\n" && rest(r).await == b"d";
            { let (mut r, mut v) = (trickle(kind).await, vec![]); }
                r.read_until(b'c', &mut v) => |_| v == b"abc" && rest(r).await == b"\nd";
            { let mut r = trickle(kind).await; } r.skip_until(b'\n') => |_| rest(r).await == b"d";
            { let (mut r, mut v) = (trickle(kind).await, vec![]); } r.read_to_end(&mut v) => |_| v == b"abc\nd";
            { let (mut r, mut s) = (trickle(kind).await, String::new()); }
                r.read_to_string(&mut s) => |_| s == "abc\nd";
            { let (mut r, (far, mut w)) = (trickle(kind).await, halves(kind).await); }
                ringloop::io::copy(&mut r, &mut w) => |_| w.shutdown().await.is_ok() && rest(far).await == b"abc\nd";
        }
    }
}

#[test]
fn stream_writes_send_their_whole_message_once() {
    for (kind, method) in (0..3).flat_map(|kind| (0..6).map(move |method| (kind, method))) {
        run(check_cancellation(async |run| {
            let ((reader, mut writer), bytes) = (halves(kind).await, pattern(300_000));
            let received = spawn(rest(reader));
            let write = async {
                match method {
                    0 => writer.write_all(&bytes).await,
                    1 => writer.send(bytes.clone()).await,
                    2 => writer.write_all_vectored(&[&bytes[..9], &bytes[9..]].map(IoSlice::new)).await,
                    3 => writer.queue(&bytes).and(writer.drain().await),
                    4 => writer.queue(&bytes).and(writer.flush().await),
                    _ => writer.queue(&bytes).and(writer.shutdown().await),
                }
            };
            run.interrupt(write).await.transpose().unwrap();
            drop(writer);
            assert!(received.await.unwrap() == bytes);
        }));
    }
}

async fn udp() -> UdpSocket {
    let socket = UdpSocket::bind("localhost:0").await.unwrap();
    socket.connect(socket.local_addr().unwrap()).await.map(|()| socket).unwrap()
}

/// A socket to which one datagram is about to be sent.
async fn expecting_udp() -> Rc<UdpSocket> {
    let socket = Rc::new(udp().await);
    let sender = socket.clone();
    later(async move { sender.send(b"x").await });
    socket
}

/// Whether exactly `count` datagrams are waiting.
fn holds(socket: &UdpSocket, count: usize) -> bool {
    std::iter::from_fn(|| socket.try_recv_from(&mut [0]).ok()).count() == count
}

/// A pair whose first socket has no room until the second has been drained, which a task does and counts.
fn crowded_datagrams() -> (UnixDatagram, ringloop::Task<usize>) {
    let (left, right) = UnixDatagram::pair().unwrap();
    while left.try_send(b"").is_ok() {}
    (left, count_later(right))
}

/// As [`crowded_datagrams`], for a socket that is not connected and sends to `path`.
fn crowded_address(path: &std::path::Path) -> (UnixDatagram, ringloop::Task<usize>) {
    let (left, right) = (UnixDatagram::unbound().unwrap(), UnixDatagram::bind(path).unwrap());
    let filler = std::os::unix::net::UnixDatagram::from(left.as_fd().try_clone_to_owned().unwrap());
    filler.set_nonblocking(true).unwrap();
    while filler.send_to(b"", path).is_ok() {}
    (left, count_later(right))
}

fn count_later(socket: UnixDatagram) -> ringloop::Task<usize> {
    spawn(async move {
        time::sleep(millis(1)).await;
        let mut count = 0;
        while let Ok(len) = time::timeout(millis(500), socket.recv(&mut [0])).await {
            count += len.unwrap();
        }
        count
    })
}

/// A socket to which one datagram, with one descriptor, is about to be sent.
fn expecting_unix() -> UnixDatagram {
    let (left, right) = UnixDatagram::pair().unwrap();
    later(async move { right.send_with_fds(b"x", &[std::io::stdin().as_fd()]).await });
    left
}

#[test]
fn sockets() {
    let folder = tempfile::tempdir().unwrap();
    let path = || folder.path().join(fastrand::u64(..).to_string());
    check! {
        { let l = TcpListener::bind("127.0.0.1:0").await.unwrap(); later(TcpStream::connect(l.local_addr().unwrap())); }
            l.accept() => |got| got.is_ok();
        { let p = path(); let l = UnixListener::bind(&p).unwrap(); later(UnixStream::connect(p)); }
            l.accept() => |got| got.is_ok();
        { let l = TcpListener::bind("localhost:0").await.unwrap(); let port = l.local_addr().unwrap().port(); }
            TcpStream::connect(("localhost", port)) => |got| got.is_ok();
        { let l = TcpListener::bind("127.0.0.1:0").await.unwrap(); }
            TcpSocket::new_v4().unwrap().connect(l.local_addr().unwrap()) => |got| got.is_ok();
        {} lookup_host("localhost:1") => |got| got.unwrap().len() > 0;
        {} TcpListener::bind("localhost:0") => |got| got.is_ok();
        {} UdpSocket::bind("localhost:0") => |got| got.is_ok();
        {} start_server("localhost:0", async |_, _| Ok(())) => |got| got.map(|server| server.close()).is_ok();
        { let s = start_unix_server(path(), async |_, _| Ok(())).await.unwrap(); let other = s.clone();
          later(async move { other.close() }); }
            s.wait_closed() => |()| !s.is_serving();
        { let (s, mut b) = (expecting_udp().await, [0]); } s.recv(&mut b) => |_| b == *b"x" && holds(&s, 0);
        { let (s, mut b) = (expecting_udp().await, [0]); } s.recv_from(&mut b) => |_| b == *b"x" && holds(&s, 0);
        { let (s, mut b) = (expecting_udp().await, [0]); } s.recv_msg(&mut b) => |_| b == *b"x" && holds(&s, 0);
        { let (s, mut b) = (expecting_udp().await, [0]); } s.peek_from(&mut b) => |_| b == *b"x" && holds(&s, 1);
        { let s = expecting_udp().await; } s.readable() => |_| holds(&s, 1);
        { let s = udp().await; let to = s.local_addr().unwrap(); }
            s.send_to(b"x", ("localhost", to.port())) => |_| holds(&s, 1);
        { let s = udp().await; } s.send_msg(b"x", SendMeta::default()) => |_| holds(&s, 1);
        { let (s, count) = crowded_datagrams(); } s.send(b"x") => |_| count.await.unwrap() == 1;
        { let (s, count) = crowded_datagrams(); }
            s.writable() => |_| s.try_send(b"x").is_ok() && count.await.unwrap() == 1;
        { let (s, count) = crowded_datagrams(); let fds = [s.as_fd()]; }
            s.send_with_fds(b"x", &fds) => |_| count.await.unwrap() == 1;
        { let ((mut r, mut w), mut b) = (UnixStream::pair().unwrap(), [0]);
          later(async move { w.send_with_fds(b"x", &[std::io::stdin().as_fd()]).await }); }
            r.recv_with_fds(&mut b) => |got| got.unwrap().1.len() == 1;
        { let (s, mut b) = (ringloop::io::AsyncFd::new(expecting_udp().await), [0]); }
            s.read_with(|socket| socket.try_recv_from(&mut b)) => |_| b == *b"x" && holds(s.get_ref(), 0);
        { let (s, count) = crowded_datagrams(); let s = ringloop::io::AsyncFd::new(s); }
            s.write_with(|socket| socket.try_send(b"x")) => |_| count.await.unwrap() == 1;
        { let (s, count) = crowded_datagrams(); let s = ringloop::io::AsyncFd::new(s); }
            s.writable() => |_| s.get_ref().try_send(b"x").is_ok() && count.await.unwrap() == 1;
        { let s = ringloop::io::AsyncFd::new(expecting_udp().await); } s.readable() => |_| holds(s.get_ref(), 1);
        { let s = udp().await; } s.send(b"x") => |_| holds(&s, 1);
        { let s = udp().await; } s.writable() => |got| got.is_ok();
        { let s = udp().await; let port = s.local_addr().unwrap().port(); }
            s.connect(("localhost", port)) => |got| got.is_ok();
        { let p = path(); let l = UnixListener::bind(&p).unwrap(); }
            UnixStream::connect(&p) => |_| l.accept().await.is_ok() && poll_once(l.accept()).await.is_pending();
        { let l = UnixListener::bind(path()).unwrap(); let to = l.local_addr().unwrap(); }
            UnixStream::connect_addr(&to) => |_| l.accept().await.is_ok() && poll_once(l.accept()).await.is_pending();
        { let p = path(); let (s, count) = crowded_address(&p); } s.send_to(b"x", &p) => |_| count.await.unwrap() == 1;
        { let p = path(); let (s, count) = crowded_address(&p);
          let to = std::os::unix::net::SocketAddr::from_pathname(p).unwrap(); }
            s.send_to_addr(b"x", &to) => |_| count.await.unwrap() == 1;
        { let (s, mut b) = (expecting_unix(), [0]); }
            s.recv(&mut b) => |_| b == *b"x" && s.try_recv_from(&mut b).is_err();
        { let (s, mut b) = (expecting_unix(), [0]); }
            s.recv_from(&mut b) => |_| b == *b"x" && s.try_recv_from(&mut b).is_err();
        { let (s, mut b) = (expecting_unix(), [0]); } s.recv_with_fds(&mut b) => |got| got.unwrap().1.len() == 1;
        { let (s, mut b) = (expecting_unix(), [0]); }
            s.peek_from(&mut b) => |_| b == *b"x" && s.try_recv_from(&mut b).is_ok();
        { let s = expecting_unix(); } s.readable() => |_| s.try_recv_from(&mut [0]).is_ok();
        { let ((mut a, mut near), (mut b, mut far)) = (loopback_pair().await, loopback_pair().await);
          let ends = spawn(async move {
              near.send("ab").await.and(near.shutdown().await).unwrap();
              let there = rest_of(&mut far).await;
              far.send("c").await.and(far.shutdown().await).unwrap();
              [there, rest_of(&mut near).await]
          }); }
            ringloop::io::copy_bidirectional(&mut a, &mut b) => |_| ends.await.unwrap() == [&b"ab"[..], b"c"];
    }
}

/// A file whose reads have to wait: a pipe that is fed by [`trickle`].
async fn slow_file() -> fs::File {
    let (reader, writer) = std::io::pipe().unwrap();
    let (mut source, mut writer) = (trickle(2).await, Writer::from_pipe(writer).unwrap());
    spawn(async move { _ = ringloop::io::copy(&mut source, &mut writer).await });
    std::os::fd::OwnedFd::from(reader).into()
}

async fn file_rest(file: fs::File) -> String {
    let mut text = String::new();
    file.read_to_string(&mut text).await.map(|_| text).unwrap()
}

#[test]
fn files_and_processes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let open = async || {
        std::fs::write(&path, "abc").and(fs::File::options().read(true).write(true).open(&path).await).unwrap()
    };
    let stored = || std::fs::read_to_string(&path).unwrap();
    let contested = async || {
        let named = tempfile::NamedTempFile::new().unwrap();
        let file = fs::File::create(&named).await.unwrap();
        named.as_file().lock().unwrap();
        later(async move { named.as_file().unlock() });
        file
    };
    check! {
        { let (f, mut b) = (slow_file().await, [0]); }
            f.read(&mut b) => |_| b == *b"a" && file_rest(f).await == "bc\nd";
        { let (f, mut b) = (slow_file().await, [0; 3]); }
            f.read_exact(&mut b) => |_| b == *b"abc" && file_rest(f).await == "\nd";
        { let (f, mut s) = (slow_file().await, String::new()); }
            f.read_line(&mut s) => |_| s == "abc\n" && file_rest(f).await == "d";
        { let f = slow_file().await; } f.skip_until(b'\n') => |_| file_rest(f).await == "d";
        { let (f, mut v) = (slow_file().await, vec![]); } f.read_to_end(&mut v) => |_| v == b"abc\nd";
        { let (f, mut b) = (open().await, [0; 9]); } f.read_at(&mut b, 1) => |got| b[..got.unwrap()] == *b"bc";
        { let f = open().await; } f.read_owned_at(vec![0; 9], 1) => |got| got.1 == b"bc";
        { let p = fs::BufferPool::new(1, 9).unwrap(); let b = p.take().await; later(async { drop(b) }); }
            p.take() => |got| { let is_only = p.try_take().is_none(); drop(got); is_only && p.try_take().is_some() };
        { let (f, p) = (open().await, fs::BufferPool::new(1, 1).unwrap()); }
            async { f.write_all_owned_at(p.take().await, 1).await.0 }
            => |_| f.close().await.is_ok() && stored() == "a\0c" && p.try_take().is_some();
        { let f = open().await; } f.write_all_at(b"X", 1) => |_| f.close().await.is_ok() && stored() == "aXc";
        { let f = open().await; }
            f.write_all_owned_at(vec![b'X'], 1) => |_| f.close().await.is_ok() && stored() == "aXc";
        { let f = open().await; }
            f.write_all(b"X")
            => |_| "X".repeat(f.stream_position().await.unwrap() as usize) + &file_rest(f).await == stored();
        { let f = open().await; _ = poll_once(f.write(b"X")).await; }
            f.seek(SeekFrom::Current(1)) => |got| got.unwrap() == 2;
        { let f = open().await; } f.set_len(1) => |_| f.close().await.is_ok() && stored() == "a";
        { let f = open().await; } f.allocate(0, 5) => |_| stored().len() == 5;
        { let f = open().await; } f.sync_all() => |got| got.is_ok();
        { let f = open().await; } f.sync_data() => |got| got.is_ok();
        { let f = contested().await; } f.lock() => |got| got.is_ok();
        { let f = contested().await; } f.lock_shared() => |got| got.is_ok();
        { let f = contested().await; } f.try_lock() => |got| got.is_ok();
        { let f = contested().await; } f.try_lock_shared() => |got| got.is_ok();
        { let f = contested().await; _ = poll_once(f.write(b"X")).await; } f.unlock() => |got| got.is_ok();
        { let (f, mut v) = (slow_file().await, vec![]); }
            f.read_until(b'c', &mut v) => |_| v == b"abc" && file_rest(f).await == "\nd";
        { let (f, mut s) = (slow_file().await, String::new()); } f.read_to_string(&mut s) => |_| s == "abc\nd";
        { let (f, mut b) = (open().await, [0; 2]); } f.read_exact_at(&mut b, 1) => |_| b == *b"bc";
        { let f = open().await; } f.write_at(b"X", 1) => |_| f.close().await.is_ok() && stored() == "aXc";
        { let f = open().await; }
            f.write(b"X")
            => |_| "X".repeat(f.stream_position().await.unwrap() as usize) + &file_rest(f).await == stored();
        { let f = open().await; _ = poll_once(f.write(b"X")).await; } f.flush() => |_| stored() == "Xbc";
        { let f = open().await; _ = poll_once(f.write(b"X")).await; } f.rewind() => |_| file_rest(f).await == "Xbc";
        { let f = open().await; _ = poll_once(f.write(b"X")).await; } f.stream_position() => |got| got.unwrap() == 1;
        { drop(open().await); } fs::read(&path) => |got| got.unwrap() == b"abc";
        {} fs::symlink_metadata(&path) => |got| got.unwrap().is_file();
        {} fs::try_exists(&path) => |got| got.unwrap();
        {} fs::canonicalize(&path) => |got| got.unwrap() == path.canonicalize().unwrap();
        {} fs::read_link("/proc/self/exe") => |got| got.unwrap() == std::env::current_exe().unwrap();
        { let mut d = fs::read_dir(folder.path()).await.unwrap(); }
            d.next_entry() => |got| got.unwrap().is_some() && d.next_entry().await.unwrap().is_none();
        { let e = fs::read_dir(folder.path()).await.unwrap().next_entry().await.unwrap().unwrap(); }
            e.file_type() => |got| got.unwrap().is_file();
        { let e = fs::read_dir(folder.path()).await.unwrap().next_entry().await.unwrap().unwrap(); }
            e.metadata() => |got| got.unwrap().len() == 3;
        {} ringloop::process::Command::new("false").status() => |got| got.unwrap().code() == Some(1);
        { let f = open().await; } f.metadata() => |got| got.unwrap().len() == 3;
        { drop(open().await); } fs::read_to_string(&path) => |got| got.unwrap() == "abc";
        { drop(open().await); } fs::metadata(&path) => |got| got.unwrap().len() == 3;
        {} fs::create_dir_all(folder.path()) => |got| got.is_ok();
        {} fs::read_dir(folder.path()) => |got| got.unwrap().next_entry().await.unwrap().is_some();
        { let mut c = ringloop::process::Command::new("false").spawn().unwrap(); }
            c.wait() => |got| got.unwrap().code() == Some(1);
        { let mut c = ringloop::process::Command::new("sleep").arg("999").spawn().unwrap(); }
            c.kill() => |_| c.id().is_none();
        {} ringloop::process::Command::new("echo").output() => |got| got.unwrap().stdout == b"\n";
    }
}

/// Shares `value` with a task that does `act` to it a little later.
fn changed_later<T: 'static>(value: T, act: impl FnOnce(&T) + 'static) -> Rc<T> {
    let value = Rc::new(value);
    let shared = value.clone();
    later(async move { act(&shared) });
    value
}

/// Shares `lock` with a task that holds it, through `hold`, until a little later.
async fn held<T: 'static>(lock: T, hold: impl AsyncFnOnce(&T, time::Sleep) + 'static) -> Rc<T> {
    let lock = Rc::new(lock);
    let shared = lock.clone();
    spawn(async move { hold(&shared, time::sleep(millis(1))).await });
    turns(1).await;
    lock
}

#[test]
fn tasks_timers_and_locks() {
    let nap = || time::sleep(millis(1));
    check! {
        { let m = held(sync::Mutex::new(()), async |m, nap| drop((m.lock().await, nap.await))).await; }
            m.lock() => |got| { drop(got); m.try_lock().is_ok() };
        { let l = held(sync::RwLock::new(()), async |l, nap| drop((l.write().await, nap.await))).await; }
            l.read() => |got| { drop(got); l.try_write().is_ok() };
        { let l = held(sync::RwLock::new(()), async |l, nap| drop((l.read().await, nap.await))).await; }
            l.write() => |got| { drop(got); l.try_write().is_ok() };
        { let s = changed_later(sync::Semaphore::new(1), |s| s.add_permits(1)); }
            s.acquire_many(2) => |got| { drop(got); s.available_permits() == 2 };
        { let s = changed_later(sync::Semaphore::new(0), |s| s.add_permits(1)); }
            s.clone().acquire_owned() => |got| { drop(got); s.available_permits() == 1 };
        { let s = changed_later(sync::Semaphore::new(0), |s| s.add_permits(1)); }
            s.acquire() => |got| { drop(got); s.available_permits() == 1 };
        { let s = changed_later(sync::Semaphore::new(1), |s| s.add_permits(1)); }
            s.clone().acquire_many_owned(2) => |got| { drop(got); s.available_permits() == 2 };
        { let t = changed_later(sync::CancellationToken::new(), sync::CancellationToken::cancel); }
            t.run_until_cancelled(hold::<()>(())) => |got| got.is_none();
        { let (s, r) = sync::broadcast::channel::<u8>(1); later(async { drop(r) }); }
            s.closed() => |()| s.send(1).is_err();
        { let e = changed_later(sync::Event::new(), sync::Event::set); } e.wait() => |()| e.is_set();
        { let t = changed_later(sync::CancellationToken::new(), sync::CancellationToken::cancel); }
            t.cancelled() => |()| t.is_cancelled();
        { let p = changed_later((sync::Mutex::new(0), sync::Condvar::new()), |p| { *p.0.try_lock().unwrap() = 1; p.1.notify_one() }); }
            p.1.wait_while(p.0.lock().await, |value| *value == 0) => |got| *got == 1;
        { let q = changed_later(sync::Queue::unbounded(), |q| q.try_put(1).unwrap()); }
            q.get() => |got| got == Some(1) && q.is_empty();
        { let q = changed_later(sync::Queue::bounded(1), |q| _ = q.try_get()); q.try_put(1).unwrap(); }
            q.put(2) => |_| q.try_get() == Ok(2);
        { let q = changed_later(sync::Queue::bounded(1), |q| q.try_get().map(|_| q.task_done()).unwrap());
          q.try_put(1).unwrap(); }
            q.join() => |()| q.is_empty();
        { let (s, mut r) = sync::broadcast::channel(1); later(async move { s.send(1) }); }
            r.recv() => |got| got == Ok(1);
        { let (s, mut r) = sync::watch::channel(0); later(async move { s.send(1) }); }
            r.changed() => |got| got.is_ok() && *r.borrow() == 1;
        { let (s, mut r) = sync::watch::channel(0); later(async move { s.send(1) }); }
            async { r.wait_for(|&value| value == 1).await.is_ok() } => |got| got;
        { let (s, r) = sync::watch::channel(0); later(async { drop(r) }); } s.closed() => |()| s.is_closed();
        { let (p, mut f) = future::promise(); later(async { p.set_result(1) }); } &mut f => |got| got.unwrap() == 1;
        { let (mut p, f) = future::promise::<()>(); later(async { drop(f) }); } p.closed() => |()| p.is_closed();
        { let mut t = spawn(nap()); } &mut t => |got| got.is_ok();
        { let mut t = task::spawn_blocking(|| 1); } &mut t => |got| got.unwrap() == 1;
        { let mut t = ringloop::Handle::current().remote().spawn(async || 1); } &mut t => |got| got.unwrap() == 1;
        { let mut v = vec![spawn(nap()), spawn(turns(2))]; }
            task::wait(&mut v, task::ReturnWhen::AllCompleted) => |got| got.len() == 2;
        { let mut g = task::TaskGroup::<_, ()>::new(); g.spawn(async { Ok(1) }); } g.next() => |got| got == Some(Ok(1));
        { let mut g = task::TaskGroup::<(), _>::new(); g.spawn(hold(())); g.spawn(async { Err(1) }); }
            g.join() => |got| got == Err(1);
        { let mut c = future::as_completed([nap()]); } c.next() => |got| got == Some((0, ()));
        { let mut i = time::interval(millis(5)); let start = i.tick().await; }
            i.tick() => |got| got - start == millis(5);
        { let (mut s, start) = (nap(), time::now()); } &mut s => |()| time::now() - start == millis(1);
    }
}
