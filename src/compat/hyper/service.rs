//! Taking hyper's services, tower's, and services that make one of those for each connection, and keeping
//! track of their requests.

use super::ConnectionInfo;
use super::progress::{InProgress, Progress};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::service::TowerToHyperService;
use pin_project_lite::pin_project;
use std::future::{poll_fn, ready};
use std::marker::PhantomData;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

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

/// One connection's service, as hyper gets it.
pub(super) struct Tracked<S> {
    pub(super) service: S,
    pub(super) progress: Rc<Progress>,
    pub(super) info: Option<ConnectionInfo>,
}

impl<S, B> hyper::service::Service<Request<Incoming>> for Tracked<S>
where
    S: hyper::service::Service<Request<Incoming>, Response = Response<B>>,
{
    type Response = Response<TrackedBody<B>>;
    type Error = S::Error;
    type Future = TrackedCall<S::Future>;

    #[inline]
    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        if let Some(info) = &self.info {
            request.extensions_mut().insert(info.clone());
        }
        let is_connect = request.method() == Method::CONNECT;
        let in_progress = self.progress.on_request(is_connect || request.body().size_hint().exact().is_none());
        TrackedCall { call: self.service.call(request), in_progress: Some(in_progress), is_connect }
    }
}

pin_project! {
    pub(super) struct TrackedCall<F> {
        #[pin]
        call: F,
        in_progress: Option<InProgress>,
        is_connect: bool,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for TrackedCall<F> {
    type Output = Result<Response<TrackedBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.call.poll(cx).map_ok(|mut response| {
            let in_progress = this.in_progress.take().expect("a call has one response");
            if in_progress.0.closing.is_cancelled() && !in_progress.0.is_http2() {
                let status = response.status();
                if status != StatusCode::SWITCHING_PROTOCOLS && !(*this.is_connect && status.is_success()) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
            }
            response.map(|body| TrackedBody { body, _in_progress: in_progress })
        })
    }
}

pin_project! {
    pub(super) struct TrackedBody<B> {
        #[pin]
        body: B,
        _in_progress: InProgress,
    }
}

impl<B: Body> Body for TrackedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
