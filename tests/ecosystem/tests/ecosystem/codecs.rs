use crate::{listen, run};
use futures_util::{SinkExt, StreamExt};
use ringloop::net::TcpStream;
use ringloop::time::timeout;
use std::time::Duration;
use tokio_util::codec::{Framed, FramedRead, FramedWrite, LengthDelimitedCodec, LinesCodec};

#[test]
fn frames_survive_timeouts_on_a_socket() {
    run(async {
        let ((listener, addr), frame) =
            (listen().await, |number: usize| bytes::Bytes::from(vec![number as u8; number * 4001]));
        let mut sender = Framed::new(TcpStream::connect(addr).await.unwrap(), LengthDelimitedCodec::new());
        let mut receiver = Framed::new(listener.accept().await.unwrap().0, LengthDelimitedCodec::new());
        ringloop::spawn(async move {
            sender.send_all(&mut futures_util::stream::iter((0..100).map(frame).map(Ok))).await.unwrap()
        });
        let mut count = 0;
        while count < 100 {
            if let Ok(received) = timeout(Duration::from_micros(20), receiver.next()).await {
                assert!(received.unwrap().unwrap() == frame(count));
                count += 1;
            }
        }
        assert!(receiver.next().await.is_none());
    });
}

#[test]
fn lines_go_through_a_pipe() {
    run(async {
        let (reader, writer) = ringloop::io::pipe().unwrap();
        let mut lines = FramedWrite::new(writer, LinesCodec::new());
        lines.feed("one").await.and(lines.feed("two").await).and(SinkExt::<&str>::close(&mut lines).await).unwrap();
        assert_eq!(
            FramedRead::new(reader, LinesCodec::new()).map(Result::unwrap).collect::<Vec<_>>().await,
            ["one", "two"]
        );
    });
}
