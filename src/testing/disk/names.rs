//! The creates, renames and removals whose folders have not been synced, and how a power cut undoes them.
//!
//! A change is undone only if its names are as it left them, so one that a surviving change depends on survives too,
//! and nothing that was done behind the simulation's back is disturbed.

use super::Mark;
use super::files::{FileId, Files, LIMIT};
use crate::sys::util::Random;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

/// An entry of a folder.
pub(super) struct Name {
    folder: FileId,
    /// Absolute, with no symbolic link before its last part.
    path: PathBuf,
}

/// What it takes to bring back something that has lost its name.
pub(super) struct Remains {
    file: FileId,
    permissions: Permissions,
    content: Content,
    had_one_name: bool,
}

enum Content {
    File(Vec<u8>),
    Folder,
    Symlink(PathBuf),
}

pub(super) enum NameChange {
    Created(Name, FileId),
    Renamed { from: Name, to: Name, file: FileId, replaced: Option<Remains> },
    Removed(Name, Remains),
}

impl NameChange {
    fn names(&mut self) -> impl Iterator<Item = &mut Name> {
        let (first, second) = match self {
            NameChange::Created(name, _) | NameChange::Removed(name, _) => (name, None),
            NameChange::Renamed { from, to, .. } => (from, Some(to)),
        };
        std::iter::once(first).chain(second)
    }

    pub(super) fn is_in(&mut self, folder: FileId) -> bool {
        self.names().any(|name| name.folder == folder)
    }

    pub(super) fn size(&self) -> u64 {
        match self {
            NameChange::Renamed { replaced: Some(remains), .. } | NameChange::Removed(_, remains) => remains.size(),
            _ => 1024,
        }
    }
}

impl Remains {
    fn size(&self) -> u64 {
        1024 + if let Content::File(bytes) = &self.content { bytes.len() as u64 } else { 0 }
    }
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn entries_of(folder: &Path) -> Vec<PathBuf> {
    let is_folder = folder.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
    let entries = is_folder.then(|| fs::read_dir(folder)).into_iter().flatten().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files, with the changes to their names.
#[derive(Default)]
pub(super) struct Tree {
    pub(super) files: Files,
    /// Oldest first, each with when it was made.
    pub(super) changes: Vec<(Mark, NameChange)>,
}

/// Recording. Each method makes `call`, and returns its result.
impl Tree {
    pub(super) fn create(&mut self, path: &Path, call: impl FnOnce() -> i32) -> i32 {
        let missing: Vec<_> =
            path.ancestors().take_while(|path| !is_taken(path) && path.file_name().is_some()).collect();
        let result = call();
        missing.into_iter().rev().for_each(|path| _ = self.created(path));
        result
    }

    pub(super) fn link(&mut self, to: &Path, call: impl FnOnce() -> i32) -> i32 {
        let result = call();
        if result >= 0
            && let (Some(name), Some(file)) = (self.name(to), self.files.file_at(to))
        {
            self.files.add_path(file, &name.path);
            self.push_change(NameChange::Created(name, file));
        }
        result
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path, call: impl FnOnce() -> i32) -> i32 {
        let (names, file) = (self.name(from).zip(self.name(to)), self.files.file_at(from));
        let (old, replaced) = (self.files.file_at(to), self.remains_of(to, LIMIT));
        let result = call();
        if let (Some((from, to)), Some(file), true) = (names, file, result >= 0 && !is_taken(from)) {
            replaced.iter().for_each(|remains| self.lost_name(remains));
            self.moved(file, &from.path, &to.path);
            if old.is_none() || replaced.is_some() {
                self.push_change(NameChange::Renamed { from, to, file, replaced });
            }
        }
        result
    }

    pub(super) fn remove(&mut self, path: &Path, call: impl FnOnce() -> i32) -> i32 {
        let (mut found, mut room, mut to_visit) = (Vec::new(), LIMIT, vec![path.to_owned()]);
        while let Some(path) = to_visit.pop().filter(|_| room > 0) {
            to_visit.extend(entries_of(&path));
            if let Some((name, remains)) = self.name(&path).zip(self.remains_of(&path, room)) {
                room = room.saturating_sub(remains.size());
                found.push((name, remains));
            }
        }
        let result = call();
        for (name, remains) in found.into_iter().rev().filter(|(name, _)| !is_taken(&name.path)) {
            self.lost_name(&remains);
            self.push_change(NameChange::Removed(name, remains));
        }
        result
    }

    /// What is at `path` has just been made.
    pub(super) fn created(&mut self, path: &Path) -> Option<()> {
        let (name, file) = (self.name(path)?, self.files.new_file(&path.symlink_metadata().ok()?));
        self.push_change(NameChange::Created(name, file));
        Some(())
    }

    fn push_change(&mut self, change: NameChange) {
        self.files.size += change.size();
        self.changes.push((self.files.mark, change));
    }

    fn name(&mut self, path: &Path) -> Option<Name> {
        let path = std::path::absolute(path).ok()?;
        let folder = path.parent()?.canonicalize().ok()?;
        Some(Name { folder: self.files.file_at(&folder)?, path: folder.join(path.file_name()?) })
    }

    /// `None` if there is nothing at `path` that can be brought back with `room` bytes.
    fn remains_of(&mut self, path: &Path, room: u64) -> Option<Remains> {
        let metadata = path.symlink_metadata().ok()?;
        let content = match metadata.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_symlink() => Content::Symlink(path.read_link().ok()?),
            kind if kind.is_file() && metadata.len() < room => Content::File(fs::read(path).ok()?),
            _ => return None,
        };
        let had_one_name = metadata.is_dir() || metadata.nlink() == 1;
        Some(Remains {
            file: self.files.identify(&metadata),
            permissions: metadata.permissions(),
            content,
            had_one_name,
        })
    }

    fn lost_name(&mut self, remains: &Remains) {
        if remains.had_one_name {
            self.files.retire(remains.file);
        }
    }

    fn moved(&mut self, file: FileId, from: &Path, to: &Path) {
        self.files.add_path(file, to);
        if to.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let names = self.changes.iter_mut().flat_map(|(_, change)| change.names()).map(|name| &mut name.path);
            for path in names.chain(self.files.edits.values_mut().flat_map(|edits| &mut edits.paths)) {
                if let Some(rest) = path.strip_prefix(from).ok().filter(|rest| rest.file_name().is_some()) {
                    *path = to.join(rest);
                }
            }
        }
    }
}

/// Undoing.
impl Tree {
    pub(super) fn undo_some_changes(&mut self, random: &Random) -> io::Result<()> {
        while let Some((_, change)) = self.changes.pop() {
            if self.can_undo(&change) && random.next().is_multiple_of(2) {
                self.undo(change)?;
            }
        }
        Ok(())
    }

    fn can_undo(&mut self, change: &NameChange) -> bool {
        match change {
            NameChange::Created(name, file) => self.holds(name, Some(*file)) && self.made_all_within(&name.path),
            NameChange::Renamed { from, to, file, .. } => self.holds(from, None) && self.holds(to, Some(*file)),
            NameChange::Removed(name, _) => self.holds(name, None),
        }
    }

    fn holds(&mut self, name: &Name, file: Option<FileId>) -> bool {
        name.path.parent().and_then(|folder| self.files.file_at(folder)) == Some(name.folder)
            && self.files.file_at(&name.path) == file
    }

    /// A folder takes its contents with it, so it stays if any of them came from elsewhere.
    fn made_all_within(&mut self, folder: &Path) -> bool {
        let is_ours =
            |files: &mut Files, path: &Path| files.file_at(path).is_some_and(|file| files.made.contains(&file));
        entries_of(folder).iter().all(|path| is_ours(&mut self.files, path) && self.made_all_within(path))
    }

    fn undo(&mut self, change: NameChange) -> io::Result<()> {
        match change {
            NameChange::Created(name, _) if name.path.symlink_metadata()?.is_dir() => fs::remove_dir_all(name.path),
            NameChange::Created(name, _) => fs::remove_file(name.path),
            NameChange::Renamed { from, to, file, replaced } => {
                fs::rename(&to.path, &from.path)?;
                self.moved(file, &to.path, &from.path);
                replaced.map_or(Ok(()), |remains| self.bring_back(remains, &to.path))
            }
            NameChange::Removed(name, remains) => self.bring_back(remains, &name.path),
        }
    }

    fn bring_back(&mut self, remains: Remains, path: &Path) -> io::Result<()> {
        match &remains.content {
            Content::File(bytes) => {
                fs::write(path, bytes).and_then(|()| fs::set_permissions(path, remains.permissions))
            }
            Content::Folder => fs::create_dir(path).and_then(|()| fs::set_permissions(path, remains.permissions)),
            Content::Symlink(target) => symlink(target, path),
        }?;
        self.files.identify_as(&path.symlink_metadata()?, remains.file);
        self.files.add_path(remains.file, path);
        Ok(())
    }
}
