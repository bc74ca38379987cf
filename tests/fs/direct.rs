//! A direct read is tried without the fence, and made the sure way if the kernel refuses that.

use crate::support::*;
use ringloop::Handle;
use ringloop::fs::{AlignedBuf, File};
use std::os::unix::fs::FileExt;

/// How many entries the kernel has taken from the one ring of this process, fences included.
fn entries() -> u64 {
    let infos =
        std::fs::read_dir("/proc/self/fdinfo").unwrap().flat_map(|info| std::fs::read_to_string(info.unwrap().path()));
    let head = |info: String| info.lines().find_map(|line| line.strip_prefix("SqHead:")?.trim().parse().ok());
    infos.filter_map(head).next().unwrap()
}

/// Reads a page, checks it, and returns how many operations and entries that took.
async fn read_page(file: &File, number: usize, expected: &[u8]) -> [u64; 2] {
    let counts = || [Handle::current().stats().ring_operations(), entries()];
    let before = counts();
    let (result, page) = file.read_owned_at(AlignedBuf::with_capacity(4096), number as u64 * 4096).await;
    assert!(result.unwrap() == expected.len() && *page == *expected, "page {number}");
    [counts()[0] - before[0], counts()[1] - before[1]]
}

fn with_direct_file(len: usize, test: impl AsyncFnOnce(File, &std::fs::File)) {
    isolated_on_io_uring(|| {
        let named = tempfile::NamedTempFile::new().unwrap();
        named.as_file().write_all_at(&pattern(len), 0).and(named.as_file().sync_all()).unwrap();
        rustix::fs::fadvise(named.as_file(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
        if rustix::fs::statfs(named.path()).unwrap().f_type as u32 == libc::TMPFS_MAGIC as u32 {
            return crate::skipped("tmpfs has no device to read from");
        }
        run(async {
            if let Some(file) = crate::records::open(&named, true, false).await {
                test(file, named.as_file()).await;
            }
        });
    });
}

#[test]
fn a_clean_page_takes_one_entry_and_a_dirty_one_is_read_again_behind_a_fence() {
    with_direct_file(8192, async |file, by_std| {
        let clean = &pattern(4096);
        if read_page(&file, 0, clean).await[0] == 2 {
            return crate::skipped("this device refuses reads that may not wait");
        }
        assert_eq!(read_page(&file, 0, clean).await, [1, 1]);

        by_std.write_all_at(&[7; 4096], 4096).unwrap();
        assert_eq!(read_page(&file, 1, &[7; 4096]).await, [2, 3]);
        assert_eq!(read_page(&file, 0, clean).await, [1, 2], "the next might be refused too");
        while read_page(&file, 0, clean).await != [1, 1] {}
    });
}

#[test]
fn a_short_last_page_is_the_end_wherever_it_stops() {
    with_direct_file(8192, async |file, by_std| {
        for tail in [1024, 100, 0] {
            by_std.set_len(4096 + tail as u64).and(by_std.sync_all()).unwrap();
            for _ in 0..40 {
                read_page(&file, 1, &pattern(8192)[4096..][..tail]).await;
            }
        }
    });
}
