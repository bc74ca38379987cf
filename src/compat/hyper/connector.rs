//! Opening connections for hyper-util's client.

use super::Io;
use super::runtime::{is_hypers_task, within};
use crate::compat::SendWrapper;
use crate::net::TcpStream;
use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// Opens TCP connections, with `TCP_NODELAY`, for the pooling client of `hyper_util::client::legacy`.
///
/// The client is `Send`, but its connections belong to the loop that opened them: make one client for each loop.
///
/// ```no_run
/// use http_body_util::{BodyExt, Empty};
/// use hyper::body::Bytes;
/// use hyper_util::client::legacy::Client;
/// use ringloop::compat::hyper::{Connector, Executor, Timer};
///
/// # ringloop::run(async {
/// let client = Client::builder(Executor::new()).pool_timer(Timer::new()).build::<_, Empty<Bytes>>(Connector::new());
/// let response = client.get("http://localhost:8000/".parse()?).await?;
/// let body = response.into_body().collect().await?.to_bytes();
/// # Ok::<(), Box<dyn std::error::Error>>(()) })??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Connector {
    under_tls: bool,
    connect_timeout: Option<Duration>,
    keepalive: Option<Duration>,
    local_address: Option<IpAddr>,
}

impl Connector {
    /// A connector for `http` URLs. It refuses `https`, which it would otherwise send in the clear.
    pub fn new() -> Connector {
        Connector::default()
    }

    /// A connector that also opens the TCP connection for `https` URLs. It does no TLS: give it to a connector that
    /// does, such as hyper-rustls's.
    ///
    /// ```
    /// use ringloop::compat::hyper::Connector;
    ///
    /// # ringloop::run(async {
    /// let mut connector = Connector::under_tls();
    /// # let listener = ringloop::net::TcpListener::bind("127.0.0.1:0").await?;
    /// # let url = format!("https://{}/", listener.local_addr()?).parse().unwrap();
    /// // What a TLS connector does, before its handshake.
    /// let stream = tower_service::Service::call(&mut connector, url).await?.into_inner();
    /// assert!(stream.peer_addr()?.ip().is_loopback());
    /// # std::io::Result::Ok(()) }).unwrap().unwrap();
    /// ```
    pub fn under_tls() -> Connector {
        Connector { under_tls: true, ..Connector::default() }
    }

    /// Limits the time for looking up the host and connecting, with an error of kind `TimedOut`; by default, only the
    /// kernel does.
    pub fn set_connect_timeout(&mut self, limit: Option<Duration>) {
        self.connect_timeout = limit;
    }

    /// Gives each connection [`TcpStream::set_keepalive`]; off by default.
    pub fn set_keepalive(&mut self, idle: Option<Duration>) {
        self.keepalive = idle;
    }

    /// Connects from this address, and so only to addresses of its family; by default the kernel chooses.
    pub fn set_local_address(&mut self, address: Option<IpAddr>) {
        self.local_address = address;
    }

    async fn connect(self, url: Uri) -> io::Result<Io<TcpStream>> {
        let refuse = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
        let default_port = match url.scheme_str() {
            Some("http") => 80,
            Some("https") if self.under_tls => 443,
            Some("https") => return Err(refuse("an https URL needs a TLS connector around `Connector::under_tls`")),
            _ => return Err(refuse("the URL must start with http:// or https://")),
        };
        let authority = url.authority().ok_or_else(|| refuse("the URL has no host"))?;
        // `port_u16` gives `None` both for no port and for a bad one.
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str().trim_end_matches(':').ends_with(authority.host()) => default_port,
            None => return Err(refuse("the URL's port must be a number up to 65535")),
        };
        let connect = TcpStream::connect_from(self.local_address, (authority.host().trim_matches(['[', ']']), port));
        let stream = within(self.connect_timeout, connect).await??;
        if self.keepalive.is_some() {
            stream.set_keepalive(self.keepalive)?;
        }
        stream.set_nodelay(true)?;
        let mut io = Io::new(stream);
        // hyper flushes what it writes. Whoever takes an upgrade may not, and runs in a task of their own.
        io.before_write = Some(|mut stream| stream.set_gather_writes(is_hypers_task()));
        Ok(io)
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = Io<TcpStream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Io<TcpStream>>> + Send + Sync>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        Box::pin(SendWrapper::new(self.clone().connect(url)))
    }
}

/// So that a connector of your own can return any stream, such as a Unix socket, in an `Io`.
impl<T> Connection for Io<T> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
