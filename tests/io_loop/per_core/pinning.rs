//! What a pinned loop starts may use every core.

use crate::support::*;
use ringloop::per_core::PerCore;
use ringloop::{Builder, IoLoop};
use std::collections::BTreeSet;
use std::{fs, io};

type Cores = BTreeSet<usize>;

fn cores_in(status: &str) -> Cores {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let ranges = list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect()
}

fn own_cores() -> Cores {
    cores_in(&fs::read_to_string("/proc/thread-self/status").unwrap())
}

/// Checks the cores that `start` finds, and that the loop keeps its own.
fn assert_all_cores(settings: Builder, start: impl AsyncFn() -> io::Result<Vec<Cores>> + Sync) {
    let all = own_cores();
    let check = async |_| {
        let (pinned, found) = (own_cores(), start().await?);
        assert!(!found.is_empty() && found.iter().all(|cores| *cores == all), "{found:?}, of {all:?}");
        assert!(own_cores() == pinned && pinned.len() == 1);
        io::Result::Ok(())
    };
    with_deadline(|| PerCore::new(1).pin(true).builder(settings).run(check)).unwrap();
    assert_eq!(own_cores(), all);
}

#[test]
fn children_and_blocking_threads_may_use_every_core() {
    assert_all_cores(IoLoop::builder(), async || {
        let child = ringloop::process::Command::new("cat").arg("/proc/self/status").output().await?;
        Ok(vec![cores_in(&String::from_utf8_lossy(&child.stdout)), ringloop::task::spawn_blocking(own_cores).await?])
    });
}

#[test]
fn the_workers_for_files_and_the_watchdog_may_use_the_other_cores() {
    isolated(|| {
        assert_all_cores(IoLoop::builder().on_stall(DEADLINE, |_| {}), async || {
            let folder = tempfile::tempdir()?;
            ringloop::fs::File::create(folder.path().join("file")).await?.sync_all().await?;
            let threads = fs::read_dir("/proc/self/task")?.flatten();
            let statuses = threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
            let names = ["\tiou-wrk", "\tringloop-io", "\tringloop-watch"];
            let helpers = statuses.filter(|status| names.iter().any(|name| status.contains(name)));
            Ok(helpers.map(|status| &cores_in(&status) | &own_cores()).collect())
        })
    });
}

#[cfg(feature = "tokio-runtime")]
#[test]
fn tokios_blocking_threads_may_use_every_core() {
    let on_tokios_thread = async || Ok(vec![tokio::task::spawn_blocking(own_cores).await?]);
    assert_all_cores(IoLoop::builder().tokio_runtime(true), on_tokios_thread);
}
