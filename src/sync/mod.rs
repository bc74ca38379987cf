//! Locks, events, queues and channels.
//!
//! | For | Use |
//! | --- | --- |
//! | Other loops and plain threads, and one loop too | [`mpsc`], [`oneshot`] |
//! | The tasks of one loop | Everything else |
//!
//! Those for one loop are `!Send`, use no atomics, and can be made before any loop runs. Share one through an
//! [`Rc`](std::rc::Rc) or a reference; a [`Queue`] and the ends of a channel are handles already. Every call of theirs
//! that waits follows the same rules:
//!
//! - Waiters are served in the order of their first poll, and neither a new call nor a `try_` method overtakes them.
//! - Dropping a call takes constant time. If its turn had come, the turn passes to the next waiter. A call that is kept
//!   but no longer polled keeps its turn, and so does one given to [`mem::forget`](std::mem::forget).
//! - A task whose calls are always ready still yields now and then, so that it starves neither timers nor I/O.
//!
//! A channel or queue that has been emptied gives back what a burst took beyond 64 KiB, or twice that for `mpsc`.

pub mod broadcast;
mod cross_thread;
mod endpoints;
mod event;
mod locks;
pub mod mpsc;
pub mod oneshot;
mod queue;
mod semaphore;
mod wait_queue;
pub mod watch;

pub use event::{Barrier, BarrierWaitResult, CancellationToken, Event};
pub use locks::{Condvar, Mutex, MutexGuard, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};
pub use queue::{PutError, Queue, TryGetError};
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, TryAcquireError};

pub(crate) use cross_thread::{block_on, poll_fairly};
pub(crate) use wait_queue::WaitQueue;
