//! The byte-stream engine behind every socket and pipe.
//!
//! Results belong to the stream, not to the future that asked for them. A stream owns its one receive, the bytes that
//! have arrived and the bytes that have yet to leave; a future only waits on that state, so dropping it loses nothing.

mod channel;
mod inbound;
mod methods;
mod outbound;
mod reader;
mod retry;
mod traits;
mod writer;

pub use reader::Reader;
pub use traits::{ReadStream, WriteStream};
pub use writer::Writer;

pub(crate) use channel::{into_fd, open};
pub(crate) use methods::{read_methods, write_methods};
pub(crate) use reader::push_utf8;
pub(crate) use retry::retry_while;
pub(crate) use traits::{HasReader, HasWriter, read_stream, write_stream};
