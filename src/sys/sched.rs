//! Which cores a thread may run on.
//!
//! The masks are sized here. With musl, `libc`'s `CPU_SETSIZE` is 128; and its `cpu_set_t` ends at 1,024 cores, which
//! the kernel refuses on a machine that could have more.

use super::check;
use std::io;

/// Eight times the most cores that Linux can be built for.
const MAX_CORES: usize = 1 << 16;
const WORD_BITS: usize = u64::BITS as usize;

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

/// `cores` must come from [`allowed_cores`].
pub(crate) fn confine_this_thread(cores: &[usize]) -> io::Result<()> {
    let mask = mask_of(cores);
    // SAFETY: the size is that of the mask passed, which is only read.
    check(unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) })?;
    Ok(())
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
