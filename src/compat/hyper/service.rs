//! Taking hyper's services and tower's alike.

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use hyper_util::service::TowerToHyperService;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A hyper service, or a tower service such as axum's `Router`, that answers HTTP requests. It is sealed.
///
/// It must be `Clone`, and need not be `Send`. `Kind` tells the two apart and is inferred.
#[diagnostic::on_unimplemented(
    note = "it must be a `Clone + 'static` hyper or tower `Service` from `Request<Incoming>` to a `Response`",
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

    #[doc(hidden)]
    fn into_hyper(self) -> Self::Hyper;
}

#[derive(Debug)]
pub enum Hyper {}

#[derive(Debug)]
pub enum Tower {}

impl<S, B> IntoHyper<Hyper> for S
where
    S: hyper::service::Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>> + Clone + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
{
    type Body = B;
    type Hyper = S;

    fn into_hyper(self) -> S {
        self
    }
}

impl<S, B> IntoHyper<Tower> for S
where
    S: tower_service::Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>> + Clone + 'static,
    B: Body<Error: Into<BoxError>> + 'static,
{
    type Body = B;
    type Hyper = TowerToHyperService<S>;

    fn into_hyper(self) -> Self::Hyper {
        TowerToHyperService::new(self)
    }
}
