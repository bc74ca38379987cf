use crate::support::*;
use futures_util::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, StreamExt};
use ringloop::net::{TcpListener, TcpStream, UnixStream};
use ringloop::sync::Queue;

#[test]
fn the_io_traits_carry_bytes_and_a_pending_write_takes_none() {
    run(async {
        let ((mut left, right), sent, mut taken) = (UnixStream::pair().unwrap(), pattern(4 << 20), 0);
        while let std::task::Poll::Ready(count) = poll_once(AsyncWriteExt::write(&mut left, &sent[taken..])).await {
            taken += count.unwrap();
        }
        assert!(taken < sent.len() && left.queued() <= 320 * 1024);
        let (mut received, mut right) = (Vec::new(), ringloop::compat::SendWrapper::new(right));
        let write = async { AsyncWriteExt::write_all(&mut left, &sent[taken..]).await.and(left.close().await) };
        ringloop::try_join!(write, AsyncReadExt::read_to_end(&mut right, &mut received)).unwrap();
        assert!(received == sent);
    });
}

#[test]
fn a_file_reads_through_the_traits() {
    run(async {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, "one\ntwo\nthree").unwrap();
        let mut file = ringloop::fs::File::open(&path).await.unwrap();
        AsyncReadExt::read_exact(&mut file, &mut [0; 4]).await.unwrap();
        assert_eq!(file.lines().map(Result::unwrap).collect::<Vec<_>>().await, ["two", "three"]);
    });
}

#[test]
fn series_are_streams_whose_dropped_polls_lose_nothing() {
    run_virtual(async {
        let mut listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        drop(started(listener.next()).await);
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        assert_eq!(listener.next().await.unwrap().unwrap().peer_addr().unwrap(), client.local_addr().unwrap());

        let (mut queue, start) = (Queue::unbounded(), ringloop::time::now());
        drop(started(queue.next()).await);
        let producer = queue.clone();
        ringloop::spawn(async move {
            ringloop::time::interval(millis(5))
                .take(3)
                .for_each(async |tick| producer.put(tick - start).await.unwrap())
                .await;
            producer.close();
        });
        assert_eq!(queue.collect::<Vec<_>>().await, [0, 5, 10].map(millis));
        let naps = ringloop::future::as_completed([2, 1].map(millis).map(ringloop::time::sleep));
        assert_eq!(naps.collect::<Vec<_>>().await, [(1, ()), (0, ())]);
    });
}
