//! Buffers that pass between files and streams without a copy, and metadata from the ring.

use crate::support::*;
use ringloop::fs::{self, AlignedBuf, File};
use ringloop::{Buf, Handle};
use std::io::ErrorKind::{InvalidInput, NotFound, OutOfMemory, UnexpectedEof};
use std::io::IoSlice;
use std::os::unix::fs::MetadataExt;

static_assertions::assert_impl_all!(AlignedBuf: Send, Sync, Unpin, std::panic::UnwindSafe, std::panic::RefUnwindSafe);
static_assertions::assert_impl_all!(fs::Stat: Send, Sync);
static_assertions::assert_not_impl_any!(fs::BufWriter: Send, Sync);

#[test]
fn clones_and_parts_share_the_bytes_and_the_last_gives_the_memory_back() {
    run(async {
        let ((mut ours, mut peer), free) = (loopback_pair().await, || Handle::current().stats().free_buffers());
        peer.write_all(b"head and tail").await.unwrap();
        let aligned = AlignedBuf::from(&b"head and tail"[..]);
        let aligned_at = aligned.as_ptr();
        let bufs = [
            ours.recv().await.unwrap().unwrap(),
            aligned.into(),
            b"head and tail".to_vec().into(),
            "head and tail".into(),
        ];
        assert_eq!(bufs[1].as_ptr(), aligned_at);
        for mut buf in bufs {
            let (start, whole) = (buf.as_ptr(), buf.clone());
            let head = buf.split_to(5);
            assert_eq!([whole.as_ptr(), head.as_ptr(), buf.as_ptr()], [start, start, start.wrapping_add(5)]);
            drop(whole);
            assert_eq!(
                (Vec::from(head), buf.split_to(0), buf.split_to(8), buf),
                (b"head ".into(), Buf::new(), "and tail".into(), Buf::new())
            );
        }
        assert_eq!(free(), 512);
        assert!(panic_message(|| Buf::from("abc").split_to(4)).contains("cannot split 4 bytes"));
    });
}

#[test]
fn one_received_message_goes_to_a_file_and_to_many_slow_peers() {
    run(async {
        let ((mut source, mut publisher), bytes) = (loopback_pair().await, pattern(8000));
        publisher.write_all(&bytes).await.unwrap();
        let mut message = source.recv().await.unwrap().unwrap();
        drop(message.split_to(10));
        let (path, at, expected) = (tempfile::NamedTempFile::new().unwrap(), message.as_ptr(), message.to_vec());
        for file in [File::create(&path).await.unwrap(), File::from_std(path.reopen().unwrap())] {
            let results;
            (results, message) = file.write_all_owned(message).await;
            assert!(results.is_ok() && message.as_ptr() == at && std::fs::read(&path).unwrap() == expected);
        }
        let mut pairs = Vec::new();
        for _ in 0..4 {
            let (mut ours, peer) = ringloop::net::UnixStream::pair().unwrap();
            ours.queue(&vec![0; 1 << 20]).unwrap();
            drop(started(ours.send(message.clone())).await);
            pairs.push((ours, peer));
        }
        drop(message);
        assert_eq!(Handle::current().stats().free_buffers(), 512, "a slow peer pins the pool");
        for (_, peer) in &mut pairs {
            let mut got = vec![0; (1 << 20) + expected.len()];
            assert!(peer.read_exact(&mut got).await.is_ok() && got[1 << 20..] == expected);
        }
    });
}

#[test]
fn an_aligned_page_takes_one_page_whichever_thread_frees_it() {
    for pages in [1, 2, 3, 16] {
        let mut bufs: Vec<_> = (0..640).map(|_| AlignedBuf::zeroed(pages * 4096)).collect();
        bufs.iter_mut().enumerate().for_each(|(index, buf)| buf.fill(index as u8));
        assert!(bufs.iter().enumerate().all(|(index, buf)| buf[0] == index as u8 && buf[buf.len() - 1] == buf[0]));
        bufs.sort_by_key(|buf| buf.as_ptr());
        assert!(bufs.iter().all(|buf| buf.as_ptr().addr() % AlignedBuf::ALIGNMENT == 0));
        let touching = bufs.windows(2).filter(|pair| pair[0].as_ptr_range().end == pair[1].as_ptr()).count();
        assert!(touching > 400, "only {touching} of 640 buffers of {pages} pages have no gap after them");
        std::thread::spawn(move || drop(bufs)).join().unwrap();
        assert!(AlignedBuf::zeroed(pages * 4096).iter().all(|&byte| byte == 0));
    }
    assert_eq!([0, 1, 100_000].map(|len| AlignedBuf::zeroed(len).clone().as_ptr().addr() % 4096), [0; 3]);
}

#[test]
fn owned_reads_take_a_length() {
    run(async {
        let bytes = pattern(10_000);
        let file = File::from_std(crate::files::cold_file(&bytes));
        let (count, vec) = file.read_owned_len_at(Vec::with_capacity(5000), 10, 3).await;
        assert!(count.unwrap() == 10 && vec == bytes[3..13] && vec.capacity() == 5000);
        let (count, vec) = file.read_owned_len_at(vec, 20_000, 1).await;
        assert!(count.unwrap() == 9999 && vec == bytes[1..]);
        let (result, buf) = file.read_exact_owned_at(Buf::new(), 9000, 1000).await;
        assert!(result.is_ok() && buf == bytes[1000..]);
        let (result, page) = file.read_exact_owned_at(AlignedBuf::zeroed(4096), 4096, 8192).await;
        assert!(kind(result) == UnexpectedEof && *page == bytes[8192..]);
        assert_eq!(kind(file.read_owned_len_at(page, 4097, 0).await.0), InvalidInput);
        assert_eq!(kind(file.read_owned_len_at(vec, usize::MAX, 0).await.0), OutOfMemory);
        assert_eq!(kind(file.read_buf_at(usize::MAX, 0).await), OutOfMemory);
    });
}

async fn write_many_pieces() {
    let (path, bytes) = (tempfile::NamedTempFile::new().unwrap(), pattern(60_000));
    let file = File::create(&path).await.unwrap();
    // More than the kernel takes at once, with empty ones among them.
    let pieces: Vec<_> = bytes.chunks(25).flat_map(|piece| [piece.to_vec(), Vec::with_capacity(9)]).collect();
    let layout = |pieces: &[Vec<u8>]| pieces.iter().map(|piece| (piece.as_ptr(), piece.capacity())).collect::<Vec<_>>();
    let before = layout(&pieces);
    let (result, pieces) = file.write_all_vectored_owned_at(pieces, 0).await;
    assert!(result.is_ok() && layout(&pieces) == before && pieces.concat() == bytes);
    let slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
    file.write_all_vectored_at(&slices, 60_000).await.and(file.write_all_vectored_at(&[], 1 << 30).await).unwrap();
    assert!(std::fs::read(&path).unwrap() == bytes.repeat(2));
}

#[test]
fn vectored_writes_write_every_piece_in_few_operations() {
    run(async {
        write_many_pieces().await;
        assert!(Handle::current().stats().ring_operations() < 10);
    });
    #[cfg(feature = "testing")]
    ringloop::testing::Simulation::new()
        .seeds(0..5)
        .faults(ringloop::testing::Faults::harmless())
        .run(write_many_pieces);
}

#[test]
fn stat_says_what_std_says() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        fs::write(&file, "abc").await.and(fs::symlink(&file, &link).await).unwrap();
        let before_1970 = std::time::SystemTime::UNIX_EPOCH - millis(1500);
        std::fs::File::open(&file).unwrap().set_modified(before_1970).unwrap();
        let pairs = [
            (fs::stat(&link).await, link.metadata()),
            (fs::symlink_stat(&link).await, link.symlink_metadata()),
            (fs::stat(&folder).await, folder.path().metadata()),
            (File::open(&file).await.unwrap().stat().await, file.metadata()),
        ];
        for (ours, std) in pairs.map(|(ours, std)| (ours.unwrap(), std.unwrap())) {
            macro_rules! same {
                ($($method:ident)+) => { $(assert_eq!(ours.$method(), std.$method(), stringify!($method));)+ };
            }
            same!(len is_file is_dir is_symlink permissions mode dev ino nlink uid gid blocks blksize);
            assert_eq!((ours.modified().ok(), ours.created().ok()), (std.modified().ok(), std.created().ok()));
        }
        assert_eq!([kind(fs::stat("").await), kind(fs::stat("a\0").await)], [NotFound, InvalidInput]);
    });
}
