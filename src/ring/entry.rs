//! What entries and completions say: whose they are, of what kind, and with what result.

use std::io;
use std::num::NonZeroU64;

/// The groups of provided buffers that a receive can name.
pub(super) const STREAM_GROUP: u16 = 0;
pub(super) const DATAGRAM_GROUP: u16 = 1;

/// Bits of `user_data` that tell an operation's fence and its cancel from itself. Slot numbers stay below both.
const FENCE: u64 = 1 << 31;
const CANCEL: u64 = 1 << 30;

/// One completion, copied out of the queue.
#[derive(Clone, Copy)]
pub(crate) struct Cqe {
    pub(crate) user_data: u64,
    pub(crate) result: i32,
    pub(crate) flags: u32,
}

impl Cqe {
    #[inline]
    pub(super) fn outcome(self) -> io::Result<usize> {
        usize::try_from(self.result).map_err(|_| io::Error::from_raw_os_error(-self.result))
    }
}

/// Names one operation. The generation keeps a late cancel from hitting the slot's next user. Newer ones sort later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub(crate) struct OpId(NonZeroU64);

impl OpId {
    #[inline]
    pub(super) fn new(generation: u32, index: usize) -> OpId {
        assert!((index as u64) < CANCEL, "fewer than 2^30 operations are in flight");
        OpId(NonZeroU64::new((u64::from(generation) << 32) + index as u64).expect("generations start at 1"))
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        (self.0.get() % CANCEL) as usize
    }

    #[inline]
    pub(super) fn generation(self) -> u32 {
        (self.0.get() >> 32) as u32
    }
}

/// What an entry's `user_data` says that the entry is.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Operation(OpId),
    Fence(OpId),
    Cancel(OpId),
    /// The timer after which the pool gives unused memory back.
    Trim,
    /// No `user_data` at all.
    Ignored,
}

impl Tag {
    #[inline]
    pub(super) fn user_data(self) -> u64 {
        match self {
            Tag::Operation(id) => id.0.get(),
            Tag::Fence(id) => id.0.get() | FENCE,
            Tag::Cancel(id) => id.0.get() | CANCEL,
            Tag::Trim => CANCEL,
            Tag::Ignored => 0,
        }
    }

    #[inline]
    pub(super) fn of(user_data: u64) -> Tag {
        match (NonZeroU64::new(user_data & !(FENCE | CANCEL)).map(OpId), user_data & (FENCE | CANCEL)) {
            (Some(id), 0) => Tag::Operation(id),
            (Some(id), FENCE) => Tag::Fence(id),
            (Some(id), _) => Tag::Cancel(id),
            (None, CANCEL) => Tag::Trim,
            (None, _) => Tag::Ignored,
        }
    }
}

/// What an operation does, for choosing which ones a test makes fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// Accepting a connection.
    Accept,
    /// Making a TCP connection.
    Connect,
    /// Receiving from a socket or a pipe.
    Recv,
    /// Sending to a socket or a pipe.
    Send,
    /// Opening a file.
    Open,
    /// Reading a file or standard input.
    Read,
    /// Writing a file, or standard output or error.
    Write,
    /// Syncing a file, or allocating space in it.
    Sync,
    /// Renaming, linking, creating or removing one entry of a directory.
    Path,
    /// An operation of the `custom-ops` feature.
    #[cfg_attr(not(feature = "custom-ops"), allow(dead_code))]
    Custom,
    /// The loop's own waits and closes, which never fail on request.
    #[doc(hidden)]
    Other,
    /// Reading or changing metadata, or listing a directory.
    Metadata,
}

/// Lengths are `u32` and results `i32`, and 4 GiB would wrap to 0. A whole number of pages keeps O_DIRECT aligned.
#[inline]
pub(super) fn clamp_len(len: usize) -> u32 {
    len.min(1 << 30) as u32
}
