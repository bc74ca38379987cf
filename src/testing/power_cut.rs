//! Leaving a simulation's files as a disk might after the power fails.

use crate::io_loop::Handle;

/// Leaves the files as a real disk might after a power cut. Needs the `testing` feature.
///
/// - Each write that no sync covered is kept, lost, or torn at a 512-byte sector, as the seed draws. So is a change of
///   length. Writes that a failed sync covered are lost, even if a later sync succeeded.
/// - A create, rename or removal may be undone, unless its folder was synced afterwards. Syncing a file does not sync
///   its name. A new folder that is lost takes its contents with it.
/// - What was synced is not touched otherwise, nor is a file that the test has not changed through ringloop.
/// - File operations under way fail, and do nothing. Files that were open fail from now on, with
///   [`StaleNetworkFileHandle`](std::io::ErrorKind::StaleNetworkFileHandle), which does not fail the simulation if it
///   reaches the error handler.
///
/// Tasks and sockets go on, so cancel the tasks that stand for the program first. Then open the files again, and check
/// that they hold all that the program had promised.
///
/// ```
/// use ringloop::fs::{self, File};
/// use ringloop::testing::{Simulation, power_cut};
///
/// Simulation::new().seeds(0..20).run(async || {
///     let folder = tempfile::tempdir().unwrap();
///     let log = File::create(folder.path().join("log")).await.unwrap();
///     File::open(&folder).await.unwrap().sync_all().await.unwrap();
///     log.write_all(b"promised").await.unwrap();
///     log.sync_data().await.unwrap();
///     log.write_all(b", and perhaps this").await.unwrap();
///
///     power_cut().await;
///
///     assert!(fs::read(folder.path().join("log")).await.unwrap().starts_with(b"promised"));
/// });
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`](super::Simulation), in one that insists on io_uring, or if the files cannot be changed.
///
/// # Cancel safety
///
/// Cancel safe. It does all its work in its first poll.
pub async fn power_cut() {
    let Some(handle) = Handle::try_current().filter(|handle| handle.ring().is_simulated()) else {
        panic!("`power_cut` needs a `Simulation`, and one that does not insist on `Backend::IoUring`")
    };
    if let Err(error) = handle.ring().cut_power() {
        panic!("cannot simulate a power cut: {error}");
    }
}
