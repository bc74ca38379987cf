//! Forgetting, panicking and calling back in, under an allocator that shows the kernel's stray writes.

#[path = "../support/mod.rs"]
mod support;

mod allocator;
mod bursts;
mod forgetting;
mod reentry;
mod steady;
mod threads;
