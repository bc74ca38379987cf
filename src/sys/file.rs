//! System calls on files: the few that never wait, for the loop's thread, and those that may, for other threads.

use super::transfer::Target;
use super::{check, check_len};
use crate::buf::Room;
use libc::c_int;
use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem, ptr};

/// The kernel's `statx_timestamp`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Timestamp {
    pub(crate) seconds: i64,
    pub(crate) nanoseconds: u32,
    _reserved: u32,
}

/// The kernel's `statx`, which the `libc` crate does not have for every C library.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Statx {
    pub(crate) mask: u32,
    pub(crate) block_size: u32,
    _attributes: u64,
    pub(crate) links: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) mode: u16,
    pub(crate) inode: u64,
    pub(crate) size: u64,
    pub(crate) blocks: u64,
    supported_attributes: u64,
    pub(crate) accessed: Timestamp,
    pub(crate) created: Timestamp,
    pub(crate) changed: Timestamp,
    pub(crate) modified: Timestamp,
    _represented_device: [u32; 2],
    pub(crate) device: [u32; 2],
    _mount_id: u64,
    direct_memory_alignment: u32,
    direct_offset_alignment: u32,
    _newer_fields: [u64; 12],
}

const _: () = assert!(size_of::<Statx>() == 256);

impl Statx {
    const BASIC: u32 = 0x7ff;
    pub(crate) const CREATED: u32 = 0x800;
    const DIRECT_ALIGNMENT: u32 = 0x2000;
    /// Every field that this has.
    pub(crate) const WANTED: u32 = Statx::BASIC | Statx::CREATED | Statx::DIRECT_ALIGNMENT;

    /// One of the `S_IF*` constants.
    pub(crate) fn file_type(&self) -> libc::mode_t {
        libc::mode_t::from(self.mode) & libc::S_IFMT
    }

    /// What the address, offset and length of a direct transfer must be multiples of, if the file system says.
    pub(crate) fn direct_alignment(&self) -> Option<usize> {
        Some(self.direct_offset_alignment.max(self.direct_memory_alignment) as usize)
            .filter(|&alignment| self.mask & Statx::DIRECT_ALIGNMENT != 0 && alignment > 0)
    }

    /// Whether the file system of `fd`, which this describes, is known to keep its files on this machine's own disks or
    /// in its memory.
    ///
    /// Asking for its type would itself wait for a server. But ext4, XFS, Btrfs, F2FS, ZFS and tmpfs say here that
    /// they support the flags of `chattr`, as FUSE, NFS, SMB, 9P, OCFS2 and the kernel's own file systems do not, and
    /// an overlay answers for the layer that has the file.
    pub(crate) fn is_local(&self, fd: BorrowedFd<'_>) -> bool {
        self.is_local_by(|| file_system_type(fd))
    }

    fn is_local_by(&self, file_system_type: impl FnOnce() -> io::Result<u32>) -> bool {
        const IMMUTABLE_APPEND_AND_NODUMP: u64 = 0x70;
        const GFS2: u32 = 0x0116_1970;
        // GFS2 has those flags too, and waits for its cluster. It records no time of birth, which spares most
        // others the call.
        self.supported_attributes & IMMUTABLE_APPEND_AND_NODUMP == IMMUTABLE_APPEND_AND_NODUMP
            && (self.mask & Statx::CREATED != 0 || file_system_type().is_ok_and(|found| found != GFS2))
    }
}

fn file_system_type(fd: BorrowedFd<'_>) -> io::Result<u32> {
    // SAFETY: all zeroes is a valid `statfs`, and the pointer is to it.
    unsafe {
        let mut stat: libc::statfs = mem::zeroed();
        check(libc::fstatfs(fd.as_raw_fd(), &mut stat)).map(|_| stat.f_type as u32)
    }
}

/// What the kernel remembers of a file, without asking a file system's server. Of a local file that is the truth.
pub(crate) fn cached_stat(fd: BorrowedFd<'_>) -> io::Result<Statx> {
    const AT_STATX_DONT_SYNC: c_int = 0x4000;
    let (mut stat, flags) = (Statx::default(), libc::AT_EMPTY_PATH | AT_STATX_DONT_SYNC);
    // SAFETY: the pointers are to a string with a NUL at its end, and to a `statx`.
    let status =
        unsafe { libc::syscall(libc::SYS_statx, fd.as_raw_fd(), c"".as_ptr(), flags, Statx::WANTED, &raw mut stat) };
    check_len(status as isize).map(|_| stat)
}

/// Opens `path`, or fails with `WouldBlock` unless the kernel remembers every step of the way. What it leads to may
/// still make the open wait, except with `O_PATH`.
pub(crate) fn open_cached(path: &CStr, flags: c_int) -> io::Result<OwnedFd> {
    // The fields of `open_how`: flags, mode and resolve.
    let how = [(flags | libc::O_CLOEXEC).cast_unsigned().into(), 0, libc::RESOLVE_CACHED];
    // SAFETY: the pointers are to a string with a NUL at its end and to `how`, and the descriptor is new.
    unsafe {
        let fd = libc::syscall(libc::SYS_openat2, libc::AT_FDCWD, path.as_ptr(), &raw const how, size_of_val(&how));
        Ok(OwnedFd::from_raw_fd(check(fd as c_int)?))
    }
}

/// Replaces the flags that can change, such as `O_NONBLOCK` and `O_DIRECT`.
pub(crate) fn set_flags(fd: BorrowedFd<'_>, flags: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_SETFL, flags) }).map(drop)
}

/// Whether the descriptor says that a write would find room.
pub(crate) fn polls_writable(fd: BorrowedFd<'_>) -> bool {
    let mut poll = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`.
    unsafe { libc::poll(&mut poll, 1, 0) == 1 }
}

/// Whether that part of the file is known to be in the page cache, and to have been read into it. Never so before
/// Linux 6.5.
pub(crate) fn is_in_memory(file: BorrowedFd<'_>, offset: u64, len: usize) -> bool {
    const SYS_CACHESTAT: libc::c_long = 451;
    let (range, mut counts, mut states) = ([offset, len as u64], [0u64; 5], [0u8; 256]);
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`; `sysconf` takes no pointers.
    let (status, page) = unsafe {
        let status = libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), &raw const range, &raw mut counts, 0);
        (status, libc::sysconf(libc::_SC_PAGESIZE) as usize)
    };
    let skip = (offset % page as u64) as usize;
    let pages = (skip + len).div_ceil(page);
    let (Ok(start), Some(states)) = ((offset - skip as u64).try_into(), states.get_mut(..pages)) else { return false };
    if status != 0 || counts[0] < pages as u64 {
        return false;
    }
    // `cachestat` also counts pages that the disk has yet to fill. `mincore` does not, but it claims to have every
    // page of a file that the caller may not write, so it cannot stand alone.
    // SAFETY: the mapping is new, is never touched and is removed again, and `states` has a byte for each page.
    unsafe {
        let mapping =
            libc::mmap(ptr::null_mut(), skip + len, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), start);
        if mapping != libc::MAP_FAILED {
            libc::mincore(mapping, skip + len, states.as_mut_ptr());
            libc::munmap(mapping, skip + len);
        }
    }
    states.iter().all(|state| state & 1 == 1)
}

/// Repeats `call` while a signal interrupts it.
fn uninterrupted(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

fn file_offset(offset: u64) -> io::Result<libc::off_t> {
    offset.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EINVAL))
}

/// Fills `into` from `offset`, or from the kernel's position. May block.
pub(crate) fn read(fd: BorrowedFd<'_>, into: &mut impl Room, offset: Option<u64>) -> io::Result<usize> {
    let (fd, offset) = (fd.as_raw_fd(), offset.map(file_offset).transpose()?);
    // SAFETY: the kernel writes within the room, and returns how much.
    uninterrupted(|| unsafe {
        Target::Room(into, usize::MAX).fill(|room| match offset {
            Some(offset) => libc::pread(fd, room.iov_base, room.iov_len, offset),
            None => libc::read(fd, room.iov_base, room.iov_len),
        })
    })
}

/// Writes at `offset`, or at the kernel's position, which it locks against other processes. May block.
pub(crate) fn write(fd: BorrowedFd<'_>, slices: &[io::IoSlice<'_>], offset: Option<u64>) -> io::Result<usize> {
    let (fd, offset) = (fd.as_raw_fd(), offset.map(file_offset).transpose()?);
    if let ([only], None) = (slices, offset) {
        // Unlike `writev`, this sends an empty datagram.
        // SAFETY: the pointer and the length describe the slice.
        return uninterrupted(|| check_len(unsafe { libc::write(fd, only.as_ptr().cast(), only.len()) }));
    }
    let (count, slices) = (slices.len().min(libc::UIO_MAXIOV as usize) as c_int, slices.as_ptr().cast());
    // SAFETY: an `IoSlice` has the layout of an `iovec`, and there are that many.
    uninterrupted(|| unsafe {
        check_len(match offset {
            Some(offset) => libc::pwritev(fd, slices, count, offset),
            None => libc::writev(fd, slices, count),
        })
    })
}

/// A lock on a whole file, as `flock(2)` takes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lock {
    Shared,
    Exclusive,
}

/// The lock that the kernel lists for this open file, whichever of its duplicates took it. It needs `/proc`.
pub(crate) fn listed_lock(fd: BorrowedFd<'_>) -> Option<Lock> {
    let info = std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd())).ok()?;
    let line = info.lines().find(|line| line.starts_with("lock:") && line.contains("FLOCK"))?;
    Some(if line.contains("WRITE") { Lock::Exclusive } else { Lock::Shared })
}

/// Closes `fd`, and returns the error that dropping it would ignore. May block.
pub(crate) fn close(fd: OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and Linux frees its number whatever the result.
    match check(unsafe { libc::close(mem::ManuallyDrop::new(fd).as_raw_fd()) }) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::Statx;

    /// GFS2's attributes are as Linux 6.1 gives them, and the same as ext4's.
    #[test]
    fn a_cluster_file_system_is_not_local() {
        let stat = |supported_attributes, mask| Statx { supported_attributes, mask, ..Statx::default() };
        assert!(!stat(0x30_3874, Statx::BASIC).is_local_by(|| Ok(0x0116_1970)), "GFS2");
        assert!(!stat(0x20_3000, Statx::BASIC).is_local_by(|| panic!("it would wait for the cluster")), "OCFS2");
        assert!(stat(0x30_3874, Statx::BASIC).is_local_by(|| Ok(0xef53)), "ext4 with small inodes");
        assert!(stat(0x30_3874, Statx::BASIC | Statx::CREATED).is_local_by(|| panic!("there is no need")), "ext4");
    }
}
