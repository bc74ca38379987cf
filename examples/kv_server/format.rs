//! The bytes of the data file, version 2. `docs/kv-server.md` gives the layout.
//!
//! A batch is written only after all before it was synced, and so is the *seal*, an empty batch at the end which the
//! next batch overwrites. So if a batch is bad and the file's marker occurs after its start, it had been synced: that
//! is damage. Otherwise it was never acknowledged, and is a torn tail.

use super::resp;
use super::store::{Op, Store, shard_of};
use super::version1;
use std::hash::{BuildHasher, RandomState};
use std::io;

const MAGIC: &[u8] = b"kv_server ";
const VERSION: &[u8] = b"2\n";
const FILE_HEADER: usize = 24;
const BATCH_HEADER: usize = 24;

/// Starts every batch of one file. It is random, so that no client can put it in a value.
#[derive(Clone, Copy)]
pub struct Marker([u8; 8]);

impl Marker {
    pub fn random() -> Marker {
        Marker(RandomState::new().hash_one(0).to_le_bytes())
    }

    pub fn file_header(self) -> Vec<u8> {
        let header = [MAGIC, VERSION, &self.0].concat();
        [&header[..], &crc32fast::hash(&header).to_le_bytes()].concat()
    }

    /// `records` as a batch that is valid only at `offset` of this marker's file.
    pub fn batch(self, offset: u64, records: &[u8]) -> Vec<u8> {
        [&self.batch_header(offset, records), records].concat()
    }

    fn batch_header(self, offset: u64, records: &[u8]) -> [u8; BATCH_HEADER] {
        let mut header = [0; BATCH_HEADER];
        header[..8].copy_from_slice(&self.0);
        header[8..16].copy_from_slice(&(records.len() as u64).to_le_bytes());
        header[16..20].copy_from_slice(&crc32fast::hash(records).to_le_bytes());
        let checksum = crc32fast::hash(&[&header[..20], &offset.to_le_bytes()].concat());
        header[20..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    /// The records of the batch at `offset`, if it is whole and right.
    fn records_at(self, file: &[u8], offset: usize) -> Option<&[u8]> {
        let (header, rest) = file[offset..].split_first_chunk::<BATCH_HEADER>()?;
        let records = rest.get(..usize::from_le_bytes(*header[8..].first_chunk()?))?;
        (*header == self.batch_header(offset as u64, records)).then_some(records)
    }
}

/// What reading a file found.
pub struct Layout {
    /// `None` for version 1.
    pub marker: Option<Marker>,
    /// Where the bytes start that no sync is known to have covered: the last batch, or all of version 1.
    pub unsure: usize,
    /// Where the next batch goes.
    pub end: usize,
    /// Where the torn tail starts, or the length of the file.
    pub tail: usize,
}

fn damaged(offset: usize) -> io::Error {
    io::Error::other(format!("it is damaged at byte {offset}, or is not a data file; it has been left as it is"))
}

/// Replays a file of either version into the shards' stores.
pub fn read(file: &[u8], stores: &mut [Store]) -> io::Result<Layout> {
    let mut apply = |key: &[u8], op| stores[shard_of(key, stores.len())].apply(key, op, None);
    let Some(versioned) = file.strip_prefix(MAGIC) else {
        return version1::read(file, apply)
            .map(|end| Layout { marker: None, unsure: 0, end, tail: end })
            .map_err(damaged);
    };
    if !versioned.starts_with(VERSION) {
        return Err(io::Error::other(format!("it is from a later release, or is damaged at byte {}", MAGIC.len())));
    }
    let marker = versioned[VERSION.len()..].first_chunk().map(|marker| Marker(*marker));
    let marker = marker.filter(|marker| file.starts_with(&marker.file_header())).ok_or_else(|| damaged(0))?;
    let (mut unsure, mut end, mut words) = (FILE_HEADER, FILE_HEADER, Vec::new());
    let tail = loop {
        let Some(mut records) = marker.records_at(file, end) else { break end };
        let next = end + BATCH_HEADER + records.len();
        if records.is_empty() {
            break next;
        }
        while !records.is_empty() {
            match (resp::record(&mut records, &mut words), &words[..]) {
                (Ok(()), [b"SET", key, value]) => apply(key, Op::Set((*value).into())),
                (Ok(()), [b"DEL", key]) => apply(key, Op::Delete),
                _ => return Err(damaged(end)),
            };
        }
        (unsure, end) = (end, next);
    };
    if file[end..].windows(marker.0.len()).skip(1).any(|bytes| bytes == marker.0) {
        return Err(damaged(end));
    }
    Ok(Layout { marker: Some(marker), unsure, end, tail })
}
