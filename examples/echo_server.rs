//! A TCP echo server: the obvious code against the public API, with default loop settings.

#![forbid(unsafe_code)]

#[path = "support/cli.rs"]
mod cli;

use ringloop::net::{TcpListener, TcpStream};
use ringloop::per_core::{Listeners, PerCore};
use ringloop::{IoLoop, signal, time};
use std::io;
use std::process::ExitCode;
use std::time::Duration;

/// Sends back every byte that it receives.
#[derive(clap::Parser)]
#[command(name = "echo_server")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:7000")]
    addr: String,

    /// How many loops to run, each on a thread of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,

    /// Spin for up to this long before each sleep
    #[arg(long, value_name = "MICROS", default_value_t = 0)]
    busy_poll: u64,

    /// Echo with `io::copy`, which splices large transfers
    #[arg(long, conflicts_with = "idle_timeout")]
    copy: bool,

    /// Drop a client that sends nothing for this long
    #[arg(long, value_name = "SECS")]
    idle_timeout: Option<u64>,
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    loop {
        let Some(buf) = stream.recv().await? else { return Ok(()) };
        stream.send(buf).await?;
    }
}

async fn echo_by_copy(mut stream: TcpStream) -> io::Result<()> {
    let (reader, writer) = stream.split();
    ringloop::io::copy(reader, writer).await.map(drop)
}

async fn echo_until_idle(mut stream: TcpStream, limit: Duration) -> io::Result<()> {
    loop {
        let Some(buf) = time::timeout(limit, stream.recv()).await?? else { return Ok(()) };
        stream.send(buf).await?;
    }
}

async fn accept_forever(listener: TcpListener, copy: bool, idle_timeout: Option<Duration>) {
    loop {
        // After a shortage of descriptors, the next accept waits a little by itself.
        let Ok((stream, _)) = listener.accept().await else { continue };
        match idle_timeout {
            None if copy => ringloop::spawn(echo_by_copy(stream)),
            None => ringloop::spawn(echo(stream)),
            Some(limit) => ringloop::spawn(echo_until_idle(stream, limit)),
        };
    }
}

fn serve(args: Args) -> io::Result<()> {
    let addr = args.addr.trim();
    let listeners = Listeners::bind(addr, args.threads.into()).map_err(cli::cannot_listen(addr))?;
    listeners.set_nodelay(true)?;
    let settings = IoLoop::builder().busy_poll(Duration::from_micros(args.busy_poll));
    PerCore::new(args.threads.into()).builder(settings).run(async |worker| {
        ringloop::spawn(accept_forever(listeners.take()?, args.copy, args.idle_timeout.map(Duration::from_secs)));
        if worker.index() > 0 {
            return std::future::pending().await;
        }
        let exit = signal::interrupt_or_terminate();
        cli::announce(listeners.local_addr())?;
        exit.await.map(|()| worker.stop_all())
    })?;
    Ok(())
}

fn main() -> ExitCode {
    cli::main(serve)
}
