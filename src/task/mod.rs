//! Tasks: futures that a loop runs by themselves.
//!
//! Tasks need not be `Send` and never move to another thread. For more cores, see [`per_core`](crate::per_core).

mod background;
mod blocking;
mod group;
mod handle;
mod join_set;
mod local;
mod remote;
mod shield;
mod wait;
mod yield_now;

pub use crate::io_loop::{TaskInfo, TaskState};
pub use background::{spawn_background, yield_if_needed};
pub use blocking::spawn_blocking;
pub use group::{GroupSpawner, TaskGroup};
pub use handle::{CancelHandle, CancelOnDrop, Task, spawn};
pub use join_set::JoinSet;
pub use local::{AccessError, LocalKey, TaskLocalFuture};
pub use remote::RemoteTask;
pub use shield::shield;
pub use wait::{ReturnWhen, wait};
pub use yield_now::yield_now;
