//! Tasks' names, and what debug mode knows of them. They are kept in a table by the address of the task's cell, so
//! that a task with none pays nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::Location;

/// Where user code asked for a task or a callback.
pub(super) type Origin = &'static Location<'static>;

#[derive(Clone, Default)]
pub(super) struct Notes {
    pub(super) name: Option<String>,
    pub(super) location: Option<Origin>,
    pub(super) waiting_for: Option<&'static str>,
}

thread_local! {
    static NOTES: RefCell<BTreeMap<usize, Notes>> = const { RefCell::new(BTreeMap::new()) };
}

pub(super) fn get(address: usize) -> Notes {
    NOTES.try_with(|notes| notes.borrow().get(&address).cloned()).ok().flatten().unwrap_or_default()
}

pub(super) fn edit(address: usize, change: impl FnOnce(&mut Notes)) {
    _ = NOTES.try_with(|notes| change(notes.borrow_mut().entry(address).or_default()));
}

/// Called when the cell at `address`, which has notes, is freed.
#[cold]
pub(super) fn forget(address: usize) {
    _ = NOTES.try_with(|notes| notes.borrow_mut().remove(&address));
}

/// The subject of a sentence about the task at `address`.
#[cold]
pub(super) fn describe(address: usize) -> String {
    let Notes { name, location, .. } = get(address);
    let who = name.map_or_else(|| "a task".to_owned(), |name| format!("task {name:?}"));
    location.map_or_else(|| who.clone(), |location| format!("{who}, spawned at {location},"))
}
