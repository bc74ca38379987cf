//! Keeping work from being cancelled with its caller.

use super::spawn;
use std::panic::resume_unwind;

/// Runs `future` to its end in a task of its own, and waits for its output. A panic in it resumes in the caller.
///
/// ```
/// use ringloop::{sync::Event, task::shield, time::timeout};
/// use std::{rc::Rc, time::Duration};
///
/// ringloop::run(async {
///     let saved = Rc::new(Event::new());
///     let flag = saved.clone();
///     _ = timeout(Duration::ZERO, shield(async move { flag.set() })).await;
///     saved.wait().await;
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Cancel safety
///
/// The task starts at the first poll. If the call is dropped after that, the task carries on until it ends or the
/// loop closes; its output is dropped, and a panic goes to the error handler.
pub async fn shield<F: IntoFuture<IntoFuture: 'static>>(future: F) -> F::Output {
    spawn(future.into_future()).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(payload) => resume_unwind(payload),
        Err(_) => panic!("a shielded future was dropped with its loop: await it on the loop that first polled it"),
    })
}
