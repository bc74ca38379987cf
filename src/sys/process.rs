//! Child processes, the cores that a thread may run on, and the machine.

use super::check;
use libc::c_int;
use std::cell::RefCell;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{io, mem};

/// Eight times the most cores that Linux can be built for.
const MAX_CORES: usize = 1 << 16;
const WORD_BITS: usize = u64::BITS as usize;

/// `pid` must be a child that has not been reaped, or the signal may hit a stranger that has its id by now.
pub(crate) fn send_signal(pid: u32, signal: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::kill(pid.cast_signed(), signal) }).map(drop)
}

/// Blocks until some child of this process has exited, and returns its id. Its status stays for its owner to take.
pub(crate) fn wait_for_any_exit() -> io::Result<u32> {
    // SAFETY: all zeroes is a valid `siginfo_t`, and a successful `waitid` has filled in the id.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        check(libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOWAIT))?;
        Ok(info.si_pid().cast_unsigned())
    }
}

/// A descriptor that becomes readable when the child `pid`, which has not been reaped, exits.
pub(crate) fn pidfd(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and the descriptor it returns is new, and close-on-exec.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_open, pid, 0) as c_int)?)) }
}

/// The first number of the running kernel's release.
pub(crate) fn linux_major_version() -> Option<u32> {
    // SAFETY: all zeroes is a valid `utsname`, and the pointer is to it.
    let release = unsafe {
        let mut names: libc::utsname = mem::zeroed();
        check(libc::uname(&mut names)).ok().map(|_| names.release)?
    };
    String::from_utf8_lossy(&release.map(|byte| byte as u8)).split('.').next()?.parse().ok()
}

/// The masks are sized here. With musl, `libc`'s `CPU_SETSIZE` is 128; and its `cpu_set_t` ends at 1,024 cores, which
/// the kernel refuses on a machine that could have more.
fn mask_of(cores: &[usize]) -> Vec<u64> {
    let mut mask = vec![0; MAX_CORES / WORD_BITS];
    cores.iter().for_each(|core| mask[core / WORD_BITS] |= 1 << (core % WORD_BITS));
    mask
}

fn cores_in(mask: &[u64]) -> Vec<usize> {
    (0..mask.len() * WORD_BITS).filter(|core| mask[core / WORD_BITS] >> (core % WORD_BITS) & 1 == 1).collect()
}

pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
    let mut mask = mask_of(&[]);
    // SAFETY: the size is that of the mask passed, which is an array of words as `cpu_set_t` is.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&*mask), mask.as_mut_ptr().cast()) })?;
    Ok(cores_in(&mask))
}

/// A thread's one core, and those that it had before.
#[derive(Clone)]
struct Pinned {
    core: usize,
    given: Vec<usize>,
}

thread_local! {
    static PINNED: RefCell<Option<Pinned>> = const { RefCell::new(None) };
}

/// Keeps this thread on `core`, which is one of the `given` ones that it has now, until [`unpin`].
pub(crate) fn pin(core: usize, given: &[usize]) -> io::Result<()> {
    confine_this_thread(&[core])?;
    PINNED.set(Some(Pinned { core, given: given.to_vec() }));
    Ok(())
}

pub(crate) fn unpin() -> io::Result<()> {
    PINNED.take().map_or(Ok(()), |pinned| confine_this_thread(&pinned.given))
}

fn pinned() -> Option<Pinned> {
    PINNED.try_with(|pinned| pinned.borrow().clone()).ok()?
}

/// What a thread that this one starts has to call first, where [`unpinned`] cannot be put around its start.
#[cfg(feature = "tokio-runtime")]
pub(crate) fn lifting_inherited_pin() -> impl Fn() + Send + Sync {
    let pinned = pinned();
    move || pinned.iter().for_each(|pinned| _ = confine_this_thread(&pinned.given))
}

/// Runs `start` with the pin lifted, since a thread or process that it starts inherits this thread's cores.
pub(crate) fn unpinned<T>(start: impl FnOnce() -> T) -> T {
    let Some(pinned) = pinned() else { return start() };
    // These fail only if the cores have been taken from the process, and then the kernel has chosen others.
    _ = confine_this_thread(&pinned.given);
    let started = start();
    _ = confine_this_thread(&[pinned.core]);
    started
}

/// The other cores that this thread had before it was pinned, if it is and there are any among the first 1,024.
pub(crate) fn cores_beside_pin() -> Option<libc::cpu_set_t> {
    let Pinned { core: own, mut given } = pinned()?;
    given.retain(|&core| core != own && core < 8 * size_of::<libc::cpu_set_t>());
    let mask = mask_of(&given);
    // SAFETY: the set is an array of words, and the mask is a longer one.
    (!given.is_empty()).then(|| unsafe { mask.as_ptr().cast::<libc::cpu_set_t>().read() })
}

/// `cores` must come from [`allowed_cores`].
fn confine_this_thread(cores: &[usize]) -> io::Result<()> {
    let mask = mask_of(cores);
    // SAFETY: the size is that of the mask passed, which is only read.
    check(unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) })?;
    Ok(())
}

/// How many bytes of memory the machine has.
pub(crate) fn physical_memory() -> u64 {
    // SAFETY: the calls take no pointers.
    let (pages, page_len) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    (pages as u64).saturating_mul(page_len as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_reach_past_the_limits_of_the_c_libraries() {
        let cores = [0, 63, 64, 127, 128, 1023, 1024, 8191];
        assert_eq!(cores_in(&mask_of(&cores)), cores);
        assert_eq!(mask_of(&[130])[..3], [0, 0, 4]);
    }
}
