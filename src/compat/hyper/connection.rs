//! The life of one connection of a server: the TLS handshake, HTTP, an upgrade, and the close.

use super::io::writer_in;
use super::progress::{PatientTimer, Progress, QUIET_TIME, QuietWatch, StallWatch};
use super::runtime::unless;
use super::service::{BoxError, NO_ADDRESS, Tracked};
use super::stream::{Batched, Lent, lend};
use super::{ConnectionInfo, Executor, HttpService, Io};
use crate::io::{Reader, WeakWriter, Writer};
use crate::io_loop::{Handle, LoopError};
use crate::sync::CancellationToken;
use crate::time;
use hyper_util::server::conn::auto::Builder;
use std::error::Error;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, iter};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most that is read from a client after its last response, and for how long once it has taken that.
const MOST_DISCARDED: usize = 16 << 20;
const LONGEST_DISCARDING: Duration = Duration::from_secs(30);

/// What the connections of one server share.
pub(super) struct Protocols {
    pub(super) http: Builder<Executor>,
    #[cfg(feature = "rustls")]
    pub(super) tls: super::tls::Tls,
    pub(super) stall_timeout: Duration,
    pub(super) gives_info: bool,
    pub(super) waits_for_upgraded: bool,
    /// Cancelled when a graceful shutdown begins.
    pub(super) closing: CancellationToken,
}

impl Protocols {
    /// Settles what depends on several settings, which may have been made in any order.
    pub(super) fn finish(mut self) -> Protocols {
        self.http.http1().timer(PatientTimer).http2().timer(PatientTimer);
        // HTTP/2 compresses the date, so the wall clock would decide how long a response is, and a seed would not repeat.
        if Handle::try_current().is_some_and(|handle| handle.ring().simulator().is_some()) {
            self.http.http2().auto_date_header(false);
        }
        #[cfg(feature = "rustls")]
        self.tls.offer_protocols(&self.http);
        self
    }

    /// Serves a connection of [`serve`](super::serve). What the client causes is no failure of the server, so the only
    /// error is that no service could be made for it.
    pub(super) async fn serve_accepted<Kind>(
        &self,
        (reader, writer): (Reader, Writer),
        peer: Option<SocketAddr>,
        service: impl HttpService<Kind>,
    ) -> io::Result<()> {
        // One poll has the token wake this task. From then on a look at its flag is enough.
        let mut closing = pin!(self.closing.cancelled());
        poll_fn(|cx| Poll::Ready(_ = closing.as_mut().poll(cx))).await;
        let mut connection = self.connection(Some(&writer), peer, Failure::Reported);
        let stream = Batched::new(reader, writer, connection.progress.clone());
        connection.run(stream, service).await
    }

    /// Serves the connection of [`serve_connection`](super::serve_connection), whose caller gets every error. It must
    /// be polled again once `closing` is cancelled.
    pub(super) async fn serve_given<Kind>(
        &self,
        stream: impl AsyncRead + AsyncWrite + 'static,
        service: impl HttpService<Kind>,
    ) -> io::Result<()> {
        let mut connection = self.connection(writer_in(&stream), None, Failure::Returned(Ok(())));
        #[cfg(feature = "rustls")]
        if let (Some(info), Some((_, session))) = (&mut connection.info, super::tls::parts_of(&stream)) {
            info.add_tls(session);
        }
        connection.run(Box::pin(stream), service).await?;
        if let Failure::Returned(result) = connection.failure { result } else { Ok(()) }
    }

    fn connection(&self, socket: Option<&Writer>, peer: Option<SocketAddr>, failure: Failure) -> Connection<'_> {
        let (http1, http2) = (self.http.is_http1_available(), self.http.is_http2_available());
        Connection {
            protocols: self,
            progress: Progress::new(socket.map(Writer::downgrade), self.closing.clone(), http1, http2),
            stall: StallWatch::new(self.stall_timeout),
            info: self.gives_info.then(|| ConnectionInfo::new(socket, peer)),
            peer: peer.unwrap_or(NO_ADDRESS),
            failure,
        }
    }
}

struct Connection<'a> {
    protocols: &'a Protocols,
    progress: Rc<Progress>,
    stall: StallWatch,
    info: Option<ConnectionInfo>,
    peer: SocketAddr,
    failure: Failure,
}

/// What becomes of the error that ends a connection.
enum Failure {
    /// The error handler gets it, unless the client caused it.
    Reported,
    Returned(io::Result<()>),
}

/// What is left to do once hyper is done.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The client has all its responses and has been quiet. It is only told that nothing is missing.
    Idle,
    /// Nothing is missing, but the client may still be sending, as when an upgraded connection has been dropped.
    Complete,
    /// Either hyper has shut the stream down, or a response may be cut short, which TLS must not call a clean end.
    AsItIs,
    Stalled,
}

impl Connection<'_> {
    /// Fails only if no service can be made.
    async fn run<Kind, S>(&mut self, stream: S, service: impl HttpService<Kind>) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + 'static,
    {
        #[cfg(feature = "rustls")]
        if let Some(config) = &self.protocols.tls.config {
            let Protocols { tls, closing, stall_timeout, .. } = self.protocols;
            let too_late = async {
                closing.cancelled().await;
                time::sleep(QUIET_TIME).await;
            };
            // It is large, so it is boxed, to keep it out of the task of every connection.
            match Box::pin(unless(too_late, tls.handshake(config, stream, *stall_timeout))).await {
                Some(Ok(Ok(secured))) => {
                    self.info.iter_mut().for_each(|info| info.add_tls(secured.get_ref().1));
                    return self.converse_and_close(secured, true, service).await;
                }
                Some(Ok(Err((error, stream)))) => {
                    self.fail(error.into());
                    // For the alert that tells the client why.
                    self.progress.on_hyper_done();
                    self.close(stream, Ending::AsItIs).await;
                }
                Some(Err(elapsed)) => self.fail(io::Error::from(elapsed).into()),
                None => {}
            }
            return Ok(());
        }
        self.converse_and_close(stream, false, service).await
    }

    async fn converse_and_close<Kind, S>(
        &mut self,
        stream: S,
        is_encrypted: bool,
        service: impl HttpService<Kind>,
    ) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + 'static,
    {
        let service = service.into_hyper(self.peer).await.map_err(io::Error::other)?;
        let service = Tracked { service, progress: self.progress.clone(), info: self.info.take() };
        let (lent, mut returned) = lend(stream, self.progress.clone(), is_encrypted);
        let ending = {
            let io = Io::new(lent).with_untaken(Lent::untaken);
            let mut http = pin!(self.protocols.http.serve_connection_with_upgrades(io, service));
            let (mut quiet, mut has_said_goodbye) = (QuietWatch::default(), false);
            poll_fn(|cx| {
                loop {
                    if let Poll::Ready(result) = self.progress.while_current(|| http.as_mut().poll(cx)) {
                        return Poll::Ready(self.ending_after(result));
                    }
                    if self.poll_stall(cx).is_ready() {
                        return Poll::Ready(Ending::Stalled);
                    }
                    if !self.protocols.closing.is_cancelled() {
                        return Poll::Pending;
                    }
                    // HTTP/1 says goodbye in its next response. HTTP/2 has a frame for it, which would make a new
                    // client give up the request that it has connected for.
                    let is_quiet = quiet.poll(cx, &self.progress).is_ready();
                    if has_said_goodbye || !self.progress.is_http2() || !(is_quiet || self.progress.has_had_request()) {
                        let ending = if quiet.was_silent(&self.progress) { Ending::Idle } else { Ending::Complete };
                        return if is_quiet { Poll::Ready(ending) } else { Poll::Pending };
                    }
                    http.as_mut().graceful_shutdown();
                    has_said_goodbye = true;
                }
            })
            .await
        };
        self.progress.on_hyper_done();
        if let Some(Ok(stream)) = returned.result() {
            self.close(stream, ending).await;
        } else if let Failure::Reported = self.failure {
            // Upgraded. The task stays for as long as the connection, so that it counts towards the server's limit.
            let returned = match self.protocols.waits_for_upgraded {
                true => Some(returned.await),
                false => unless(self.protocols.closing.cancelled(), returned).await,
            };
            if let Some(Ok(stream)) = returned {
                self.close(stream, Ending::Complete).await;
            }
        }
        Ok(())
    }

    fn ending_after(&mut self, result: Result<(), BoxError>) -> Ending {
        let Err(error) = result else { return Ending::AsItIs };
        let was_idle = error.downcast_ref().is_some_and(hyper::Error::is_timeout);
        self.fail(error);
        if was_idle { Ending::Idle } else { Ending::AsItIs }
    }

    #[inline]
    fn poll_stall(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stall.poll(cx, &self.progress).map(|error| self.fail(error.into()))
    }

    /// A client that leaves without its bytes is no failure of the server, so this has no errors.
    async fn close(&mut self, mut stream: impl AsyncRead + AsyncWrite + Unpin, ending: Ending) {
        if ending == Ending::Stalled {
            return;
        }
        let progress = self.progress.clone();
        let mut closing = pin!(async {
            // The last words of TLS and TCP.
            progress.on_written(&[], 0);
            progress.is_write_waiting.set(true);
            _ = poll_fn(|cx| match ending {
                Ending::AsItIs => Pin::new(&mut stream).poll_flush(cx),
                _ => Pin::new(&mut stream).poll_shutdown(cx),
            })
            .await;
            progress.is_write_waiting.set(false);
            progress.socket.iter().for_each(WeakWriter::shut_down);
            if ending != Ending::Idle {
                discard_input(&mut stream, &progress).await;
            }
        });
        poll_fn(|cx| if closing.as_mut().poll(cx).is_ready() { Poll::Ready(()) } else { self.poll_stall(cx) }).await;
    }

    fn fail(&mut self, error: BoxError) {
        match &mut self.failure {
            // The service may pass that on in any form.
            Failure::Reported if self.progress.is_cut_off() => {}
            Failure::Reported => report_if_ours(&error),
            Failure::Returned(Err(_)) => {}
            Failure::Returned(result) => *result = Err(error.downcast().map_or_else(io::Error::other, |error| *error)),
        }
    }
}

/// Reads on until the client has taken its response and been quiet. The kernel answers bytes for a closed socket with a
/// reset, which destroys what is still on its way.
async fn discard_input(stream: &mut (impl AsyncRead + Unpin), progress: &Progress) {
    let (mut discarded, mut time_left) = (0, LONGEST_DISCARDING);
    while !time_left.is_zero() {
        let before = discarded;
        let until_the_end = poll_fn(|cx| {
            let mut scrap = [MaybeUninit::uninit(); 16 * 1024];
            while discarded < MOST_DISCARDED {
                let mut scrap = ReadBuf::uninit(&mut scrap);
                if ready!(Pin::new(&mut *stream).poll_read(cx, &mut scrap)).is_err() || scrap.filled().is_empty() {
                    break;
                }
                discarded += scrap.filled().len();
            }
            Poll::Ready(())
        });
        if time::timeout(QUIET_TIME, until_the_end).await.is_ok() {
            return;
        }
        match progress.is_delivering() {
            true => {}
            false if discarded == before => return,
            false => time_left -= QUIET_TIME,
        }
    }
}

/// Reports an error of the service, unless it only passes on that a request's body is malformed.
fn report_if_ours(error: &BoxError) {
    let Some(error) = error.downcast_ref::<hyper::Error>().filter(|error| error.is_user()) else { return };
    let causes = || iter::successors(error.source(), |&cause| cause.source());
    if !causes().any(is_malformed_body) {
        let text = causes().fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
        Handle::current().report(LoopError::io("an HTTP connection failed", io::Error::other(text)));
    }
}

fn is_malformed_body(cause: &(dyn Error + 'static)) -> bool {
    // The `source` of an I/O error skips the error that it holds.
    let held = cause.downcast_ref().and_then(io::Error::get_ref).and_then(|held| held.downcast_ref());
    let of_hyper: Option<&hyper::Error> = held.or(cause.downcast_ref());
    let kind = of_hyper.and_then(Error::source).and_then(|source| source.downcast_ref()).map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData))
}
