//! What the broadcast and watch channels share: counting senders and receivers, and telling each when the others go.

use super::wait_queue::WaitQueue;
use std::cell::Cell;
use std::error::Error;
use std::fmt;

pub(super) struct Endpoints {
    senders: Cell<usize>,
    receivers: Cell<usize>,
    /// Receivers that wait for something to be sent, or for the last sender to go.
    pub(super) waiting_receivers: WaitQueue,
    /// Senders that wait for the last receiver to go.
    waiting_senders: WaitQueue,
}

impl Endpoints {
    /// One sender, and no receiver.
    pub(super) fn new() -> Endpoints {
        Endpoints {
            senders: Cell::new(1),
            receivers: Cell::new(0),
            waiting_receivers: WaitQueue::default(),
            waiting_senders: WaitQueue::default(),
        }
    }

    pub(super) fn has_senders(&self) -> bool {
        self.senders.get() > 0
    }

    pub(super) fn receivers(&self) -> usize {
        self.receivers.get()
    }

    pub(super) fn add_sender(&self) {
        self.senders.update(|count| count + 1);
    }

    pub(super) fn add_receiver(&self) {
        self.receivers.update(|count| count + 1);
    }

    pub(super) fn remove_sender(&self) {
        count_down(&self.senders, &self.waiting_receivers);
    }

    pub(super) fn remove_receiver(&self) {
        count_down(&self.receivers, &self.waiting_senders);
    }

    pub(super) async fn receivers_gone(&self) {
        self.waiting_senders.until("a channel's receivers to go", || self.receivers() == 0).await;
    }
}

fn count_down(count: &Cell<usize>, other_side: &WaitQueue) {
    if count.replace(count.get() - 1) == 1 {
        other_side.release_all();
    }
}

/// A value was not sent, because the channel has no receiver.
#[derive(Clone, PartialEq, Eq)]
pub struct SendError<T>(pub(super) T);

impl<T> SendError<T> {
    /// The value that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").finish_non_exhaustive()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the channel has no receiver")
    }
}

impl<T> Error for SendError<T> {}
