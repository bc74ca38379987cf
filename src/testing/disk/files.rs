//! Telling files apart, and recording what is done to their contents.

use super::Mark;
use super::edits::{Edit, Edits, Fate, read_range};
use crate::fallback::seam::{link_to, metadata_of, position, status_flags};
use crate::sys::util::Random;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// When undoing it all would take more bytes than this, it all counts as written back.
pub(super) const LIMIT: u64 = 64 << 20;

/// Names a file, folder or link. Unlike an inode's number, it is the same in every run, and is never used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FileId(u64);

/// The device, the number and the time of birth.
type Inode = (u64, u64, Option<SystemTime>);

#[derive(Default)]
pub(super) struct Files {
    pub(super) edits: BTreeMap<FileId, Edits>,
    /// What the simulation has created.
    pub(super) made: HashSet<FileId>,
    ids: HashMap<Inode, FileId>,
    /// Those that have lost their last name, whose inodes may be used again.
    retired: HashSet<FileId>,
    last_id: u64,
    /// At least the size of all that is kept for undoing.
    pub(super) size: u64,
    /// That of the latest call.
    pub(super) mark: Mark,
}

/// Their contents. A method that takes a `call` makes it, and returns its result.
impl Files {
    pub(super) fn cut_power(&mut self, random: &Random) -> io::Result<()> {
        for (file, edits) in std::mem::take(&mut self.edits).into_iter().filter(|(_, edits)| !edits.list.is_empty()) {
            if let Some(path) = edits.paths.iter().find(|path| self.file_at(path) == Some(file)) {
                edits.cut_power(|| open_to_change(path), random)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_len(&mut self, path: &Path, len: u64, call: impl FnOnce() -> i32) -> i32 {
        let (before, result) = (Snapshot::look(path, len..u64::MAX), call());
        if result >= 0 && before.as_ref().is_none_or(|before| before.len != len) {
            self.push_edit(path, before.map(|before| before.edit(Vec::new(), len)));
        }
        result
    }

    /// `bytes` are those of the write, unless only its thread's call has them.
    pub(super) fn write(
        &mut self,
        fd: RawFd,
        offset: Option<u64>,
        len: u64,
        bytes: Option<Vec<u8>>,
        call: impl FnOnce() -> i32,
    ) -> i32 {
        let Ok(metadata) = metadata_of(fd) else { return call() };
        let (flags, old_len) = (status_flags(fd), metadata.len());
        let start = start_of_write(fd, offset, flags, old_len);
        let look = |count: u64| Some(Snapshot::look(&link_to(fd), start..start.saturating_add(count))?.bytes);
        let (old, result) = (if start < old_len { look(len) } else { Some(Vec::new()) }, call());
        let count = match (&bytes, offset) {
            _ if result < 0 => 0,
            (Some(_), _) => result as u64,
            (None, None) => position(fd).saturating_sub(start).min(len),
            (None, Some(_)) => len,
        };
        if count > 0 {
            let edit = old.zip(bytes.or_else(|| look(count))).map(|(mut old, mut new)| {
                old.truncate(count as usize);
                new.truncate(count as usize);
                let fate = if flags & libc::O_DSYNC == 0 { Fate::Unsynced } else { Fate::Synced };
                Edit { offset: start, new_len: old_len.max(start + new.len() as u64), old, new, old_len, fate }
            });
            self.push_edit_of(&metadata, edit, || link_to(fd).read_link());
        }
        result
    }

    /// `None` stands for an edit that cannot be undone, and so takes the earlier ones to the disk with it.
    pub(super) fn push_edit(&mut self, path: &Path, edit: Option<Edit>) {
        if let Ok(metadata) = path.metadata() {
            self.push_edit_of(&metadata, edit, || path.canonicalize());
        }
    }

    fn push_edit_of(&mut self, metadata: &Metadata, edit: Option<Edit>, path: impl FnOnce() -> io::Result<PathBuf>) {
        if !metadata.is_file() || metadata.nlink() == 0 {
            return;
        }
        let file = self.identify(metadata);
        let Some(edit) = edit else { return drop(self.edits.remove(&file)) };
        self.size += edit.size();
        let edits = self.edits.entry(file).or_default();
        if edits.list.is_empty() {
            // To check the last name costs far less than to ask /proc for it.
            let is_its = |known: &PathBuf| known.symlink_metadata().is_ok_and(|found| inode(&found) == inode(metadata));
            edits.paths = edits.paths.pop().filter(is_its).or_else(|| path().ok()).into_iter().collect();
        }
        edits.push(self.mark, edit);
    }

    pub(super) fn add_path(&mut self, file: FileId, path: &Path) {
        if let Some(edits) = self.edits.get_mut(&file) {
            edits.paths.push(path.to_owned());
        }
    }
}

/// Telling files apart.
impl Files {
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

/// Where a write at `offset`, or else at the file's position, puts its first byte.
pub(super) fn start_of_write(fd: RawFd, offset: Option<u64>, flags: libc::c_int, file_len: u64) -> u64 {
    if flags & libc::O_APPEND != 0 { file_len } else { offset.unwrap_or_else(|| position(fd)) }
}

fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

/// A part of a file, and its length, at one moment.
pub(super) struct Snapshot {
    pub(super) offset: u64,
    pub(super) bytes: Vec<u8>,
    pub(super) len: u64,
}

impl Snapshot {
    /// `None` unless it is a regular file that can be read, and the part is within the limit.
    pub(super) fn look(path: &Path, range: std::ops::Range<u64>) -> Option<Snapshot> {
        let len = path.metadata().ok().filter(Metadata::is_file)?.len();
        let bytes = match range.end.min(len).saturating_sub(range.start) {
            0 => Vec::new(),
            1..LIMIT => read_range(&File::open(path).ok()?, range.clone()).ok()?,
            _ => return None,
        };
        Some(Snapshot { offset: range.start, bytes, len })
    }

    pub(super) fn edit(self, new: Vec<u8>, new_len: u64) -> Edit {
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
