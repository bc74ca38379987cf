//! What is compared.

use super::contestant::{Case, Role, storage};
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
    /// The 99th percentile of a request's time, with the client on another core.
    Tail(Shape),
    /// As `Cpu`, with `wrk` as the client. Server and client share this many cores.
    Http1 { path: &'static str, cores: usize },
    /// As `Cpu`, with `h2load` as the client.
    Http2,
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
    let tcp = |connections, size| shape(Traffic::Stream, connections, size, 1);
    let row = |name, ours, role, work| Row { name, ours, role, work };
    let echo = |name, shape| row(name, PLAIN, Some(Role::Echo), Work::Cpu(shape));
    let played = |name, role, shape| row(name, Ours::Player, Some(role), Work::Cpu(shape));
    let http = |name, work| row(name, Ours::Example("http_server", &[]), Some(Role::Http), work);
    let axum = |name, cores| row(name, Ours::Player, Some(Role::Axum), Work::Http1 { path: "/users/7", cores });
    let proxy = |name, size| {
        row(name, Ours::Example("proxy", &[]), Some(Role::Proxy { target: None }), Work::Cpu(tcp(64, size)))
    };
    let figure =
        |name, case, unit| row(name, Ours::Player, Some(Role::Measure { case, scratch: None }), Work::Figure(unit));
    let storage = |name, work| row(name, Ours::Player, Some(Role::Storage { work }), Work::Figure("ns"));
    let copy = Ours::Example("echo_server", &["--copy"]);
    vec![
        echo("echo, 1 x 64 B", tcp(1, 64)),
        echo("echo, 64 x 64 B", tcp(64, 64)),
        echo("echo, 1,000 x 1 KiB", tcp(1000, 1024)),
        echo("echo, 9,000 x 1 KiB", tcp(9000, 1024)),
        echo("echo, 64 x 4 KiB", tcp(64, 4 << 10)),
        echo("echo, 64 x 16 KiB", tcp(64, 16 << 10)),
        echo("echo, 64 x 64 KiB", tcp(64, 64 << 10)),
        echo("echo, 16 x 256 KiB", tcp(16, 256 << 10)),
        echo("echo, pipelined", shape(Traffic::Stream, 64, 64, 16)),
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
        played("Unix echo, 64 x 64 B", Role::UnixEcho, shape(Traffic::Stream, 64, 64, 1)),
        played("Unix echo, 64 x 16 KiB", Role::UnixEcho, shape(Traffic::Stream, 64, 16 << 10, 1)),
        played("UDP echo, 1 x 64 B", Role::Udp, shape(Traffic::Udp, 1, 64, 1)),
        played("UDP echo, 64 x 64 B", Role::Udp, shape(Traffic::Udp, 64, 64, 1)),
        played("UDP echo in batches, 64 x 64 B", Role::UdpBatched, shape(Traffic::Udp, 64, 64, 1)),
        played("UDP echo in batches, 8 x 8 x 1,216 B", Role::UdpBatched, shape(Traffic::Udp, 8, 1216, 8)),
        played("UDP ingest, bursts of 64 x 64 B", Role::Ingest, shape(Traffic::Ingest, 1, 64, 64)),
        played("fan-out of 10 lines to 1,000", Role::FanOut, shape(Traffic::FanOut, 1000, 32, 10)),
        row(
            "ping beside a bulk flow",
            Ours::Player,
            Some(Role::Bulk),
            Work::Tail(shape(Traffic::BesideBulk, 1, 64, 1)),
        ),
        proxy("proxy, 64 x 64 B", 64),
        proxy("proxy, 64 x 64 KiB", 64 << 10),
        played("pipelined lines", Role::Lines, shape(Traffic::Stream, 64, 32, 16)),
        http("HTTP/1.1 under wrk", Work::Http1 { path: "/", cores: 1 }),
        http("HTTP/2 under h2load", Work::Http2),
        axum("axum service, one core", 1),
        axum("axum service, two cores", 2),
        figure("spawn and join, one at a time", Case::Spawn, "ns"),
        figure("spawn and join, in batches", Case::SpawnBatch, "ns"),
        figure("yield", Case::Yield, "ns"),
        figure("two tasks waking each other", Case::Wake, "ns"),
        figure("set and cancel a timer", Case::Timer, "ns"),
        figure("memory per idle task", Case::TaskMemory, "B"),
        figure("cached file read, one at a time", Case::FileCached, "ns"),
        figure("cached file read, 64 at a time", Case::FileCached64, "ns"),
        figure("O_DIRECT file read, 64 at a time", Case::FileDirect64, "ns"),
        storage("file of 100 B records, written", storage::Work::WriteRecords),
        storage("file of 100 B records, read", storage::Work::ReadRecords),
        storage("file metadata, 64 at a time", storage::Work::Metadata),
        storage("small file read whole, one at a time", storage::Work::SmallFile),
        storage("small file read whole, 64 at a time", storage::Work::SmallFiles),
        figure("bytes lost to timeouts, of 16,000", Case::LostBytes, "lost"),
        figure("connections lost to timeouts, of 2,000", Case::LostConnections, "lost"),
    ]
}
