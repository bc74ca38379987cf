use crate::support::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

#[test]
fn tokios_helpers_work_on_sockets_pipes_and_files_with_no_tokio_runtime() {
    run(async {
        let (path, sent, mut received) = (tempfile::NamedTempFile::new().unwrap(), pattern(2 << 20), Vec::new());
        std::fs::write(&path, &sent).unwrap();
        let mut file = ringloop::fs::File::open(&path).await.unwrap();
        let ((mut left, mut right), (mut reader, mut writer)) = (loopback_pair().await, ringloop::io::pipe().unwrap());
        ringloop::try_join!(
            async { tokio::io::copy(&mut file, &mut left).await.and(AsyncWriteExt::shutdown(&mut left).await) },
            async {
                tokio::io::copy_buf(&mut right, &mut writer).await.and(AsyncWriteExt::shutdown(&mut writer).await)
            },
            AsyncReadExt::read_to_end(&mut reader, &mut received),
        )
        .unwrap();
        assert!(received == sent);
    });
}

#[test]
fn a_dropped_poll_takes_nothing_and_tokios_channels_wake_the_loop() {
    run(async {
        let ((mut ours, mut peer), (sender, mut receiver)) = (loopback_pair().await, tokio::sync::mpsc::channel(1));
        drop(started(ours.read_u8()).await);
        peer.write_u16(0x410a).await.unwrap();
        assert_eq!(ours.lines().next_line().await.unwrap().unwrap(), "A");
        std::thread::spawn(move || (0..100).try_for_each(|number| sender.blocking_send(number)));
        for number in 0..100 {
            assert_eq!(receiver.recv().await, Some(number));
        }
    });
}
