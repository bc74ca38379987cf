//! What a simulation has done to real files that a real disk might not hold yet.
//!
//! The files always show every change, as the page cache does. This keeps what it takes to undo those that no sync
//! has covered. It holds no descriptor, so a test that never cuts the power sees no difference.

mod edits;
mod files;
mod folder;
mod names;

pub(super) use folder::{RunFolder, shield};

use crate::fallback::seam::{file_type, link_to, metadata_of, set_stamp, stamp, status_flags};
use crate::ring::Effect;
use crate::sys::util::Random;
use files::{LIMIT, Snapshot, start_of_write};
use names::Tree;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

pub(super) struct Disk {
    random: Random,
    tree: Tree,
    power_cuts: u32,
    /// A host's. The test has none.
    folder: Option<PathBuf>,
    capacity: Option<u64>,
    /// What the folder holds, while nothing but writes has changed it.
    used: Option<u64>,
}

/// A moment in the order of a disk's calls.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark(u64);

/// What is known of a call besides its effect.
pub(super) struct Known {
    /// Its result is a count or a descriptor, and does not only tell success from failure.
    pub(super) is_exact: bool,
    /// Those of a write whose result is exact.
    pub(super) bytes: Option<Vec<u8>>,
    /// A sync covers what was done before it began.
    pub(super) covers: Option<Mark>,
}

/// The open file that a call acts on.
fn descriptor_of(effect: &Effect) -> Option<RawFd> {
    match *effect {
        Effect::InspectFile(fd) | Effect::Read(fd) | Effect::Sync(fd) => Some(fd),
        Effect::Write { fd, .. } | Effect::SetLen { fd, .. } => Some(fd),
        _ => None,
    }
}

/// The standard streams are the test harness's, even if they lead to files.
fn is_test_file(fd: RawFd) -> bool {
    fd > libc::STDERR_FILENO && matches!(file_type(fd), libc::S_IFREG | libc::S_IFDIR)
}

pub(super) fn is_on_disk(effect: &Effect) -> bool {
    !matches!(effect, Effect::Close) && descriptor_of(effect).is_none_or(is_test_file)
}

fn len_of(fd: RawFd) -> u64 {
    metadata_of(fd).map_or(0, |metadata| metadata.len())
}

fn start_of(fd: RawFd, offset: Option<u64>) -> u64 {
    start_of_write(fd, offset, status_flags(fd), len_of(fd))
}

/// The paths that a call acts on.
pub(super) fn paths_of(effect: &Effect) -> Vec<PathBuf> {
    let absolute = |path: &PathBuf| std::path::absolute(path).ok();
    match effect {
        Effect::Inspect(path) | Effect::Open { path, .. } | Effect::Create(path) | Effect::Remove(path) => {
            absolute(path).into_iter().collect()
        }
        Effect::Link { from, to } | Effect::Rename { from, to } | Effect::Copy { from, to } => {
            [from, to].into_iter().filter_map(absolute).collect()
        }
        _ => descriptor_of(effect).and_then(|fd| link_to(fd).read_link().ok()).into_iter().collect(),
    }
}

/// A call, for the history. A path is given from the host's `folder`, or else by its last part, as the rest varies.
pub(super) fn describe(effect: &Effect, folder: Option<&Path>) -> String {
    let name = |path: PathBuf| match folder.and_then(|folder| path.strip_prefix(folder).ok()) {
        Some(inside) => format!("./{}", inside.display()),
        None => path.file_name().unwrap_or_default().display().to_string(),
    };
    let names = paths_of(effect).into_iter().map(name).collect::<Vec<_>>().join(" to ");
    match *effect {
        Effect::Inspect(_) | Effect::InspectFile(_) => format!("examine {names}"),
        Effect::Read(_) => format!("read {names}"),
        Effect::Open { .. } => format!("open {names}"),
        Effect::Write { fd, offset, len } => format!("write {len} bytes to {names} at {}", start_of(fd, offset)),
        Effect::SetLen { len, .. } => format!("set the length of {names} to {len}"),
        Effect::Sync(_) => format!("sync {names}"),
        Effect::Create(_) => format!("create {names}"),
        Effect::Link { .. } => format!("link {names}"),
        Effect::Rename { .. } => format!("rename {names}"),
        Effect::Remove(_) => format!("remove {names}"),
        Effect::Copy { .. } => format!("copy {names}"),
        Effect::Close => "close".into(),
    }
}

impl Disk {
    pub(super) fn new(random: Random, folder: Option<PathBuf>) -> Disk {
        Disk { random, tree: Tree::default(), power_cuts: 0, folder, capacity: None, used: None }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub(super) fn mark(&self) -> Mark {
        self.tree.files.mark
    }

    pub(super) fn set_capacity(&mut self, bytes: u64) {
        (self.capacity, self.used) = (Some(bytes).filter(|&bytes| bytes < u64::MAX), None);
    }

    /// How much of a write there is room for, if that is some but not all.
    pub(super) fn part_that_fits(&mut self, write: &Effect) -> Option<usize> {
        let Effect::Write { len, .. } = *write else { return None };
        let excess = self.excess(self.growth(write));
        (1..len).contains(&excess).then(|| (len - excess) as usize)
    }

    /// How much longer a call makes the files in the folder, if that has a capacity.
    fn growth(&self, effect: &Effect) -> u64 {
        let Some(folder) = self.folder().filter(|_| self.capacity.is_some()) else { return 0 };
        let len_at = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
        let (before, after) = match *effect {
            Effect::Write { fd, offset, len: len @ 1.. } => (len_of(fd), start_of(fd, offset).saturating_add(len)),
            Effect::SetLen { fd, len } => (len_of(fd), len),
            Effect::Copy { ref from, ref to } => (len_at(to), len_at(from)),
            _ => return 0,
        };
        if paths_of(effect).last().is_some_and(|path| path.starts_with(folder)) {
            after.saturating_sub(before)
        } else {
            0
        }
    }

    /// For how much of `growth` there is no room.
    fn excess(&mut self, growth: u64) -> u64 {
        let (Some(folder), Some(capacity), 1..) = (&self.folder, self.capacity, growth) else { return 0 };
        // The test may have made room without ringloop.
        self.used.take_if(|used| used.saturating_add(growth) > capacity);
        growth.saturating_sub(capacity.saturating_sub(*self.used.get_or_insert_with(|| folder::used_by(folder))))
    }

    /// Makes `call`, which has that effect on a disk, and returns its result.
    pub(super) fn record(&mut self, effect: &Effect, known: Known, call: impl FnOnce() -> i32) -> i32 {
        let Known { is_exact, bytes, covers } = known;
        if descriptor_of(effect).is_some_and(|fd| self.was_open_at_a_cut(fd)) {
            return -libc::ESTALE;
        }
        let growth = self.growth(effect);
        if self.excess(growth) > 0 {
            return -libc::ENOSPC;
        }
        self.used = self.used.filter(|_| matches!(effect, Effect::Write { .. } | Effect::Read(_) | Effect::Sync(_)));
        self.used = self.used.map(|used| used + growth);
        self.tree.files.mark.0 += 1;
        let result = match *effect {
            Effect::Open { ref path, flags } => self.open(path, flags, call),
            Effect::Copy { ref to, .. } => self.copy(to, call),
            Effect::Write { fd, offset, len } => self.tree.files.write(fd, offset, len, bytes, call),
            Effect::SetLen { fd, len } => self.tree.files.set_len(&link_to(fd), len, call),
            Effect::Create(ref path) => self.tree.create(path, call),
            Effect::Link { ref to, .. } => self.tree.link(to, call),
            Effect::Rename { ref from, ref to } => self.tree.rename(from, to, call),
            Effect::Remove(ref path) => self.tree.remove(path, call),
            // What is durable is decided here, so waiting for the real disk would only slow the test.
            Effect::Sync(_) if is_exact => 0,
            _ => call(),
        };
        match *effect {
            Effect::Sync(fd) => self.synced(fd, covers.unwrap_or(self.mark()), result >= 0),
            Effect::Open { .. } if is_exact && is_test_file(result) => _ = self.was_open_at_a_cut(result),
            _ => {}
        }
        self.keep_within_limit();
        result
    }

    /// For a sync that is made to fail, and so has no turn.
    pub(super) fn sync_failed(&mut self, fd: RawFd) {
        if is_test_file(fd) && !self.was_open_at_a_cut(fd) {
            self.synced(fd, self.mark(), false);
        }
    }

    fn synced(&mut self, fd: RawFd, covers: Mark, succeeded: bool) {
        let Ok(metadata) = metadata_of(fd) else { return };
        let file = self.tree.files.identify(&metadata);
        if let Some(edits) = self.tree.files.edits.get_mut(&file) {
            edits.synced(covers, succeeded);
        } else if metadata.is_dir() && succeeded {
            self.tree.changes.retain_mut(|(made, change)| *made > covers || !change.is_in(file));
        }
    }

    pub(super) fn cut_power(&mut self) -> io::Result<()> {
        if !link_to(0).parent().is_some_and(Path::exists) {
            return Err(io::Error::other("it needs /proc to follow what is done to files"));
        }
        (self.power_cuts, self.used) = (self.power_cuts + 1, None);
        self.tree.undo_some_changes(&self.random)?;
        self.tree.files.cut_power(&self.random)
    }

    /// A descriptor's number says nothing, since closes go unseen. So each open file is stamped with the count of power
    /// cuts when it is first seen.
    fn was_open_at_a_cut(&self, fd: RawFd) -> bool {
        let now = 1 + (self.power_cuts % 64) as libc::c_int;
        match stamp(fd) {
            Some(stamp) if self.power_cuts > 0 || stamp == now => stamp != now,
            _ => {
                set_stamp(fd, now);
                false
            }
        }
    }

    fn keep_within_limit(&mut self) {
        let Tree { files, changes } = &mut self.tree;
        if files.size > 2 * LIMIT {
            let edits = files.edits.values().flat_map(|edits| &edits.list).map(|(_, edit)| edit.size());
            files.size = edits.chain(changes.iter().map(|(_, change)| change.size())).sum();
            if files.size > LIMIT {
                (files.edits, *changes, files.size) = Default::default();
            }
        }
    }

    fn open(&mut self, path: &Path, flags: libc::c_int, call: impl FnOnce() -> i32) -> i32 {
        if flags & libc::O_CREAT != 0 && !path.exists() {
            let result = call();
            // Through a symbolic link, the new file is the link's target.
            if let Ok(path) = path.canonicalize() {
                self.tree.created(&path);
            }
            result
        } else if flags & libc::O_TRUNC != 0 {
            self.tree.files.set_len(path, 0, call)
        } else {
            call()
        }
    }

    fn copy(&mut self, to: &Path, call: impl FnOnce() -> i32) -> i32 {
        let before = to.exists().then(|| Snapshot::look(to, 0..u64::MAX));
        let result = call();
        match before {
            // An existing file is emptied first.
            Some(before) if result >= 0 => {
                self.tree.files.push_edit(to, before.map(|before| before.edit(Vec::new(), 0)))
            }
            None if to.exists() => _ = to.canonicalize().map(|path| self.tree.created(&path)),
            _ => return result,
        }
        let copied = Snapshot::look(to, 0..u64::MAX);
        self.tree.files.push_edit(
            to,
            copied.map(|copied| Snapshot { offset: 0, bytes: Vec::new(), len: 0 }.edit(copied.bytes, copied.len)),
        );
        result
    }
}
