//! A key-value server that speaks enough of Redis's protocol for `redis-cli` and `redis-benchmark`.
//!
//! Each loop accepts connections and owns a shard of the keys. A [`session`] sends each command to the [`shard`] that
//! owns its key. Changes go through the [`log`] to the [`writer`] on the first loop. See `docs/kv-server.md`.

#![forbid(unsafe_code)]

#[path = "../support/cli.rs"]
mod cli;
mod data_file;
mod format;
mod log;
mod resp;
mod session;
mod shard;
mod store;
mod version1;
mod writer;

use data_file::DataFile;
use log::Log;
use ringloop::net::TcpStream;
use ringloop::per_core::{Listeners, PerCore, Worker};
use ringloop::sync::mpsc::Sender;
use ringloop::{signal, time};
use session::{Next, Session, Shards};
use shard::{Request, Shard};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;
use store::Store;
use writer::Writer;

/// Replies to a pipeline are sent once they reach this size, so that they cannot pile up.
const REPLY_BATCH: usize = 64 * 1024;
const COMPACT_FROM: u64 = 1 << 20;

/// Serves PING, ECHO, GET, SET, DEL, INCR, INCRBY and QUIT.
#[derive(clap::Parser)]
#[command(name = "kv_server")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:6379")]
    addr: String,

    /// The data file, which has each write before it is acknowledged [default: keep nothing]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,

    /// How many loops to run, each with a share of the keys; it may change between runs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: u16,
}

fn warn(message: std::fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "{message}");
}

async fn converse(mut stream: TcpStream, mut session: Session) -> io::Result<()> {
    let (mut input, mut output) = (Vec::new(), Vec::new());
    loop {
        let Some(more) = stream.recv().await? else { return Ok(()) };
        input.extend_from_slice(&more);
        drop(more);
        let mut rest = &input[..];
        let (replies, next) = session.run(&mut rest).await?;
        input.drain(..input.len() - rest.len());
        input.shrink_to(2 * input.len() + 1024);
        let mut replies = replies.into_iter();
        while let Some(reply) = replies.next() {
            reply.put(&mut output);
            if output.len() >= REPLY_BATCH || replies.len() == 0 {
                stream.send(std::mem::take(&mut output)).await?;
            }
        }
        if next == Next::Close {
            stream.shutdown().await?;
            // Closing with bytes unread would reset the connection, and the client might never see the last reply.
            _ = time::timeout(Duration::from_secs(2), async { while let Ok(Some(_)) = stream.recv().await {} }).await;
            return Ok(());
        }
    }
}

/// Reads the data file, if there is one. Returns every loop's shard, and the writer.
async fn load(args: &Args, shards: &[Sender<Request>]) -> io::Result<(Vec<Shard>, Option<Writer>)> {
    let mut stores: Vec<_> = shards.iter().map(|_| Store::default()).collect();
    let (mut log, mut writer) = (None, None);
    if let Some(path) = &args.data {
        let cannot_use = |error| io::Error::other(format!("cannot use {path:?}: {error}"));
        let file = DataFile::open(path, &mut stores).await.map_err(cannot_use)?;
        let ((sender, commits), live_size) = (Log::new(), stores.iter().map(Store::size).sum());
        writer = Some(Writer { file, commits, shards: shards.to_vec(), live_size, compact_from: COMPACT_FROM });
        log = Some(sender);
    }
    Ok((stores.into_iter().map(|store| Shard::new(store, log.clone())).collect(), writer))
}

async fn work(worker: Worker, args: &Args, listeners: &Listeners) -> io::Result<()> {
    let (all, requests) = worker.channels(1024);
    let (loops, mut loaded) = worker.channels(1);
    let mut writer = None;
    if worker.index() == 0 {
        let shards;
        (shards, writer) = load(args, &all).await?;
        loops.iter().zip(shards).for_each(|(to_loop, shard)| _ = to_loop.try_send(shard));
    }
    let Some(own) = loaded.recv().await.map(Rc::new) else { return Ok(()) };
    ringloop::spawn(own.clone().serve(requests));
    let shards = Rc::new(Shards { own, own_index: worker.index(), all });
    let _server = listeners.take()?.serve(move |stream, _| {
        let session = Session::new(shards.clone());
        // However a client leaves, that is no failure of the server.
        async move { converse(stream, session).await.or(Ok(())) }
    })?;
    worker.ready().await;
    if worker.index() > 0 {
        return std::future::pending().await;
    }
    let exit = signal::interrupt_or_terminate();
    cli::announce(listeners.local_addr())?;
    ringloop::select! {
        result = exit => result.map(|()| worker.stop_all()),
        Some(error) = async { writer?.run().await.err() } => {
            Err(io::Error::other(format!("cannot write the data file: {error}")))
        }
    }
}

fn serve(args: Args) -> io::Result<()> {
    let (addr, threads) = (args.addr.trim(), args.threads.into());
    let listeners = Listeners::bind(addr, threads).map_err(cli::cannot_listen(addr))?;
    listeners.set_nodelay(true)?;
    PerCore::new(threads).run(async |worker| work(worker, &args, &listeners).await).map(drop)
}

fn main() -> ExitCode {
    cli::main(serve)
}
