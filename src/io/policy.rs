//! The one policy: which transfers go through the ring and which are direct calls, with every threshold and cost.

/// After reads have twice in a row found nothing there already, this many wait before they try. A reply to a request
/// is never there at once, and the wait costs no system call of its own.
pub(super) const READS_THAT_WAIT_FIRST: u8 = 16;
