//! System calls that upper layers make without the ring. They pass through here to be counted, and for tests to fail.

use super::{OpKind, Ring};
use std::io;

impl Ring {
    /// Makes `call`, which must not block.
    #[inline]
    pub(crate) fn direct<T>(&self, kind: OpKind, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.counters.direct_calls.update(|calls| calls + 1);
        self.hook.direct_error(kind).map_or_else(call, |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    /// How many of `len` bytes a direct read or write should ask for: all of them, unless a test says otherwise.
    #[inline]
    pub(crate) fn direct_len(&self, len: usize) -> usize {
        self.hook.shorten(len)
    }
}
