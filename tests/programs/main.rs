//! The example programs other than the echo server, each run as a user would.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "hyper")]
mod flags;
mod kv_server;
mod servers;
#[cfg(feature = "hyper")]
mod web;
