//! The example `replicated_log`: as three processes, and its modules built into this one, so that a simulation can run them.

#[cfg(feature = "testing")]
#[path = "../../../examples/replicated_log/format.rs"]
mod format;
#[cfg(feature = "testing")]
#[path = "../../../examples/replicated_log/replica.rs"]
mod replica;
#[cfg(feature = "testing")]
#[path = "../../../examples/replicated_log/storage.rs"]
mod storage;

#[cfg(feature = "testing")]
mod cluster;
mod processes;
#[cfg(feature = "testing")]
mod simulated;

#[cfg(feature = "testing")]
use cluster::has_bug;
