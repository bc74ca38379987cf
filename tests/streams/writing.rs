use crate::kinds::*;
use crate::support::*;
use ringloop::{Handle, IoLoop, spawn};
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, QuotaExceeded};
use std::io::IoSlice;

#[test]
fn dropped_writes_are_sent_whole_and_in_order_and_so_is_a_dropped_shutdown() {
    on_each_kind(async |reader, mut writer| {
        let sent = pattern(FLOOD + 100_003);
        let (large, rest) = sent.split_at(FLOOD);
        writer.set_queue_limit(usize::MAX);
        drop(started(writer.write_all(large)).await);
        writer.queue(&rest[..1]).unwrap();
        drop(started(writer.send(rest[1..50_001].to_vec())).await);
        drop(
            started(writer.write_all_vectored(&[&rest[50_001..50_003], &[], &rest[50_003..]].map(IoSlice::new))).await,
        );
        drop(started(writer.shutdown()).await);
        assert_eq!(kind(writer.queue(b"late")), BrokenPipe);
        assert!(read_all(reader).await == sent);
    });
}

#[test]
fn a_vectored_write_of_many_pieces_arrives_whole() {
    on_each_kind(async |reader, mut writer| {
        let (sent, received) = (pattern(1 << 20), spawn(read_all(reader)));
        let pieces: Vec<_> = sent.chunks(300).map(IoSlice::new).collect();
        writer.write_all_vectored(&pieces).await.unwrap();
        writer.write_all_vectored(&[]).await.unwrap();
        writer
            .write_all_vectored(&[[IoSlice::new(&[]); 2000].as_slice(), &[IoSlice::new(&sent)]].concat())
            .await
            .unwrap();
        drop(writer);
        assert!(received.await.unwrap() == sent.repeat(2));
    });
}

#[test]
fn a_queue_over_its_limit_refuses_whole_messages_and_drain_waits_for_the_reader() {
    on_each_kind(async |reader, mut writer| {
        assert_eq!((writer.queue_limit(), writer.high_water()), (8 << 20, 64 * 1024));
        writer.queue(&pattern(FLOOD)).unwrap();
        turns(3).await;
        let queued = writer.queued();
        assert_eq!([kind(writer.queue(b"x")), kind(writer.write_all(b"x").await)], [QuotaExceeded; 2]);
        assert!(writer.queued() == queued && poll_once(writer.drain()).await.is_pending());
        let received = spawn(read_all(reader));
        writer.drain().await.unwrap();
        assert!(writer.queued() <= writer.high_water());
        drop(writer);
        assert!(received.await.unwrap() == pattern(FLOOD), "a dropped writer goes on sending");
    });
}

#[test]
fn the_limits_are_inclusive() {
    on_each_kind(async |_reader, mut writer| {
        writer.set_queue_limit(4);
        writer.set_high_water(4);
        writer.queue(b"1234").unwrap();
        assert!(poll_once(writer.drain()).await.is_ready());
        writer.queue(b"5").unwrap();
        assert!(poll_once(writer.drain()).await.is_pending() && kind(writer.queue(b"6")) == QuotaExceeded);
        writer.flush().await.unwrap();
    });
}

#[test]
fn a_send_error_is_sticky_raises_no_sigpipe_and_is_not_reported_twice() {
    isolated(|| {
        // SAFETY: the default action is valid, and this process runs no other test.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        for size in [10, 100_000] {
            on_each_kind(async |reader, mut writer| {
                drop(reader);
                let error = loop {
                    if let Err(error) = writer.write_all(&pattern(size)).await {
                        break error.kind();
                    }
                };
                assert!(matches!(error, BrokenPipe | ConnectionReset));
                assert_eq!(
                    [kind(writer.queue(b"x")), kind(writer.flush().await), kind(writer.shutdown().await)],
                    [error; 3]
                );
            });
        }
    });
}

#[test]
fn a_failure_that_no_caller_saw_is_reported_once() {
    for drops_first in [true, false] {
        on_each_kind(async |reader, mut writer| {
            let reports = collect_reports(&Handle::current());
            writer.queue(&pattern(FLOOD)).unwrap();
            turns(3).await;
            drop(reader);
            if !drops_first {
                until(|| writer.queued() == 0).await;
            }
            drop(writer);
            assert_all_returned(512).await;
            let reports = reports.take();
            assert!(reports.len() == 1 && reports[0].contains("not sent"), "{reports:?}");
        });
    }
}

#[test]
fn a_dropped_writer_gives_up_after_its_time_and_says_so() {
    on_each_kind_with(IoLoop::builder().linger_timeout(millis(20)), async |_reader, mut writer| {
        let reports = collect_reports(&Handle::current());
        writer.queue(&pattern(FLOOD)).unwrap();
        drop(writer);
        assert_all_returned(512).await;
        let reports = reports.take();
        assert!(reports.len() == 1 && reports[0].ends_with("after their stream was dropped"), "{reports:?}");
    });
}

#[test]
fn an_abort_discards_the_queue_without_a_report_and_resets() {
    for turns_before in [0, 3] {
        run(async {
            let (mut ours, mut peer) = loopback_pair().await;
            ours.queue(&pattern(FLOOD)).unwrap();
            turns(turns_before).await;
            ours.abort();
            assert_all_returned(512).await;
            assert_eq!(kind(peer.read_to_end(&mut Vec::new()).await), ConnectionReset);
        });
    }
}

#[test]
fn only_the_right_end_of_a_pipe_is_adopted() {
    let (reading, writing) = std::io::pipe().unwrap();
    assert!(ringloop::io::Writer::from_pipe(reading).is_err() && ringloop::io::Reader::from_pipe(writing).is_err());
    assert!(ringloop::io::Reader::from_pipe(tempfile::tempfile().unwrap()).is_err());
}
