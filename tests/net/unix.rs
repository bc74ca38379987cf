use crate::support::*;
use ringloop::net::{UnixDatagram, UnixListener, UnixStream};
use std::fs::File;
use std::io::ErrorKind::{AddrInUse, InvalidInput, NotFound, QuotaExceeded};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// A descriptor from which `text` can be read.
fn token(text: &str) -> OwnedFd {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    reader.into()
}

fn texts(fds: Vec<OwnedFd>) -> Vec<String> {
    // SAFETY: the call takes no pointers.
    assert!(fds.iter().all(|fd| unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GETFD) } == libc::FD_CLOEXEC));
    fds.into_iter().map(|fd| std::io::read_to_string(File::from(fd)).unwrap()).collect()
}

#[test]
fn paths_and_abstract_names_connect_and_know_their_peer() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path().join("socket"), format!("\0{}", folder.path().display()).into()] {
            assert!(UnixStream::connect(&path).await.is_err());
            let listener = UnixListener::bind(&path).unwrap();
            assert_eq!(kind(UnixListener::bind(&path)), AddrInUse);
            drop(started(listener.accept()).await);
            let client = UnixStream::connect_addr(&listener.local_addr().unwrap()).await.unwrap();
            let (served, addr) = listener.accept().await.unwrap();
            assert!(addr.is_unnamed() && client.peer_addr().is_ok());
            assert_eq!(served.peer_cred().unwrap().pid(), Some(std::process::id() as i32));
        }
        assert_eq!(kind(UnixStream::connect(folder.path().join("missing")).await), NotFound);
        assert_eq!([kind(UnixListener::bind("x".repeat(200))), kind(UnixDatagram::bind("a\0b"))], [InvalidInput; 2]);
    });
}

#[test]
fn descriptors_survive_dropped_calls_and_plain_reads() {
    run(async {
        let ((mut left, mut right), mut buf) = (UnixStream::pair().unwrap(), [0; 16]);
        drop(started(right.read(&mut buf)).await);
        left.queue(b"head\n").unwrap();
        left.send_with_fds(b"one", &[token("a").as_fd(), token("b").as_fd()]).await.unwrap();
        left.send_with_fds(b"two", &[token("c").as_fd()]).await.unwrap();
        right.read_exact(&mut buf[..6]).await.unwrap();
        for (bytes, expected) in [("ne", &["a", "b"][..]), ("two", &["c"])] {
            let (count, fds) = right.recv_with_fds(&mut buf).await.unwrap();
            assert!(&buf[..count] == bytes.as_bytes() && texts(fds) == expected);
        }
        assert_eq!(kind(left.send_with_fds(b"", &[]).await), InvalidInput);
        assert_eq!(kind(left.send_with_fds(b"x", &[token("").as_fd(); 254]).await), InvalidInput);
    });
}

/// With `SO_PASSCRED`, even a try that finds no bytes leaves a control message.
#[test]
fn descriptors_survive_a_wake_that_found_nothing() {
    run(async {
        let (mut left, mut right) = UnixStream::pair().unwrap();
        socket2::SockRef::from(&right).set_passcred(true).unwrap();
        let other_reader = socket2::SockRef::from(&right).try_clone().unwrap();
        for text in ["first", "second"] {
            assert!(poll_once(right.recv_with_fds(&mut [0])).await.is_pending());
            turns(2).await;
            socket2::SockRef::from(&left).send(b"?").unwrap();
            assert_eq!(std::io::Read::read(&mut &other_reader, &mut [0]).unwrap(), 1);
            turns(2).await;
            left.send_with_fds(b"x", &[token(text).as_fd()]).await.unwrap();
            assert_eq!(texts(right.recv_with_fds(&mut [0]).await.unwrap().1), [text]);
        }
        left.write_all(b"x").await.unwrap();
        assert_eq!(texts(right.recv_with_fds(&mut [0]).await.unwrap().1), [""; 0]);
    });
}

#[test]
fn descriptors_wait_for_room_and_a_large_message_follows_them_whole() {
    run(async {
        let ((mut left, mut right), fd) = (UnixStream::pair().unwrap(), token("late"));
        let (sent, mut received) = (pattern(2 << 20), vec![0; 2 << 20]);
        let send = async {
            left.write_all(&sent[..1 << 20]).await.and(left.send_with_fds(&sent[1 << 20..], &[fd.as_fd()]).await)
        };
        ringloop::try_join!(send, right.read_exact(&mut received)).unwrap();
        let (count, fds) = right.recv_with_fds(&mut [0]).await.unwrap();
        assert!(received == sent && count == 0 && texts(fds) == ["late"]);
    });
}

#[test]
fn a_peer_cannot_fill_the_descriptor_table_and_the_loss_is_told() {
    run(async {
        let ((mut left, mut right), fd) = (UnixStream::pair().unwrap(), token(""));
        for _ in 0..100 {
            left.send_with_fds(b"x", &[fd.as_fd()]).await.unwrap();
            right.read_exact(&mut [0]).await.unwrap();
        }
        assert_eq!(kind(right.recv_with_fds(&mut [0]).await), QuotaExceeded);
        assert_eq!(right.recv_with_fds(&mut [0]).await.unwrap().1.len(), 64);
    });
}

/// A pair whose second stream has read `count` plain messages, and waits for the next.
async fn after_plain_messages(count: usize) -> (UnixStream, UnixStream) {
    let (mut left, mut right) = UnixStream::pair().unwrap();
    for _ in 0..count {
        left.send("?").await.and(right.recv().await).unwrap();
    }
    assert!(poll_once(right.recv()).await.is_pending());
    (left, right)
}

/// Sends up to `most` messages with `copies` of `fd` each, while no loop turns. Returns how many there was room for.
fn fill(stream: &UnixStream, fd: &OwnedFd, copies: usize, most: usize) -> usize {
    let (numbers, bytes) = (fd.as_raw_fd().to_ne_bytes().repeat(copies), [std::io::IoSlice::new(b"x")]);
    let (len, level, kind) = (16 + numbers.len(), libc::SOL_SOCKET.to_ne_bytes(), libc::SCM_RIGHTS.to_ne_bytes());
    let control = [&len.to_ne_bytes()[..], &level, &kind, &numbers].concat();
    let message = socket2::MsgHdr::new().with_buffers(&bytes).with_control(&control);
    (0..most).take_while(|_| socket2::SockRef::from(stream).sendmsg(&message, libc::MSG_DONTWAIT).is_ok()).count()
}

#[test]
fn a_first_burst_of_descriptors_loses_none() {
    for plain in [0, 1, 100] {
        let many_buffers = ringloop::IoLoop::builder().recv_buffers(1024, 8192);
        run_with(many_buffers, async {
            // A shortage raises how many buffers the kernel is offered, and so the size of a batch.
            for _ in 0..4 {
                let (mut left, mut right) = after_plain_messages(100).await;
                left.queue(&[0; 200_000]).and(right.read_exact(&mut vec![0; 200_000]).await).unwrap();
            }
            let ((mut left, mut right), fd) = (after_plain_messages(plain).await, token(""));
            let early = fill(&left, &fd, 1, 1000);
            turns(5).await;
            ringloop::spawn(async move {
                for _ in early..1000 {
                    left.send_with_fds(b"x", &[fd.as_fd()]).await.unwrap();
                }
            });
            let (mut bytes, mut fds) = (0, 0);
            while bytes < 1000 {
                let (len, passed) = right.recv_with_fds(&mut [0; 100]).await.unwrap();
                (bytes, fds) = (bytes + len, fds + texts(passed).len());
            }
            assert_eq!(fds, 1000, "after {plain} plain messages");
        });
    }
}

#[test]
fn after_a_flood_of_bytes_or_descriptors_other_connections_go_on() {
    isolated(|| {
        // The kernel holds a sender's limit against all that its user has in flight. So the flood is kept small enough
        // for other tests to send, and the limit is lifted for this one's sends.
        const LIMIT: u64 = 256;
        set_limit(libc::RLIMIT_NOFILE, LIMIT);
        run(async {
            let ((mut flooder, _unread), fd) = (after_plain_messages(100).await, token(""));
            let before = ringloop::Handle::current().stats().bytes_in();
            for _ in 0..2000 {
                _ = flooder.queue(&[0; 4000]);
                turns(1).await;
            }
            assert!(ringloop::Handle::current().stats().bytes_in() - before < 1 << 20);
            flooder.into_split().1.abort();

            let (flooder, mut flooded) = after_plain_messages(100).await;
            for _ in 0..2 {
                set_limit(libc::RLIMIT_NOFILE, u64::MAX);
                assert_eq!(fill(&flooder, &fd, 16, 18), 18);
                set_limit(libc::RLIMIT_NOFILE, LIMIT);
                turns(5).await;
            }
            assert!(open_descriptors() <= LIMIT as usize / 2 + 16);
            let ((mut left, mut right), fd) = (after_plain_messages(100).await, token("still here"));
            set_limit(libc::RLIMIT_NOFILE, u64::MAX);
            left.send_with_fds(b"x", &[fd.as_fd()]).await.unwrap();
            set_limit(libc::RLIMIT_NOFILE, LIMIT);
            assert_eq!(texts(right.recv_with_fds(&mut [0]).await.unwrap().1), ["still here"]);
            assert!(flooded.recv().await.unwrap().is_some());
        });
    });
}

#[test]
fn the_end_is_seen_when_it_comes_with_the_last_bytes() {
    run(async {
        for _ in 0..20 {
            let ((mut left, mut right), mut text) = (after_plain_messages(20).await, String::new());
            turns(1).await;
            left.write_some(b"last").await.and(left.shutdown().await).unwrap();
            right.read_to_string(&mut text).await.unwrap();
            assert_eq!(text, "last");
        }
    });
}

#[test]
fn datagrams_wait_for_room_carry_descriptors_and_name_their_sender() {
    run(async {
        let (folder, mut buf) = (tempfile::tempdir().unwrap(), [0; 8]);
        let path = folder.path().join("socket");
        let (server, client) = (UnixDatagram::bind(&path).unwrap(), UnixDatagram::unbound().unwrap());
        let send = async {
            for number in 0..1200u16 {
                let bytes = number.to_le_bytes();
                if number < 600 {
                    client.send_to(&bytes, &path).await
                } else {
                    client.connect(&path).and(client.send(&bytes).await)
                }
                .unwrap();
            }
        };
        let receive = async {
            ringloop::time::sleep(millis(10)).await;
            for number in 0..1200u16 {
                let (count, sender) = server.recv_from(&mut buf).await.unwrap();
                assert!(buf[..count] == number.to_le_bytes() && sender.is_unnamed());
            }
        };
        ringloop::join!(send, receive);

        let (left, right) = UnixDatagram::pair().unwrap();
        left.send_with_fds(b"", &[token("passed").as_fd()]).await.unwrap();
        assert_eq!(texts(right.recv_with_fds(&mut buf).await.unwrap().1), ["passed"]);
    });
}
