//! A channel that holds one value, and tells its receivers when that changes.
//!
//! A receiver sees the latest value, and may miss those in between.
//!
//! ```
//! ringloop::run(async {
//!     let (sender, mut receiver) = ringloop::sync::watch::channel("starting");
//!     ringloop::spawn(async move { sender.send("ready") });
//!     receiver.changed().await.unwrap();
//!     assert_eq!(*receiver.borrow(), "ready");
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

pub use super::endpoints::SendError;

use super::endpoints::Endpoints;
use crate::io_loop::budget;
use std::cell::{self, Cell, RefCell};
use std::error::Error;
use std::future::poll_fn;
use std::ops::Deref;
use std::rc::Rc;
use std::{fmt, mem};

struct WatchedValue<T> {
    value: RefCell<T>,
    /// How many times the value has changed.
    version: Cell<u64>,
    endpoints: Endpoints,
}

impl<T> WatchedValue<T> {
    #[track_caller]
    fn borrow(&self) -> Ref<'_, T> {
        let Ok(value) = self.value.try_borrow() else {
            panic!("a watch channel was read while its value was being modified: use the closure's argument instead")
        };
        Ref { value }
    }

    fn subscribe(self: &Rc<Self>, seen: u64) -> Receiver<T> {
        self.endpoints.add_receiver();
        Receiver { shared: self.clone(), seen }
    }
}

/// A channel that holds `initial`, which the receiver counts as seen.
pub fn channel<T>(initial: T) -> (Sender<T>, Receiver<T>) {
    let shared =
        Rc::new(WatchedValue { value: RefCell::new(initial), version: Cell::new(0), endpoints: Endpoints::new() });
    let receiver = shared.subscribe(0);
    (Sender { shared }, receiver)
}

/// A borrow of a channel's value. Sending panics while one exists, so do not keep it across an `.await`.
pub struct Ref<'a, T: ?Sized> {
    value: cell::Ref<'a, T>,
}

impl<T: ?Sized> Deref for Ref<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Ref<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for Ref<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// The sending side of a [`channel`]. The channel closes when the last clone is dropped.
///
/// # Panics
///
/// Every method that sends panics if a [`Ref`] to the value exists.
pub struct Sender<T> {
    shared: Rc<WatchedValue<T>>,
}

impl<T> Sender<T> {
    /// Replaces the value and tells the receivers. Fails, changing nothing, if there is none.
    #[track_caller]
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        if self.is_closed() {
            return Err(SendError(value));
        }
        self.send_replace(value);
        Ok(())
    }

    /// Replaces the value, even if there is no receiver, and returns the old one.
    #[track_caller]
    pub fn send_replace(&self, mut value: T) -> T {
        self.send_modify(|current| mem::swap(current, &mut value));
        value
    }

    /// Changes the value in place, even if there is no receiver. `modify` must not read or send on this channel.
    #[track_caller]
    pub fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        self.send_if_modified(|value| {
            modify(value);
            true
        });
    }

    /// As [`send_modify`](Self::send_modify), but tells the receivers only if `modify` returns true, and returns that.
    #[track_caller]
    pub fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool {
        let Ok(mut value) = self.shared.value.try_borrow_mut() else {
            panic!(
                "cannot send on a watch channel while its value is borrowed: drop each `watch::Ref` before sending \
                 or awaiting, and clone the value if you need it for longer"
            )
        };
        let modified = modify(&mut value);
        drop(value);
        if modified {
            self.shared.version.update(|version| version + 1);
            self.shared.endpoints.waiting_receivers.release_all();
        }
        modified
    }

    /// The current value.
    #[track_caller]
    pub fn borrow(&self) -> Ref<'_, T> {
        self.shared.borrow()
    }

    /// A receiver that counts the current value as seen.
    pub fn subscribe(&self) -> Receiver<T> {
        self.shared.subscribe(self.shared.version.get())
    }

    /// How many receivers there are.
    pub fn receiver_count(&self) -> usize {
        self.shared.endpoints.receivers()
    }

    /// Whether there is no receiver.
    pub fn is_closed(&self) -> bool {
        self.receiver_count() == 0
    }

    /// Waits until [`is_closed`](Self::is_closed).
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. Waiting changes nothing.
    pub async fn closed(&self) {
        self.shared.endpoints.receivers_gone().await;
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Sender<T> {
        self.shared.endpoints.add_sender();
        Sender { shared: self.shared.clone() }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.shared.endpoints.remove_sender();
    }
}

impl<T: fmt::Debug> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("value", &self.shared.value).field("receivers", &self.receiver_count()).finish()
    }
}

/// A receiving side of a [`channel`]. A clone starts out having seen what this one has.
pub struct Receiver<T> {
    shared: Rc<WatchedValue<T>>,
    seen: u64,
}

impl<T> Receiver<T> {
    /// The current value, which is not marked as seen.
    #[track_caller]
    pub fn borrow(&self) -> Ref<'_, T> {
        self.shared.borrow()
    }

    /// The current value, which is marked as seen.
    #[track_caller]
    pub fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.seen = self.shared.version.get();
        self.shared.borrow()
    }

    /// Whether there is a value that it has not seen. Fails if there is none and every sender is gone.
    pub fn has_changed(&self) -> Result<bool, RecvError> {
        let changed = self.seen != self.shared.version.get();
        if changed || self.shared.endpoints.has_senders() { Ok(changed) } else { Err(RecvError(())) }
    }

    /// Makes the current value count as not seen.
    pub fn mark_changed(&mut self) {
        self.seen = self.shared.version.get().wrapping_sub(1);
    }

    /// Waits for a value that it has not seen, and marks it as seen. Fails if there is none and every sender is gone.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call marks nothing as seen.
    pub async fn changed(&mut self) -> Result<(), RecvError> {
        self.shared
            .endpoints
            .waiting_receivers
            .until("a watched value to change", || self.has_changed() != Ok(false))
            .await;
        self.has_changed()?;
        self.seen = self.shared.version.get();
        Ok(())
    }

    /// Waits for a value that `accept` returns true for, starting with the current one, seen or not. Fails if every
    /// sender goes first.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call has marked as seen only values that `accept` turned down.
    pub async fn wait_for(&mut self, mut accept: impl FnMut(&T) -> bool) -> Result<Ref<'_, T>, RecvError> {
        poll_fn(|cx| budget::poll_spend(cx)).await;
        while !accept(&self.borrow_and_update()) {
            self.changed().await?;
        }
        Ok(self.borrow())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Receiver<T> {
        self.shared.subscribe(self.seen)
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.shared.endpoints.remove_receiver();
    }
}

impl<T: fmt::Debug> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("value", &self.shared.value).field("changed", &self.has_changed()).finish()
    }
}

/// The value will never change again, because every [`Sender`] is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecvError(());

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the watched value will not change again: every sender is gone")
    }
}

impl Error for RecvError {}
