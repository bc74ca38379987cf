//! A log that several replicas keep by Raft. Its test runs this same code on simulated hosts, and breaks them.
//!
//! A client sends lines to any replica:
//!
//! | Line | Answer |
//! | --- | --- |
//! | `append TEXT` | `ok INDEX` once most replicas have it on their disks, or else `no: WHY` |
//! | `read` | `INDEX TEXT` for each entry that this replica knows to be committed, and then an empty line |
//!
//! The log is never compacted, the replicas never change, and whoever can connect is trusted.

#![forbid(unsafe_code)]

#[path = "../support/cli.rs"]
mod cli;
mod format;
mod replica;
mod storage;

use replica::Bug;
use ringloop::net::TcpListener;
use ringloop::{select, signal};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs one replica of a log. Give each the same addresses, in the same order.
#[derive(clap::Parser)]
#[command(name = "replicated_log")]
struct Args {
    /// Which of the addresses is this replica's, counting from 0
    number: usize,

    /// Where it keeps its file; the folder must exist
    folder: PathBuf,

    /// The addresses of all the replicas
    #[arg(required = true)]
    addrs: Vec<SocketAddr>,
}

/// The test has one that turns them on, one at a time.
fn has_bug(_: Bug) -> bool {
    false
}

async fn serve(Args { number, folder, addrs }: Args) -> io::Result<()> {
    let no_such =
        || io::Error::other(format!("there is no replica {number}: count the {} addresses from 0", addrs.len()));
    let addr = *addrs.get(number).ok_or_else(no_such)?;
    let listener = TcpListener::bind(addr).await.map_err(cli::cannot_listen(&addr.to_string()))?;
    let exit = signal::interrupt_or_terminate();
    cli::announce(listener.local_addr()?)?;
    select! {
        result = replica::run(listener, number, &addrs, &folder, fastrand::u64(..)) => result,
        result = exit => result,
    }
}

fn main() -> ExitCode {
    cli::main(|args: Args| ringloop::run(serve(args))?)
}
