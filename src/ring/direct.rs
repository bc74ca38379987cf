//! System calls that upper layers make without the ring. They pass through here to be counted, and for tests to fail.

use super::{OpKind, Ring};
use std::io;

impl Ring {
    /// Makes `call`, which must not block.
    #[inline]
    pub(crate) fn direct<T>(&self, kind: OpKind, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.counters.direct_calls.update(|calls| calls + 1);
        // A false EAGAIN would make the caller wait for an event that has already come.
        #[cfg(feature = "testing")]
        if let Some(errno) = self.injector.as_ref().and_then(|injector| injector.error(kind))
            && errno != libc::EAGAIN
        {
            return Err(io::Error::from_raw_os_error(errno));
        }
        _ = kind;
        call()
    }

    /// How many of `len` bytes a direct read or write should ask for: all of them, unless a test says otherwise.
    #[inline]
    pub(crate) fn direct_len(&self, len: usize) -> usize {
        #[cfg(feature = "testing")]
        if let Some(injector) = &self.injector {
            return injector.shorten(len);
        }
        len
    }
}
