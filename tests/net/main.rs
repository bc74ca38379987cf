//! TCP, datagrams, Unix sockets, servers, protocols and foreign descriptors.

#[path = "../support/mod.rs"]
mod support;

mod datagrams;
mod protocols;
mod servers;
mod tcp;
mod udp_default;
mod udp_options;
mod udp_queue;
mod udp_read_ahead;
mod udp_waiting;
mod unix;
