//! Other crates on ringloop, against real programs on loopback. `.ci/install` names the packages that those are in.

mod codecs;
mod grpc;
mod http;
mod postgres;
mod redis;
mod tls;

use ringloop::net::TcpListener;
use ringloop::process::Command;
use std::net::SocketAddr;
use std::time::Duration;

/// Runs `test` with a deadline. Fails if anything reaches the error handler.
fn run(test: impl Future<Output = ()>) {
    let (io_loop, (reports, reported)) = (ringloop::IoLoop::new().unwrap(), std::sync::mpsc::channel());
    io_loop.handle().set_error_handler(move |error| _ = reports.send(error.to_string()));
    io_loop.run_until_complete(ringloop::time::timeout(Duration::from_secs(120), test)).expect("the test hangs");
    assert_eq!(reported.try_iter().collect::<Vec<_>>(), [""; 0]);
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, addr)
}

/// A command from words that have no spaces in them.
fn command(words: &str) -> Command {
    let mut words = words.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).kill_on_drop(true);
    command
}

/// What a command that must succeed prints.
async fn stdout(command: &mut Command) -> String {
    let output =
        command.output().await.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; see .ci/install"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
