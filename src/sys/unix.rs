//! Unix sockets: their addresses in the kernel's form, pairs and credentials.

use super::check;
use super::socket::{FLAGS, RawAddr};
use libc::c_int;
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::{io, mem};

const NAME_OFFSET: usize = mem::offset_of!(libc::sockaddr_un, sun_path);

/// The address of the socket file at `path`, or of an abstract name if `path` starts with a NUL.
pub(crate) fn addr_of_path(path: &Path) -> io::Result<SocketAddr> {
    match path.as_os_str().as_bytes() {
        [0, name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(path),
    }
}

impl From<&SocketAddr> for RawAddr {
    fn from(addr: &SocketAddr) -> RawAddr {
        // A path ends with a NUL, and an abstract name starts with one.
        let (start, name, nuls) = match (addr.as_pathname(), addr.as_abstract_name()) {
            (Some(path), _) => (0, path.as_os_str().as_bytes(), 1),
            (None, Some(name)) => (1, name, 1),
            (None, None) => (0, &[][..], 0),
        };
        let mut unix = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        unix.sun_path[start..].iter_mut().zip(name).for_each(|(to, &from)| *to = from as _);
        let len = (NAME_OFFSET + name.len() + nuls).min(size_of_val(&unix));
        RawAddr { len: len as _, ..RawAddr::holding(unix) }
    }
}

impl RawAddr {
    /// A path that leaves no room for its NUL, which std cannot represent, comes out unnamed.
    pub(crate) fn to_unix(&self) -> io::Result<SocketAddr> {
        // A datagram from an unbound socket comes with no address at all.
        if self.len != 0 && self.family() != libc::AF_UNIX {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the socket is not a Unix socket"));
        }
        // SAFETY: the storage is initialised, and large and aligned enough for every address type.
        let name = unsafe { self.as_ptr().cast::<libc::sockaddr_un>().read() }.sun_path.map(|byte| byte as u8);
        match &name[..(self.len as usize).saturating_sub(NAME_OFFSET).min(name.len())] {
            [0, name @ ..] => SocketAddr::from_abstract_name(name),
            path => {
                let path = path.split(|&byte| byte == 0).next().unwrap_or_default();
                SocketAddr::from_pathname(OsStr::from_bytes(path)).or_else(|_| SocketAddr::from_pathname(""))
            }
        }
    }
}

/// Two connected sockets of type `kind`.
pub(crate) fn pair(kind: c_int) -> io::Result<(OwnedFd, OwnedFd)> {
    let mut fds = [0; 2];
    // SAFETY: the array has room for the two descriptors, which are new.
    unsafe {
        check(libc::socketpair(libc::AF_UNIX, kind | FLAGS, 0, fds.as_mut_ptr()))?;
        Ok((OwnedFd::from_raw_fd(fds[0]), OwnedFd::from_raw_fd(fds[1])))
    }
}

pub(crate) fn peer_credentials(fd: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let (mut peer, mut len) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `peer`.
    check(unsafe {
        libc::getsockopt(fd.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    })?;
    Ok(peer)
}
