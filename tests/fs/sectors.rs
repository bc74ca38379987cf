//! What needs no alignment in an `O_DIRECT` file needs none with sectors larger than a page either.

use crate::disk::with_disk;
use crate::fuse::with_fuse;
use crate::support::*;
use ringloop::fs::{BufWriter, File};
use ringloop::net::UnixStream;
use std::io::SeekFrom;

const LEN: usize = 700_001;

async fn reads_anywhere(file: &File, bytes: &[u8]) {
    for start in [0, 1, 4096, 20_000, 65_535, LEN - 3, LEN] {
        let (mut rest, mut first) = (Vec::new(), vec![0; 3.min(LEN - start)]);
        file.seek(SeekFrom::Start(start as u64)).await.unwrap();
        file.read_exact(&mut first).await.and(file.read_to_end(&mut rest).await).unwrap();
        assert!([first, rest].concat() == bytes[start..], "from {start}");
        assert_eq!(file.stream_position().await.unwrap(), LEN as u64);
    }
}

fn works_with_sectors_of(sector: usize) {
    with_disk("xfs", sector, |disk| {
        run(async {
            let (path, bytes) = (disk.root.join("file"), pattern(LEN));
            let file = File::options().read(true).write(true).create(true).direct(true).open(&path).await.unwrap();
            assert_eq!(file.stat().await.unwrap().direct_alignment(), Some(sector));
            let mut writer = BufWriter::with_capacity(100_000, file);
            for record in bytes.chunks(7001) {
                writer.write_all(record).await.unwrap();
            }
            let file = writer.into_inner().await.unwrap();
            reads_anywhere(&file, &bytes).await;
            for range in [4096..8192, 5000..5001, 70_000..600_000, LEN - 9..LEN] {
                let ((mut ours, mut peer), mut sent) = (UnixStream::pair().unwrap(), vec![0; range.len()]);
                let offsets = range.start as u64..range.end as u64;
                let read = file.read_buf_at(range.len(), offsets.start).await.unwrap();
                ringloop::try_join!(file.send_to(&mut ours, offsets), peer.read_exact(&mut sent)).unwrap();
                assert!(*read == bytes[range.clone()] && sent == bytes[range]);
            }
        });
    });
}

#[test]
fn sectors_of_16_kib() {
    works_with_sectors_of(16 << 10);
}

/// The largest that XFS takes.
#[test]
fn sectors_of_32_kib() {
    works_with_sectors_of(32 << 10);
}

#[test]
fn reads_at_the_position_of_a_foreign_file_start_at_a_sector() {
    let bytes = pattern(LEN);
    with_fuse(&bytes, async |fuse| {
        fuse.with(|state| state.sector = Some(4096));
        reads_anywhere(&File::options().read(true).direct(true).open(&fuse.path).await.unwrap(), &bytes).await;
    });
}
