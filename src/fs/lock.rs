//! Locks on a whole file, by `flock(2)`.
//!
//! 1. A blocking `flock` can be neither cancelled nor given to the ring, so a wait is a series of tries.
//! 2. On a local file a try is made in place, so no dropped call can leave one behind. On any other it asks a server,
//!    from a thread, and is undone if its caller has gone by then.
//! 3. The kernel lets go of a lock before it tries to convert it, so a try that fails takes the old one back.

use super::File;
use super::open_file::OpenFile;
use super::run::{IfUnseen, Pending, loop_of, on_thread};
use crate::io::{Backoff, retry_while};
use crate::io_loop::LoopError;
use crate::ring::Effect;
use crate::sync::OwnedMutexGuard;
use crate::sys::file::{Lock, listed_lock};
use std::fs::{self, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

impl File {
    /// Waits until this is the only open file with a lock, in any process, as [`std::fs::File::lock`] does.
    ///
    /// The lock is advisory, and is shared by the descriptor's duplicates. It lasts until [`unlock`](Self::unlock), or
    /// until they are all closed. Once it is taken, reads show what the last holder wrote.
    ///
    /// The wait takes no thread: it tries again at intervals of up to 50 ms, so waiters are served in no order. A
    /// shared lock that this file has is converted, and is held meanwhile. If two holders may both do that, they must
    /// unlock first, or they wait for each other.
    ///
    /// ```
    /// # async fn example() -> std::io::Result<()> {
    /// let queue = ringloop::fs::File::options().append(true).open("jobs").await?;
    /// queue.lock().await?;
    /// queue.write_all(b"resize 17.png\n").await?;
    /// queue.unlock().await
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. A dropped call leaves the file with the lock that it had before, if any, and takes none later.
    pub async fn lock(&self) -> io::Result<()> {
        retry_while(libc::EWOULDBLOCK, async || self.set_lock(Some(Lock::Exclusive)).await).await
    }

    /// As [`lock`](Self::lock), for a lock that any number may hold while nobody has the exclusive one.
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn lock_shared(&self) -> io::Result<()> {
        retry_while(libc::EWOULDBLOCK, async || self.set_lock(Some(Lock::Shared)).await).await
    }

    /// As [`lock`](Self::lock), but it gives up after half a second. It waits that long because the kernel frees a
    /// killed process's locks a little late, and a program that is restarted must not take those for a rival's.
    ///
    /// ```
    /// use ringloop::fs::{File, TryLockError};
    ///
    /// # async fn example() -> std::io::Result<()> {
    /// let guard = File::create("store.lock").await?;
    /// match guard.try_lock().await {
    ///     Err(TryLockError::WouldBlock) => eprintln!("the store is in use"),
    ///     taken => taken?,
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn try_lock(&self) -> Result<(), TryLockError> {
        self.try_for_a_moment(Lock::Exclusive).await
    }

    /// As [`try_lock`](Self::try_lock), for a [shared](Self::lock_shared) lock.
    ///
    /// # Cancel safety
    ///
    /// As for [`lock`](Self::lock).
    pub async fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.try_for_a_moment(Lock::Shared).await
    }

    /// Lets go of the file's lock, if it has one, once the writes that have no caller left have ended.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may or may not have let go.
    pub async fn unlock(&self) -> io::Result<()> {
        self.set_lock(None).await
    }

    async fn try_for_a_moment(&self, lock: Lock) -> Result<(), TryLockError> {
        let attempt = async || self.set_lock(Some(lock)).await;
        match Backoff::outlasting_dead_process().retry_while(libc::EWOULDBLOCK, attempt).await {
            Err(error) if error.raw_os_error() == Some(libc::EWOULDBLOCK) => Err(TryLockError::WouldBlock),
            result => result.map_err(TryLockError::Error),
        }
    }

    /// Makes one try, which fails with `EWOULDBLOCK` if another file's lock is in the way.
    async fn set_lock(&self, wanted: Option<Lock>) -> io::Result<()> {
        let open = &self.open;
        let handle = loop_of(&open.binding).await?;
        if !open.kind().is_stream() {
            // They were made under the old lock. Their failure stays for the next write, sync or close.
            _ = open.ledger.check_after_unwatched().await;
        }
        let held = open.lock.get_or_init(Rc::default).clone().lock_owned().await;
        let before = open.file.is_lent().then(|| listed_lock(open.as_fd())).flatten().or(*held);
        let mut turn = Turn { open: open.clone(), held: Some(held), undo_to: None };
        let outcome = if open.kind().is_foreign() {
            let (file, effect) = (open.file.clone(), Effect::InspectFile(open.file.as_raw_fd()));
            let job = move || Ok(convert(&file, before, wanted));
            let outcome;
            (outcome, turn) = Pending::start(handle, "a file's lock", IfUnseen::Ignore, |answer| {
                on_thread(handle, Some(effect), job, move |outcome| {
                    if let Ok((after, _)) = outcome {
                        turn.note(after);
                        turn.undo_to = (wanted.is_some() && after != before).then_some(before);
                    }
                    answer.give(outcome, turn);
                });
                None
            })
            .await;
            turn.undo_to = None;
            outcome?
        } else {
            convert(&open.file, before, wanted)
        };
        let (after, result) = outcome;
        turn.note(after);
        if after != before {
            // What was read ahead may be from before another holder's writes.
            open.note_change();
        }
        result
    }
}

/// One call's turn at a file's lock. It keeps the file open until a try that nobody wants has been undone.
struct Turn {
    open: Rc<OpenFile>,
    /// `None` only in the destructor.
    held: Option<OwnedMutexGuard<Option<Lock>>>,
    undo_to: Option<Option<Lock>>,
}

impl Turn {
    fn note(&mut self, lock: Option<Lock>) {
        self.held.iter_mut().for_each(|held| **held = lock);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (Some(wanted), Some(mut held)) = (self.undo_to, self.held.take()) else { return };
        let (open, file, before) = (self.open.clone(), self.open.file.clone(), *held);
        let job = move || Ok(convert(&file, before, wanted));
        on_thread(self.open.handle(), Some(Effect::Close), job, move |outcome| {
            let result;
            (*held, result) = outcome.unwrap_or_else(|error| (before, Err(error)));
            if let Err(error) = result {
                open.handle().report(LoopError::io("a file's lock was changed after its caller had gone", error));
            }
        });
    }
}

/// Tries to go from the lock `held` to `wanted`, and also returns the one that the file has afterwards.
fn convert(file: &fs::File, held: Option<Lock>, wanted: Option<Lock>) -> (Option<Lock>, io::Result<()>) {
    match flock(file, wanted) {
        Ok(()) => (wanted, Ok(())),
        Err(error) if held.is_none() || wanted.is_none() || flock(file, held).is_ok() => (held, Err(error)),
        Err(_) => (None, Err(io::Error::other("the file lost its lock to another while converting it"))),
    }
}

fn flock(file: &fs::File, lock: Option<Lock>) -> io::Result<()> {
    let tried = match lock {
        Some(Lock::Shared) => file.try_lock_shared(),
        Some(Lock::Exclusive) => file.try_lock(),
        None => return file.unlock(),
    };
    tried.map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::from_raw_os_error(libc::EWOULDBLOCK),
        TryLockError::Error(error) => error,
    })
}
