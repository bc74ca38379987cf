//! One shard's keys and values, and what can be done to one key.

use super::resp::{Reply, put_array};
use indexmap::IndexMap;
use std::sync::Arc;

pub const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";
pub const OVERFLOW: &str = "ERR increment or decrement would overflow";

pub enum Op {
    Get,
    Set(Arc<[u8]>),
    Delete,
    Add(i64),
}

/// Which of `count` shards owns `key`. The data file does not depend on it.
pub fn shard_of(key: &[u8], count: usize) -> usize {
    if count == 1 { 0 } else { crc32fast::hash(key) as usize % count }
}

/// As in Redis, only a number's one plain spelling counts: not `+5`, `007` or `-0`.
pub fn integer(text: &[u8]) -> Option<i64> {
    str::from_utf8(text)
        .ok()?
        .parse()
        .ok()
        .filter(|_| matches!(text, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]))
}

#[derive(Default)]
pub struct Store {
    values: IndexMap<Box<[u8]>, Arc<[u8]>>,
}

impl Store {
    /// Carries out `op`. A change is added to `records` as its outcome, which does no harm if it is replayed twice.
    pub fn apply(&mut self, key: &[u8], op: Op, records: Option<&mut Vec<u8>>) -> Reply {
        let (value, reply) = match op {
            Op::Get => return Reply::Value(self.values.get(key).cloned()),
            Op::Delete => {
                let removed = self.values.swap_remove(key).is_some();
                if let Some(records) = records.filter(|_| removed) {
                    put_array(records, &[b"DEL", key]);
                }
                return Reply::Integer(removed.into());
            }
            Op::Set(value) => (value, Reply::Status("OK")),
            Op::Add(step) => {
                let Some(old) = self.values.get(key).map_or(Some(0), |old| integer(old)) else {
                    return Reply::Error(NOT_AN_INTEGER.into());
                };
                let Some(sum) = old.checked_add(step) else { return Reply::Error(OVERFLOW.into()) };
                (itoa::Buffer::new().format(sum).as_bytes().into(), Reply::Integer(sum))
            }
        };
        if let Some(records) = records {
            put_array(records, &[b"SET", key, &value]);
        }
        match self.values.get_mut(key) {
            Some(old) => *old = value,
            None => _ = self.values.insert(key.into(), value),
        }
        reply
    }

    /// Adds a record of the entry before `cursor`, and moves that down to it. Returns false once none is left.
    ///
    /// A scan from `usize::MAX` sees every entry that stays, even if others come and go meanwhile: a new entry goes
    /// last, and a removal only moves the last one down.
    pub fn scan(&self, cursor: &mut usize, records: &mut Vec<u8>) -> bool {
        *cursor = (*cursor).min(self.values.len());
        let Some((key, value)) = cursor.checked_sub(1).and_then(|at| self.values.get_index(at)) else { return false };
        put_array(records, &[b"SET", key, value]);
        *cursor -= 1;
        true
    }

    /// About how many bytes a whole scan gives.
    pub fn size(&self) -> u64 {
        self.values.iter().map(|(key, value)| (key.len() + value.len() + 27) as u64).sum()
    }
}
