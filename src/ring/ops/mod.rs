//! The one-shot operations, grouped by what they act on.

mod connection;
mod timeout;

pub(crate) use connection::{Accept, Accepted, Connect};
pub(crate) use timeout::Timeout;
