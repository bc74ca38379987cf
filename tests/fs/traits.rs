//! The write and seek traits of tokio and `futures-io`.

use crate::support::*;
use ringloop::Handle;
use ringloop::fs::File;
use std::io::ErrorKind::StorageFull;
use std::io::SeekFrom;

macro_rules! same_for_both {
    ($write:ident, $seek:ident, $read:ident, $shutdown:ident) => {
        #[test]
        fn what_was_accepted_is_there_for_the_next_call() {
            run(async {
                for direct in [false, true] {
                    let (path, mut bytes, mut word) =
                        (tempfile::NamedTempFile::new().unwrap(), pattern(2_500_000), [0; 3]);
                    let Some(mut file) = crate::records::open(&path, direct, false).await else { continue };
                    $write::write_all(&mut file, &bytes).await.unwrap();
                    assert_eq!(file.stat().await.unwrap().len(), 2_500_000);
                    assert_eq!($seek::seek(&mut file, SeekFrom::End(-9)).await.unwrap(), 2_499_991);
                    $write::write_all(&mut file, b"new").await.unwrap();
                    bytes[2_499_991..][..3].copy_from_slice(b"new");
                    $read::read_exact(&mut file, &mut word).await.unwrap();
                    assert_eq!(
                        (&word[..], $seek::seek(&mut file, SeekFrom::Current(-6)).await.unwrap()),
                        (&bytes[2_499_994..][..3], 2_499_991)
                    );
                    $write::write_all(&mut file, b"N").await.and($write::$shutdown(&mut file).await).unwrap();
                    bytes[2_499_991] = b'N';
                    assert!(std::fs::read(&path).unwrap() == bytes);
                }
            });
        }

        #[test]
        fn an_accepted_write_outlives_the_file_and_its_failure_is_told_once() {
            let path = tempfile::NamedTempFile::new().unwrap();
            run(async {
                let reports = collect_reports(&Handle::current());
                let mut full = File::create("/dev/full").await.unwrap();
                $write::write_all(&mut full, b"x").await.unwrap();
                assert_eq!(kind($write::flush(&mut full).await), StorageFull);
                assert_eq!(kind($write::$shutdown(&mut full).await), StorageFull, "a byte was lost");
                $write::write_all(&mut full, b"x").await.unwrap();
                assert_eq!(kind($write::write_all(&mut full, b"x").await), StorageFull);
                $write::write_all(&mut full, b"x").await.unwrap();
                drop(full);
                until(|| !reports.borrow().is_empty()).await;
                let mut full = File::create("/dev/full").await.unwrap();
                $write::write_all(&mut full, b"x").await.unwrap();
                assert_eq!((kind(full.into_std().await), reports.take().len()), (StorageFull, 1));
                $write::write_all(&mut File::create(&path).await.unwrap(), b"last").await.unwrap();
            });
            assert_eq!(std::fs::read(&path).unwrap(), b"last");
        }
    };
}

#[cfg(feature = "tokio")]
mod of_tokio {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
    same_for_both!(AsyncWriteExt, AsyncSeekExt, AsyncReadExt, shutdown);
}

#[cfg(feature = "futures-io")]
mod of_futures {
    use super::*;
    use futures_util::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
    same_for_both!(AsyncWriteExt, AsyncSeekExt, AsyncReadExt, close);
}
