//! hyper 1 on a loop, and with it axum, tonic and the rest of tower. Needs the feature `hyper`.
//!
//! [`serve`] runs a hyper or tower service on a listener, and [`serve_connection`] on one connection; [`Serve`] has
//! their settings, TLS among them. [`Connector`] is for hyper-util's client. [`Io`], [`Executor`] and [`Timer`] are
//! what those are made of, for use with hyper's own connection builders.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use ringloop::{compat::hyper::serve, net::TcpListener, signal};
//!
//! ringloop::run(async {
//!     let app = Router::new().route("/", get(async || "Hello, World!"));
//!     let listener = TcpListener::bind("127.0.0.1:8000").await?;
//!     serve(listener, app).with_graceful_shutdown(signal::ctrl_c()).await
//! })??;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Services and their futures need not be `Send`. Where a framework demands it, use a
//! [`SendWrapper`](super::SendWrapper).

mod bridge;
mod connection;
mod connector;
mod framing;
mod info;
mod io;
mod listener;
mod progress;
mod runtime;
mod server;
mod service;
mod stream;
#[cfg(feature = "rustls")]
mod tls;

pub use connector::Connector;
pub use info::ConnectionInfo;
pub use io::Io;
pub use listener::Listener;
pub use runtime::{Executor, Timer};
pub use server::{Serve, serve, serve_connection};
pub use service::HttpService;
