//! A channel from any number of senders to one receiver, on one loop or between threads.
//!
//! It has the names and rules of tokio's `mpsc`. Both ends are `Send`, and belong to no loop, so they also work on
//! plain threads and in other runtimes.
//!
//! - The channel closes when the receiver or the last sender is dropped. A loop that closes drops what its tasks hold.
//! - Senders that wait for room get it in order, and nothing overtakes them.
//! - A receiver that waits is woken once for all that arrives before it runs, and one that is awake is not woken.
//! - A task that never has to wait still yields now and then, so a busy channel starves neither timers nor I/O.
//!
//! ```
//! use ringloop::sync::mpsc;
//!
//! let (sender, mut receiver) = mpsc::channel(64);
//! std::thread::spawn(|| {
//!     ringloop::run(async move {
//!         for number in 1..=100 {
//!             sender.send(number).await.unwrap();
//!         }
//!     })
//! });
//! ringloop::run(async {
//!     let mut sum = 0;
//!     while let Some(number) = receiver.recv().await {
//!         sum += number;
//!     }
//!     assert_eq!(sum, 5050);
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod error;
mod permit;
mod receiver;
mod sender;
mod shared;

pub use permit::{OwnedPermit, Permit};
pub use receiver::{Receiver, UnboundedReceiver};
pub use sender::{Sender, UnboundedSender, WeakSender, WeakUnboundedSender};

use super::wait_queue::wake;
use error::TrySendError;
use shared::{Shared, UNBOUNDED};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};

/// A channel that holds at most `capacity` items, and then makes senders wait. Memory is taken only as it fills.
///
/// # Panics
///
/// If `capacity` is zero.
///
/// ```
/// let (sender, mut receiver) = ringloop::sync::mpsc::channel(1);
/// sender.try_send("first").unwrap();
/// assert!(sender.try_send("second").is_err());
/// assert_eq!(receiver.try_recv(), Ok("first"));
/// ```
#[track_caller]
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity > 0, "a channel of capacity zero could never take an item: pass at least 1");
    // No memory could hold more, and the count of freed slots shares its word with a flag.
    let shared = Arc::new(Shared::new(capacity.min(usize::MAX >> 2)));
    (Sender { shared: shared.clone() }, Receiver::new(shared))
}

/// A channel on which sending never waits. Something else must bound how far the senders get ahead.
///
/// ```
/// let (sender, mut receiver) = ringloop::sync::mpsc::unbounded_channel();
/// std::thread::spawn(move || sender.send("from a plain thread"));
/// assert_eq!(ringloop::run(receiver.recv())?, Some("from a plain thread"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn unbounded_channel<T>() -> (UnboundedSender<T>, UnboundedReceiver<T>) {
    let shared = Arc::new(Shared::new(UNBOUNDED));
    (UnboundedSender { shared: shared.clone() }, UnboundedReceiver::new(shared))
}
