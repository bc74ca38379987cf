//! A key-value server that speaks enough of Redis's protocol for `redis-cli` and `redis-benchmark`.

#![forbid(unsafe_code)]

#[path = "../support/cli.rs"]
mod cli;
mod log;
mod resp;
mod store;

use log::Log;
use resp::Stop;
use ringloop::net::{TcpStream, start_server};
use ringloop::sync::Queue;
use ringloop::{signal, time};
use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;
use store::Store;

/// Replies to a pipeline are sent once they reach this size, so that they cannot pile up.
const REPLY_BATCH: usize = 64 * 1024;

/// Serves PING, GET, SET, DEL and INCR.
#[derive(clap::Parser)]
#[command(name = "kv_server")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:6379")]
    addr: String,

    /// The append-only file, which has each write before it is acknowledged [default: keep nothing]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
}

struct Database {
    store: RefCell<Store>,
    log: Option<Log>,
    /// A failure of the log ends the server.
    fatal: Queue<io::Error>,
}

impl Database {
    /// Runs commands off the front of `input`, until it says why not or there is a batch of replies.
    fn run_commands(&self, input: &mut &[u8], replies: &mut Vec<u8>) -> Option<Stop> {
        while replies.len() < REPLY_BATCH {
            match resp::command(input) {
                Ok(command) if self.store.borrow_mut().execute(&command, replies) => {
                    self.log.iter().for_each(|log| log.append(&command))
                }
                Ok(_) => {}
                Err(stop) => return Some(stop),
            }
        }
        None
    }

    async fn converse(&self, stream: &mut TcpStream) -> io::Result<()> {
        let (mut input, mut start, mut replies) = (Vec::new(), 0, Vec::new());
        loop {
            let mut rest = &input[start..];
            let stop = self.run_commands(&mut rest, &mut replies);
            start = input.len() - rest.len();
            // Reads wait too, so that no client is shown what a crash could undo.
            if let Some(log) = &self.log
                && let Err(error) = log.commit().await
            {
                _ = self.fatal.try_put(error);
                return Ok(());
            }
            stream.send(std::mem::take(&mut replies)).await?;
            match stop {
                None => {}
                Some(Stop::Invalid(why)) => return refuse(stream, why).await,
                Some(Stop::Incomplete) => {
                    input.drain(..std::mem::take(&mut start));
                    input.shrink_to(2 * input.len() + 1024);
                    let Some(more) = stream.recv().await? else { return Ok(()) };
                    input.extend_from_slice(&more);
                }
            }
        }
    }
}

async fn refuse(stream: &mut TcpStream, why: &str) -> io::Result<()> {
    stream.send(format!("-ERR Protocol error: {why}\r\n")).await?;
    stream.shutdown().await?;
    // Closing with bytes unread would reset the connection, and the client might never see the reason.
    _ = time::timeout(Duration::from_secs(2), async { while let Ok(Some(_)) = stream.recv().await {} }).await;
    Ok(())
}

async fn serve(args: Args) -> io::Result<()> {
    let (mut store, mut log, fatal) = (Store::default(), None, Queue::bounded(1));
    if let Some(path) = &args.data {
        let cannot_use = |error| io::Error::other(format!("cannot use {path:?}: {error}"));
        log = Some(Log::open(path, &mut store).await.map_err(cannot_use)?);
    }
    let database = Rc::new(Database { store: RefCell::new(store), log, fatal: fatal.clone() });
    let addr = args.addr.trim();
    let attend = move |mut stream, _| {
        let database = database.clone();
        // However a client leaves, that is no failure of the server.
        async move { database.converse(&mut stream).await.or(Ok(())) }
    };
    let server = start_server(addr, attend).await.map_err(cli::cannot_listen(addr))?;
    let exit = signal::interrupt_or_terminate();
    cli::announce(server.local_addr()?)?;
    ringloop::select! {
        result = exit => result,
        Some(error) = fatal.get() => Err(io::Error::other(format!("cannot write the data file: {error}"))),
    }
}

fn main() -> ExitCode {
    cli::main(|args| ringloop::run(serve(args))?)
}
