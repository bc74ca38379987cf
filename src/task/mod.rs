//! Tasks: futures that a loop runs by themselves.
//!
//! Tasks need not be `Send` and never move to another thread. For more cores, see [`per_core`](crate::per_core).

mod blocking;
mod handle;
mod oneshot;
mod yield_now;

pub use blocking::spawn_blocking;
pub use handle::{CancelHandle, Task, spawn};
pub use yield_now::yield_now;
