//! Tasks, promises, the ways to combine them, and other threads.

#[path = "../support/mod.rs"]
mod support;

mod combining;
mod groups;
mod inspecting;
mod promises;
mod spawning;
mod threads;
