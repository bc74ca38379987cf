use crate::kinds::*;
use crate::support::*;
use ringloop::time::timeout;
use ringloop::{IoLoop, join};
use std::io::ErrorKind::{InvalidData, UnexpectedEof};
use std::task::Poll;

#[test]
fn half_a_prefix_survives_a_timeout() {
    on_each_kind(async |mut reader, mut writer| {
        let mut prefix = [0; 4];
        writer.write_all(&[1, 2]).await.unwrap();
        reader.peek(&mut prefix).await.unwrap();
        assert!(timeout(millis(1), reader.read_exact(&mut prefix)).await.is_err());
        writer.write_all(&[3, 4, 5]).await.unwrap();
        reader.read_exact(&mut prefix).await.unwrap();
        assert_eq!((prefix, reader.recv().await.unwrap().unwrap().to_vec()), ([1, 2, 3, 4], vec![5]));
    });
}

#[test]
fn polling_once_and_dropping_makes_progress() {
    on_each_kind(async |mut reader, mut writer| {
        let (sent, mut received) = (pattern(300_000), vec![0; 300_000]);
        assert!(poll_once(writer.write_all(&sent)).await.is_pending() || writer.queued() == 0);
        while !matches!(poll_once(reader.read_exact(&mut received)).await, Poll::Ready(Ok(()))) {
            turns(1).await;
        }
        assert!(sent == received);
    });
}

#[test]
fn failed_reads_consume_nothing_and_can_be_got_past() {
    on_each_kind(async |mut reader, mut writer| {
        writer.write_all(b"12345\n123456\n\xff\nlast").await.unwrap();
        drop(writer);
        let (mut line, mut bytes) = (String::new(), Vec::new());
        reader.set_line_limit(5);
        assert_eq!(reader.read_line(&mut line).await.unwrap(), 6);
        assert_eq!(kind(reader.read_line(&mut line).await), InvalidData);
        assert_eq!(kind(reader.read_until(b'\n', &mut bytes).await), InvalidData);
        assert_eq!(reader.skip_until(b'\n').await.unwrap(), 7);
        assert_eq!(kind(reader.read_line(&mut line).await), InvalidData);
        assert_eq!(kind(reader.read_to_string(&mut line).await), InvalidData);
        assert_eq!(reader.read_until(b'\n', &mut bytes).await.unwrap(), 2);
        assert_eq!(kind(reader.read_exact(&mut [0; 5]).await), UnexpectedEof);
        assert_eq!((reader.read_line(&mut line).await.unwrap(), reader.read_line(&mut line).await.unwrap()), (4, 0));
        assert_eq!((line.as_str(), bytes.as_slice()), ("12345\nlast", &b"\xff\n"[..]));
        assert!(reader.recv().await.unwrap().is_none() && reader.skip_until(b'\n').await.unwrap() == 0);
    });
}

#[test]
fn an_endless_line_is_refused_without_waiting_for_its_end() {
    on_each_kind(async |mut reader, mut writer| {
        assert_eq!(reader.line_limit(), 128 * 1024);
        writer.queue(&vec![b'x'; reader.line_limit() + 1]).unwrap();
        assert_eq!(kind(reader.read_line(&mut String::new()).await), InvalidData);
    });
}

#[test]
fn one_read_may_ask_for_more_than_the_whole_pool() {
    on_each_kind_with(IoLoop::builder().recv_buffers(2, 512), async |mut reader, mut writer| {
        let (sent, mut first) = (pattern(3 << 20), vec![0; 1 << 20]);
        let write = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
        let (written, rest) = join!(write, async {
            reader.read_exact(&mut first).await.unwrap();
            read_all(reader).await
        });
        assert!(written.is_ok() && [first, rest].concat() == sent);
    });
}

#[test]
fn peeking_and_putting_back_keep_the_order() {
    on_each_kind(async |mut reader, mut writer| {
        let mut buf = [0; 8];
        assert_eq!((reader.read(&mut []).await.unwrap(), reader.peek(&mut []).await.unwrap()), (0, 0));
        writer.write_all(b"cdef").await.unwrap();
        assert_eq!(reader.fill_buf().await.unwrap(), b"cdef");
        reader.consume(1);
        reader.unread("ab");
        assert_eq!((reader.peek(&mut buf).await.unwrap(), reader.read(&mut buf[5..]).await.unwrap()), (5, 3));
        assert_eq!(&buf, b"abdefabd");
    });
}

#[test]
fn a_buf_stays_readable_after_its_loop_has_closed() {
    let buf = run(async {
        let (mut reader, mut writer) = connected(Kind::Tcp).await;
        writer.send("kept").await.unwrap();
        reader.recv().await.unwrap().unwrap()
    });
    run(turns(1));
    assert_eq!((format!("{buf:?}").as_str(), Vec::from(buf.clone())), ("b\"kept\"", b"kept".to_vec()));
}

#[test]
fn a_reset_is_reported_after_the_bytes_that_were_received() {
    run(async {
        let (mut ours, mut peer) = loopback_pair().await;
        peer.write_all(b"ab").await.unwrap();
        ours.peek(&mut [0]).await.unwrap();
        peer.abort();
        let mut bytes = Vec::new();
        assert_eq!(
            (kind(ours.read_to_end(&mut bytes).await), bytes),
            (std::io::ErrorKind::ConnectionReset, b"ab".to_vec())
        );
    });
}

#[test]
fn large_messages_bypass_the_pool_and_small_ones_return_to_it() {
    run_with(IoLoop::builder().recv_buffers(8, 1024), async {
        let (mut reader, mut writer) = connected(Kind::Tcp).await;
        let mut last_is_pooled = async |len: usize, times: usize| {
            let mut pooled = false;
            for _ in 0..times {
                writer.write_all(&vec![0; len]).await.unwrap();
                let mut left = len;
                while left > 0 {
                    let buf = reader.recv().await.unwrap().unwrap();
                    (left, pooled) = (left - buf.len(), ringloop::Handle::current().stats().free_buffers() < 8);
                }
            }
            pooled
        };
        assert!(last_is_pooled(10, 2).await);
        // A multishot receive first runs to its cap.
        assert!(!last_is_pooled(4000, 50).await && !last_is_pooled(10, 2).await);
        assert!(last_is_pooled(10, 5).await);
        assert!(format!("{reader:?} {writer:?}").contains("Reader { fd: "));
    });
}

#[test]
fn a_message_of_any_size_arrives_whole_after_one_of_any_other() {
    // Each side of the sizes at which a stream changes its way of reading.
    const SIZES: [usize; 7] = [1, 12_287, 12_288, 32_703, 32_704, 32_705, 131_009];
    on_each_kind(async |mut reader, mut writer| {
        for size in SIZES.into_iter().flat_map(|first| SIZES.map(|second| [first, second])).flatten() {
            let (sent, mut received) = (pattern(size), Vec::new());
            writer.queue(&sent).unwrap();
            while received.len() < size {
                received.extend_from_slice(&reader.recv().await.unwrap().unwrap());
            }
            assert!(sent == received, "{size} bytes");
        }
    });
}
