//! What a power cut keeps and loses, and the classic mistakes that it catches.

use crate::support::*;
use ringloop::fs::{self, File};
use ringloop::testing::{Faults, OpKind, Simulation, power_cut, seed};
use ringloop::{spawn, time::sleep};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

type Change = std::pin::Pin<Box<dyn Future<Output = io::Result<()>>>>;

/// What `look` finds in a new folder after `act` and a power cut, over many seeds.
fn outcomes<T: Ord>(faults: Faults, act: impl AsyncFn(&Path), look: impl Fn(&Path) -> T) -> BTreeSet<T> {
    let mut found = BTreeSet::new();
    with_deadline(|| {
        Simulation::new().seeds(0..150).faults(faults).run(async || {
            let folder = tempfile::tempdir().unwrap();
            act(folder.path()).await;
            power_cut().await;
            found.insert(look(folder.path()));
        });
    });
    found
}

/// The trees that can be left, each as its sorted entries: `folder/`, or `file=contents`.
fn trees(act: impl AsyncFn(&Path)) -> Vec<String> {
    fn list(folder: &Path, prefix: &str) -> Vec<String> {
        let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap).flat_map(|entry| {
            let name = format!("{prefix}{}", entry.file_name().display());
            match std::fs::read_to_string(entry.path()) {
                Ok(contents) => vec![format!("{name}={contents}")],
                Err(_) => [vec![format!("{name}/")], list(&entry.path(), &format!("{name}/"))].concat(),
            }
        });
        entries.collect::<BTreeSet<_>>().into_iter().collect()
    }
    outcomes(Faults::new(), act, |folder| list(folder, "").join(" ")).into_iter().collect()
}

async fn sync(path: impl AsRef<Path>) {
    File::open(path).await.unwrap().sync_all().await.unwrap();
}

/// A file that was on the disk before the test began.
async fn existing(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> File {
    std::fs::write(&path, contents).unwrap();
    File::options().read(true).write(true).open(path).await.unwrap()
}

#[test]
fn any_of_an_unsynced_writes_sectors_may_survive() {
    let overwrite = async |folder: &Path| {
        existing(folder.join("f"), [b'o'; 2000]).await.write_all_at(&[b'n'; 1000], 300).await.unwrap();
    };
    let with_sectors = |bits: usize| {
        let is_new = |at: usize| (300..1300).contains(&at) && bits & 1 << (at / 512) != 0;
        (0..2000).map(|at| if is_new(at) { b'n' } else { b'o' }).collect::<Vec<_>>()
    };
    let found = outcomes(Faults::new(), overwrite, |folder| std::fs::read(folder.join("f")).unwrap());
    assert!(found == (0..8).map(with_sectors).collect());
}

#[test]
fn writes_to_one_sector_survive_in_order_and_the_length_apart_from_them() {
    let found = trees(async |folder| {
        std::fs::write(folder.join("f"), "").unwrap();
        let file = File::options().append(true).open(folder.join("f")).await.unwrap();
        file.write_all(b"a").await.unwrap();
        file.sync_data().await.unwrap();
        file.write_all(b"b").await.unwrap();
        file.write_all(b"c").await.unwrap();
    });
    assert_eq!(found, ["f=a", "f=a\0", "f=a\0\0", "f=ab", "f=ab\0", "f=abc"]);
}

#[test]
fn a_later_write_can_survive_an_earlier_one_to_another_sector() {
    let write_both = async |folder: &Path| {
        let file = existing(folder.join("f"), [b'o'; 513]).await;
        file.write_all_at(b"a", 0).await.and(file.write_all_at(b"b", 512).await).unwrap();
    };
    let ends = |folder: &Path| std::fs::read(folder.join("f")).map(|bytes| [bytes[0], bytes[512]]).unwrap();
    assert_eq!(Vec::from_iter(outcomes(Faults::new(), write_both, ends)), [*b"ab", *b"ao", *b"ob", *b"oo"]);
}

/// Group commit goes wrong if it counts what is written by the time that the sync returns.
#[test]
fn a_sync_covers_only_what_was_done_before_it_began() {
    let slow = || Faults::new().latency(OpKind::Sync, millis(10)..millis(10));
    for syncs_again in [false, true] {
        let during = async |synced: &File, late: &dyn Fn() -> Change| {
            let (first, changed) =
                ringloop::join!(synced.sync_all(), async { (sleep(millis(9)).await, late().await).1 });
            first.and(changed).and(if syncs_again { synced.sync_all().await } else { Ok(()) }).unwrap();
        };
        let write = async |folder: &Path| {
            let file = Rc::new(existing(folder.join("f"), "-").await);
            let late = || -> Change {
                let file = file.clone();
                Box::pin(async move { file.write_all_at(b"x", 0).await })
            };
            during(&file, &late).await;
        };
        let written = outcomes(slow(), write, |folder| std::fs::read(folder.join("f")).unwrap() == b"x");
        let create = async |folder: &Path| {
            during(&File::open(folder).await.unwrap(), &|| Box::pin(fs::create_dir(folder.join("new")))).await;
        };
        let created = outcomes(slow(), create, |folder| folder.join("new").exists());
        assert_eq!([written, created], [(); 2].map(|()| BTreeSet::from([syncs_again, true])));
    }
}

/// A log whose records have a length and no checksum takes holes and torn records for whole ones.
#[test]
fn a_log_needs_its_checksums() {
    let record = pattern(3000);
    let append = async |folder: &Path| existing(folder.join("f"), "").await.write_all(&record).await.unwrap();
    for has_checksum in [false, true] {
        let recovers_garbage = |folder: &Path| {
            let found = std::fs::read(folder.join("f")).unwrap();
            let is_trusted =
                found.len() == 3000 && (!has_checksum || crc32fast::hash(&found) == crc32fast::hash(&record));
            is_trusted && found != record
        };
        assert_eq!(outcomes(Faults::new(), append, recovers_garbage).contains(&true), !has_checksum);
    }
}

#[test]
fn writes_at_a_shared_position_and_with_o_dsync_are_followed_too() {
    let adopted = trees(async |folder| {
        File::from_std(std::fs::File::create(folder.join("f")).unwrap()).write_all(b"new").await.unwrap();
    });
    assert_eq!(adopted, ["f=", "f=\0\0\0", "f=new"]);
    let synchronous = trees(async |folder| {
        std::fs::write(folder.join("f"), "longer").unwrap();
        let mut options = File::options();
        let file = options.write(true).truncate(true).custom_flags(libc::O_DSYNC).open(folder.join("f")).await.unwrap();
        file.write_all(b"new").await.unwrap();
    });
    assert_eq!(synchronous, ["f=new"]);
}

#[test]
fn a_change_of_length_may_be_undone_and_rewriting_a_file_may_leave_it_empty() {
    let cut = trees(async |folder| existing(folder.join("f"), "older").await.set_len(3).await.unwrap());
    assert_eq!(cut, ["f=old", "f=older"]);
    let rewritten = trees(async |folder| {
        drop(existing(folder.join("f"), "older").await);
        fs::write(folder.join("f"), "new").await.unwrap();
    });
    assert_eq!(rewritten, ["f=", "f=\0\0\0", "f=new", "f=newer", "f=older"]);
}

#[test]
fn a_name_may_be_undone_until_its_folder_is_synced() {
    let check = |change: &dyn Fn(&Path) -> Change, after: &str| {
        for syncs in [false, true] {
            let found = trees(async |folder| {
                ["a", "b"].into_iter().for_each(|name| std::fs::write(folder.join(name), name).unwrap());
                change(folder).await.unwrap();
                if syncs {
                    sync(folder).await;
                }
            });
            let expected = BTreeSet::from([after, if syncs { after } else { "a=a b=b" }]);
            assert_eq!(found, Vec::from_iter(expected));
        }
    };
    check(&|folder| Box::pin(fs::rename(folder.join("a"), folder.join("c"))), "b=b c=a");
    check(&|folder| Box::pin(fs::rename(folder.join("a"), folder.join("b"))), "b=a");
    check(&|folder| Box::pin(fs::remove_file(folder.join("a"))), "b=b");
    check(&|folder| Box::pin(fs::hard_link(folder.join("a"), folder.join("c"))), "a=a b=b c=a");
    check(&|folder| Box::pin(fs::symlink("b", folder.join("c"))), "a=a b=b c=b");
    check(&|folder| Box::pin(fs::create_dir(folder.join("c"))), "a=a b=b c/");
    check(&|folder| Box::pin(fs::write(folder.join("c"), "")), "a=a b=b c=");
}

#[test]
fn the_calls_that_run_as_jobs_are_followed_too() {
    assert_eq!(trees(async |folder| fs::create_dir_all(folder.join("a/b")).await.unwrap()), ["", "a/", "a/ a/b/"]);
    let removed = trees(async |folder| {
        std::fs::create_dir(folder.join("a")).unwrap();
        std::fs::write(folder.join("a/f"), "old").unwrap();
        fs::remove_dir_all(folder.join("a")).await.unwrap();
    });
    assert_eq!(removed, ["", "a/", "a/ a/f=old"]);
    let copied = trees(async |folder| {
        std::fs::write(folder.join("a"), "old").unwrap();
        fs::copy(folder.join("a"), folder.join("b")).await.unwrap();
    });
    assert_eq!(copied, ["a=old", "a=old b=", "a=old b=\0\0\0", "a=old b=old"]);
}

#[test]
fn unsynced_writes_follow_their_file_through_renames_and_removals() {
    let moved = trees(async |folder| {
        std::fs::create_dir(folder.join("a")).unwrap();
        existing(folder.join("a/f"), "old").await.write_all(b"new").await.unwrap();
        fs::rename(folder.join("a"), folder.join("b")).await.unwrap();
    });
    assert_eq!(moved, ["a/ a/f=new", "a/ a/f=old", "b/ b/f=new", "b/ b/f=old"]);
    let removed = trees(async |folder| {
        existing(folder.join("f"), "old").await.write_all(b"new").await.unwrap();
        fs::remove_file(folder.join("f")).await.unwrap();
    });
    assert_eq!(removed, ["", "f=new", "f=old"]);
}

#[test]
fn a_file_that_std_renames_between_a_sync_and_a_write_is_still_followed() {
    let act = async |folder: &Path| {
        let file = existing(folder.join("old"), "").await;
        file.write_all_at(b"1", 0).await.unwrap();
        file.sync_data().await.unwrap();
        std::fs::rename(folder.join("old"), folder.join("new")).unwrap();
        file.write_all_at(b"2", 0).await.unwrap();
    };
    let found = outcomes(Faults::new(), act, |folder| std::fs::read(folder.join("new")).unwrap());
    assert_eq!(found, [b"1".to_vec(), b"2".to_vec()].into());
}

#[test]
fn what_was_not_written_through_ringloop_is_left_alone() {
    let found = trees(async |folder| {
        fs::create_dir(folder.join("a")).await.unwrap();
        std::fs::write(folder.join("a/theirs"), "kept").unwrap();
        existing(folder.join("f"), "old").await.write_all(b"new").await.unwrap();
        std::fs::write(folder.join("f"), "own").unwrap();
    });
    assert_eq!(found, ["a/ a/theirs=kept f=own"]);
}

#[test]
fn a_failed_sync_may_keep_or_lose_its_writes_even_if_the_next_one_succeeds() {
    let retry = async |folder: &Path| {
        let file = existing(folder.join("f"), "old old").await;
        file.write_all_at(b"one", 0).await.unwrap();
        file.sync_data().await.unwrap_err();
        let reopened = File::options().write(true).open(folder.join("f")).await.unwrap();
        reopened.write_all_at(b"two", 4).await.unwrap();
        reopened.sync_data().await.unwrap();
        assert_eq!(fs::read(folder.join("f")).await.unwrap(), b"one two");
    };
    let faults = Faults::new().fail(OpKind::Sync, libc::EIO, 1.0).only_nth(1);
    let found = outcomes(faults, retry, |folder| std::fs::read_to_string(folder.join("f")).unwrap());
    assert_eq!(Vec::from_iter(found), ["old two", "one two"]);
}

#[test]
fn open_files_and_operations_under_way_fail_and_new_files_work() {
    let slow = Faults::new().latency(OpKind::Path, millis(10)..millis(20));
    Simulation::new().seeds(0..5).faults(slow).run(async || {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        for _ in 0..3 {
            let file = existing(&path, "old").await;
            let removal = spawn(fs::remove_file(path.clone()));
            sleep(millis(5)).await;
            power_cut().await;
            assert!(removal.await.unwrap().is_err());
            assert_eq!(kind(file.write_all(b"new").await), ErrorKind::StaleNetworkFileHandle);
            assert_eq!(kind(file.read_at(&mut [0], 0).await), ErrorKind::StaleNetworkFileHandle);
            assert_eq!(kind(file.sync_all().await), ErrorKind::StaleNetworkFileHandle);
            drop(file);
            let adopted = File::from_std(std::fs::File::open(&path).unwrap());
            assert_eq!(adopted.read_at(&mut [0; 9], 0).await.unwrap(), 3);
            assert_eq!(fs::read(&path).await.unwrap(), b"old");
        }
    });
    assert!(panic_message(|| run(power_cut())).contains("needs a `Simulation`"));
}

#[test]
fn what_a_cancelled_program_had_left_to_write_at_the_cut_is_no_failure() {
    Simulation::new().seeds(0..40).run(async || {
        let folder = tempfile::tempdir().unwrap();
        let mut log = fs::BufWriter::new(existing(folder.path().join("f"), "").await);
        let program = spawn(async move { while log.write_all(b"x").await.and(log.sync_data().await).is_ok() {} });
        turns(seed() as usize % 10).await;
        program.cancel();
        power_cut().await;
        sleep(millis(1)).await;
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    None,
    NoSyncBeforeTheAnswer,
    RenameBeforeTheSync,
    NoSyncOfTheFolder,
}

/// Appends numbers to a log, which it replaces now and then with one that has only the latest.
async fn count_in(folder: &Path, mistake: Mistake, promised: &Cell<u8>) -> io::Result<()> {
    let (path, draft) = (folder.join("log"), folder.join("draft"));
    let mut log = File::options().append(true).open(&path).await?;
    for number in 1..=12 {
        log.write_all(&[number]).await?;
        if mistake != Mistake::NoSyncBeforeTheAnswer {
            log.sync_data().await?;
        }
        promised.set(number);
        if number % 3 == 0 {
            log = File::create(&draft).await?;
            log.write_all(&[number]).await?;
            if mistake == Mistake::RenameBeforeTheSync {
                fs::rename(&draft, &path).await?;
                log.sync_data().await?;
            } else {
                log.sync_data().await?;
                fs::rename(&draft, &path).await?;
            }
            if mistake != Mistake::NoSyncOfTheFolder {
                File::open(folder).await?.sync_all().await?;
            }
        }
    }
    Ok(())
}

fn cut_while_counting(mistake: Mistake) {
    Simulation::new().seeds(0..200).run(async || {
        let (folder, promised) = (tempfile::tempdir().unwrap(), Rc::new(Cell::new(0)));
        std::fs::write(folder.path().join("log"), [0]).unwrap();
        let (path, shared) = (folder.path().to_owned(), promised.clone());
        let program = spawn(async move { count_in(&path, mistake, &shared).await.unwrap() });
        turns(seed() as usize % 70).await;
        program.cancel();
        power_cut().await;
        let latest = fs::read(folder.path().join("log")).await.unwrap().into_iter().max();
        assert!(latest >= Some(promised.get()), "a promise was broken");
    });
}

#[test]
fn a_careful_log_survives_and_each_classic_mistake_is_caught() {
    with_deadline(|| {
        cut_while_counting(Mistake::None);
        for mistake in [Mistake::NoSyncBeforeTheAnswer, Mistake::RenameBeforeTheSync, Mistake::NoSyncOfTheFolder] {
            assert!(panic_message(|| cut_while_counting(mistake)).contains("a promise was broken"));
        }
    });
}
