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
