//! The one-shot operations, grouped by what they act on.

mod connection;
#[cfg(feature = "custom-ops")]
pub(crate) mod custom;
mod file;
mod job;
mod timeout;
mod transfer;

pub(crate) use connection::{Accept, Accepted, Connect};
pub(crate) use file::{Change, Close, FileChange, Open, PathChange};
#[allow(unused_imports)]
pub(crate) use job::*;
pub(crate) use timeout::Timeout;
pub(crate) use transfer::{Place, Poll, Read, Write};
