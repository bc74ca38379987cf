//! What a handler can learn about its connection.

use crate::io::Writer;
#[cfg(feature = "rustls")]
use rustls::pki_types::CertificateDer;
use std::net::SocketAddr;
use std::sync::Arc;

/// The connection that a request came on. [`Serve::connection_info`](super::Serve::connection_info) puts it in each
/// request's extensions.
///
/// ```
/// use axum::{Extension, Router, routing::get};
/// use ringloop::compat::hyper::{ConnectionInfo, serve};
///
/// async fn whoami(Extension(info): Extension<ConnectionInfo>) -> String {
///     format!("{:?} has asked for {:?}", info.peer_addr(), info.server_name())
/// }
///
/// async fn run_api(listener: ringloop::net::TcpListener) -> std::io::Result<()> {
///     serve(listener, Router::new().route("/", get(whoami))).connection_info(true).await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ConnectionInfo(Arc<Facts>);

#[derive(Clone, Debug, Default)]
struct Facts {
    peer_addr: Option<SocketAddr>,
    local_addr: Option<SocketAddr>,
    server_name: Option<String>,
    alpn_protocol: Option<Vec<u8>>,
    #[cfg(feature = "rustls")]
    peer_certificates: Option<Vec<CertificateDer<'static>>>,
}

impl ConnectionInfo {
    pub(super) fn new(socket: Option<&Writer>, peer: Option<SocketAddr>) -> ConnectionInfo {
        let (peer_addr, local_addr) = (peer.or_else(|| socket?.peer_addr().ok()), socket.map(Writer::local_addr));
        ConnectionInfo(Arc::new(Facts { peer_addr, local_addr: local_addr.and_then(Result::ok), ..Facts::default() }))
    }

    #[cfg(feature = "rustls")]
    pub(super) fn add_tls(&mut self, session: &rustls::ServerConnection) {
        let facts = Arc::make_mut(&mut self.0);
        facts.server_name = session.server_name().map(str::to_owned);
        facts.alpn_protocol = session.alpn_protocol().map(<[u8]>::to_vec);
        facts.peer_certificates = session.peer_certificates().map(<[_]>::to_vec);
    }

    /// The client's address, if the connection is one of this crate's TCP streams.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.peer_addr
    }

    /// The address that the client connected to, if the connection is one of this crate's TCP streams.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.local_addr
    }

    /// The host that the client named in its TLS handshake (SNI).
    pub fn server_name(&self) -> Option<&str> {
        self.0.server_name.as_deref()
    }

    /// The protocol that the TLS handshake agreed on, such as `b"h2"`.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.0.alpn_protocol.as_deref()
    }

    /// The chain that the client proved itself with, its own certificate first. Needs the feature `rustls`.
    #[cfg(feature = "rustls")]
    pub fn peer_certificates(&self) -> Option<&[CertificateDer<'static>]> {
        self.0.peer_certificates.as_deref()
    }
}
