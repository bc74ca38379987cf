//! What a simulation has done to real files that a real disk might not hold yet.
//!
//! The files always show every change, as the page cache does. This keeps what it takes to undo those that no sync
//! has covered. It holds no descriptor, so a test that never cuts the power sees no difference.

use super::edits::{Edit, Edits, Fate, read_range};
use super::names::NameChange;
use crate::ring::Effect;
use crate::ring::emulated::calls::{file_type, status_flags};
use crate::sys::random::Random;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// When undoing it all would take more bytes than this, it all counts as written back.
pub(super) const LIMIT: u64 = 64 << 20;
const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// Names a file, folder or link. Unlike an inode's number, it is the same in every run, and is never used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FileId(u64);

/// The device, the number and the time of birth.
type Inode = (u64, u64, Option<SystemTime>);

pub(super) struct Disk {
    pub(super) random: Random,
    pub(super) edits: BTreeMap<FileId, Edits>,
    /// Oldest first.
    pub(super) changes: Vec<NameChange>,
    /// What the simulation has created.
    pub(super) made: HashSet<FileId>,
    ids: HashMap<Inode, FileId>,
    /// Those that have lost their last name, whose inodes may be used again.
    retired: HashSet<FileId>,
    last_id: u64,
    /// At least the size of `edits` and `changes`.
    size: u64,
    power_cuts: u32,
}

fn link_to(fd: RawFd) -> PathBuf {
    format!("/proc/self/fd/{fd}").into()
}

pub(super) fn path_of(fd: RawFd) -> Option<PathBuf> {
    link_to(fd).read_link().ok()
}

pub(super) fn metadata_of(fd: RawFd) -> Option<Metadata> {
    link_to(fd).metadata().ok()
}

/// The standard streams are the test harness's, even if they lead to files.
fn is_test_file(fd: RawFd) -> bool {
    fd > libc::STDERR_FILENO && matches!(file_type(fd), libc::S_IFREG | libc::S_IFDIR)
}

pub(super) fn is_on_disk(effect: &Effect) -> bool {
    !matches!(effect, Effect::Close) && effect.descriptor().is_none_or(is_test_file)
}

impl Disk {
    pub(super) fn new(random: Random) -> Disk {
        Disk {
            random,
            edits: BTreeMap::new(),
            changes: Vec::new(),
            made: HashSet::new(),
            ids: HashMap::new(),
            retired: HashSet::new(),
            last_id: 0,
            size: 0,
            power_cuts: 0,
        }
    }

    /// Makes `call`, which has that effect, and returns its result. That is a count or a descriptor if `is_exact`, and
    /// otherwise only tells success from failure.
    pub(super) fn record(&mut self, effect: &Effect, is_exact: bool, call: impl FnOnce() -> i32) -> i32 {
        if !is_on_disk(effect) {
            return call();
        }
        if effect.descriptor().is_some_and(|fd| self.was_open_at_a_cut(fd)) {
            return -libc::ESTALE;
        }
        let result = match *effect {
            Effect::Open { ref path, flags } => self.open(path, flags, call),
            Effect::Copy { ref to, .. } => self.copy(to, call),
            Effect::Write { fd, offset, len } => self.write(fd, offset, len, is_exact, call),
            Effect::SetLen { fd, len } => self.set_len(&link_to(fd), len, call),
            Effect::Create(ref path) => self.create(path, call),
            Effect::Link { ref to, .. } => self.link(to, call),
            Effect::Rename { ref from, ref to } => self.rename(from, to, call),
            Effect::Remove(ref path) => self.remove(path, call),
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
        let Some(metadata) = metadata_of(fd).filter(|_| is_test_file(fd) && !self.was_open_at_a_cut(fd)) else {
            return;
        };
        let file = self.identify(&metadata);
        if let Some(edits) = self.edits.get_mut(&file) {
            edits.synced(succeeded);
        } else if metadata.is_dir() && succeeded {
            self.changes.retain_mut(|change| !change.is_in(file));
        }
    }

    pub(super) fn cut_power(&mut self) -> io::Result<()> {
        if !link_to(0).parent().is_some_and(Path::exists) {
            return Err(io::Error::other("it needs /proc to follow what is done to files"));
        }
        self.power_cuts += 1;
        self.undo_some_changes()?;
        for (file, edits) in std::mem::take(&mut self.edits).into_iter().filter(|(_, edits)| !edits.list.is_empty()) {
            if let Some(path) = edits.paths.iter().find(|path| self.file_at(path) == Some(file)) {
                edits.cut_power(&open_to_change(path)?, &self.random)?;
            }
        }
        Ok(())
    }

    /// A descriptor's number says nothing, since closes go unseen. So each open file is stamped with the count of power
    /// cuts when it is first seen, in the field that names the signal for `O_ASYNC`, which files on a disk never send.
    fn was_open_at_a_cut(&self, fd: RawFd) -> bool {
        let now = 1 + (self.power_cuts % 64) as libc::c_int;
        // SAFETY: the calls take no pointers.
        unsafe {
            let stamp = libc::fcntl(fd, F_GETSIG);
            if stamp <= 0 || self.power_cuts == 0 {
                libc::fcntl(fd, F_SETSIG, now);
                return false;
            }
            stamp != now
        }
    }

    fn keep_within_limit(&mut self) {
        if self.size > 2 * LIMIT {
            let edits = self.edits.values().flat_map(|edits| &edits.list).map(Edit::size);
            self.size = edits.chain(self.changes.iter().map(NameChange::size)).sum();
            if self.size > LIMIT {
                (self.edits, self.changes, self.size) = Default::default();
            }
        }
    }

    pub(super) fn push_change(&mut self, change: NameChange) {
        self.size += change.size();
        self.changes.push(change);
    }
}

/// The contents of files. Each method makes `call`, and returns its result.
impl Disk {
    fn open(&mut self, path: &Path, flags: libc::c_int, call: impl FnOnce() -> i32) -> i32 {
        if flags & libc::O_CREAT != 0 && !path.exists() {
            let result = call();
            // Through a symbolic link, the new file is the link's target.
            if let Ok(path) = path.canonicalize() {
                self.created(&path);
            }
            result
        } else if flags & libc::O_TRUNC != 0 {
            self.set_len(path, 0, call)
        } else {
            call()
        }
    }

    fn copy(&mut self, to: &Path, call: impl FnOnce() -> i32) -> i32 {
        let before = to.exists().then(|| Snapshot::look(to, 0..u64::MAX));
        let result = call();
        match before {
            // An existing file is emptied first.
            Some(before) if result >= 0 => self.push_edit(to, before.map(|before| before.edit(Vec::new(), 0))),
            None if to.exists() => _ = to.canonicalize().map(|path| self.created(&path)),
            _ => return result,
        }
        let copied = Snapshot::look(to, 0..u64::MAX);
        self.push_edit(
            to,
            copied.map(|copied| Snapshot { offset: 0, bytes: Vec::new(), len: 0 }.edit(copied.bytes, copied.len)),
        );
        result
    }

    fn set_len(&mut self, path: &Path, len: u64, call: impl FnOnce() -> i32) -> i32 {
        let (before, result) = (Snapshot::look(path, len..u64::MAX), call());
        if result >= 0 && before.as_ref().is_none_or(|before| before.len != len) {
            self.push_edit(path, before.map(|before| before.edit(Vec::new(), len)));
        }
        result
    }

    fn write(&mut self, fd: RawFd, offset: Option<u64>, len: u64, is_exact: bool, call: impl FnOnce() -> i32) -> i32 {
        let (path, flags) = (link_to(fd), status_flags(fd));
        // SAFETY: the call takes no pointers.
        let position = || unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) } as u64;
        let start = match metadata_of(fd) {
            Some(metadata) if flags & libc::O_APPEND != 0 => metadata.len(),
            _ => offset.unwrap_or_else(position),
        };
        let (before, result) = (Snapshot::look(&path, start..start.saturating_add(len)), call());
        let count = match offset {
            _ if result < 0 => 0,
            _ if is_exact => result as u64,
            None => position().saturating_sub(start).min(len),
            Some(_) => len,
        };
        if count > 0 {
            let edit = before.zip(Snapshot::look(&path, start..start + count)).map(|(mut before, after)| {
                before.bytes.truncate(count as usize);
                let fate = if flags & libc::O_DSYNC == 0 { Fate::Unsynced } else { Fate::Synced };
                Edit { fate, ..before.edit(after.bytes, after.len) }
            });
            self.push_edit(&path, edit);
        }
        result
    }

    /// `None` stands for an edit that cannot be undone, and so takes the earlier ones to the disk with it.
    fn push_edit(&mut self, path: &Path, edit: Option<Edit>) {
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.nlink() > 0) else {
            return;
        };
        let file = self.identify(&metadata);
        let Some(edit) = edit else { return drop(self.edits.remove(&file)) };
        self.size += edit.size();
        let edits = self.edits.entry(file).or_default();
        if edits.list.is_empty() {
            edits.paths = path.canonicalize().into_iter().collect();
        }
        edits.push(edit);
    }

    pub(super) fn add_path(&mut self, file: FileId, path: &Path) {
        if let Some(edits) = self.edits.get_mut(&file) {
            edits.paths.push(path.to_owned());
        }
    }
}

/// Telling files apart.
impl Disk {
    pub(super) fn file_at(&mut self, path: &Path) -> Option<FileId> {
        path.symlink_metadata().ok().map(|metadata| self.identify(&metadata))
    }

    pub(super) fn identify(&mut self, metadata: &Metadata) -> FileId {
        match self.ids.get(&inode(metadata)) {
            Some(file) if metadata.nlink() == 0 || !self.retired.contains(file) => *file,
            _ => self.identify_anew(metadata),
        }
    }

    pub(super) fn new_file(&mut self, metadata: &Metadata) -> FileId {
        let file = self.identify_anew(metadata);
        self.made.insert(file);
        file
    }

    fn identify_anew(&mut self, metadata: &Metadata) -> FileId {
        self.last_id += 1;
        self.identify_as(metadata, FileId(self.last_id));
        FileId(self.last_id)
    }

    pub(super) fn identify_as(&mut self, metadata: &Metadata, file: FileId) {
        if self.retired.remove(&file) {
            self.ids.retain(|_, known| *known != file);
        }
        self.ids.insert(inode(metadata), file);
    }

    pub(super) fn retire(&mut self, file: FileId) {
        self.retired.insert(file);
    }
}

fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

/// A part of a file, and its length, at one moment.
struct Snapshot {
    offset: u64,
    bytes: Vec<u8>,
    len: u64,
}

impl Snapshot {
    /// `None` unless it is a regular file that can be read, and the part is within the limit.
    fn look(path: &Path, range: std::ops::Range<u64>) -> Option<Snapshot> {
        let len = path.metadata().ok().filter(Metadata::is_file)?.len();
        let bytes = match range.end.min(len).saturating_sub(range.start) {
            0 => Vec::new(),
            1..LIMIT => read_range(&File::open(path).ok()?, range.clone()).ok()?,
            _ => return None,
        };
        Some(Snapshot { offset: range.start, bytes, len })
    }

    fn edit(self, new: Vec<u8>, new_len: u64) -> Edit {
        Edit { offset: self.offset, old: self.bytes, new, old_len: self.len, new_len, fate: Fate::Unsynced }
    }
}

/// Opens even a file that has since been made read-only.
fn open_to_change(path: &Path) -> io::Result<File> {
    let open = || File::options().read(true).write(true).open(path);
    open().or_else(|_| {
        let permissions = path.metadata()?.permissions();
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let file = open();
        fs::set_permissions(path, permissions).and(file)
    })
}
