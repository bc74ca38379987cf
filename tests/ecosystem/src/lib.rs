//! This package has only tests.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/ecosystem.md")]
mod manual {}
