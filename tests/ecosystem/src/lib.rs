//! This package has only tests.

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../../docs/ecosystem.md")]
    mod ecosystem {}
    #[doc = include_str!("../../../docs/guide/service.md")]
    mod service {}
    #[doc = include_str!("../../../docs/guide/http.md")]
    mod http {}
}
