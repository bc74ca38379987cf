//! The one-shot operations, grouped by what they act on.

mod connection;
#[cfg(feature = "custom-ops")]
pub(crate) mod custom;
pub(super) mod effect;
mod file;
mod timeout;
mod transfer;

#[cfg(feature = "testing")]
pub(crate) use super::emulated::simulated::Job;
pub(crate) use connection::{Accept, Accepted, Connect};
pub(crate) use file::{Change, Examine, FileChange, Open, PathChange};
pub(crate) use timeout::Timeout;
pub(crate) use transfer::{Access, Read, Write, WriteVectored};
