//! The loop itself: starting, running, callbacks, handlers, closing, and one on each core.

#[path = "../support/mod.rs"]
mod support;

mod backends;
mod background;
#[cfg(feature = "fallback")]
mod blocking_mode;
mod callbacks;
mod closing;
mod handlers;
mod layers;
mod other_threads;
mod per_core;
mod remedy;
mod remote_stats;
mod running;
mod sizes;
mod stale_flag;
mod stalls;
mod starting;
mod waiting;
#[cfg(feature = "tokio-runtime")]
mod with_tokio;

/// How often this thread has gone to sleep.
fn sleeps_of_this_thread() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap().trim().parse().unwrap()
}
