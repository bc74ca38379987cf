//! System calls that upper layers make without the ring. They pass through here to be counted, and for tests to fail.

use super::{OpKind, Ring};
use std::io;

impl Ring {
    /// Makes `call`, which must not block, and gives the number of bytes that it moved.
    #[inline(always)]
    pub(crate) fn direct(&self, kind: OpKind, call: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        self.direct_with(kind, call, |&count| count)
    }

    /// As [`direct`](Self::direct), for a call that gives something else, from which `bytes_moved` tells that number.
    #[inline(always)]
    pub(crate) fn direct_with<T>(
        &self,
        kind: OpKind,
        call: impl FnOnce() -> io::Result<T>,
        bytes_moved: impl FnOnce(&T) -> usize,
    ) -> io::Result<T> {
        self.counters.direct_calls.update(|calls| calls + 1);
        let result = self.hook.direct_error(kind).map_or_else(call, |errno| Err(io::Error::from_raw_os_error(errno)));
        result.inspect(|output| self.counters.add_bytes(kind, bytes_moved(output)))
    }

    /// How many of `len` bytes a direct read or write should ask for: all of them, unless a test says otherwise.
    #[inline]
    pub(crate) fn direct_len(&self, len: usize) -> usize {
        self.hook.shorten(len)
    }
}
