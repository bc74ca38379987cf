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
fn a_wrapped_stream_gets_tokios_read_exact_unless_it_is_dereferenced() {
    run(async {
        assert!(keeps_bytes(|bare| bare, async |bare, buf| _ = bare.read_exact(buf).await).await);

        assert!(!keeps_bytes(Box::new, async |boxed, buf| _ = boxed.read_exact(buf).await).await);
        assert!(keeps_bytes(Box::new, async |boxed, buf| _ = (**boxed).read_exact(buf).await).await);

        assert!(!keeps_bytes(SendWrapper::new, async |wrapper, buf| _ = wrapper.read_exact(buf).await).await);
        assert!(
            keeps_bytes(SendWrapper::new, async |wrapper, buf| _ = TcpStream::read_exact(wrapper, buf).await).await
        );
    });
}
