//! A TCP proxy that passes half-closes and resets on.

#![forbid(unsafe_code)]

#[path = "support/cli.rs"]
mod cli;

use ringloop::net::{TcpStream, lookup_host, start_server};
use ringloop::signal;
use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::rc::Rc;

/// Connects each client to the target, and copies bytes both ways.
#[derive(clap::Parser)]
#[command(name = "proxy")]
struct Args {
    /// Where to listen; port 0 picks a free port
    listen_addr: String,

    /// Where to connect; a name is looked up once, at the start
    target_addr: String,
}

async fn relay(mut client: TcpStream, target: Rc<[SocketAddr]>) -> io::Result<()> {
    let mut server = TcpStream::connect(&*target).await?;
    server.set_nodelay(true)?;
    if ringloop::io::copy_bidirectional(&mut client, &mut server).await.is_err() {
        // One end has broken off, which the other must not take for a clean end.
        client.abort();
        server.abort();
    }
    Ok(())
}

async fn serve(listen: &str, target: &str) -> io::Result<()> {
    let bad_target = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot use the target '{}': {error}", target.escape_debug()))
    };
    let target: Rc<[_]> = lookup_host(target).await.map_err(bad_target)?.collect();
    let server = start_server(listen, move |client, _| relay(client, target.clone()))
        .await
        .map_err(cli::cannot_listen(listen))?;
    let exit = signal::interrupt_or_terminate();
    cli::announce(server.local_addr()?)?;
    exit.await
}

fn main() -> ExitCode {
    cli::main(|args: Args| ringloop::run(serve(args.listen_addr.trim(), args.target_addr.trim()))?)
}
