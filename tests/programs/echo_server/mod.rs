//! The echo server as a user runs it.

mod command_line;
#[cfg(feature = "fallback")]
mod fallback;
mod trials;

use crate::support::{Server, example, pattern};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

/// The flags of each way in which the server can echo.
const MODES: [&[&str]; 3] = [&[], &["--copy"], &["--idle-timeout", "600", "--threads", "2", "--busy-poll", "50"]];

fn start(flags: &[&str]) -> Server {
    Server::start(example("echo_server").arg("127.0.0.1:0").args(flags))
}

#[track_caller]
fn round_trip(mut client: &TcpStream, message: &[u8]) {
    let mut reply = vec![0; message.len()];
    client.write_all(message).and_then(|()| client.read_exact(&mut reply)).unwrap();
    assert_eq!(reply, message);
}

#[test]
fn every_byte_comes_back_in_order_and_the_echo_is_finished_after_a_half_close() {
    for flags in MODES {
        let server = start(flags);
        for len in [0, 1, 4096, 32 << 10, (64 << 10) + 1, 8 << 20] {
            let (client, message, mut reply) = (server.connect(), pattern(len), Vec::new());
            thread::scope(|scope| {
                scope.spawn(|| (&client).write_all(&message).and_then(|()| client.shutdown(Shutdown::Write)).unwrap());
                (&client).read_to_end(&mut reply).unwrap();
            });
            assert!(reply == message, "{len} bytes with {flags:?}");
        }
    }
}

#[test]
fn one_connection_can_go_back_and_forth_between_small_and_large_messages() {
    for flags in MODES {
        let server = start(flags);
        let client = server.connect();
        for len in [1, 70_000, 70_000, 70_000, 3, 3, 3, 3, 3, 3, 40_000, 1, 32_768, 16_384].repeat(3) {
            round_trip(&client, &pattern(len));
        }
    }
}
