//! Locks, events, queues and channels.

#[path = "../support/mod.rs"]
mod support;

mod channels;
mod locks;
mod model;
mod queues;
