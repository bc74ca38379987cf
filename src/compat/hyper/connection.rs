//! The life of one connection of a server: the TLS handshake, HTTP, an upgrade, and the close.

use super::accepted::{Accepted, Batching};
use super::lent::lend;
use super::service::{BoxError, NO_ADDRESS};
use super::{Executor, HttpService, Io};
use crate::io::{Reader, Writer};
use crate::io_loop::{Handle, LoopError, keep_wait_reason};
use crate::sync::CancellationToken;
use crate::time::{self, Elapsed};
use hyper_util::server::conn::auto::Builder;
use std::error::Error;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;
use std::{io, iter};
use tokio::io::{AsyncRead, AsyncWrite};

/// How long an upgraded stream that its owner has dropped gets to send its last bytes, before it is dropped for good.
const UPGRADED_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// What the connections of one server share.
pub(super) struct Protocols {
    pub(super) http: Builder<Executor>,
    #[cfg(feature = "rustls")]
    pub(super) tls: super::tls::Tls,
    pub(super) waits_for_upgraded: bool,
    /// Cancelled when a graceful shutdown begins.
    pub(super) closing: CancellationToken,
}

impl Protocols {
    /// Settles what depends on several settings, which may have been made in any order.
    #[cfg_attr(not(feature = "rustls"), expect(unused_mut))]
    pub(super) fn finish(mut self) -> Protocols {
        #[cfg(feature = "rustls")]
        self.tls.offer_protocols(&self.http);
        self
    }

    /// Serves a connection of [`serve`](super::serve). What the client causes is no failure of the server, so the only
    /// error is that no service could be made for it.
    pub(super) async fn serve_accepted<Kind>(
        &self,
        halves: (Reader, Writer),
        peer: SocketAddr,
        service: impl HttpService<Kind>,
    ) -> io::Result<()> {
        let (accepted, batching) = Accepted::new(halves);
        #[cfg(feature = "rustls")]
        if let Some(config) = &self.tls.config {
            let secured = match unless(self.closing.cancelled(), self.tls.handshake(config, accepted)).await {
                Some(Ok(secured)) => secured.map(Box::new).map_err(|(_, accepted)| accepted),
                Some(Err(Elapsed { .. })) | None => return Ok(()),
            };
            return match secured {
                Ok(stream) => self.serve_and_close(stream, batching, peer, service).await,
                Err(mut accepted) => {
                    // The alert that tells the client why.
                    batching.end();
                    _ = time::timeout(self.tls.handshake_timeout, flush(&mut accepted)).await;
                    Ok(())
                }
            };
        }
        self.serve_and_close(accepted, batching, peer, service).await
    }

    async fn serve_and_close<Kind>(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        batching: Batching,
        peer: SocketAddr,
        service: impl HttpService<Kind>,
    ) -> io::Result<()> {
        let (lent, mut returned) = lend(stream);
        let ending = self.converse(lent, peer, service, self.closing.cancelled(), None).await;
        batching.end();
        let Some(Ok(mut stream)) = returned.result() else {
            // Upgraded. The task stays for as long as the connection, so that it counts towards the server's limit.
            let returned = match self.waits_for_upgraded {
                true => Some(returned.await),
                false => unless(self.closing.cancelled(), returned).await,
            };
            if let Some(Ok(mut stream)) = returned {
                _ = time::timeout(UPGRADED_CLOSE_TIMEOUT, shut_down(&mut stream)).await;
            }
            return Ok(());
        };
        match ending? {
            Err(error) if ended_between_requests(&error) => shut_down(&mut stream).await,
            // Either hyper has shut the stream down, or a response may be cut short, which TLS must not call a clean
            // end.
            result => {
                result.unwrap_or_else(report_if_ours);
                flush(&mut stream).await;
            }
        }
        Ok(())
    }

    /// Serves the connection of [`serve_connection`](super::serve_connection), whose caller gets every error.
    pub(super) async fn serve_given<Kind>(
        &self,
        stream: impl AsyncRead + AsyncWrite + 'static,
        service: impl HttpService<Kind>,
        signal: impl Future<Output = ()> + Unpin,
        shutdown_timeout: Option<Duration>,
    ) -> io::Result<()> {
        #[cfg(feature = "rustls")]
        if let Some(config) = &self.tls.config {
            let mut signal = signal;
            let Some(secured) = unless(&mut signal, self.tls.handshake(config, Box::pin(stream))).await else {
                return Ok(());
            };
            let stream = secured?.map_err(|(error, _)| error)?;
            let ending = self.converse(stream, NO_ADDRESS, service, signal, shutdown_timeout).await;
            return ending?.map_err(io::Error::other);
        }
        self.converse(stream, NO_ADDRESS, service, signal, shutdown_timeout).await?.map_err(io::Error::other)
    }

    /// Runs HTTP until the connection ends or is upgraded, and gives hyper's result. Once `signal` has ended, that
    /// comes after the requests in progress. Fails if no service can be made, or the shutdown times out.
    async fn converse<Kind>(
        &self,
        stream: impl AsyncRead + AsyncWrite + 'static,
        peer: SocketAddr,
        service: impl HttpService<Kind>,
        signal: impl Future<Output = ()>,
        shutdown_timeout: Option<Duration>,
    ) -> io::Result<Result<(), BoxError>> {
        let mut signal = pin!(signal);
        let Some(service) = unless(&mut signal, service.into_hyper(peer)).await else { return Ok(Ok(())) };
        let service = service.map_err(io::Error::other)?;
        let mut connection = pin!(self.http.serve_connection_with_upgrades(Io::new(stream), service));
        if let Some(result) = unless(signal, &mut connection).await {
            return Ok(result);
        }
        connection.as_mut().graceful_shutdown();
        Ok(within(shutdown_timeout, connection).await?)
    }
}

/// Gives `None` if `signal` ends first. `work` is polled first, so that it takes in what has already arrived.
pub(super) async fn unless<F: Future>(signal: impl Future<Output = ()>, work: F) -> Option<F::Output> {
    let (mut signal, mut work) = (pin!(signal), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => keep_wait_reason(|| signal.as_mut().poll(cx)).map(|()| None),
    })
    .await
}

pub(super) async fn within<F: Future>(limit: Option<Duration>, work: F) -> Result<F::Output, Elapsed> {
    match limit {
        Some(limit) => time::timeout(limit, work).await,
        None => Ok(work.await),
    }
}

/// Waits until the kernel has every byte. A client that leaves without them is no failure of the server.
async fn flush(stream: &mut (impl AsyncWrite + Unpin)) {
    _ = poll_fn(|cx| Pin::new(&mut *stream).poll_flush(cx)).await;
}

/// As [`flush`], and tells the client that nothing is missing: in TLS, with `close_notify`.
async fn shut_down(stream: &mut (impl AsyncWrite + Unpin)) {
    _ = poll_fn(|cx| Pin::new(&mut *stream).poll_shutdown(cx)).await;
}

/// Whether the client was idle for too long, or had yet to send its first request, in which case the error is not
/// hyper's.
fn ended_between_requests(error: &BoxError) -> bool {
    error.downcast_ref::<hyper::Error>().is_none_or(hyper::Error::is_timeout)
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
