//! Byte streams: the engine behind every socket and pipe, the standard streams, and copying between them.
//!
//! Results belong to the stream, not to the future that asked for them. A stream owns its one receive, the bytes that
//! have arrived and the bytes that have yet to leave; a future only waits on that state, so dropping it loses nothing.

mod async_fd;
mod copy;
mod halves;
mod pipe;
mod read_buffer;
mod reader;
mod readiness;
mod retry;
mod splice;
mod stdio;
mod stream;
mod traits;
mod writer;

pub use async_fd::AsyncFd;
pub use copy::{copy, copy_bidirectional};
pub use pipe::pipe;
pub use reader::Reader;
pub use stdio::{Stderr, Stdin, Stdout, stderr, stdin, stdout};
pub use traits::{ReadStream, WriteStream};
pub use writer::Writer;

pub(crate) use halves::{detach, open};
pub(crate) use read_buffer::{ReadBuffer, Search, Source, push_utf8};
pub(crate) use readiness::Readiness;
pub(crate) use retry::{Backoff, retry_while};
#[cfg(feature = "tokio")]
pub(crate) use stream::More;
pub(crate) use stream::route::{Inherited, StreamKind};
pub(crate) use stream::{Clients, OpenCount, Origin, fds_lost};
pub(crate) use traits::{HasReader, HasWriter, read_stream, reader_methods, write_stream, writer_methods};
#[cfg(feature = "hyper")]
pub(crate) use {stream::first_bytes, writer::WeakWriter};
