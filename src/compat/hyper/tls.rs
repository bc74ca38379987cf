//! The server's side of the TLS handshake.

use super::Executor;
use crate::net::TcpStream;
use crate::time::{Elapsed, timeout};
use hyper_util::server::conn::auto::Builder;
use rustls::{ServerConfig, ServerConnection};
use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Tls {
    /// `None` for a server without TLS.
    pub(super) config: Option<Arc<ServerConfig>>,
    pub(super) handshake_timeout: Duration,
}

impl Default for Tls {
    fn default() -> Tls {
        Tls { config: None, handshake_timeout: HANDSHAKE_TIMEOUT }
    }
}

impl Tls {
    /// Offers, through ALPN, the versions of HTTP that `http` speaks, unless the user has chosen what to offer.
    pub(super) fn offer_protocols(&mut self, http: &Builder<Executor>) {
        let Some(config) = self.config.as_mut().filter(|config| config.alpn_protocols.is_empty()) else { return };
        let (http1, http2) = (http.is_http1_available(), http.is_http2_available());
        let known = [("h2", http2), ("http/1.1", http1), ("http/1.0", http1)];
        let offered = known.into_iter().filter(|&(_, is_spoken)| is_spoken).map(|(name, _)| name.into());
        Arc::make_mut(config).alpn_protocols = offered.collect();
    }

    /// The handshake gives the stream back if it fails.
    pub(super) async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        config: &Arc<ServerConfig>,
        stream: S,
        stall_timeout: Duration,
    ) -> Result<Result<Box<TlsStream<S>>, (io::Error, S)>, Elapsed> {
        let accept = TlsAcceptor::from(config.clone()).accept(stream).into_fallible();
        Ok(timeout(self.handshake_timeout.min(stall_timeout), accept).await?.map(Box::new))
    }
}

/// The socket and the session of `stream`, if it is TLS over one of this crate's TCP streams.
pub(super) fn parts_of(stream: &dyn Any) -> Option<(&TcpStream, &ServerConnection)> {
    stream.downcast_ref().map(TlsStream::get_ref)
}
