//! The right code passes, each planted bug is found, and a seed repeats.

use super::cluster::{PLANTED, no_acknowledged_entry_is_lost_or_changed, simulation};
use super::replica::Bug;
use crate::support::*;
use ringloop::testing::history;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::{env, fs};

#[test]
fn the_right_code_passes() {
    let seeds = env::var("REPLICATED_LOG_SEEDS").map_or(20, |count| count.trim().parse().expect("a number of seeds"));
    for first in (0..seeds).step_by(20) {
        with_deadline(|| {
            simulation().seeds(first..seeds.min(first + 20)).run(no_acknowledged_entry_is_lost_or_changed)
        });
    }
}

fn is_found(bug: Bug) {
    PLANTED.set(Some(bug));
    let fails = |seed: &u64| {
        let run = || simulation().seeds(*seed..seed + 1).run(no_acknowledged_entry_is_lost_or_changed);
        let failure = with_deadline(|| catch_unwind(AssertUnwindSafe(run))).err();
        failure.is_some_and(|failure| failure.downcast_ref::<String>().unwrap().contains("is lost or changed"))
    };
    let seed = (0..1000).find(fails).unwrap_or_else(|| panic!("{bug:?} was not found in 1,000 seeds"));
    println!("{bug:?} was found by seed {seed}");
}

#[test]
fn an_answer_before_the_sync_is_found() {
    is_found(Bug::AnswerBeforeSync);
}

#[test]
fn a_folder_that_is_not_synced_is_found() {
    is_found(Bug::FolderNotSynced);
}

#[test]
fn a_frame_taken_from_one_read_is_found() {
    is_found(Bug::FrameFromOneRead);
}

#[test]
fn a_checksum_that_is_ignored_is_found() {
    is_found(Bug::ChecksumIgnored);
}

#[test]
fn an_answer_for_an_entry_that_was_replaced_is_found() {
    is_found(Bug::TermIgnored);
}

#[test]
fn a_seed_gives_one_history_in_20_runs_and_in_a_new_process() {
    const COPY_TO: &str = "REPLICATED_LOG_HISTORY";
    let history_of = |seed: u64| {
        let mut text = String::new();
        let test = async || {
            no_acknowledged_entry_is_lost_or_changed().await;
            text = history();
        };
        with_deadline(|| simulation().seeds(seed..seed + 1).keep_history(true).run(test));
        text
    };
    let first = history_of(0);
    if let Some(path) = env::var_os(COPY_TO) {
        return fs::write(path, first).unwrap();
    }
    assert!(first.lines().count() > 500 && first != history_of(1));
    assert!((1..20).all(|_| history_of(0) == first));

    let (copy, name) = (tempfile::NamedTempFile::new().unwrap(), std::thread::current().name().unwrap().to_owned());
    let mut this_test = Command::new(env::current_exe().unwrap());
    assert!(this_test.args([&name, "--exact"]).env(COPY_TO, copy.path()).output().unwrap().status.success());
    assert!(fs::read_to_string(copy).unwrap() == first);
}
