//! Datagrams, Unix sockets, servers, protocols and foreign descriptors.

#[path = "../support/mod.rs"]
mod support;

mod datagrams;
mod protocols;
mod servers;
mod udp_options;
mod udp_queue;
mod unix;
