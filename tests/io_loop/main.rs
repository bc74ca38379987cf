//! The loop itself: starting, running, callbacks, handlers and closing.

#[path = "../support/mod.rs"]
mod support;

mod backends;
mod background;
#[cfg(feature = "fallback")]
mod blocking_mode;
mod callbacks;
mod closing;
mod handlers;
mod other_threads;
mod remedy;
mod remote_stats;
mod running;
mod stale_flag;
mod stalls;
mod starting;
mod structure;
mod waiting;
#[cfg(feature = "tokio-runtime")]
mod with_tokio;

/// How often this thread has gone to sleep.
fn sleeps_of_this_thread() -> u64 {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap().trim().parse().unwrap()
}
