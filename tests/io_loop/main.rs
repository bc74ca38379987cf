//! The loop itself: starting, running, callbacks, handlers and closing.

#[path = "../support/mod.rs"]
mod support;

mod callbacks;
mod closing;
mod handlers;
mod running;
mod stale_flag;
mod starting;
