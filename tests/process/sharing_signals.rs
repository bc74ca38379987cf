//! Sharing a signal with other libraries' handlers.

use crate::support::*;
use libc::{SIGUSR1, c_int, c_void, siginfo_t};
use ringloop::signal::unix::{Signal, signal};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

static PLAIN_CALLS: AtomicUsize = AtomicUsize::new(0);
static CHAINING_CALLS: AtomicUsize = AtomicUsize::new(0);
/// The handler that `chaining` replaced.
static UNDER_CHAINING: AtomicUsize = AtomicUsize::new(0);

extern "C" fn plain(_: c_int) {
    PLAIN_CALLS.fetch_add(1, SeqCst);
}

/// Calls the handler that it replaced, as tokio's does.
extern "C" fn chaining(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: `info` is the kernel's, and the address is that of a handler with `SA_SIGINFO`.
    unsafe {
        CHAINING_CALLS.fetch_add(usize::from((*info).si_signo == number), SeqCst);
        std::mem::transmute::<usize, Handler>(UNDER_CHAINING.load(SeqCst))(number, info, context);
    }
}

/// Returns the action that was there.
fn set_handler(address: usize, flags: c_int) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`, and the callers' flags fit their handlers.
    unsafe {
        let [mut new, mut old]: [libc::sigaction; 2] = std::mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (address, flags);
        assert_eq!(libc::sigaction(SIGUSR1, &new, &mut old), 0);
        old
    }
}

fn set_plain_handler() {
    set_handler(plain as extern "C" fn(c_int) as usize, 0);
}

fn listen() -> Signal {
    signal(SIGUSR1.into()).unwrap()
}

/// Raises the signal, which `listener` must hear. Returns how often each of the two other handlers ran.
async fn raise_for(listener: &mut Signal) -> (usize, usize) {
    // SAFETY: no pointers. The handlers have run on this thread when it returns.
    assert_eq!(unsafe { libc::raise(SIGUSR1) }, 0);
    listener.recv().await.unwrap();
    (PLAIN_CALLS.swap(0, SeqCst), CHAINING_CALLS.swap(0, SeqCst))
}

#[test]
fn every_handler_runs_once_whichever_came_first() {
    isolated(|| {
        run(async {
            set_plain_handler();
            let (mut first, _second) = (listen(), listen());
            assert_eq!(raise_for(&mut first).await, (1, 0));

            let ours = set_handler(chaining as Handler as usize, libc::SA_SIGINFO);
            assert_ne!(ours.sa_flags & libc::SA_SIGINFO, 0);
            UNDER_CHAINING.store(ours.sa_sigaction, SeqCst);
            assert_eq!(raise_for(&mut first).await, (1, 1));
            assert_eq!(raise_for(&mut listen()).await, (1, 1), "the two handlers now call each other");
        });
    });
}

#[test]
fn a_new_listener_takes_the_signal_back_and_calls_no_handler_that_was_removed() {
    isolated(|| {
        run(async {
            drop(listen());
            set_plain_handler();
            assert_eq!(raise_for(&mut listen()).await, (1, 0));
            for disposition in [libc::SIG_DFL, libc::SIG_IGN] {
                set_handler(disposition, 0);
                assert_eq!(raise_for(&mut listen()).await, (0, 0));
            }
        });
    });
}
