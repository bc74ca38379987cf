//! The sending ends. What the bounded and the unbounded one have in common comes from the macro `sender`.

use super::error::{SendError, TrySendError};
use super::shared::{Shared, WaitKey};
use crate::io_loop::budget;
use crate::sync::cross_thread::{block_on, poll_fairly};
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

/// Takes a dropped call off the channel's waiters.
pub(super) struct Waiting<'a, T> {
    pub(super) shared: &'a Shared<T>,
    pub(super) key: WaitKey,
    pub(super) cancel: fn(&Shared<T>, u64),
}

impl<T> Drop for Waiting<'_, T> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            (self.cancel)(self.shared, key);
        }
    }
}

/// Defines a sender and its weak form. `$channel` is the call that makes one, for the examples.
macro_rules! sender {
    ($(#[$docs:meta])* $name:ident, $weak:ident, $channel:literal) => {
        $(#[$docs])*
        pub struct $name<T> {
            pub(super) shared: Arc<Shared<T>>,
        }

        impl<T> $name<T> {
            /// Waits until the receiver is gone or has closed the channel.
            ///
            /// # Cancel safety
            ///
            /// Cancel safe. Waiting changes nothing.
            ///
            /// ```
            #[doc = concat!("let (results, receiver) = ringloop::sync::mpsc::", $channel, ";")]
            /// std::thread::spawn(|| drop(receiver));
            /// ringloop::run(async {
            ///     ringloop::select! {
            ///         () = std::future::pending() => unreachable!("the search never ends"),
            ///         () = results.closed() => println!("nobody wants the result any more"),
            ///     }
            /// })?;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn closed(&self) {
                let mut waiting = Waiting { shared: &self.shared, key: None, cancel: Shared::cancel_closed };
                let what = "a channel to close";
                poll_fn(|cx| poll_fairly(cx, what, |waker| self.shared.poll_closed(&mut waiting.key, waker))).await;
            }

            /// Whether the receiver is gone or has closed the channel.
            ///
            /// ```
            #[doc = concat!("let (sender, receiver) = ringloop::sync::mpsc::", $channel, ";")]
            /// let mut subscribers = vec![sender];
            /// drop(receiver);
            /// subscribers.retain(|subscriber| !subscriber.is_closed());
            /// assert!(subscribers.is_empty());
            /// ```
            pub fn is_closed(&self) -> bool {
                self.shared.is_closed()
            }

            /// Whether both send on one channel.
            ///
            /// ```
            #[doc = concat!("let (leaving, _receiver) = ringloop::sync::mpsc::", $channel, ";")]
            /// let mut subscribers = vec![leaving.clone()];
            /// subscribers.retain(|subscriber| !subscriber.same_channel(&leaving));
            /// assert!(subscribers.is_empty());
            /// ```
            pub fn same_channel(&self, other: &$name<T>) -> bool {
                Arc::ptr_eq(&self.shared, &other.shared)
            }

            /// A handle that does not keep the channel open, as a task needs that sends to itself.
            ///
            /// ```
            #[doc = concat!("let (sender, receiver) = ringloop::sync::mpsc::", $channel, ";")]
            /// let _own_address = sender.downgrade();
            /// drop(sender);
            /// assert!(receiver.is_closed());
            /// ```
            pub fn downgrade(&self) -> $weak<T> {
                $weak { shared: self.shared.clone() }
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> $name<T> {
                self.shared.add_sender();
                $name { shared: self.shared.clone() }
            }
        }

        impl<T> Drop for $name<T> {
            fn drop(&mut self) {
                self.shared.drop_sender();
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("closed", &self.is_closed()).finish()
            }
        }

        #[doc = concat!("A handle from [`", stringify!($name), "::downgrade`], which does not keep the channel open.")]
        ///
        /// ```
        #[doc = concat!("let (sender, _receiver) = ringloop::sync::mpsc::", $channel, ";")]
        /// assert!(sender.downgrade().upgrade().unwrap().same_channel(&sender));
        /// ```
        pub struct $weak<T> {
            shared: Arc<Shared<T>>,
        }

        impl<T> $weak<T> {
            /// A sender, unless the last one is gone.
            ///
            /// ```
            #[doc = concat!("let (sender, _receiver) = ringloop::sync::mpsc::", $channel, ";")]
            /// let weak = sender.downgrade();
            /// drop(sender);
            /// assert!(weak.upgrade().is_none());
            /// ```
            pub fn upgrade(&self) -> Option<$name<T>> {
                self.shared.add_sender().then(|| $name { shared: self.shared.clone() })
            }
        }

        impl<T> Clone for $weak<T> {
            fn clone(&self) -> $weak<T> {
                $weak { shared: self.shared.clone() }
            }
        }

        impl<T> fmt::Debug for $weak<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($weak)).finish_non_exhaustive()
            }
        }
    };
}

sender! {
    /// A sending end of a [`channel`](super::channel). The channel closes when the last clone is dropped.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
    /// for (number, sender) in std::iter::repeat_n(sender, 3).enumerate() {
    ///     std::thread::spawn(move || sender.blocking_send(number));
    /// }
    /// assert_eq!(std::iter::from_fn(|| receiver.blocking_recv()).sum::<usize>(), 3);
    /// ```
    Sender, WeakSender, "channel::<u8>(8)"
}

sender! {
    /// A sending end of an [`unbounded_channel`](super::unbounded_channel). The channel closes when the last clone is
    /// dropped.
    ///
    /// ```
    /// let (events, mut receiver) = ringloop::sync::mpsc::unbounded_channel();
    /// let on_click = move |button| _ = events.send(button);
    /// on_click("left");
    /// assert_eq!(receiver.try_recv(), Ok("left"));
    /// ```
    UnboundedSender, WeakUnboundedSender, "unbounded_channel::<u8>()"
}

impl<T> Sender<T> {
    /// Waits for room and sends `item`. Gives it back in the error if the channel closes first.
    ///
    /// # Cancel safety
    ///
    /// A dropped call has sent nothing, and drops its item. Room that it had been given goes to the next waiter. To
    /// keep the item across a timeout, wait with [`reserve`](Self::reserve).
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(1);
    /// ringloop::run(async {
    ///     ringloop::spawn(async move { while sender.send("tick").await.is_ok() {} });
    ///     assert_eq!(receiver.recv().await, Some("tick"));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[inline]
    pub async fn send(&self, mut item: T) -> Result<(), SendError<T>> {
        if !budget::is_spent() {
            match self.try_send(item) {
                Ok(()) => {
                    budget::charge(1);
                    return Ok(());
                }
                Err(error) => item = error.into_inner(),
            }
        }
        let Ok(permit) = self.reserve().await else { return Err(SendError(item)) };
        permit.send(item);
        Ok(())
    }

    /// Sends `item`, unless the channel is closed or full, counting the room that waiting senders have been given.
    ///
    /// ```
    /// let (samples, _receiver) = ringloop::sync::mpsc::channel(2);
    /// let dropped = (0..5).filter(|&sample| samples.try_send(sample).is_err()).count();
    /// assert_eq!(dropped, 3);
    /// ```
    #[inline]
    pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        self.shared.try_send(item)
    }

    /// [`send`](Self::send) for a plain thread.
    ///
    /// # Panics
    ///
    /// If a loop is running on this thread.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::channel(8);
    /// ringloop::run(async {
    ///     ringloop::task::spawn_blocking(move || sender.blocking_send("a row"));
    ///     assert_eq!(receiver.recv().await, Some("a row"));
    /// })?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[track_caller]
    pub fn blocking_send(&self, item: T) -> Result<(), SendError<T>> {
        block_on(self.send(item))
    }

    /// How many more items there is room for now.
    ///
    /// ```
    /// let (sender, _receiver) = ringloop::sync::mpsc::channel(8);
    /// sender.try_send("job").unwrap();
    /// assert_eq!(sender.capacity(), 7);
    /// ```
    pub fn capacity(&self) -> usize {
        self.shared.free_slots()
    }

    /// The capacity that the channel was made with.
    ///
    /// ```
    /// let (sender, _receiver) = ringloop::sync::mpsc::channel::<u8>(8);
    /// println!("{} items are waiting", sender.max_capacity() - sender.capacity());
    /// ```
    pub fn max_capacity(&self) -> usize {
        self.shared.capacity
    }
}

impl<T> UnboundedSender<T> {
    /// Sends `item` at once. Gives it back in the error if the channel is closed.
    ///
    /// ```
    /// let (sender, mut receiver) = ringloop::sync::mpsc::unbounded_channel();
    /// sender.send("job").unwrap();
    /// assert_eq!(receiver.try_recv(), Ok("job"));
    /// ```
    #[inline]
    pub fn send(&self, item: T) -> Result<(), SendError<T>> {
        self.shared.try_send(item).map_err(|error| SendError(error.into_inner()))
    }
}
