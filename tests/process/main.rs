//! Child processes and signals.

#[path = "../support/mod.rs"]
mod support;

mod children;
mod controlling;
mod forking;
mod sharing_signals;
mod signals;
