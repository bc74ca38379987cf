//! The shape of the loop's own code.

use std::collections::BTreeMap;

#[test]
fn the_files_of_the_loop_do_not_import_each_other_in_a_circle() {
    static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/io_loop");
    let list = SOURCES.get_file("mod.rs").unwrap().contents_utf8().unwrap();
    let names =
        list.lines().filter_map(|line| line.trim_start_matches("pub(crate) ").strip_prefix("mod ")?.strip_suffix(';'));
    let rank: BTreeMap<_, _> = names.zip(0..).collect();
    assert_eq!(rank.len(), SOURCES.files().count() - 1);

    for (name, own_rank) in &rank {
        let text = SOURCES.get_file(format!("{name}.rs")).unwrap().contents_utf8().unwrap();
        assert!(!text.contains("use crate::io_loop"), "{name}.rs must import from `super`");
        for import in text.lines().filter_map(|line| line.strip_prefix("use super::")) {
            let files =
                import.split("::").next().unwrap().split(',').map(|file| file.trim_matches([' ', '{', '}', ';']));
            // What loom replaces comes from the parent itself.
            for file in files.filter(|file| !["Mutex", "MutexGuard", "AtomicU8"].contains(file)) {
                assert!(
                    rank.get(file).is_some_and(|rank| rank < own_rank),
                    "{name}.rs imports {file}, which mod.rs does not list before it"
                );
            }
        }
    }
}

#[test]
fn the_handles_that_programs_hold_many_of_stay_small() {
    assert_eq!(size_of::<Option<ringloop::Task<String>>>(), 8);
    assert_eq!(size_of::<Option<ringloop::Handle>>(), 8);
    assert_eq!(size_of::<Option<ringloop::Remote>>(), 8);
    assert_eq!(size_of::<Option<ringloop::task::CancelHandle>>(), 8);
    assert_eq!(size_of::<ringloop::time::Sleep>(), 40);
    assert_eq!(size_of::<ringloop::Buf>(), 40);
}
