//! ringloop under `run_with_tokio`, which is what a service that came from tokio runs.

use super::on_ringloop::{self, Ringloop};
use super::{Role, Runtime, WITH_TOKIO};
use crate::suite::Player;
use http_body_util::Full;
use hyper::body::Bytes;
use ringloop::compat::{hyper::serve, run_with_tokio};
use std::io;

pub const PLAYER: Player = Player {
    name: WITH_TOKIO,
    plays: |role| !matches!(role, Role::Proxy { .. } | Role::Axum),
    play: |role| run_with_tokio(play(role))?,
};

/// Echo and HTTP are as in the examples that play them without tokio.
async fn play(role: Role) -> io::Result<()> {
    match role {
        Role::Echo => super::serve::<Ringloop>(|stream| _ = ringloop::spawn(on_ringloop::echo(stream))).await,
        Role::Http => {
            let hello = hyper::service::service_fn(async |_| {
                io::Result::Ok(hyper::Response::new(Full::new(Bytes::from("Hello, World!"))))
            });
            serve(Ringloop::adopt(super::listen()?)?, hello).configure(|http| _ = http.http1().half_close(true)).await
        }
        role => on_ringloop::play(role).await,
    }
}
