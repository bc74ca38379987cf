//! Running other crates' code on a loop.
//!
//! | Cargo feature | What it adds |
//! | --- | --- |
//! | none | [`SendWrapper`], for interfaces that demand `Send` |
//! | `futures-io` | `AsyncRead`, `AsyncBufRead` and `AsyncWrite` on every byte stream; `Stream` on what gives a series |
//! | `tokio` | tokio's `AsyncRead`, `AsyncBufRead` and `AsyncWrite` on every byte stream, without its runtime |
//! | `tokio-runtime` | `run_with_tokio` and `Builder::tokio_runtime`: a tokio runtime on the loop's thread. Implies `tokio` |
//! | `hyper` | The module `compat::hyper`: a server, a connector, and hyper's I/O, executor and timer. Implies `tokio` |
//! | `rustls` | `Serve::tls`, for HTTPS. Implies `hyper`, and picks no crypto provider |
//!
//! Through these traits, a poll that returns `Pending` takes nothing and loses nothing. A write that returns a count
//! has given that many bytes to the kernel, unless the stream [gathers writes](crate::io::Writer::set_gather_writes).
//! Other crates' helpers keep their own cancellation rules: tokio's `read_exact`, unlike the inherent one, loses what
//! it has read if it is dropped.
//!
//! A [`File`](crate::fs::File) has the seek traits too. A write to one is copied and accepted; a flush, a shutdown or
//! the next call waits for it and returns its error.
//!
//! On a stream, or a [`SendWrapper`] that holds one, inherent methods hide extension methods of the same name. On a
//! `Box` it is the other way round, since that has the trait too. To choose, name the type or the trait:
//!
//! ```
//! use ringloop::net::TcpStream;
//!
//! async fn read_header(stream: &mut Box<TcpStream>, header: &mut [u8; 4]) -> std::io::Result<()> {
//!     // Cancel safe, whatever is imported.
//!     TcpStream::read_exact(stream, header).await.map(drop)
//! }
//! ```

#[cfg(any(feature = "futures-io", feature = "tokio"))]
mod file;
#[cfg(feature = "futures-io")]
mod futures_io;
#[cfg(feature = "hyper")]
pub mod hyper;
mod send_wrapper;
#[cfg(feature = "futures-io")]
mod streams;
#[cfg(feature = "tokio")]
mod tokio_io;
#[cfg(feature = "tokio-runtime")]
mod tokio_runtime;

pub use send_wrapper::SendWrapper;
#[cfg(feature = "tokio-runtime")]
pub use tokio_runtime::run_with_tokio;
