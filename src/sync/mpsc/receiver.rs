//! The receiving ends. The bounded and the unbounded one have the same methods, from the macro `receiver`.

use super::error::TryRecvError;
use super::shared::Shared;
use crate::sync::cross_thread::{block_on, poll_fairly};
use crate::sys::surplus::kept;
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};

const WAITING_FOR: &str = "an item on a channel";

struct Receiving<T> {
    shared: Arc<Shared<T>>,
    /// Items taken from the senders' queue, which still fill their slots. The mutex makes the receiver `Sync` even if
    /// they are not; receiving never locks it.
    batch: Mutex<VecDeque<T>>,
}

impl<T> Receiving<T> {
    /// Waits for items, and lets `take` remove some from the batch. It gets an empty one once the channel has ended.
    #[inline]
    fn poll_take<R>(&mut self, waker: Option<&Waker>, take: impl FnOnce(&mut VecDeque<T>) -> R) -> Poll<R> {
        let batch = self.batch.get_mut().unwrap_or_else(PoisonError::into_inner);
        if batch.is_empty() {
            ready!(self.shared.poll_batch(batch, waker));
        }
        let (before, taken) = (batch.len(), take(batch));
        self.shared.release(before - batch.len());
        if batch.is_empty() && batch.capacity() > kept::<T>() {
            self.shared.shrink(batch, kept::<T>());
        }
        Poll::Ready(taken)
    }

    fn poll_many(&mut self, waker: &Waker, buffer: &mut Vec<T>, limit: usize) -> Poll<usize> {
        let start = buffer.len();
        // What is left of an earlier batch, and then what has been sent since.
        for waker in [Some(waker), None] {
            let wanted = limit - (buffer.len() - start);
            if wanted > 0
                && self.poll_take(waker, |batch| buffer.extend(batch.drain(..wanted.min(batch.len())))).is_pending()
                && waker.is_some()
            {
                return Poll::Pending;
            }
        }
        Poll::Ready(buffer.len() - start)
    }
}

impl<T> Drop for Receiving<T> {
    fn drop(&mut self) {
        self.shared.drop_receiver();
    }
}

/// Defines a receiver. `$channel` is the call that makes one, for the examples.
macro_rules! receiver {
    ($(#[$docs:meta])* $name:ident, $channel:literal, $send:literal) => {
        $(#[$docs])*
        ///
        /// Dropping it closes the channel, and drops the items that are in it.
        ///
        /// ```
        #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
        #[doc = concat!("std::thread::spawn(move || sender.", $send, "(7));")]
        /// assert_eq!(ringloop::run(receiver.recv())?, Some(7));
        /// # Ok::<(), std::io::Error>(())
        /// ```
        pub struct $name<T>(Receiving<T>);

        impl<T> $name<T> {
            pub(super) fn new(shared: Arc<Shared<T>>) -> $name<T> {
                $name(Receiving { shared, batch: Mutex::default() })
            }

            /// Waits for the next item, or returns `None` once the channel is closed and empty.
            ///
            /// # Cancel safety
            ///
            /// Cancel safe. An item that arrives for a dropped call is returned by the next one.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("std::thread::spawn(move || sender.", $send, "(\"job\"));")]
            /// ringloop::run(async {
            ///     while let Some(job) = receiver.recv().await {
            ///         println!("{job}");
            ///     }
            /// })?;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn recv(&mut self) -> Option<T> {
                poll_fn(|cx| self.poll_recv(cx)).await
            }

            /// Waits for an item, appends up to `limit` of those that are there to `buffer`, and returns how many.
            /// That is zero only if `limit` is, or the channel is closed and empty.
            ///
            /// # Cancel safety
            ///
            /// Cancel safe. A dropped call has taken nothing.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("(1..=3).for_each(|row| sender.", $send, "(row).unwrap());")]
            /// let mut rows = Vec::new();
            /// ringloop::run(receiver.recv_many(&mut rows, 100))?;
            /// assert_eq!(rows, [1, 2, 3]);
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn recv_many(&mut self, buffer: &mut Vec<T>, limit: usize) -> usize {
                poll_fn(|cx| self.poll_recv_many(cx, buffer, limit)).await
            }

            /// Takes the next item, if there is one.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            /// assert!(receiver.try_recv().is_err());
            #[doc = concat!("sender.", $send, "(7).unwrap();")]
            /// assert_eq!(receiver.try_recv(), Ok(7));
            /// ```
            pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
                match self.0.poll_take(None, VecDeque::pop_front) {
                    Poll::Ready(item) => item.ok_or(TryRecvError::Disconnected),
                    Poll::Pending => Err(TryRecvError::Empty),
                }
            }

            /// [`recv`](Self::recv) for a plain thread.
            ///
            /// # Panics
            ///
            /// If a loop is running on this thread.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("std::thread::spawn(move || sender.", $send, "(7));")]
            /// assert_eq!(receiver.blocking_recv(), Some(7));
            /// ```
            #[track_caller]
            pub fn blocking_recv(&mut self) -> Option<T> {
                block_on(self.recv())
            }

            /// [`recv_many`](Self::recv_many) for a plain thread.
            ///
            /// # Panics
            ///
            /// If a loop is running on this thread.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("std::thread::spawn(move || sender.", $send, "(\"a line\"));")]
            /// let mut lines = Vec::new();
            /// while receiver.blocking_recv_many(&mut lines, 100) > 0 {
            ///     println!("{}", std::mem::take(&mut lines).join("\n"));
            /// }
            /// ```
            #[track_caller]
            pub fn blocking_recv_many(&mut self, buffer: &mut Vec<T>, limit: usize) -> usize {
                block_on(self.recv_many(buffer, limit))
            }

            /// [`recv`](Self::recv) for a future or stream that is written by hand. Only the last waker is woken.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("sender.", $send, "(7).unwrap();")]
            /// assert_eq!(ringloop::run(std::future::poll_fn(|cx| receiver.poll_recv(cx)))?, Some(7));
            /// # Ok::<(), std::io::Error>(())
            /// ```
            #[inline]
            pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
                poll_fairly(cx, WAITING_FOR, |waker| self.0.poll_take(Some(waker), VecDeque::pop_front))
            }

            /// [`recv_many`](Self::recv_many) for a future or stream that is written by hand.
            pub fn poll_recv_many(&mut self, cx: &mut Context<'_>, buffer: &mut Vec<T>, limit: usize) -> Poll<usize> {
                poll_fairly(cx, WAITING_FOR, |waker| self.0.poll_many(waker, buffer, limit))
            }

            /// Makes every send fail, waiting ones too. The items that are in the channel can still be received, and
            /// so can those sent with a permit that was taken earlier.
            ///
            /// ```
            #[doc = concat!("let (sender, mut receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("sender.", $send, "(\"in time\").unwrap();")]
            /// receiver.close();
            #[doc = concat!("assert!(sender.", $send, "(\"late\").is_err());")]
            /// assert_eq!(receiver.try_recv(), Ok("in time"));
            /// ```
            pub fn close(&mut self) {
                self.0.shared.close();
            }

            /// Whether it has been closed, or every sender is gone. Items may be left.
            ///
            /// ```
            #[doc = concat!("let (sender, receiver) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("sender.", $send, "(7).unwrap();")]
            /// drop(sender);
            /// assert!(receiver.is_closed() && !receiver.is_empty());
            /// ```
            pub fn is_closed(&self) -> bool {
                self.0.shared.is_closed()
            }

            /// How many items wait to be received.
            ///
            /// ```
            #[doc = concat!("let (sender, backlog) = ringloop::sync::mpsc::", $channel, ";")]
            #[doc = concat!("sender.", $send, "(7).unwrap();")]
            /// assert_eq!(backlog.len(), 1);
            /// ```
            pub fn len(&self) -> usize {
                self.0.batch.lock().unwrap_or_else(PoisonError::into_inner).len() + self.0.shared.queued()
            }

            /// Whether no item waits to be received.
            ///
            /// ```
            #[doc = concat!("let (sender, backlog) = ringloop::sync::mpsc::", $channel, ";")]
            /// if backlog.is_empty() {
            #[doc = concat!("    sender.", $send, "(\"refresh\").unwrap();")]
            /// }
            /// ```
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }
        }

        impl<T> Unpin for $name<T> {}

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("len", &self.len()).field("closed", &self.is_closed()).finish()
            }
        }
    };
}

receiver! {
    /// The receiving end of a [`channel`](super::channel).
    Receiver, "channel(8)", "blocking_send"
}

receiver! {
    /// The receiving end of an [`unbounded_channel`](super::unbounded_channel).
    UnboundedReceiver, "unbounded_channel()", "send"
}

impl<T> Receiver<T> {
    /// How many more items there is room for now.
    ///
    /// ```
    /// let (sender, receiver) = ringloop::sync::mpsc::channel(8);
    /// sender.try_send(7).unwrap();
    /// assert_eq!(receiver.capacity(), 7);
    /// ```
    pub fn capacity(&self) -> usize {
        self.0.shared.free_slots()
    }

    /// The capacity that the channel was made with.
    ///
    /// ```
    /// let (_sender, receiver) = ringloop::sync::mpsc::channel::<u8>(8);
    /// println!("{}% full", 100 * receiver.len() / receiver.max_capacity());
    /// ```
    pub fn max_capacity(&self) -> usize {
        self.0.shared.capacity
    }
}
