//! Memory that the kernel may hold. None of it moves when its owner does.
//!
//! - Bytes on their way, in either direction, are a [`Buf`], whatever memory is behind them.
//! - A read fills a [`Room`]: a vector from [`vec_cache`], or for `O_DIRECT` an [`AlignedBuf`]. Either becomes a `Buf`
//!   without a copy, and so does a receive buffer's [`Lease`].

mod aligned;
mod bytes;
mod file_buf;
mod mapping;
mod pages;
pub(crate) mod vec_cache;

pub use aligned::AlignedBuf;
pub use bytes::Buf;
pub use file_buf::FileBuf;

pub(crate) use aligned::Room;
pub(crate) use mapping::{Lease, Mapping, PoolMemory};
pub(crate) use pages::{FreeBlock, PAGE, PoolBlocks};
