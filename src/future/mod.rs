//! Results that are not there yet, and ways to wait for several at once.

mod branches;
mod children;
mod gather;
mod outcome;
mod promise;

pub use gather::{AsCompleted, as_completed, gather, try_gather};
pub use outcome::JoinError;
pub use promise::{LoopFuture, Promise, promise};

#[doc(hidden)]
pub use branches::{Order as __Order, drive as __drive};

pub(crate) use outcome::{Outcome, discard, result_of};
