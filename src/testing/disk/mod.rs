//! What a simulation has done to real files that a real disk might not hold yet.
//!
//! The files always show every change, as the page cache does. This keeps what it takes to undo those that no sync
//! has covered. It holds no descriptor, so a test that never cuts the power sees no difference.

mod edits;
mod files;
mod names;

use crate::fallback::seam::{file_type, link_to, set_stamp, stamp};
use crate::ring::Effect;
use crate::sys::util::Random;
use edits::Edit;
use files::{LIMIT, Snapshot};
use names::{NameChange, Tree};
use std::io;
use std::os::fd::RawFd;
use std::path::Path;

pub(super) struct Disk {
    random: Random,
    tree: Tree,
    power_cuts: u32,
}

/// The open file that a call acts on.
pub(super) fn descriptor_of(effect: &Effect) -> Option<RawFd> {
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

impl Disk {
    pub(super) fn new(random: Random) -> Disk {
        Disk { random, tree: Tree::default(), power_cuts: 0 }
    }

    /// Makes `call`, which has that effect, and returns its result. That is a count or a descriptor if `is_exact`, and
    /// otherwise only tells success from failure.
    pub(super) fn record(&mut self, effect: &Effect, is_exact: bool, call: impl FnOnce() -> i32) -> i32 {
        if !is_on_disk(effect) {
            return call();
        }
        if descriptor_of(effect).is_some_and(|fd| self.was_open_at_a_cut(fd)) {
            return -libc::ESTALE;
        }
        let result = match *effect {
            Effect::Open { ref path, flags } => self.open(path, flags, call),
            Effect::Copy { ref to, .. } => self.copy(to, call),
            Effect::Write { fd, offset, len } => self.tree.files.write(fd, offset, len, is_exact, call),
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
            Effect::Sync(fd) => self.synced(fd, result >= 0),
            Effect::Open { .. } if is_exact && is_test_file(result) => _ = self.was_open_at_a_cut(result),
            _ => {}
        }
        self.keep_within_limit();
        result
    }

    pub(super) fn synced(&mut self, fd: RawFd, succeeded: bool) {
        let Some(metadata) = link_to(fd).metadata().ok().filter(|_| is_test_file(fd) && !self.was_open_at_a_cut(fd))
        else {
            return;
        };
        let file = self.tree.files.identify(&metadata);
        if let Some(edits) = self.tree.files.edits.get_mut(&file) {
            edits.synced(succeeded);
        } else if metadata.is_dir() && succeeded {
            self.tree.changes.retain_mut(|change| !change.is_in(file));
        }
    }

    pub(super) fn cut_power(&mut self) -> io::Result<()> {
        if !link_to(0).parent().is_some_and(Path::exists) {
            return Err(io::Error::other("it needs /proc to follow what is done to files"));
        }
        self.power_cuts += 1;
        self.tree.undo_some_changes(&self.random)?;
        self.tree.files.cut_power(&self.random)
    }

    /// A descriptor's number says nothing, since closes go unseen. So each open file is stamped with the count of power
    /// cuts when it is first seen.
    fn was_open_at_a_cut(&self, fd: RawFd) -> bool {
        let now = 1 + (self.power_cuts % 64) as libc::c_int;
        match stamp(fd) {
            Some(stamp) if self.power_cuts > 0 => stamp != now,
            _ => {
                set_stamp(fd, now);
                false
            }
        }
    }

    fn keep_within_limit(&mut self) {
        let Tree { files, changes } = &mut self.tree;
        if files.size > 2 * LIMIT {
            let edits = files.edits.values().flat_map(|edits| &edits.list).map(Edit::size);
            files.size = edits.chain(changes.iter().map(NameChange::size)).sum();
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
