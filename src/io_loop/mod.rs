//! The event loop: it runs what is ready, waits on the ring, and dispatches completions and timers.
//!
//! 1. A loop and all that it owns stay on one thread. Other threads reach it only through its inbox.
//! 2. User code (polls, callbacks, wakers, destructors) may call back in, so none runs while anything is borrowed.
//! 3. A panic in user code other than the main future is caught and reported, and the loop goes on.

mod builder;
mod core;
mod current;
mod handle;
mod handlers;
mod host;
pub(crate) mod linger;
mod meter;
mod op;
mod remote;
mod report;
mod running;
mod sched;
mod stats;
mod steps;
mod timers;
mod turn;
mod wait;
mod watch;
mod watchdog;

pub use self::core::Handle;
pub use builder::Builder;
pub use current::now;
pub use handle::Scheduled;
pub use handlers::{HandlerId, Interest, Ready};
pub use remote::{Closed, Remote};
pub use report::{LoopError, LoopErrorKind};
pub use running::{IoLoop, run};
pub use sched::debug::{TaskInfo, TaskState};
pub use stats::Stats;
pub use watchdog::Stall;

pub(crate) use self::core::BeforeWait;
pub(crate) use current::{Alarm, LoopBinding, is_loop_running, next_rotation};
pub(crate) use op::{Op, Resolver};
pub(crate) use remote::inbox::ThreadNumber;
pub(crate) use remote::pool::{Job, JobError, no_thread};
pub(crate) use report::{Panic, ReportOnDrop, Reporter};
pub(crate) use sched::budget;
pub(crate) use sched::cell::{Exit, Finish, Runnable, TaskRef};
pub(crate) use sched::debug::{SpawnedAt, keep_wait_reason, waiting_for};
pub(crate) use sched::waker::{WakeKey, WakerSlot};
pub(crate) use timers::deadline_after;
pub(crate) use watch::{Watch, WatchOwner};
#[allow(unused_imports, reason = "only a simulation steps a loop")]
pub(crate) use {steps::Stepped, timers::FOREVER};

#[cfg(feature = "tokio-runtime")]
pub(crate) use {
    builder::UserFn,
    host::{Guest, Host, Step, host_has_woken, host_will_sleep},
    remote::pool::ThreadContext,
    running::run_with,
};
