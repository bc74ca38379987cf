//! What becomes of unsent bytes when a writer, a stream or a loop ends.

use crate::kinds::*;
use crate::support::*;
use ringloop::net::{TcpListener, TcpStream, UnixStream, start_server};
use ringloop::per_core::PerCore;
use ringloop::{Handle, IoLoop, spawn};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

const LIMIT: Duration = Duration::from_millis(600);

/// Takes `step` bytes every 10 ms until the stream ends, and gives their number.
fn read_slowly(peer: impl Into<OwnedFd>, step: usize) -> JoinHandle<usize> {
    let mut peer = std::fs::File::from(peer.into());
    thread::spawn(move || {
        let (mut buffer, mut total) = (vec![0; step], 0);
        while let Ok(count @ 1..) = peer.read(&mut buffer) {
            total += count;
            thread::sleep(millis(10));
        }
        total
    })
}

/// A writer of each kind, whose kernel holds little, with its other end.
fn writers() -> [(ringloop::io::Writer, OwnedFd); 3] {
    let ((tcp, tcp_peer), (unix, unix_peer)) = (mixed_pair(), StdUnixStream::pair().unwrap());
    let (pipe_peer, pipe) = io::pipe().unwrap();
    tcp.set_send_buffer_size(64 << 10).unwrap();
    socket2::SockRef::from(&tcp_peer).set_recv_buffer_size(128 << 10).unwrap();
    [
        (tcp.into_split().1, tcp_peer.into()),
        (UnixStream::from_std(unix).unwrap().into_split().1, unix_peer.into()),
        (ringloop::io::Writer::from_pipe(pipe).unwrap(), pipe_peer.into()),
    ]
}

#[test]
fn write_some_counts_only_what_the_kernel_took_and_a_dropped_call_writes_nothing() {
    on_each_kind(async |reader, mut writer| {
        let (sent, mut count) = (pattern(FLOOD), 0);
        for size in [1, 100, 20_000].into_iter().chain(std::iter::repeat(FLOOD)) {
            turns(1).await;
            let piece = &sent[count..FLOOD.min(count + size)];
            let std::task::Poll::Ready(taken) = poll_once(writer.write_some(piece)).await else { break };
            count += taken.unwrap();
            assert_eq!(writer.queued(), 0);
        }
        let received = spawn(read_all(reader));
        writer.queue(&sent[count..count + 5]).unwrap();
        count += 5;
        while count < FLOOD {
            count += writer.write_some(&sent[count..]).await.unwrap();
            assert_eq!(writer.queued(), 0, "it comes after what was queued");
        }
        drop(writer);
        assert!(received.await.unwrap() == sent);
    });
}

#[test]
fn a_write_that_gave_up_waiting_for_room_does_not_keep_the_stream_open() {
    on_each_kind(async |_reader, mut writer| {
        while poll_once(writer.write_some(&[0; 100_000])).await.is_ready() {
            turns(1).await;
        }
        drop(writer);
        assert_all_returned(512).await;
    });
}

#[test]
fn gathered_writes_leave_in_one_send_at_the_end_of_the_turn() {
    on_each_kind(async |mut reader, mut writer| {
        let sends = || Handle::current().stats().direct_calls() + Handle::current().stats().ring_operations();
        writer.set_gather_writes(true);
        let before = sends();
        for _ in 0..10 {
            assert_eq!(writer.write_some(b"abc").await.unwrap(), 3);
        }
        assert_eq!((writer.queued(), sends()), (30, before));
        until(|| writer.queued() == 0).await;
        assert_eq!(sends(), before + 1);
        reader.read_exact(&mut [0; 30]).await.unwrap();
    });
}

#[test]
fn a_steady_reader_outlasts_a_drop_and_a_close() {
    // Three times the limit, at this rate.
    const LEN: usize = 3 << 20;
    for (mut writer, peer) in writers() {
        let reader = read_slowly(peer, 16 << 10);
        run_with(IoLoop::builder().linger_timeout(LIMIT).close_timeout(LIMIT), async {
            writer.queue(&vec![1; LEN]).unwrap();
            drop(writer);
            ringloop::time::sleep(LIMIT * 3 / 2).await;
        });
        assert_eq!(reader.join().unwrap(), LEN);
    }
    let [_, (mut outlives_the_loop, peer), _] = writers();
    let reader = read_slowly(peer, 16 << 10);
    run_with(IoLoop::builder().close_timeout(LIMIT), async { outlives_the_loop.queue(&vec![1; LEN]).unwrap() });
    drop(outlives_the_loop);
    assert_eq!(reader.join().unwrap(), LEN);
}

#[test]
fn a_trickle_keeps_no_dropped_stream() {
    // A pipe shows each byte that is taken, here 1,000 a second.
    let [_, _, (mut writer, peer)] = writers();
    let mut peer = std::fs::File::from(peer);
    run_with(IoLoop::builder().linger_timeout(millis(200)), async {
        let reports = collect_reports(&Handle::current());
        writer.queue(&vec![1; 1 << 20]).unwrap();
        drop(writer);
        while reports.borrow().is_empty() {
            ringloop::time::sleep(millis(10)).await;
            peer.read_exact(&mut [0; 10]).unwrap();
        }
    });
}

/// Runs `main` on a loop that gives up quickly, and returns what its close says and how many reports there were.
fn close_after(main: impl Future<Output = ()>) -> (Result<(), ErrorKind>, usize) {
    with_deadline(|| {
        let io_loop = IoLoop::builder().close_timeout(millis(20)).build().unwrap();
        let reports = collect_reports(&io_loop.handle());
        io_loop.run_until_complete(main);
        (io_loop.close().map_err(|error| error.kind()), reports.take().len())
    })
}

#[test]
fn a_close_fails_if_it_loses_bytes_for_which_a_call_said_ok() {
    for (mut writer, _deaf) in writers() {
        assert_eq!(close_after(async move { writer.queue(&pattern(4 << 20)).unwrap() }), (Err(ErrorKind::TimedOut), 1));
    }
    for (mut writer, _deaf) in writers() {
        let closed = close_after(async move {
            writer.queue(b"this leaves").unwrap();
            drop(started(writer.write_all(&pattern(4 << 20))).await);
        });
        assert_eq!(closed, (Ok(()), 1), "no call said `Ok` for what was lost");
    }
    let [_, (mut writer, gone), _] = writers();
    socket2::SockRef::from(&gone).shutdown(std::net::Shutdown::Both).unwrap();
    let ran = ringloop::run(async move { writer.queue(b"last words").unwrap() });
    assert_eq!(kind(ran), ErrorKind::BrokenPipe);
}

#[test]
fn a_close_fails_for_what_the_last_run_left_even_if_that_was_lost_at_once() {
    let [_, (mut writer, gone), _] = writers();
    socket2::SockRef::from(&gone).shutdown(std::net::Shutdown::Both).unwrap();
    let io_loop = IoLoop::new().unwrap();
    let reports = collect_reports(&io_loop.handle());
    io_loop.run_until_complete(async move { writer.queue(b"last words").unwrap() });
    assert_eq!((kind(io_loop.close()), reports.take().len()), (ErrorKind::BrokenPipe, 1));
}

#[test]
fn a_client_does_not_decide_how_its_server_exits() {
    for is_handed_over in [false, true] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let _deaf = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let closed = close_after(async {
            let (stream, _) = TcpListener::from_std(listener).unwrap().accept().await.unwrap();
            let flood = async |mut stream: TcpStream| stream.queue(&pattern(FLOOD)).unwrap();
            match is_handed_over {
                true => stream.hand_over(&Handle::current().remote(), flood).await.unwrap().await.unwrap(),
                false => flood(stream).await,
            }
        });
        assert_eq!(closed, (Ok(()), 1));
    }
}

#[test]
fn cancel_clients_and_stop_all_cut_off_even_a_steady_reader() {
    let mut readers = Vec::new();
    let closed = close_after(async {
        let server = start_server("127.0.0.1:0", async |mut stream, _| {
            stream.queue(&pattern(FLOOD))?;
            // One handler ends by itself, and the other is cancelled.
            stream.recv().await.map(drop)
        });
        let server = server.await.unwrap();
        for request in ["", "?"] {
            let mut peer = std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
            peer.write_all(request.as_bytes()).unwrap();
            readers.push(read_slowly(peer, 256 << 10));
        }
        until(|| server.connections() == 1 && Handle::current().stats().bytes_in() == 1).await;
        server.cancel_clients();
    });
    assert_eq!(closed, (Ok(()), 2));
    assert!(readers.into_iter().all(|reader| reader.join().unwrap() < FLOOD));

    let (ours, theirs) = StdUnixStream::pair().unwrap();
    let (reader, ours) = (read_slowly(theirs, 64 << 10), std::sync::Mutex::new(Some(ours)));
    let cores = PerCore::new(1).builder(IoLoop::builder().close_timeout(LIMIT));
    let stopped = cores.run(async |worker| {
        Handle::current().set_error_handler(|_| {});
        UnixStream::from_std(ours.lock().unwrap().take().unwrap())?.queue(&pattern(FLOOD))?;
        worker.stop_all();
        io::Result::Ok(())
    });
    assert!(kind(stopped) == ErrorKind::TimedOut && reader.join().unwrap() < FLOOD);
}

#[test]
fn one_loops_failed_close_stops_no_other() {
    let ((ours, mut deaf), (finished, has_finished)) = (StdUnixStream::pair().unwrap(), mpsc::channel());
    let ours = std::sync::Mutex::new(Some(ours));
    let watched = deaf.try_clone().unwrap();
    let cores = PerCore::new(2).builder(IoLoop::builder().close_timeout(millis(20)));
    let ran = with_deadline(|| {
        cores.run(async |worker| {
            Handle::current().set_error_handler(|_| {});
            if worker.index() == 0 {
                return UnixStream::from_std(ours.lock().unwrap().take().unwrap())?.queue(&pattern(FLOOD));
            }
            // Writing fails once the other loop has given up.
            until(|| socket2::SockRef::from(&watched).send_with_flags(b"", libc::MSG_NOSIGNAL).is_err()).await;
            ringloop::time::sleep(millis(100)).await;
            finished.send(()).map_err(io::Error::other)
        })
    });
    assert!(ran.is_err() && has_finished.try_recv().is_ok());
    assert!(deaf.read_to_end(&mut Vec::new()).unwrap() < FLOOD);
}

#[test]
fn a_dropped_half_sends_its_queue_and_half_closes() {
    run(async {
        let ((tcp, tcp_peer), (unix, unix_peer)) = (loopback_pair().await, UnixStream::pair().unwrap());
        let pairs = [(tcp.into_split(), tcp_peer.into_split()), (unix.into_split(), unix_peer.into_split())];
        for ((mut reader, mut writer), (peer_reader, mut peer_writer)) in pairs {
            writer.queue(&pattern(FLOOD)).unwrap();
            drop(writer);
            assert!(read_all(peer_reader).await == pattern(FLOOD));
            peer_writer.write_all(b"answer").await.unwrap();
            assert_eq!(reader.recv().await.unwrap().unwrap(), b"answer");
        }
    });
}

#[test]
fn nothing_else_half_closes_a_connection_that_has_another_holder() {
    run(async {
        for way in 0..5 {
            let (mut ours, mut peer) = mixed_pair();
            let mut twin = std::net::TcpStream::from(ours.as_fd().try_clone_to_owned().unwrap());
            ours.write_all(b"a").await.unwrap();
            let (reader, writer) = ours.into_split();
            let whole = |reader, writer| TcpStream::reunite(reader, writer).unwrap();
            match way {
                0 => writer.forget(),
                1 => drop(std::process::Stdio::try_from(writer).unwrap()),
                2 => drop(whole(reader, writer)),
                3 => drop(whole(reader, writer).into_std().await.unwrap()),
                _ => {
                    let task = whole(reader, writer).hand_over(&Handle::current().remote(), async |_| ()).await;
                    task.unwrap().await.unwrap();
                }
            }
            turns(3).await;
            twin.write_all(b"b").and_then(|()| peer.read_exact(&mut [0; 2])).unwrap();
        }
    });
}
