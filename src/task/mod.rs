//! Tasks: futures that a loop runs by themselves.
//!
//! Tasks need not be `Send` and never move to another thread. For more cores, see [`per_core`](crate::per_core).

mod group;
mod handle;
mod join_set;
mod local;
mod remote;
mod spawn;

pub use crate::io_loop::{TaskInfo, TaskState};
pub use group::{GroupSpawner, TaskGroup};
pub use handle::{CancelHandle, CancelOnDrop, ReturnWhen, Task, wait};
pub use join_set::JoinSet;
pub use local::{AccessError, LocalKey, TaskLocalFuture};
pub use remote::RemoteTask;
pub use spawn::{shield, spawn, spawn_background, spawn_blocking, yield_if_needed, yield_now};
