//! What a server with default settings and the obvious code has to survive.

use super::{MODES, round_trip, start};
use crate::support::*;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::CommandExt;
use std::time::Duration;
use std::{fs, thread};

/// A number from the server's `/proc/PID/status`.
fn status(server: &Server, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn state(server: &Server) -> char {
    let text = fs::read_to_string(format!("/proc/{}/stat", server.child.id())).unwrap();
    text.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}

fn descriptors(server: &Server) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.child.id())).unwrap().count()
}

/// Another process's state gives no event to wait for.
fn wait_until(mut condition: impl FnMut() -> bool) {
    with_deadline(|| {
        while !condition() {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

fn reset(client: TcpStream) {
    ringloop::net::TcpStream::from_std(client).unwrap().set_zero_linger().unwrap();
}

fn start_with_limit(resource: libc::__rlimit_resource_t, limit: u64) -> Server {
    let mut command = example("echo_server");
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || Ok(_ = set_limit(resource, limit))) };
    Server::start(command.arg("127.0.0.1:0"))
}

/// Writes until the kernel takes no more from any of `clients`. Returns how much each sent.
fn flood(clients: &[TcpStream], polite: &TcpStream) -> Vec<usize> {
    let (block, mut sent) = (vec![7; 256 << 10], vec![0; clients.len()]);
    for client in clients {
        let socket = ringloop::net::TcpStream::from_std(client.try_clone().unwrap()).unwrap();
        socket.set_send_buffer_size(32 << 10).and(client.set_nonblocking(true)).unwrap();
    }
    let mut calm_rounds = 0;
    while calm_rounds < 5 {
        calm_rounds += 1;
        for (mut client, sent) in clients.iter().zip(&mut sent) {
            match client.write(&block) {
                Ok(count) => (*sent, calm_rounds) = (*sent + count, 0),
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::WouldBlock),
            }
        }
        round_trip(polite, b"still here");
    }
    sent
}

#[test]
fn clients_that_never_read_stall_only_themselves_and_take_bounded_memory() {
    isolated(|| {
        for flags in &MODES[..2] {
            let server = start(flags);
            let (polite, before) = (server.connect(), status(&server, "VmRSS"));
            let clients: Vec<_> = (0..FLOODERS).map(|_| server.connect()).collect();
            flood(&clients, &polite);
            round_trip(&server.connect(), b"a newcomer");
            let grown_kib = status(&server, "VmHWM") - before;
            assert!(grown_kib < 128 << 10, "the server grew by {grown_kib} KiB with {flags:?}");
        }
    });
}

const FLOODERS: usize = 300;

#[test]
fn a_reader_that_pauses_mid_stream_gets_all_it_is_owed_after_a_half_close() {
    for flags in MODES {
        let server = start(flags);
        let clients = [server.connect()];
        let sent = flood(&clients, &server.connect())[0];
        clients[0].set_nonblocking(false).and(clients[0].shutdown(Shutdown::Write)).unwrap();
        assert_eq!(io::copy(&mut &clients[0], &mut io::sink()).unwrap(), sent as u64);
    }
}

#[test]
fn resets_at_every_stage_leave_no_descriptor() {
    for flags in &MODES[..2] {
        let server = start(flags);
        let polite = server.connect();
        // The first large message may make the loop open its one pipe.
        (0..8).for_each(|_| round_trip(&polite, &pattern(64 << 10)));
        let before = descriptors(&server);
        for len in [0, 1, 1000, 50_000].repeat(5) {
            for bytes_to_read in [0, len / 2, len] {
                let mut client = server.connect();
                client.write_all(&pattern(len)).and_then(|()| client.read_exact(&mut vec![0; bytes_to_read])).unwrap();
                reset(client);
            }
        }
        let stalled = [server.connect(), server.connect()];
        flood(&stalled, &polite);
        stalled.into_iter().for_each(reset);
        wait_until(|| descriptors(&server) <= before + 2 * usize::from(!flags.is_empty()));
        round_trip(&polite, b"still here");
    }
}

#[test]
fn thousands_of_idle_connections_can_all_speak_at_once() {
    isolated(|| {
        let count = set_limit(libc::RLIMIT_NOFILE, 10_100) - 100;
        let server = start(&[]);
        let connect = |number| {
            let client = server.connect();
            // Keeps the listener's backlog from overflowing, which would cost a second.
            if number % 1000 == 0 {
                round_trip(&client, b"in step");
            }
            client
        };
        let clients: Vec<_> = (0..count).map(connect).collect();
        wait_until(|| descriptors(&server) as u64 > count);

        server.signal(libc::SIGSTOP);
        wait_until(|| state(&server) == 'T');
        clients.iter().zip(0u64..).for_each(|(mut client, number)| client.write_all(&number.to_le_bytes()).unwrap());
        server.signal(libc::SIGCONT);
        for (mut client, number) in clients.iter().zip(0u64..) {
            let mut reply = [0; 8];
            client.read_exact(&mut reply).unwrap();
            assert_eq!(reply, number.to_le_bytes());
        }
        // Thousands of ports left in TIME_WAIT would slow the other tests.
        clients.into_iter().for_each(reset);
    });
}

#[test]
fn endless_short_connections_keep_descriptors_flat() {
    let server = start(&[]);
    round_trip(&server.connect(), b"warm");
    let before = descriptors(&server);
    (0..1500).for_each(|_| round_trip(&server.connect(), b"brief"));
    wait_until(|| descriptors(&server) <= before);
}

#[test]
fn more_clients_than_descriptors_are_all_served_in_the_end() {
    let server = start_with_limit(libc::RLIMIT_NOFILE, 24);
    let clients: Vec<_> = (0..60).map(|_| server.connect()).collect();
    wait_until(|| (0..24).all(|fd| fs::read_link(format!("/proc/{}/fd/{fd}", server.child.id())).is_ok()));
    // A server that spins is never seen asleep.
    wait_until(|| state(&server) == 'S');
    clients.into_iter().for_each(|client| round_trip(&client, b"my turn"));
}

#[test]
fn silence_wakes_nobody() {
    for flags in [&[][..], &["--busy-poll", "200"]] {
        let server = start(flags);
        let client = server.connect();
        round_trip(&client, b"then silence");
        // A periodic wake-up, or a spin, would never leave this long a gap.
        wait_until(|| {
            let switches = status(&server, "voluntary_ctxt_switches");
            thread::sleep(Duration::from_millis(1100));
            state(&server) == 'S' && status(&server, "voluntary_ctxt_switches") == switches
        });
    }
}

#[test]
fn it_serves_with_little_locked_memory() {
    round_trip(&start_with_limit(libc::RLIMIT_MEMLOCK, 64 << 10).connect(), &pattern(50_000));
}
