//! Which way each transfer of a file goes, with every size and cost.
//!
//! A read of what the page cache holds is a direct call with `RWF_NOWAIT`, which saves the turn and the copy that the
//! ring would cost. `send_to` calls `sendfile` on what is known to be in memory, since the ring's splice would take a
//! kernel worker for each slow peer.

/// How much is read at a time where the caller has not said, or reads small pieces. It is also what a download
/// holds while its peer is slow.
pub(super) const BUFFER_SIZE: usize = 64 * 1024;
/// The size of each read ahead in an `O_DIRECT` file, and how many are in flight for a reader and for `send_to`.
pub(super) const DIRECT_READ_AHEAD: usize = 256 * 1024;
pub(super) const DIRECT_READS_IN_FLIGHT: usize = 4;
pub(super) const DIRECT_READS_PER_DOWNLOAD: usize = 2;
/// The most that one `sendfile` offers, and what that takes from the task's budget.
pub(super) const SENDFILE_CHUNK: usize = 256 * 1024;
pub(super) const SENDFILE_COST: u32 = 64;

/// What reading `len` bytes takes from the task's budget, beyond the unit that every call spends.
#[inline]
pub(super) fn transfer_cost(len: usize) -> u32 {
    (len / 4096) as u32
}
