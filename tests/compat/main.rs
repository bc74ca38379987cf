//! The adapters, with the light crates. Those that need heavy ones are in the package `tests/ecosystem`.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "custom-ops")]
mod custom_ops;
#[cfg(feature = "futures-io")]
mod futures_io;
#[cfg(feature = "hyper")]
mod http;
#[cfg(feature = "hyper")]
mod http_clients;
#[cfg(feature = "hyper")]
mod http_server;
#[cfg(feature = "tokio")]
mod tokio_io;
#[cfg(feature = "tokio")]
mod wrapped_streams;
