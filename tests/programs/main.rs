//! The example programs, each run as a user would.

#[path = "../support/mod.rs"]
mod support;

mod echo_server;
#[cfg(feature = "hyper")]
mod flags;
mod kv_server;
mod replicated_log;
mod servers;
#[cfg(feature = "hyper")]
mod web;
