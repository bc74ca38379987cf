//! Tools for testing code that runs on ringloop. Needs the `testing` feature.
//!
//! - A [`Simulation`] runs a test many times, each with ready tasks in an order drawn from a seed, in virtual time.
//! - [`Faults`] add short I/O, delays and errors, drawn from the same seed.
//! - [`check_cancellation`] drops a future at each of its awaits in turn.
//!
//! A failure prints its seed. Setting the environment variable `RINGLOOP_SEED` to it repeats the order of tasks and
//! the injected faults, though not the timing of real I/O.

mod cancellation;
mod simulation;

pub use crate::ring::{Faults, OpKind};
pub use cancellation::{Interruption, check_cancellation};
pub use simulation::Simulation;
