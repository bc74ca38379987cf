//! Serving HTTP/1 and HTTP/2 on a listener or on one connection: the settings, the start and the graceful shutdown.

use super::connection::Protocols;
use super::listener::Watched;
use super::runtime::{unless, within};
use super::{Executor, HttpService, Listener};
use crate::net::Server;
use crate::sync::CancellationToken;
use hyper_util::server::conn::auto::Builder;
use std::future::pending;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};
use tokio::io::{AsyncRead, AsyncWrite};

const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(60);

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;
type Start<'a> = Box<dyn FnOnce(Settings<'a>) -> Boxed<'a, io::Result<()>> + 'a>;

/// Serves `service` on every connection to `listener`, over HTTP/1 and HTTP/2, with upgrades. Await the result.
///
/// Each connection is a task, with a clone of `service`; see [`HttpService`] for what that can be, and for the peer's
/// address. TCP connections get `TCP_NODELAY`.
///
/// The defaults suit a public server. A client that [stalls](Serve::stall_timeout) is dropped, one that is only slow is
/// not, and the [connections](Serve::max_connections) are limited. An HTTP/1 client has 30 seconds to send each
/// request's head, and an idle HTTP/2 client must answer a ping every minute; see [`Serve::configure`].
///
/// A panic or error in the service ends its connection (in HTTP/2, its stream). Panics, and errors that end a
/// connection, go to the loop's error handler, unless the client caused them.
///
/// ```no_run
/// use axum::{Router, routing::get};
/// use ringloop::{compat::hyper::serve, net::TcpListener};
///
/// ringloop::run(async {
///     let app = Router::new().route("/", get(async || "Hello, World!"));
///     serve(TcpListener::bind("127.0.0.1:8000").await?, app).await
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
///
/// If the listener cannot be used at all. A shortage of descriptors or memory, or the failure of one
/// connection, is at most reported, sparingly.
#[track_caller]
pub fn serve<'a, Kind: 'a>(listener: impl Listener, service: impl HttpService<Kind>) -> Serve<'a> {
    let location = std::panic::Location::caller();
    Serve::new(async move |Settings { protocols, signal, shutdown_timeout, max_connections }| {
        if max_connections == Some(0) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "`max_connections` must be at least 1"));
        }
        let (protocols, (listener, broken)) = (Rc::new(protocols), Watched::new(listener, max_connections.is_some()));
        let shared = protocols.clone();
        let server = StopOnDrop(Server::start((), listener, location, move |(halves, counted), peer| {
            let (protocols, service) = (shared.clone(), service.clone());
            async move {
                let _counted = counted;
                protocols.serve_accepted(halves, peer.0, service).await
            }
        })?);
        server.0.set_max_connections(max_connections.unwrap_or(usize::MAX));
        if let Some(error) = unless(signal, broken).await {
            return Err(error?);
        }
        server.0.close_after_backlog();
        protocols.closing.cancel();
        Ok(within(shutdown_timeout, server.0.wait_closed()).await?)
    })
}

/// A [`Server`] outlives its handle; this one must not outlive the future of [`serve`].
struct StopOnDrop(Server<()>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        // After a shutdown that has ended well, upgraded connections may go on, and keep their full time.
        if self.0.is_serving() || self.0.connections() > 0 {
            self.0.cancel_clients();
        }
        self.0.close();
    }
}

/// As [`serve`], on one connection: any stream with tokio's I/O traits. Await the result.
///
/// It ends when the connection closes or is upgraded. The version of HTTP is told from the first bytes, so on a TLS
/// stream, whichever one ALPN chose works.
///
/// It asks the kernel how much the client has taken if the stream is one of this crate's sockets, or tokio-rustls's
/// over its `TcpStream`. Any other may hide a slow client's progress in its buffers, so there a client that takes
/// nothing gets the [`stall_timeout`](Serve::stall_timeout) once more for each 128 KiB written, up to 4 MiB.
///
/// ```
/// use ringloop::compat::hyper::serve_connection;
///
/// /// Serves a connection from a proxy, which first sends one line about the real client.
/// async fn behind_proxy(mut stream: ringloop::net::TcpStream, app: axum::Router) -> std::io::Result<()> {
///     let mut client = String::new();
///     stream.read_line(&mut client).await?;
///     serve_connection(stream, app.layer(axum::Extension(client))).await
/// }
/// ```
///
/// # Errors
///
/// Whatever ended the connection early, whether the client or the service caused it.
pub fn serve_connection<'a, Kind: 'a>(
    stream: impl AsyncRead + AsyncWrite + 'static,
    service: impl HttpService<Kind>,
) -> Serve<'a> {
    Serve::new(async move |Settings { protocols, signal, shutdown_timeout, .. }| {
        let mut serving = pin!(protocols.serve_given(stream, service));
        if let Some(result) = unless(signal, &mut serving).await {
            return result;
        }
        protocols.closing.cancel();
        within(shutdown_timeout, serving).await?
    })
}

/// A server that has yet to start, from [`serve`] or [`serve_connection`]. Awaiting it gives `io::Result<()>`.
///
/// ```
/// use axum::Router;
/// use ringloop::{compat::hyper::serve, net::TcpListener};
///
/// async fn run_api(listener: TcpListener, app: Router) -> std::io::Result<()> {
///     // `into_future` makes it a future that can be spawned.
///     let server = ringloop::spawn(serve(listener, app).max_connections(1000).into_future());
///     server.await?
/// }
/// ```
///
/// # Cancel safety
///
/// Dropping its future closes the listener and the connections that have not been upgraded, and abandons the requests
/// in progress. To let them finish, use [`with_graceful_shutdown`](Self::with_graceful_shutdown).
#[must_use = "a server does nothing unless it is awaited"]
pub struct Serve<'a> {
    settings: Settings<'a>,
    start: Start<'a>,
}

struct Settings<'a> {
    protocols: Protocols,
    signal: Boxed<'a, ()>,
    shutdown_timeout: Option<Duration>,
    max_connections: Option<usize>,
}

impl<'a> Serve<'a> {
    fn new<F: Future<Output = io::Result<()>> + 'a>(start: impl FnOnce(Settings<'a>) -> F + 'a) -> Serve<'a> {
        let mut http = Builder::new(Executor { runs_handlers: true });
        http.http1().header_read_timeout(HEADER_READ_TIMEOUT);
        http.http2().keep_alive_interval(HTTP2_PING_INTERVAL).enable_connect_protocol();
        let protocols = Protocols {
            http,
            #[cfg(feature = "rustls")]
            tls: super::tls::Tls::default(),
            stall_timeout: STALL_TIMEOUT,
            gives_info: false,
            waits_for_upgraded: false,
            closing: CancellationToken::new(),
        };
        let signal = Box::pin(pending());
        let settings = Settings { protocols, signal, shutdown_timeout: None, max_connections: None };
        Serve { settings, start: Box::new(|settings| Box::pin(start(settings))) }
    }

    /// When `signal` ends, whatever its output: accepts the connections that wait in the backlog, closes the listener,
    /// lets the requests in progress finish, and returns once the clients have their responses. A new or idle
    /// connection gets a second for one more request.
    ///
    /// Upgraded connections are waited for only with [`wait_for_upgraded`](Self::wait_for_upgraded).
    ///
    /// ```
    /// use axum::Router;
    /// use ringloop::{compat::hyper::serve, net::TcpListener};
    ///
    /// async fn run_api(listener: TcpListener, app: Router) -> std::io::Result<()> {
    ///     serve(listener, app).with_graceful_shutdown(ringloop::signal::interrupt_or_terminate()).await
    /// }
    /// ```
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

    /// Makes a graceful shutdown also wait for upgraded connections, such as WebSockets; off by default.
    ///
    /// They belong to the tasks that took them, so the server only waits for those to drop them, and does not close
    /// them even at the [`shutdown_timeout`](Self::shutdown_timeout). Give those tasks the same signal. An upgrade in
    /// HTTP/2 is a request in progress, and is always waited for. This has no effect on [`serve_connection`].
    ///
    /// ```
    /// use axum::Router;
    /// use ringloop::{compat::hyper::serve, net::TcpListener};
    /// use ringloop::sync::CancellationToken;
    ///
    /// async fn run_api(listener: TcpListener, app: Router, stop: CancellationToken) -> std::io::Result<()> {
    ///     // The WebSocket handlers watch a clone of `stop`, say goodbye, and return.
    ///     serve(listener, app).with_graceful_shutdown(stop.cancelled()).wait_for_upgraded(true).await
    /// }
    /// ```
    pub fn wait_for_upgraded(mut self, enabled: bool) -> Serve<'a> {
        self.settings.protocols.waits_for_upgraded = enabled;
        self
    }

    /// How long a client may owe progress and make none, or less than 500 bytes a second; 60 seconds by default.
    ///
    /// It owes progress while it has yet to take a response, withholds an HTTP/2 window, or is in the middle of a
    /// handshake or a request that the server is reading. It owes none while a handler works, after an upgrade in
    /// HTTP/1, or for an HTTP/2 body of no declared length, such as a gRPC stream's. `Duration::MAX` turns this off.
    pub fn stall_timeout(mut self, limit: Duration) -> Serve<'a> {
        self.settings.protocols.stall_timeout = limit;
        self
    }

    /// Puts a [`ConnectionInfo`](super::ConnectionInfo) in each request's extensions; off by default.
    pub fn connection_info(mut self, enabled: bool) -> Serve<'a> {
        self.settings.protocols.gives_info = enabled;
        self
    }

    /// Limits how many connections this server has open at once.
    ///
    /// Without it, all the process's servers share one limit: 32 less than half of its limit on descriptors
    /// (`ulimit -n`), so that each handler can open a file or socket. A server that has no connection may pass that.
    ///
    /// A connection counts from its accept until it closes, also during its TLS handshake and after an upgrade. At
    /// the limit the server stops accepting, so new clients wait in the kernel's backlog. With zero, it returns an
    /// error of kind `InvalidInput`. This has no effect on [`serve_connection`].
    pub fn max_connections(mut self, limit: usize) -> Serve<'a> {
        self.settings.max_connections = Some(limit);
        self
    }

    /// Serves HTTPS. Needs the feature `rustls`, which leaves the choice of a crypto provider to you.
    ///
    /// If `config` lists no ALPN protocols, HTTP/2 and HTTP/1 are offered. Each handshake runs in its connection's
    /// task, so a slow one holds up nobody. One that fails or [times out](Self::tls_handshake_timeout) is the client's
    /// doing, and is not reported. A connection ends with `close_notify`, unless a response was cut short.
    ///
    /// ```
    /// use axum::Router;
    /// use ringloop::{compat::hyper::serve, net::TcpListener};
    /// use rustls::ServerConfig;
    /// use std::sync::Arc;
    ///
    /// async fn run_api(listener: TcpListener, app: Router, config: ServerConfig) -> std::io::Result<()> {
    ///     serve(listener, app).tls(Arc::new(config)).await
    /// }
    /// ```
    #[cfg(feature = "rustls")]
    pub fn tls(mut self, config: std::sync::Arc<rustls::ServerConfig>) -> Serve<'a> {
        self.settings.protocols.tls.config = Some(config);
        self
    }

    /// How long a client has to finish the TLS handshake; by default, 10 seconds. Needs the feature `rustls`.
    #[cfg(feature = "rustls")]
    pub fn tls_handshake_timeout(mut self, limit: Duration) -> Serve<'a> {
        self.settings.protocols.tls.handshake_timeout = limit;
        self
    }

    /// Changes hyper's settings, except its timer. The limits on a request's head and on the answer to a ping do not
    /// run while the client is still taking a response.
    ///
    /// ```
    /// use axum::Router;
    /// use ringloop::{compat::hyper::serve, net::TcpListener};
    ///
    /// async fn run_api(listener: TcpListener, app: Router) -> std::io::Result<()> {
    ///     serve(listener, app).configure(|http| _ = http.http1().max_headers(50)).await
    /// }
    /// ```
    pub fn configure(mut self, change: impl FnOnce(&mut Builder<Executor>)) -> Serve<'a> {
        change(&mut self.settings.protocols.http);
        self
    }
}

impl<'a> IntoFuture for Serve<'a> {
    type Output = io::Result<()>;
    type IntoFuture = Boxed<'a, io::Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        (self.start)(Settings { protocols: self.settings.protocols.finish(), ..self.settings })
    }
}

impl fmt::Debug for Serve<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("shutdown_timeout", &self.settings.shutdown_timeout).finish_non_exhaustive()
    }
}
