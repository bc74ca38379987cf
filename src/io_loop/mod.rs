//! The event loop: it runs what is ready, waits on the ring, and dispatches completions and timers.
//!
//! 1. A loop and all that it owns stay on one thread. Other threads reach it only through its inbox.
//! 2. User code (polls, callbacks, wakers, destructors) may call back in, so none runs while anything is borrowed.
//! 3. A panic in user code other than the main future is caught and reported, and the loop goes on.

// What depends on no loop.
mod blocks;
mod host;
mod ids;
mod mail_spin;
mod mailbox;
mod meter;
mod notes;
mod report;
mod services;
mod share;
mod wait_reason;

pub(crate) mod budget;
mod builder;
mod callback;
mod deferred;
mod doorbell;
mod task_info;

// The parts that hold a loop's work.
mod cell;
mod inbox;
mod timers;

mod scheduler;

// `Core`, which gathers the parts; and the one that is current.
mod state;

mod current;

// What acts on a `Core`.
mod linger;
mod remote;
mod scheduled;
mod stats;
mod wait;
mod waker;

mod alarm;
mod fd_watch;
mod handlers;
mod job;
mod open;
mod turn;

// What upper layers and users hold.
mod guest;
mod handle;

mod binding;
mod close;

mod op;
mod watch;

mod running;

pub use builder::Builder;
pub use current::now;
pub use handle::Handle;
pub use handlers::{HandlerId, Interest, Ready};
pub use remote::{Closed, Remote};
pub use report::{LoopError, LoopErrorKind};
pub use running::{IoLoop, run};
pub use scheduled::Scheduled;
pub use stats::Stats;
pub use task_info::{TaskInfo, TaskState};

pub(crate) use alarm::Alarm;
pub(crate) use binding::LoopBinding;
pub(crate) use cell::{Exit, Finish, Runnable, Shared};
pub(crate) use current::{is_loop_running, next_rotation};
pub(crate) use deferred::BeforeWait;
pub(crate) use fd_watch::FdWatch;
pub(crate) use ids::WakeKey;
pub(crate) use inbox::ThreadNumber;
pub(crate) use linger::Lingerer;
pub(crate) use op::Op;
pub(crate) use report::{Panic, Payload, Reporter};
pub(crate) use services::Service;
pub(crate) use timers::deadline_after;
pub(crate) use wait_reason::{keep_wait_reason, waiting_for};
pub(crate) use waker::WakerSlot;
pub(crate) use watch::{Watch, WatchOwner};
#[cfg(feature = "tokio-runtime")]
pub(crate) use {
    guest::{host_has_woken, host_will_sleep},
    host::{Guest, Host, HostBudget, Step},
    running::run_with,
};

// For `mailbox.rs` and `doorbell.rs`, which tests give loom's instead.
use std::sync::{Mutex, MutexGuard, atomic::AtomicU8};
