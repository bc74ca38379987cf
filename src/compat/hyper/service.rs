//! Taking hyper's services, tower's, and services that make one of those for each connection.

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use hyper_util::service::TowerToHyperService;
use std::future::{poll_fn, ready};
use std::marker::PhantomData;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What stands for a peer that has no IP address.
pub(super) const NO_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0));

/// What answers HTTP requests. It is sealed, and `Kind`, which is inferred, tells these apart:
///
/// - a hyper service;
/// - a tower service, such as axum's `Router`;
/// - a tower service that makes one of those for each connection, from the peer's [`SocketAddr`]. Where there is no
///   such address, as on a Unix socket or in [`serve_connection`](super::serve_connection), it gets `0.0.0.0:0`.
///
/// It must be `Clone`, and need not be `Send`. The last kind is how handlers learn who is calling: for axum's
/// `ConnectInfo`, serve `app.into_make_service_with_connect_info::<SocketAddr>()`.
///
/// ```
/// use ringloop::compat::hyper::{HttpService, serve};
/// use ringloop::net::TcpListener;
///
/// async fn serve_on<Kind>(addr: &str, service: impl HttpService<Kind>) -> std::io::Result<()> {
///     serve(TcpListener::bind(addr).await?, service).await
/// }
///
/// let router = serve_on("127.0.0.1:8000", axum::Router::new());
/// let maker = serve_on("127.0.0.1:8001", axum::Router::new().into_make_service());
/// ```
#[diagnostic::on_unimplemented(
    note = "it must be a `Clone + 'static` hyper or tower `Service` from `Request<Incoming>` to a `Response`, or a \
            tower `Service` from `SocketAddr` to one of those",
    note = "an axum `Router` must have been given its state, with `with_state`"
)]
pub trait HttpService<Kind>: IntoHyper<Kind> {}

impl<Kind, S: IntoHyper<Kind>> HttpService<Kind> for S {}

/// Seals [`HttpService`]: it is public only in name, as this module is private.
pub trait IntoHyper<Kind>: Clone + 'static {
    #[doc(hidden)]
    type Body: Body<Error: Into<BoxError>> + 'static;
    #[doc(hidden)]
    type Hyper: hyper::service::Service<Request<Incoming>, Response = Response<Self::Body>, Error: Into<BoxError>>
        + 'static;

    /// The service for one connection.
    #[doc(hidden)]
    fn into_hyper(self, peer: SocketAddr) -> impl Future<Output = Result<Self::Hyper, BoxError>>;
}

#[derive(Debug)]
pub enum Hyper {}

#[derive(Debug)]
pub enum Tower {}

/// The kind of a service that makes services of kind `Made`.
#[derive(Debug)]
pub struct Maker<Made>(PhantomData<Made>);

impl<S, B> IntoHyper<Hyper> for S
where
    S: hyper::service::Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>> + Clone + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
{
    type Body = B;
    type Hyper = S;

    fn into_hyper(self, _: SocketAddr) -> impl Future<Output = Result<S, BoxError>> {
        ready(Ok(self))
    }
}

impl<S, B> IntoHyper<Tower> for S
where
    S: tower_service::Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>> + Clone + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
{
    type Body = B;
    type Hyper = TowerToHyperService<S>;

    fn into_hyper(self, _: SocketAddr) -> impl Future<Output = Result<Self::Hyper, BoxError>> {
        ready(Ok(TowerToHyperService::new(self)))
    }
}

/// One implementation for each kind that can be made. A generic one would have rustc look for makers of makers, for
/// ever.
macro_rules! maker_of {
    ($made:ty) => {
        impl<M> IntoHyper<Maker<$made>> for M
        where
            M: tower_service::Service<SocketAddr, Response: IntoHyper<$made>, Error: Into<BoxError>> + Clone + 'static,
        {
            type Body = <M::Response as IntoHyper<$made>>::Body;
            type Hyper = <M::Response as IntoHyper<$made>>::Hyper;

            async fn into_hyper(mut self, peer: SocketAddr) -> Result<Self::Hyper, BoxError> {
                poll_fn(|cx| self.poll_ready(cx)).await.map_err(Into::into)?;
                self.call(peer).await.map_err(Into::into)?.into_hyper(peer).await
            }
        }
    };
}

maker_of!(Hyper);
maker_of!(Tower);
