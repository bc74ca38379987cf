//! Serving HTTP/1 and HTTP/2 on a listener or on one connection, until a graceful shutdown.

use super::accepted::Accepted;
use super::connections::Connections;
use super::service::BoxError;
use super::{Executor, HttpService, Io, Listener, Timer};
use crate::io::{Reader, Writer};
use crate::io_loop::{Handle, LoopError, keep_wait_reason};
use crate::time::{self, Elapsed};
use hyper_util::server::conn::auto::Builder;
use libc::{EMFILE, ENFILE, ENOBUFS, ENOMEM};
use std::error::Error;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, io, iter};
use tokio::io::{AsyncRead, AsyncWrite};

const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(30);
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(60);
/// A shortage of descriptors or memory is reported no more often than this.
const SHORTAGE_REPORT_INTERVAL: Duration = Duration::from_secs(60);

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;
type Start<'a> = Box<dyn FnOnce(Settings<'a>) -> Boxed<'a, io::Result<()>> + 'a>;

/// Serves `service` on every connection to `listener`, over HTTP/1 and HTTP/2, with upgrades. Await the result.
///
/// Each connection is a task, with a clone of `service`. TCP connections get `TCP_NODELAY`. An HTTP/1 client has 30
/// seconds to send each request's head, and an idle HTTP/2 client must answer a ping every minute; see
/// [`Serve::configure`].
///
/// A panic or error in the service ends its connection (in HTTP/2, its stream). Panics, and errors that end a
/// connection, go to the loop's error handler, unless the client caused them.
///
/// # Errors
///
/// If the listener cannot be used at all. A shortage of descriptors or memory is only reported, sparingly.
pub fn serve<'a, Kind: 'a>(listener: impl Listener, service: impl HttpService<Kind>) -> Serve<'a> {
    let prepared = listener.prepare();
    Serve::new(async move |Settings { builder, signal, shutdown_timeout }| {
        prepared?;
        let (builder, connections) = (Rc::new(builder), Connections::default());
        let accepting = accept_forever(listener, |halves| {
            let (builder, service) = (builder.clone(), service.clone());
            let (accepted, sending) = Accepted::new(halves);
            connections.spawn(async move |member| {
                if let Ok(Err(error)) = converse(&builder, accepted, service, member.closing(), None).await {
                    report_if_ours(error);
                }
                sending.finish().await;
            });
        });
        // The listener closes at the end of this statement.
        unless(signal, pin!(accepting)).await.map_or(Ok(()), Err)?;
        Ok(within(shutdown_timeout, connections.close()).await?)
    })
}

/// As [`serve`], on one connection: any stream with tokio's I/O traits, such as a TLS stream. Await the result.
///
/// It ends when the connection closes or is upgraded. The protocol is told from the first bytes, so whichever one ALPN
/// chose works.
///
/// # Errors
///
/// Whatever ended the connection early, whether the client or the service caused it.
pub fn serve_connection<'a, Kind: 'a>(
    stream: impl AsyncRead + AsyncWrite + 'static,
    service: impl HttpService<Kind>,
) -> Serve<'a> {
    Serve::new(async move |Settings { builder, signal, shutdown_timeout }| {
        converse(&builder, stream, service, signal, shutdown_timeout).await?.map_err(io::Error::other)
    })
}

/// A server that has yet to start, from [`serve`] or [`serve_connection`]. Awaiting it gives `io::Result<()>`.
///
/// # Cancel safety
///
/// Dropping its future closes the listener and the connections, and abandons the requests in progress. To let them
/// finish, use [`with_graceful_shutdown`](Self::with_graceful_shutdown).
#[must_use = "a server does nothing unless it is awaited"]
pub struct Serve<'a> {
    settings: Settings<'a>,
    start: Start<'a>,
}

struct Settings<'a> {
    builder: Builder<Executor>,
    signal: Boxed<'a, ()>,
    shutdown_timeout: Option<Duration>,
}

impl<'a> Serve<'a> {
    fn new<F: Future<Output = io::Result<()>> + 'a>(start: impl FnOnce(Settings<'a>) -> F + 'a) -> Serve<'a> {
        let mut builder = Builder::new(Executor::new());
        builder.http1().timer(Timer::new()).header_read_timeout(HEADER_READ_TIMEOUT);
        builder.http2().timer(Timer::new()).keep_alive_interval(HTTP2_PING_INTERVAL).enable_connect_protocol();
        let settings = Settings { builder, signal: Box::pin(pending()), shutdown_timeout: None };
        Serve { settings, start: Box::new(|settings| Box::pin(start(settings))) }
    }

    /// When `signal` ends, whatever its output: closes the listener and the idle connections, lets the requests in
    /// progress finish, and returns once the kernel has their responses.
    ///
    /// Upgraded connections belong to the tasks that took them, and are not waited for.
    pub fn with_graceful_shutdown(mut self, signal: impl Future + 'a) -> Serve<'a> {
        self.settings.signal = Box::pin(async { drop(signal.await) });
        self
    }

    /// Limits how long a graceful shutdown waits. After that the connections are dropped, and the server returns an
    /// error of kind `TimedOut`. By default there is no limit, so one slow client can hold up the shutdown.
    pub fn shutdown_timeout(mut self, limit: Duration) -> Serve<'a> {
        self.settings.shutdown_timeout = Some(limit);
        self
    }

    /// Changes hyper's settings, as in `.configure(|http| _ = http.http1().max_headers(50))`.
    pub fn configure(mut self, change: impl FnOnce(&mut Builder<Executor>)) -> Serve<'a> {
        change(&mut self.settings.builder);
        self
    }
}

impl<'a> IntoFuture for Serve<'a> {
    type Output = io::Result<()>;
    type IntoFuture = Boxed<'a, io::Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        (self.start)(self.settings)
    }
}

impl fmt::Debug for Serve<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("shutdown_timeout", &self.settings.shutdown_timeout).finish_non_exhaustive()
    }
}

/// Returns only an error that waiting cannot cure.
async fn accept_forever(listener: impl Listener, mut start: impl FnMut((Reader, Writer))) -> io::Error {
    let mut last_report: Option<Instant> = None;
    loop {
        match listener.accept_halves().await {
            Ok(halves) => start(halves),
            Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM | ENOBUFS)) => {
                let now = time::now();
                if last_report.is_none_or(|then| now - then >= SHORTAGE_REPORT_INTERVAL) {
                    last_report = Some(now);
                    Handle::current().report(LoopError::io("the HTTP server cannot accept for now", error));
                }
            }
            Err(error) => return error,
        }
    }
}

/// Runs one connection to its end. Once `signal` has ended, that comes after the requests in progress.
async fn converse<Kind>(
    builder: &Builder<Executor>,
    stream: impl AsyncRead + AsyncWrite + 'static,
    service: impl HttpService<Kind>,
    signal: impl Future<Output = ()>,
    shutdown_timeout: Option<Duration>,
) -> Result<Result<(), BoxError>, Elapsed> {
    let mut connection = pin!(builder.serve_connection_with_upgrades(Io::new(stream), service.into_hyper()));
    if let Some(result) = unless(signal, connection.as_mut()).await {
        return Ok(result);
    }
    connection.as_mut().graceful_shutdown();
    within(shutdown_timeout, connection).await
}

/// Gives `None` if `signal` ends first. `work` is polled first, so that it takes in what has already arrived.
async fn unless<T>(signal: impl Future<Output = ()>, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    let mut signal = pin!(signal);
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => keep_wait_reason(|| signal.as_mut().poll(cx)).map(|()| None),
    })
    .await
}

async fn within<F: Future>(limit: Option<Duration>, work: F) -> Result<F::Output, Elapsed> {
    match limit {
        Some(limit) => time::timeout(limit, work).await,
        None => Ok(work.await),
    }
}

/// Reports an error of the service, unless it only passes on one of hyper's, as when a request's body is cut off.
fn report_if_ours(error: BoxError) {
    let Some(error) = error.downcast_ref::<hyper::Error>().filter(|error| error.is_user()) else { return };
    let causes = || iter::successors(error.source(), |&cause| cause.source());
    if !causes().any(|cause| cause.is::<hyper::Error>()) {
        let text = causes().fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
        Handle::current().report(LoopError::io("an HTTP connection failed", io::Error::other(text)));
    }
}
