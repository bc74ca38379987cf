//! Large copies, made a step at a time so that other tasks run in between.

use crate::task::yield_now;
use std::io;

/// The most that one step copies. It bounds both the memory and how long the loop is held.
pub(super) const CHUNK: usize = 1 << 20;

/// Gives `bytes` to `take` in pieces, with a yield between each two.
pub(super) async fn for_each_step(bytes: &[u8], mut take: impl FnMut(&[u8])) {
    for (index, step) in bytes.chunks(CHUNK).enumerate() {
        if index > 0 {
            yield_now().await;
        }
        take(step);
    }
}

/// Undoes what was added to `target` if it is dropped first.
struct Unfinished<'a, T> {
    target: &'a mut T,
    len_before: Option<usize>,
    truncate: fn(&mut T, usize),
}

impl<T> Drop for Unfinished<'_, T> {
    fn drop(&mut self) {
        self.len_before.into_iter().for_each(|len| (self.truncate)(self.target, len));
    }
}

/// Appends all of `bytes`, or none if it is dropped.
pub(super) async fn append(vec: &mut Vec<u8>, bytes: &[u8]) {
    vec.reserve(bytes.len());
    let mut copy = Unfinished { len_before: Some(vec.len()), target: vec, truncate: Vec::truncate };
    for_each_step(bytes, |step| copy.target.extend_from_slice(step)).await;
    copy.len_before = None;
}

/// Appends all of `bytes`, or none if it is dropped or they are not UTF-8.
pub(super) async fn append_text(text: &mut String, mut bytes: &[u8]) -> io::Result<()> {
    text.reserve(bytes.len());
    let mut copy = Unfinished { len_before: Some(text.len()), target: text, truncate: String::truncate };
    while bytes.len() > CHUNK {
        let is_inside_character = |&end: &usize| bytes[end] & 0xc0 == 0x80;
        let (step, rest) = bytes.split_at((CHUNK - 3..=CHUNK).find(|end| !is_inside_character(end)).unwrap_or(CHUNK));
        crate::io::push_utf8(copy.target, step)?;
        bytes = rest;
        yield_now().await;
    }
    crate::io::push_utf8(copy.target, bytes)?;
    copy.len_before = None;
    Ok(())
}
