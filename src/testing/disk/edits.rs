//! One file's writes and changes of length that no sync has covered, and what a power cut makes of them.

use crate::sys::util::Random;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A disk writes this many bytes whole, or not at all.
const SECTOR: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Unsynced,
    /// It is in the list only because an earlier edit is.
    Synced,
    /// A sync failed, after which the kernel does not try to write it again.
    Lost,
}

/// A write, or with no `new` bytes a change of length.
pub(super) struct Edit {
    pub(super) offset: u64,
    /// What was overwritten or cut off.
    pub(super) old: Vec<u8>,
    pub(super) new: Vec<u8>,
    pub(super) old_len: u64,
    pub(super) new_len: u64,
    pub(super) fate: Fate,
}

impl Edit {
    pub(super) fn size(&self) -> u64 {
        (self.old.len() + self.new.len() + size_of::<Edit>()) as u64
    }

    /// Returns false, having done nothing, if the file is not as this edit left it.
    fn undo(&self, file: &File) -> io::Result<bool> {
        let written = self.offset..self.offset + self.new.len() as u64;
        if file.metadata()?.len() != self.new_len || read_range(file, written)? != self.new {
            return Ok(false);
        }
        file.set_len(self.old_len)?;
        file.write_all_at(&self.old, self.offset).map(|()| true)
    }

    fn redo(&self, file: &File) -> io::Result<()> {
        if self.new.is_empty() { file.set_len(self.new_len) } else { file.write_all_at(&self.new, self.offset) }
    }

    /// Redoes it up to one of the sector boundaries within it, if there is one.
    fn tear(&self, file: &File, random: &Random) -> io::Result<()> {
        let (first, last) = (self.offset / SECTOR, (self.offset + self.new.len() as u64).saturating_sub(1) / SECTOR);
        if last <= first {
            return Ok(());
        }
        let boundary = (first + 1 + random.next() % (last - first)) * SECTOR;
        file.write_all_at(&self.new[..(boundary - self.offset) as usize], self.offset)
    }
}

#[derive(Default)]
pub(super) struct Edits {
    /// The names that the file has had.
    pub(super) paths: Vec<PathBuf>,
    /// Oldest first.
    pub(super) list: Vec<Edit>,
}

impl Edits {
    pub(super) fn push(&mut self, edit: Edit) {
        // The file has been changed behind the simulation's back, so the earlier edits can no longer be undone.
        if self.list.last().is_some_and(|last| last.new_len != edit.old_len) {
            self.list.clear();
        }
        if edit.fate != Fate::Synced || !self.list.is_empty() {
            self.list.push(edit);
        }
    }

    pub(super) fn synced(&mut self, succeeded: bool) {
        for edit in self.list.iter_mut().rev().filter(|edit| edit.fate == Fate::Unsynced) {
            edit.fate = if succeeded { Fate::Synced } else { Fate::Lost };
        }
        self.list.drain(..self.list.iter().take_while(|edit| edit.fate == Fate::Synced).count());
    }

    /// Takes `file` back to what was synced, and then redoes the edits that the seed spares.
    pub(super) fn cut_power(&self, file: &File, random: &Random) -> io::Result<()> {
        for (index, edit) in self.list.iter().enumerate().rev() {
            if !edit.undo(file)? {
                return self.list[index + 1..].iter().try_for_each(|edit| edit.redo(file));
            }
        }
        // A disk mostly writes in order, and then there is one edit at which it stopped.
        let stopped_at = random.next().is_multiple_of(2).then(|| random.next() as usize % self.list.len().max(1));
        for (index, edit) in self.list.iter().enumerate() {
            match (edit.fate, stopped_at) {
                (Fate::Synced, _) => edit.redo(file)?,
                (Fate::Lost, _) => {}
                (_, Some(stopped_at)) if index < stopped_at => edit.redo(file)?,
                (_, Some(stopped_at)) if index > stopped_at => {}
                _ => match random.next() % 3 {
                    0 => edit.redo(file)?,
                    1 => edit.tear(file, random)?,
                    _ => {}
                },
            }
        }
        Ok(())
    }
}

/// The part of `range` that the file has.
pub(super) fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.end.min(file.metadata()?.len()).saturating_sub(range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}
