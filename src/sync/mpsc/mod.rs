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
mod protocol;
mod receiver;
mod sender;
mod unbounded;

pub use receiver::Receiver;
pub use sender::{OwnedPermit, Permit, Sender, WeakSender};
pub use unbounded::{UnboundedReceiver, UnboundedSender, WeakUnboundedSender, unbounded_channel};

use protocol::Channel;
use std::sync::Arc;
// For `protocol.rs`, which a test gives its own instead.
use {
    super::wait_queue::wake,
    error::TrySendError,
    std::sync::{Mutex, MutexGuard, atomic::AtomicUsize},
};

/// A channel that holds at most `capacity` items, and then makes senders wait. Memory is taken only as it fills.
///
/// # Panics
///
/// If `capacity` is zero.
#[track_caller]
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity > 0, "a channel of capacity zero could never take an item: pass at least 1");
    // No memory could hold more, and the count of freed slots shares its word with a flag.
    let channel = Arc::new(Channel::new(capacity.min(usize::MAX >> 2)));
    (Sender { channel: channel.clone() }, Receiver::new(channel))
}
