//! Tasks, promises, the ways to combine them, and other threads.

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
mod threads;
mod unwanted_results;
