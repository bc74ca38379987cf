//! The process's signal handler: it calls the handler that it replaced, counts the signal and rings one eventfd.
//!
//! The eventfd is never read. Every listener keeps a multishot poll on it, which fires on each write, and then
//! compares the signal's count with the last one it saw.
//!
//! Another library may replace this handler in turn, and may or may not call it. So each new listener puts it back on
//! top, and it can then be entered again from inside the handler that it calls. Such an entry is passed on to the next
//! older handler, and is not counted, so every handler runs once for each signal.

use super::{check, eventfd};
use libc::{c_int, c_void, siginfo_t};
use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{io, iter, mem, ptr};

/// Linux numbers its signals from 1 to 64.
const SLOTS: usize = 65;

static COUNTS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
/// The handler that was replaced last. Each is null or leaked, since a signal may be using it at any time.
static REPLACED: [AtomicPtr<Replaced>; SLOTS] = [const { AtomicPtr::new(ptr::null_mut()) }; SLOTS];
static BELL: OnceLock<OwnedFd> = OnceLock::new();

thread_local! {
    /// How many calls of `on_signal` are under way on this thread. The kernel blocks a signal while its handler runs,
    /// so only another handler can make a second one. Being constant and without a destructor, this needs no set-up.
    static DEPTHS: [Cell<usize>; SLOTS] = const { [const { Cell::new(0) }; SLOTS] };
}

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Another library's handler.
struct Replaced {
    action: libc::sigaction,
    older: Option<&'static Replaced>,
}

/// The handlers that were replaced for a signal, newest first.
fn replaced(slot: usize) -> impl Iterator<Item = &'static Replaced> {
    // SAFETY: the pointer is null or comes from `Box::leak`, and what it points to never changes.
    iter::successors(unsafe { REPLACED[slot].load(Ordering::Acquire).as_ref() }, |handler| handler.older)
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let slot = signal as usize;
    let (Some(count), Some(bell)) = (COUNTS.get(slot), BELL.get()) else { return };
    let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
    let depth = DEPTHS.with(|depths| depths[slot].replace(depths[slot].get() + 1));
    if let Some(Replaced { action, .. }) = replaced(slot).nth(depth) {
        // SAFETY: the kernel held this address as the signal's handler, with these flags, which give its signature.
        unsafe {
            match action.sa_flags & libc::SA_SIGINFO {
                0 => mem::transmute::<usize, extern "C" fn(c_int)>(action.sa_sigaction)(signal),
                _ => mem::transmute::<usize, Handler>(action.sa_sigaction)(signal, info, context),
            }
        }
    }
    DEPTHS.with(|depths| depths[slot].set(depth));
    if depth == 0 {
        count.fetch_add(1, Ordering::SeqCst);
        // SAFETY: `write` is async-signal-safe and gets eight valid bytes.
        unsafe { libc::write(bell.as_raw_fd(), ptr::from_ref(&1u64).cast(), 8) };
    }
    // SAFETY: `errno` is this thread's own.
    unsafe { *libc::__errno_location() = errno };
}

/// How often each signal had been caught at some moment.
#[derive(Clone, Debug)]
pub(crate) struct Counts([u64; SLOTS]);

impl Counts {
    pub(crate) fn now() -> Counts {
        Counts(COUNTS.each_ref().map(|count| count.load(Ordering::SeqCst)))
    }

    /// Zero for a number that is no signal.
    pub(crate) fn of(&self, signal: c_int) -> u64 {
        self.0.get(signal as usize).copied().unwrap_or(0)
    }
}

/// Handles `signal` for the rest of the process's life. Returns its count and the descriptor to watch.
pub(crate) fn catch(signal: c_int) -> io::Result<(&'static AtomicU64, BorrowedFd<'static>)> {
    // Returning from a handler for one of the faults would run the faulting instruction again.
    let refused = [0, libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
    let Some(count) = COUNTS.get(signal as usize).filter(|_| !refused.contains(&signal)) else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("signal {signal} cannot be listened for")));
    };
    let bell = match BELL.get() {
        Some(bell) => bell,
        None => {
            let fresh = eventfd()?;
            BELL.get_or_init(|| fresh)
        }
    };
    install(signal)?;
    Ok((count, bell.as_fd()))
}

/// Makes `on_signal` the handler, and remembers the one that it replaces.
fn install(signal: c_int) -> io::Result<()> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _installing = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let (slot, ours) = (signal as usize, on_signal as Handler as usize);
    // SAFETY: all zeroes is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: the call only fills in `action`.
    check(unsafe { libc::sigaction(signal, ptr::null(), &mut action) })?;
    let newest = replaced(slot).next();
    match action.sa_sigaction {
        handler if handler == ours => return Ok(()),
        libc::SIG_DFL | libc::SIG_IGN => REPLACED[slot].store(ptr::null_mut(), Ordering::Release),
        handler if newest.is_some_and(|newest| newest.action.sa_sigaction == handler) => {}
        _ => REPLACED[slot].store(Box::leak(Box::new(Replaced { action, older: newest })), Ordering::Release),
    }
    // The replaced handler keeps its mask, and its own stack if it has one.
    action.sa_flags = (action.sa_flags & libc::SA_ONSTACK) | libc::SA_SIGINFO | libc::SA_RESTART;
    action.sa_sigaction = ours;
    // SAFETY: the handler does only what is async-signal-safe, and calls only what was a handler already.
    check(unsafe { libc::sigaction(signal, &action, ptr::null_mut()) }).map(drop)
}
