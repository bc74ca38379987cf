//! Results that are not there yet, and ways to wait for several at once.

mod as_completed;
mod branches;
mod callback_chain;
mod children;
mod gather;
mod join_error;
mod outcome;
mod promise;
mod wake_set;

pub use as_completed::{AsCompleted, as_completed};
pub use gather::{gather, try_gather};
pub use join_error::JoinError;
pub use promise::{LoopFuture, Promise, promise};

#[doc(hidden)]
pub use branches::{Order as __Order, drive as __drive};

pub(crate) use outcome::{Outcome, discard};
