//! What is compared.

use super::contestant::{Case, Role};
use super::load::{Shape, Traffic};

/// What ringloop enters.
#[derive(Clone, Copy)]
pub enum Ours {
    /// An example, with these flags after its address.
    Example(&'static str, &'static [&'static str]),
    /// The same role as the peers.
    Player,
}

#[derive(Clone, Copy)]
pub enum Work {
    /// Requests for each second of the server's CPU time, with the client on the server's core.
    Cpu(Shape),
    /// Requests for each second, with the client on another core.
    Rate(Shape),
    /// As `Cpu`, with `wrk` as the client.
    Wrk,
    /// Bytes for each of this many silent connections.
    Idle(usize),
    /// The one figure that the program prints. Less is better.
    Figure(&'static str),
}

pub struct Row {
    pub name: &'static str,
    pub ours: Ours,
    /// What the peers play, or `None` where the rival is the plain echo server.
    pub role: Option<Role>,
    pub work: Work,
}

pub const PLAIN: Ours = Ours::Example("echo_server", &[]);

pub fn all() -> Vec<Row> {
    let shape = |traffic, connections, size, depth| Shape { traffic, connections, size, depth };
    let tcp = |connections, size| shape(Traffic::Tcp, connections, size, 1);
    let row = |name, ours, role, work| Row { name, ours, role, work };
    let echo = |name, shape| row(name, PLAIN, Some(Role::Echo), Work::Cpu(shape));
    let udp = |name, clients| row(name, Ours::Player, Some(Role::Udp), Work::Cpu(shape(Traffic::Udp, clients, 64, 1)));
    let proxy = |name, size| {
        row(name, Ours::Example("proxy", &[]), Some(Role::Proxy { target: None }), Work::Cpu(tcp(64, size)))
    };
    let figure =
        |name, case, unit| row(name, Ours::Player, Some(Role::Measure { case, scratch: None }), Work::Figure(unit));
    let copy = Ours::Example("echo_server", &["--copy"]);
    vec![
        echo("echo, 1 x 64 B", tcp(1, 64)),
        echo("echo, 64 x 64 B", tcp(64, 64)),
        echo("echo, 1,000 x 1 KiB", tcp(1000, 1024)),
        echo("echo, 9,000 x 1 KiB", tcp(9000, 1024)),
        echo("echo, 64 x 16 KiB", tcp(64, 16 << 10)),
        echo("echo, 64 x 64 KiB", tcp(64, 64 << 10)),
        echo("echo, pipelined", shape(Traffic::Tcp, 64, 64, 16)),
        echo("echo, connection churn", shape(Traffic::Churn, 32, 64, 1)),
        row("echo by io::copy, 64 x 64 KiB", copy, Some(Role::Echo), Work::Cpu(tcp(64, 64 << 10))),
        row("echo by io::copy, 64 x 64 B, to plain", copy, None, Work::Cpu(tcp(64, 64))),
        row(
            "echo with timeouts, 64 x 64 B, to plain",
            Ours::Example("echo_server", &["--idle-timeout", "60"]),
            None,
            Work::Cpu(tcp(64, 64)),
        ),
        row(
            "echo with busy-poll, two cores",
            Ours::Example("echo_server", &["--busy-poll", "100"]),
            Some(Role::Echo),
            Work::Rate(tcp(1, 64)),
        ),
        row("echo, memory per idle connection", PLAIN, Some(Role::Echo), Work::Idle(9000)),
        udp("UDP, 1 x 64 B", 1),
        udp("UDP, 64 x 64 B", 64),
        proxy("proxy, 64 x 64 B", 64),
        proxy("proxy, 64 x 64 KiB", 64 << 10),
        row("pipelined lines", Ours::Player, Some(Role::Lines), Work::Cpu(shape(Traffic::Tcp, 64, 32, 16))),
        row("HTTP under wrk", Ours::Example("http_server", &[]), Some(Role::Http), Work::Wrk),
        figure("spawn and join, one at a time", Case::Spawn, "ns"),
        figure("spawn and join, in batches", Case::SpawnBatch, "ns"),
        figure("yield", Case::Yield, "ns"),
        figure("two tasks waking each other", Case::Wake, "ns"),
        figure("set and cancel a timer", Case::Timer, "ns"),
        figure("memory per idle task", Case::TaskMemory, "B"),
        figure("cached file read, one at a time", Case::FileCached, "ns"),
        figure("cached file read, 64 at a time", Case::FileCached64, "ns"),
        figure("O_DIRECT file read, 64 at a time", Case::FileDirect64, "ns"),
        figure("bytes lost to timeouts, of 16,000", Case::LostBytes, "lost"),
        figure("connections lost to timeouts, of 2,000", Case::LostConnections, "lost"),
    ]
}
