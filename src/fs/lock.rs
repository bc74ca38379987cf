//! Locks on a whole file, by `flock(2)`.
//!
//! 1. A blocking `flock` can be neither cancelled nor given to the ring, so a wait is a series of tries.
//! 2. On a local file a try is made in place, so no dropped call can leave one behind. On any other it asks a server,
//!    from a thread, and is undone if its caller has gone by then.
//! 3. The kernel lets go of a lock before it tries to convert it, so a try that fails takes the old one back.

use super::calls::loop_of;
use super::ledger::Unfinished;
use super::open_file::OpenFile;
use crate::io::{Backoff, retry_while};
use crate::io_loop::{LoopError, Op};
use crate::ring::Effect;
use crate::sync::OwnedMutexGuard;
use crate::sys::file::{Lock, listed_lock};
use std::fs::{self, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

/// The lock that a file has. Whoever has this guard may change it.
type HeldLock = OwnedMutexGuard<Option<Lock>>;

pub(super) async fn wait_for(file: &Rc<OpenFile>, lock: Lock) -> io::Result<()> {
    retry_while(libc::EWOULDBLOCK, async || set(file, Some(lock)).await).await
}

pub(super) async fn try_for_a_moment(file: &Rc<OpenFile>, lock: Lock) -> Result<(), TryLockError> {
    let attempt = async || set(file, Some(lock)).await;
    match Backoff::outlasting_dead_process().retry_while(libc::EWOULDBLOCK, attempt).await {
        Err(error) if error.raw_os_error() == Some(libc::EWOULDBLOCK) => Err(TryLockError::WouldBlock),
        result => result.map_err(TryLockError::Error),
    }
}

/// Makes one try, which fails with `EWOULDBLOCK` if another file's lock is in the way.
pub(super) async fn set(file: &Rc<OpenFile>, wanted: Option<Lock>) -> io::Result<()> {
    loop_of(&file.binding).await?;
    if !file.kind().is_stream() {
        // They were made under the old lock. Their failure stays for the next write, sync or close.
        file.ledger.wait_for(Unfinished::Abandoned).await;
    }
    let mut held = file.lock.get_or_init(Rc::default).clone().lock_owned().await;
    let before = file.fd.is_lent().then(|| listed_lock(file.as_fd())).flatten().or(*held);
    *held = before;
    let result;
    if file.kind().is_foreign() {
        let owner = file.clone();
        let change = convert_on_thread(file, held, wanted, Effect::InspectFile(file.fd.as_raw_fd()));
        let undo_later = move |change: Op<_>| change.then(move |(held, _)| undo(owner, held, wanted, before));
        (held, result) = change.if_abandoned(undo_later).await;
    } else {
        (*held, result) = convert(&file.fd, before, wanted);
    }
    if *held != before {
        // What was read ahead may be from before another holder's writes.
        file.note_change();
    }
    result
}

/// Goes back to the lock from `before` a try whose caller has gone. To have let go needs no undoing.
fn undo(file: Rc<OpenFile>, held: HeldLock, tried: Option<Lock>, before: Option<Lock>) {
    if tried.is_some() && *held != before {
        convert_on_thread(&file, held, before, Effect::Close).then(move |(_, result)| {
            if let Err(error) = result {
                file.handle().report(LoopError::io("a file's lock was changed after its caller had gone", error));
            }
        });
    }
}

fn convert_on_thread(
    file: &Rc<OpenFile>,
    mut held: HeldLock,
    wanted: Option<Lock>,
    effect: Effect,
) -> Op<(HeldLock, io::Result<()>)> {
    let before = *held;
    file.on_thread("a file's lock", effect, move |fd| Ok(convert(fd, before, wanted))).map(move |outcome| {
        let result;
        (*held, result) = outcome.unwrap_or_else(|error| (before, Err(error)));
        (held, result)
    })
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
