//! One file's writes and changes of length that no sync has covered, and what a power cut makes of them.
//!
//! 1. Any of a write's sectors may survive without the others. Writes to one sector reach the disk in order.
//! 2. The length reaches it apart from the bytes, and its changes do so in order.

use super::Mark;
use crate::sys::util::Random;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// A disk writes this many bytes whole, or not at all.
const SECTOR: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fate {
    Unsynced,
    /// It is in the list only because an earlier edit is.
    Synced,
    /// A sync failed, having written any part of it. The kernel does not try again.
    Failed,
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

    fn written(&self) -> Range<u64> {
        self.offset..self.offset + self.new.len() as u64
    }

    fn sectors(&self) -> Range<u64> {
        if self.new.is_empty() { 0..0 } else { self.offset / SECTOR..self.written().end.div_ceil(SECTOR) }
    }

    /// Returns false, having done nothing, if the file is not as this edit left it.
    fn undo(&self, file: &File) -> io::Result<bool> {
        if file.metadata()?.len() != self.new_len || read_range(file, self.written())? != self.new {
            return Ok(false);
        }
        file.set_len(self.old_len)?;
        file.write_all_at(&self.old, self.offset).map(|()| true)
    }

    fn redo(&self, file: &File) -> io::Result<()> {
        if self.new.is_empty() { file.set_len(self.new_len) } else { file.write_all_at(&self.new, self.offset) }
    }

    /// Writes its part of those sectors, which are in order.
    fn redo_sectors(&self, file: &File, sectors: &[u64]) -> io::Result<()> {
        sectors.chunk_by(|one, next| one + 1 == *next).try_for_each(|run| {
            let (start, end) = (run[0] * SECTOR, (run[run.len() - 1] + 1) * SECTOR);
            let (start, end) = (start.max(self.offset), end.min(self.written().end));
            file.write_all_at(&self.new[(start - self.offset) as usize..(end - self.offset) as usize], start)
        })
    }
}

#[derive(Default)]
pub(super) struct Edits {
    /// The names that the file has had.
    pub(super) paths: Vec<PathBuf>,
    /// Oldest first, each with when it was made.
    pub(super) list: Vec<(Mark, Edit)>,
    /// What the syncs so far have covered. A failed one leaves its edits in the list, and all that follow them.
    covered: Mark,
}

impl Edits {
    pub(super) fn push(&mut self, made: Mark, edit: Edit) {
        // The file has been changed behind the simulation's back, so the earlier edits can no longer be undone.
        if self.list.last().is_some_and(|(_, last)| last.new_len != edit.old_len) {
            self.list.clear();
        }
        if edit.fate != Fate::Synced || !self.list.is_empty() {
            self.list.push((made, edit));
        }
    }

    /// A sync has ended that began at `covers`.
    pub(super) fn synced(&mut self, covers: Mark, succeeded: bool) {
        let new = self.list.iter_mut().rev().take_while(|(made, _)| *made > self.covered);
        for (_, edit) in new.filter(|(made, edit)| *made <= covers && edit.fate == Fate::Unsynced) {
            edit.fate = if succeeded { Fate::Synced } else { Fate::Failed };
        }
        self.covered = self.covered.max(covers);
        self.list.drain(..self.list.iter().take_while(|(_, edit)| edit.fate == Fate::Synced).count());
    }

    /// Takes `file` back to what was synced, and then redoes what the seed spares.
    pub(super) fn cut_power(&self, open: impl Fn() -> io::Result<File>, random: &Random) -> io::Result<()> {
        let file = &open()?;
        let edits: Vec<&Edit> = self.list.iter().map(|(_, edit)| edit).collect();
        for (index, edit) in edits.iter().enumerate().rev() {
            if !edit.undo(file)? {
                return edits[index + 1..].iter().try_for_each(|edit| edit.redo(file));
            }
        }
        // ext4 would otherwise take this for a file that is being replaced, and make its close wait for the real disk.
        drop(open()?);
        let (write_back, (applied, len)) = draw_outcome(&edits, random);
        // A synced write takes the earlier ones of its sector along.
        let synced = edits.iter().enumerate().filter(|(_, edit)| edit.fate == Fate::Synced);
        let last_synced: HashMap<u64, usize> =
            synced.flat_map(|(index, edit)| edit.sectors().map(move |sector| (sector, index))).collect();
        let mut stopped = HashSet::new();
        for (index, edit) in edits.iter().enumerate() {
            if edit.new.is_empty() && index < applied {
                edit.redo(file)?;
            }
            let survives = |&sector: &u64| {
                let is_synced =
                    edit.fate != Fate::Failed && last_synced.get(&sector).is_some_and(|&last| last >= index);
                let key = (sector, edit.fate);
                let survives = is_synced || (!stopped.contains(&key) && write_back.reaches(index, sector, random));
                stopped.extend((!survives).then_some(key));
                survives
            };
            edit.redo_sectors(file, &edit.sectors().filter(survives).collect::<Vec<_>>())?;
        }
        file.set_len(len)
    }
}

/// Which of the sectors that nothing had synced the disk has written.
enum WriteBack {
    /// Those before this sector of this edit.
    InOrder(usize, u64),
    /// Each with this chance in eight.
    Scattered(u64),
}

impl WriteBack {
    fn reaches(&self, index: usize, sector: u64, random: &Random) -> bool {
        match *self {
            WriteBack::InOrder(last_index, last_sector) => (index, sector) < (last_index, last_sector),
            WriteBack::Scattered(eighths) => random.next() % 8 < eighths,
        }
    }
}

/// Also gives how many edits have had their way with the length, and what that is.
fn draw_outcome(edits: &[&Edit], random: &Random) -> (WriteBack, (usize, u64)) {
    // A point among the edits: before all, after all, between two or within one. Each is as likely.
    let draw_point = || match (random.next() % 4, random.next() as usize % edits.len()) {
        (0, _) => (0, 0),
        (1, _) => (edits.len(), 0),
        (2, index) => (index, 0),
        (_, index) => {
            let sectors = edits[index].sectors();
            (index, sectors.start + random.next() % (sectors.end - sectors.start).max(1))
        }
    };
    let synced = edits.iter().rposition(|edit| edit.fate == Fate::Synced).map_or(0, |index| index + 1);
    let length_at = |point: (usize, u64)| match point.max((synced, 0)) {
        (index, _) if index == edits.len() => (index, edits[index - 1].new_len),
        (index, sector) if sector * SECTOR > edits[index].offset => (index, edits[index].old_len.max(sector * SECTOR)),
        (index, _) => (index, edits[index].old_len),
    };
    let (index, sector) = draw_point();
    match random.next() % 4 {
        0 => (WriteBack::InOrder(index, sector), length_at((index, sector))),
        1 => (WriteBack::InOrder(index, sector), length_at(draw_point())),
        _ => (WriteBack::Scattered([1, 4, 4, 7][random.next() as usize % 4]), length_at(draw_point())),
    }
}

/// The part of `range` that the file has.
pub(super) fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.end.min(file.metadata()?.len()).saturating_sub(range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}
