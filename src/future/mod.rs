//! Results that are not there yet, and ways to wait for several at once.

mod join_error;
mod outcome;
mod promise;

pub use join_error::JoinError;
pub use promise::{LoopFuture, Promise, promise};

pub(crate) use outcome::Outcome;
