//! Pools of registered blocks.

use crate::support::*;
use ringloop::fs::{AlignedBuf, BufferPool, File};
use ringloop::{Backend, Handle, IoLoop, spawn};
use std::io::ErrorKind::{InvalidInput, OutOfMemory};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// Writes `block` to a new file and reads it back, with and without `O_DIRECT`, and returns it.
async fn round_trip(mut block: AlignedBuf) -> AlignedBuf {
    let (bytes, address) = (pattern(block.len()), block.as_ptr());
    for direct in [false, true] {
        let named = tempfile::NamedTempFile::new().unwrap();
        let Some(file) = crate::records::open(&named, direct, false).await else { continue };
        block.copy_from_slice(&bytes);
        let (at_position, at_offset, read);
        (at_position, block) = file.write_all_owned(block).await;
        (at_offset, block) = file.write_all_owned_at(block, bytes.len() as u64).await;
        at_position.and(at_offset).and(file.sync_data().await).unwrap();
        rustix::fs::fadvise(named.as_file(), 0, None, rustix::fs::Advice::DontNeed).unwrap();
        block.fill(0);
        (read, block) = file.read_owned_at(block, bytes.len() as u64).await;
        assert!(read.unwrap() == bytes.len() && *block == bytes && std::fs::read(&named).unwrap() == bytes.repeat(2));
    }
    assert_eq!(block.as_ptr(), address);
    block
}

/// Gives the process fresh pages in place of the block's, so that only a registration still has the old ones.
fn swap_pages(block: &mut AlignedBuf) {
    // SAFETY: the block is whole pages of private memory, which merely turn to zeroes.
    assert_eq!(unsafe { libc::madvise(block.as_mut_ptr().cast(), block.len(), libc::MADV_DONTNEED) }, 0);
}

#[test]
fn owned_reads_and_writes_use_the_registration_without_being_told() {
    isolated_on_io_uring(|| {
        run(async {
            let pools = [(); 3].map(|()| BufferPool::new(2, 65_536).unwrap());
            assert!(pools.iter().all(BufferPool::is_registered));
            for (pool, direct) in pools.iter().zip([false, true, true]) {
                let named = tempfile::NamedTempFile::new().unwrap();
                let Some(file) = crate::records::open(&named, direct, false).await else { continue };
                let (_first, mut block) = (pool.take().await, pool.take().await);
                block.fill(1);
                swap_pages(&mut block);
                let (written, block) = file.write_all_owned_at(block, 0).await;
                assert!(written.is_ok() && std::fs::read(&named).unwrap() == [1; 65_536], "it wrote the new pages");
                if direct {
                    named.as_file().write_all_at(&[2; 65_536], 0).unwrap();
                    let (read, block) = file.read_owned_at(block, 0).await;
                    assert!(read.unwrap() == 65_536 && *block == [0; 65_536], "it read into the new pages");
                }
            }
        });
    });
}

#[test]
fn blocks_are_apart_aligned_and_zeroed_for_each_use() {
    run(async {
        let pool = BufferPool::new(3, 5000).unwrap();
        for _ in 0..2 {
            let mut blocks: Vec<_> = std::iter::from_fn(|| pool.try_take()).collect();
            assert!(blocks.len() == 3 && blocks.iter().all(|block| **block == [0; 5000] && block.capacity() == 5000));
            assert!(blocks.iter().all(|block| block.as_ptr().addr() % AlignedBuf::ALIGNMENT == 0));
            blocks.iter_mut().zip(1..).for_each(|(block, number)| block.fill(number));
            assert!(blocks.iter().zip(1..).all(|(block, number)| **block == [number; 5000]));
            drop(blocks[0].clone());
            assert!(pool.try_take().is_none(), "a clone is not the pool's");
        }
    });
}

#[test]
fn blocks_work_where_they_are_not_registered_and_outlive_their_pool_and_loop() {
    let outside = BufferPool::new(1, 8192).unwrap();
    let (pool, block) = run(async {
        let pool = BufferPool::new(2, 8192).unwrap();
        let block = round_trip(pool.take().await).await;
        let lent = std::thread::spawn(|| run(round_trip(block)));
        let orphan = BufferPool::new(1, 8192).unwrap().take().await;
        let _in_its_slot = BufferPool::new(1, 8192).unwrap();
        round_trip(orphan).await;
        round_trip(outside.take().await).await;
        (pool, lent.join().unwrap())
    });
    assert!(!pool.is_registered() && !outside.is_registered());
    run(async { drop((round_trip(block).await, round_trip(pool.take().await).await)) });
    assert_eq!([(); 3].map(|()| pool.try_take()).map(|block| block.is_some()), [true, true, false]);

    let unregistered = async || {
        let pool = BufferPool::new(1, 8192).unwrap();
        assert!(!pool.is_registered());
        round_trip(pool.take().await).await;
    };
    run_with(IoLoop::builder().backend(Backend::Emulated), unregistered());
    #[cfg(feature = "testing")]
    ringloop::testing::Simulation::new().seeds(0..3).run(unregistered);
}

#[test]
fn a_transfer_that_has_yet_to_be_submitted_survives_its_pool() {
    run(async {
        let (named, pool) = (tempfile::NamedTempFile::new().unwrap(), BufferPool::new(1, 4096).unwrap());
        let (file, mut block) = (File::create(&named).await.unwrap(), pool.take().await);
        block.fill(1);
        let write = started(file.write_all_owned_at(block, 0)).await;
        drop(pool);
        let _next = BufferPool::new(1, 4096).unwrap();
        write.await.0.unwrap();
        assert_eq!(std::fs::read(&named).unwrap(), [1; 4096]);
    });
}

#[test]
fn waiters_are_served_in_order_from_any_thread_and_a_dropped_one_passes_its_turn_on() {
    run(async {
        let (pool, log) = (Rc::new(BufferPool::new(1, 4096).unwrap()), Log::new());
        let (block, first) = (pool.take().await, started(pool.take()).await);
        let wait = |number| {
            let (pool, log) = (pool.clone(), log.clone());
            spawn(async move {
                let block = pool.take().await;
                log.push(number);
                ringloop::task::spawn_blocking(|| drop(block)).await.unwrap();
            })
        };
        let waiters: Vec<_> = (0..5).map(wait).collect();
        turns(2).await;
        drop(block);
        assert!(pool.try_take().is_none(), "it overtook a waiter");
        drop(first);
        ringloop::future::try_gather(waiters).await.unwrap();
        assert!(log.take() == [0, 1, 2, 3, 4] && pool.try_take().is_some());
    });
}

#[test]
fn a_dropped_read_gives_its_block_back_once_the_kernel_has() {
    run(async {
        let (pool, file) = (BufferPool::new(1, 4096).unwrap(), File::from_std(crate::files::cold_file(&pattern(8192))));
        drop(started(file.write_all_owned_at(pool.take().await, 0)).await);
        assert!(pool.try_take().is_none());
        _ = poll_once(file.read_owned_at(pool.take().await, 4096)).await;
        assert!(*pool.take().await == [0; 4096]);
        assert_eq!(Handle::current().stats().operations_in_flight(), 0);
    });
}

#[test]
fn bad_sizes_are_refused() {
    run(async {
        for (count, len) in [(0, 4096), (1, 0), (1, (1 << 30) + 1), (1, usize::MAX)] {
            assert_eq!(kind(BufferPool::new(count, len)), InvalidInput, "{count} of {len}");
        }
        for (count, len) in [(usize::MAX, 1), (1 << 40, 4096), (1 << 20, 1 << 30)] {
            assert_eq!(kind(BufferPool::new(count, len)), OutOfMemory, "{count} of {len}");
        }
    });
}

#[test]
fn pools_that_come_and_go_leak_no_slot() {
    isolated_on_io_uring(|| {
        run(async {
            for round in 0..1100 {
                let pool = BufferPool::new(1, 4096).unwrap();
                assert!(pool.is_registered(), "round {round}");
            }
        });
    });
}

#[test]
fn too_little_locked_memory_leaves_a_pool_unregistered_and_a_dropped_one_gives_its_share_back() {
    const POOL: usize = 2 << 20;
    isolated_on_io_uring(|| {
        if set_limit(libc::RLIMIT_MEMLOCK, 4 * POOL as u64) < 4 * POOL as u64 {
            return crate::skipped("it needs 8 MiB of locked memory");
        }
        // SAFETY: the call takes no pointers, and this process runs no other test. Root has no such limit.
        assert!(!rustix::process::geteuid().is_root() || unsafe { libc::setuid(65_533) } == 0);
        let registered = async || {
            loop {
                // An older kernel lets go of the last one a little later.
                match BufferPool::new(POOL / 4096, 4096).unwrap() {
                    pool if pool.is_registered() => break pool,
                    _ => ringloop::time::sleep(millis(10)).await,
                }
            }
        };
        let mut outliving = Vec::new();
        for _ in 0..5 {
            outliving.push(run(async {
                let too_large = BufferPool::new(5 * POOL / 4096, 4096).unwrap();
                assert!(!too_large.is_registered());
                round_trip(too_large.take().await).await;
                let block = registered().await.take().await;
                (block, registered().await)
            }));
        }
    });
}
