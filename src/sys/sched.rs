//! Which cores a thread may run on.

use super::check;
use std::{io, mem};

fn empty_set() -> libc::cpu_set_t {
    // SAFETY: the type is a plain bit array, and all zeroes is the empty set.
    unsafe { mem::zeroed() }
}

pub(crate) fn allowed_cores() -> io::Result<Vec<usize>> {
    let mut set = empty_set();
    // SAFETY: the size is that of the set passed.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) })?;
    // SAFETY: every index is inside the set.
    Ok((0..libc::CPU_SETSIZE as usize).filter(|&core| unsafe { libc::CPU_ISSET(core, &set) }).collect())
}

pub(crate) fn confine_this_thread(cores: &[usize]) -> io::Result<()> {
    let mut set = empty_set();
    // SAFETY: `CPU_SET` checks the index, and the size is that of the set passed.
    check(unsafe {
        cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    })?;
    Ok(())
}
