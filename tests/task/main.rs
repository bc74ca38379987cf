//! Tasks, promises, the ways to combine them, locks, channels, timers and other threads.

#[path = "../support/mod.rs"]
mod support;

mod callback_chains;
mod combining;
mod groups;
mod inspecting;
mod join_set;
mod macros;
mod promises;
mod spawning;
mod sync;
mod threads;
mod time;
mod unwanted_results;
