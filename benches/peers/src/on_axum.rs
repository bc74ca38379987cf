//! One axum service, as a tokio program and as a ringloop program. Each takes all the cores that it is allowed.

use crate::suite::Player;
use crate::suite::contestant::{Role, listen, on_ringloop, on_tokio};
use axum::extract::Path;
use axum::{Json, Router, routing::get};
use ringloop::per_core::{Listeners, PerCore};
use ringloop::{IoLoop, compat::hyper::serve};
use std::io;

pub const RINGLOOP: Player = Player { name: on_ringloop::PLAYER.name, plays: Role::is_axum, play: |_| with_ringloop() };
pub const TOKIO: Player = Player { name: on_tokio::PLAYER.name, plays: Role::is_axum, play: |_| with_tokio() };

fn app() -> Router {
    let user = async |Path(id): Path<u64>| Json([("id", id), ("visits", 3)]);
    Router::new().route("/", get(async || "Hello, World!")).route("/users/{id}", get(user))
}

/// As in the README.
fn with_ringloop() -> io::Result<()> {
    let cores = std::thread::available_parallelism()?.get();
    let listeners = Listeners::bind("127.0.0.1:0", cores)?;
    println!("listening on {}", listeners.local_addr());
    PerCore::new(cores)
        .builder(IoLoop::builder().tokio_runtime(true))
        .run(async |worker| serve(listeners.take()?, app()).with_graceful_shutdown(worker.shutdown_signal()).await)?;
    Ok(())
}

#[tokio::main]
async fn with_tokio() -> io::Result<()> {
    let listener = listen()?;
    let listener = listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener))?;
    axum::serve(listener, app()).with_graceful_shutdown(std::future::pending()).await
}
