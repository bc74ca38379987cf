//! The `testing` feature, and its cancellation checker run over the async methods of this crate.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "testing")]
mod every_method;
#[cfg(feature = "testing")]
mod failures;
#[cfg(feature = "testing")]
mod histories;
#[cfg(feature = "testing")]
mod hosts;
#[cfg(all(feature = "testing", feature = "hyper"))]
mod http;
#[cfg(feature = "testing")]
mod links;
#[cfg(feature = "testing")]
mod power_cuts;
#[cfg(feature = "testing")]
mod sockets;
#[cfg(feature = "testing")]
mod tools;
#[cfg(feature = "testing")]
mod unrepeatable;
