//! Whose `read_exact` a call reaches when tokio's `AsyncReadExt` is in scope.

use crate::support::*;
use ringloop::compat::SendWrapper;
use ringloop::net::TcpStream;
use tokio::io::AsyncReadExt;

/// Whether the first half of a message is still there after `read_exact` has been dropped while waiting for the rest.
async fn keeps_bytes<W>(wrap: fn(TcpStream) -> W, read_exact: impl AsyncFn(&mut W, &mut [u8])) -> bool {
    let (mut ours, mut peer) = loopback_pair().await;
    peer.write_all(b"ab").await.unwrap();
    ours.peek(&mut [0]).await.unwrap();
    let (mut wrapped, mut message) = (wrap(ours), [0; 4]);
    turns(1).await;
    assert!(poll_once(read_exact(&mut wrapped, &mut message)).await.is_pending());
    peer.write_all(b"cdef").await.unwrap();
    read_exact(&mut wrapped, &mut message).await;
    assert!([b"abcd", b"cdef"].contains(&&message));
    &message == b"abcd"
}

#[test]
fn only_a_boxed_stream_gets_tokios_read_exact() {
    run(async {
        assert!(keeps_bytes(|bare| bare, async |bare, buf| _ = bare.read_exact(buf).await).await);

        assert!(!keeps_bytes(Box::new, async |boxed, buf| _ = boxed.read_exact(buf).await).await);
        assert!(keeps_bytes(Box::new, async |boxed, buf| _ = (**boxed).read_exact(buf).await).await);

        assert!(keeps_bytes(SendWrapper::new, async |wrapper, buf| _ = wrapper.read_exact(buf).await).await);
        assert!(
            keeps_bytes(SendWrapper::new, async |wrapper, buf| _ = TcpStream::read_exact(wrapper, buf).await).await
        );
    });
}

#[test]
fn a_wrapped_streams_own_futures_are_send_and_a_wrapped_file_consumes_all_or_nothing() {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    run(async {
        let (reader, writer) = ringloop::io::pipe().unwrap();
        let (mut reader, mut writer, mut line) = (SendWrapper::new(reader), SendWrapper::new(writer), String::new());
        sendable(writer.write_all(b"one\n")).await.unwrap();
        sendable(reader.read_line(&mut line)).await.unwrap();
        assert_eq!(line, "one\n");

        let file = ringloop::fs::File::from_std(tempfile::tempfile().unwrap());
        file.write_all_at(b"ab", 0).await.unwrap();
        let (file, mut rest) = (SendWrapper::new(file), String::new());
        assert!(sendable(file.read_exact(&mut [0; 4])).await.is_err());
        file.read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, "ab");
    });
}

#[test]
fn a_wrapped_stream_that_is_dropped_on_another_thread_goes_home_and_closes() {
    let drop_elsewhere = async |mut stream: TcpStream| {
        stream.queue(b"last words").unwrap();
        let wrapper = SendWrapper::new(stream);
        std::thread::spawn(move || drop(wrapper)).join().unwrap();
    };
    run(async {
        let ((ours, mut peer), mut text) = (loopback_pair().await, String::new());
        drop_elsewhere(ours).await;
        peer.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "last words");
    });
    // This loop closes before it gets to it.
    let (ours, peer) = mixed_pair();
    run(drop_elsewhere(ours));
    assert_eq!(std::io::read_to_string(peer).unwrap(), "last words");
}
