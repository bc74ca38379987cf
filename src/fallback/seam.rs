//! What a [`Gate`] can do with the fallback, and learn from an entry. All of it is safe to call.
//!
//! A request's result is always that of its own call, of a transfer that is made here, or a failure, since the ring
//! trusts results with its memory.

pub(crate) use super::attempt::Blocking;
pub(crate) use super::calls::{file_type, status_flags};
pub(crate) use super::sqe::Sqe;

use super::attempt::{CQE_BUFFER, CQE_BUFFER_SHIFT, CQE_MORE, CQE_SOCK_NONEMPTY, at_most};
use super::calls::{UNSUPPORTED, timeout_of, without_pipe_signal};
use super::sqe::pointer;
use super::{Fallback, Gate, RequestState, Stage, completion};
use crate::ring::Effect;
use crate::ring::hook::Starting;
use crate::sys::network::Network;
use crate::sys::socket::RawAddr;
use io_uring::opcode::*;
use io_uring::squeue::Flags;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs::{File, Metadata};
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;
use std::{mem, ptr, slice};

const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// Methods that take a key panic unless the gate holds that request.
impl Fallback {
    pub(crate) fn set_gate(&mut self, gate: Rc<dyn Gate>) {
        self.gate = Some(gate);
    }

    /// Sorts the entries that have yet to start by their descriptors, each of which gets a `rank`. A cancel stays behind
    /// its target, and a chain stays whole.
    pub(crate) fn order_entries(&mut self, mut rank: impl FnMut() -> u64) {
        let batches = self.submitted.split_mut(|sqe| sqe.opcode == AsyncCancel::CODE && !sqe.is_linked());
        for batch in batches.filter(|batch| batch.len() > 1) {
            let (mut ranks, mut chains) = (BTreeMap::new(), Vec::new());
            for chain in batch.chunk_by(|earlier, _| earlier.is_linked()) {
                chains.push((*ranks.entry(chain[0].fd).or_insert_with(&mut rank), chain));
            }
            chains.sort_by_key(|&(rank, _)| rank);
            let sorted: Vec<_> = chains.into_iter().flat_map(|(_, chain)| chain).copied().collect();
            batch.copy_from_slice(&sorted);
        }
    }

    pub(crate) fn start_entries(&mut self) {
        self.start_submitted();
    }

    /// How many requests have begun and not ended.
    pub(crate) fn in_flight(&self) -> usize {
        self.requests.len()
    }

    /// The requests that wait to give bytes to a peer.
    pub(crate) fn senders(&self) -> impl Iterator<Item = LiveEntry<'_>> {
        let is_for_disk = |state| matches!(state, RequestState::Held(Stage::Calling(Blocking::OnDisk)));
        let senders =
            self.requests.iter().filter(move |(_, request)| request.sqe.is_sending() && !is_for_disk(request.state));
        senders.map(|(_, request)| LiveEntry { sqe: request.sqe, valid: PhantomData })
    }

    /// The requests that wait for their descriptors.
    pub(crate) fn parked(&self) -> impl Iterator<Item = LiveEntry<'_>> {
        let parked = self.requests.iter().filter(|(_, request)| matches!(request.state, RequestState::Parked));
        parked.map(|(_, request)| LiveEntry { sqe: request.sqe, valid: PhantomData })
    }

    pub(crate) fn entry(&self, key: usize) -> LiveEntry<'_> {
        self.stage_of(key);
        LiveEntry { sqe: self.requests[key].sqe, valid: PhantomData }
    }

    /// Lets the request go on. A call that was for a worker is made on this thread, and its result is returned.
    pub(crate) fn resume(&mut self, key: usize) -> Option<i32> {
        let sqe = self.requests[key].sqe;
        match self.stage_of(key) {
            Stage::Calling(blocking) => {
                // SAFETY: the entry is in flight, and as it is held, nothing else uses what it names.
                let call = || unsafe { blocking.call(&sqe) };
                let result = if blocking == Blocking::OnDisk { call() } else { without_pipe_signal(call) };
                self.finish_call(key, blocking, result);
                return Some(result);
            }
            Stage::Woken if sqe.is_receive() => self.try_or_park(key, true),
            Stage::Starting | Stage::Woken => self.begin(key),
        }
        None
    }

    /// Ends the request without its call. Only one whose result says nothing about memory may succeed that way.
    pub(crate) fn answer(&mut self, key: usize, result: i32) {
        let opcode = self.entry(key).sqe.opcode;
        assert!(result < 0 || matches!(opcode, Nop::CODE | Fsync::CODE));
        self.finish(key, result, 0);
    }

    /// Tries the request on its socket, which is one of `network`'s. Returns whether it has ended.
    pub(crate) fn try_on(&mut self, key: usize, network: &dyn Network) -> bool {
        let (sqe, to) = (self.entry(key).sqe, self.entry(key).destination());
        let events = i32::from(network.events(sqe.fd)) & (sqe.events() as i32 | libc::EPOLLERR | libc::EPOLLHUP);
        let outcome = match (sqe.opcode, to) {
            (PollAdd::CODE | Recv::CODE, _) if events == 0 => return false,
            (PollAdd::CODE, _) if sqe.is_multishot() => {
                self.completions.push_back(completion(sqe.user_data, events, CQE_MORE));
                return false;
            }
            (PollAdd::CODE, _) => Ok((events, 0)),
            (Recv::CODE, _) if sqe.has(Flags::BUFFER_SELECT) => self.receive_from(network, &sqe),
            (Send::CODE, _) if sqe.len > 0 => {
                // SAFETY: the entry is in flight, and names that many bytes.
                let bytes = unsafe { slice::from_raw_parts(pointer(sqe.addr), sqe.len as usize) };
                network.send(sqe.fd, &[IoSlice::new(bytes)], to, &[]).map(|count| (count.min(bytes.len()) as i32, 0))
            }
            (Connect::CODE, Some(to)) => network.connect(sqe.fd, to).map(|()| (0, 0)),
            // SAFETY: the entry is an accept, and is in flight.
            (Accept::CODE, _) => unsafe { accept_from(network, &sqe) },
            _ => Ok((UNSUPPORTED, 0)),
        };
        let may_wait = !sqe.is_send() || sqe.op_flags & libc::MSG_DONTWAIT as u32 == 0;
        let (result, flags) = match outcome {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && may_wait => return false,
            Err(error) => (error.raw_os_error().map_or(UNSUPPORTED, |errno| -errno), 0),
            Ok(outcome) => outcome,
        };
        self.finish(key, result, flags);
        true
    }

    /// Gives a completion's result and flags. Even a multishot receive ends with it.
    fn receive_from(&mut self, network: &dyn Network, sqe: &Sqe) -> io::Result<(i32, u32)> {
        let Some((id, room)) = self.buffers.first(sqe.buf_group) else { return Ok((-libc::ENOBUFS, 0)) };
        let room = at_most(room, sqe.len as usize);
        let bytes = network.recv(sqe.fd, room.iov_len, false)?.bytes;
        if bytes.is_empty() {
            return Ok((0, 0));
        }
        assert!(bytes.len() <= room.iov_len);
        // SAFETY: the buffer is that large, and is ours to fill until a completion names it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), room.iov_base.cast(), bytes.len()) };
        self.buffers.take_first(sqe.buf_group);
        Ok((bytes.len() as i32, CQE_BUFFER | u32::from(id) << CQE_BUFFER_SHIFT))
    }

    fn stage_of(&self, key: usize) -> Stage {
        let RequestState::Held(stage) = self.requests[key].state else { panic!("the gate does not hold that request") };
        stage
    }
}

/// Gives a completion's result and flags.
///
/// # Safety
///
/// The entry must be an accept that is in flight.
unsafe fn accept_from(network: &dyn Network, sqe: &Sqe) -> io::Result<(i32, u32)> {
    let (accepted, peer) = network.accept(sqe.fd)?;
    if sqe.addr != 0 {
        let (peer, room) = (RawAddr::from(peer), pointer::<libc::socklen_t>(sqe.off));
        // SAFETY: the entry names a length, and that much room for an address.
        unsafe {
            ptr::copy_nonoverlapping(
                peer.as_ptr().cast::<u8>(),
                pointer(sqe.addr),
                room.replace(peer.len).min(peer.len) as usize,
            )
        };
    }
    let flags = if network.events(sqe.fd) & libc::POLLIN != 0 { CQE_SOCK_NONEMPTY } else { 0 };
    // Whoever takes the completion owns the descriptor.
    Ok((mem::ManuallyDrop::new(accepted).as_raw_fd(), flags))
}

impl Sqe {
    /// Whether it gives something to a descriptor, or waits until it can.
    pub(crate) fn is_sending(&self) -> bool {
        self.events() & libc::POLLOUT as u32 != 0
    }

    pub(crate) fn is_timeout(&self) -> bool {
        self.opcode == Timeout::CODE && !self.needs_real_ring()
    }

    /// Whether it waits for something to come from a peer, or for a descriptor to be ready.
    pub(crate) fn waits_for_arrival(&self) -> bool {
        self.is_receive() || self.is_poll() || self.opcode == Accept::CODE
    }
}

/// An entry whose memory and descriptors are valid.
pub(crate) struct LiveEntry<'a> {
    sqe: Sqe,
    valid: PhantomData<&'a ()>,
}

impl<'a> LiveEntry<'a> {
    pub(crate) fn of(operation: &'a Starting<'_>) -> LiveEntry<'a> {
        LiveEntry { sqe: operation.entry().clone().into(), valid: PhantomData }
    }

    pub(crate) fn sqe(&self) -> &Sqe {
        &self.sqe
    }

    /// The descriptor that it polls, or takes something from.
    pub(crate) fn source(&self) -> Option<BorrowedFd<'a>> {
        let has_one = self.sqe.fd >= 0 && (self.sqe.waits_for_arrival() || self.sqe.is_read());
        // SAFETY: for these opcodes the field is a descriptor, which the operation keeps open.
        has_one.then(|| unsafe { BorrowedFd::borrow_raw(self.sqe.fd) })
    }

    /// The IP address that it connects or sends to, if it names one.
    pub(crate) fn destination(&self) -> Option<SocketAddr> {
        let Sqe { off, addr, extra, .. } = self.sqe;
        // SAFETY: what the entry names is valid, and each field is read as the kernel would read it.
        unsafe {
            let (name, len) = match self.sqe.opcode {
                Connect::CODE => (pointer::<u8>(addr), off as usize),
                Send::CODE => {
                    (pointer(off), if cfg!(target_endian = "big") { extra >> 16 } else { extra & 0xffff } as usize)
                }
                SendMsg::CODE => {
                    let header = *pointer::<libc::msghdr>(addr);
                    (header.msg_name.cast(), header.msg_namelen as usize)
                }
                _ => return None,
            };
            let mut copy = RawAddr::blank();
            (!name.is_null())
                .then(|| ptr::copy_nonoverlapping(name, copy.as_mut_ptr().cast(), len.min(copy.len as usize)))?;
            copy.to_inet().ok()
        }
    }

    /// A copy of its bytes, if it is a write.
    pub(crate) fn bytes_to_write(&self) -> Option<Vec<u8>> {
        // SAFETY: it is a write, and what it names is valid.
        self.sqe.is_write().then(|| unsafe {
            let buffers = self.sqe.buffers().into_iter().filter(|buffer| buffer.iov_len > 0);
            buffers
                .map(|buffer| slice::from_raw_parts(buffer.iov_base.cast(), buffer.iov_len))
                .collect::<Vec<_>>()
                .concat()
        })
    }

    /// How long it waits, if it is a `Timeout`.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        // SAFETY: it is a `Timeout`, and what it names is valid.
        self.sqe.is_timeout().then(|| unsafe { timeout_of(&self.sqe) })?
    }

    /// What it does to the file system, if anything.
    pub(crate) fn effect(&self) -> Option<Effect> {
        let sqe @ Sqe { fd, off, addr, len, op_flags, .. } = self.sqe;
        // SAFETY: what the entry names is valid, and each field is read as the kernel would read it.
        unsafe {
            Some(match sqe.opcode {
                _ if sqe.is_read() => Effect::Read(fd),
                _ if sqe.is_write() => {
                    let len = sqe.buffers().iter().map(|buffer| buffer.iov_len as u64).sum();
                    Effect::Write { fd, offset: (off != u64::MAX).then_some(off), len }
                }
                OpenAt::CODE => Effect::Open { path: path_at(fd, addr), flags: op_flags as libc::c_int },
                Fsync::CODE => Effect::Sync(fd),
                Ftruncate::CODE => Effect::SetLen { fd, len: off },
                Fallocate::CODE if len == 0 => {
                    Effect::SetLen { fd, len: link_to(fd).metadata().ok()?.len().max(off.saturating_add(addr)) }
                }
                Fallocate::CODE => Effect::InspectFile(fd),
                Statx::CODE if CStr::from_ptr(pointer(addr)).is_empty() => Effect::InspectFile(fd),
                Statx::CODE => Effect::Inspect(path_at(fd, addr)),
                RenameAt::CODE => Effect::Rename { from: path_at(fd, addr), to: path_at(len as RawFd, off) },
                LinkAt::CODE => Effect::Link { from: path_at(fd, addr), to: path_at(len as RawFd, off) },
                SymlinkAt::CODE => Effect::Create(path_at(fd, off)),
                MkDirAt::CODE => Effect::Create(path_at(fd, addr)),
                UnlinkAt::CODE => Effect::Remove(path_at(fd, addr)),
                _ => return None,
            })
        }
    }
}

/// # Safety
///
/// `address` must be that of a string with a NUL at its end.
unsafe fn path_at(folder: RawFd, address: u64) -> PathBuf {
    // SAFETY: the caller's promise.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(pointer(address)) }.to_bytes());
    if folder == libc::AT_FDCWD { path.into() } else { link_to(folder).read_link().unwrap_or_default().join(path) }
}

/// A path that leads to the open file, even if that has lost its name.
pub(crate) fn link_to(fd: RawFd) -> PathBuf {
    format!("/proc/self/fd/{fd}").into()
}

pub(crate) fn metadata_of(fd: RawFd) -> io::Result<Metadata> {
    // SAFETY: the file is never dropped, and is only examined.
    mem::ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }).metadata()
}

pub(crate) fn position(fd: RawFd) -> u64 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) as u64 }
}

pub(crate) fn is_writable(fd: RawFd) -> bool {
    status_flags(fd) & libc::O_ACCMODE != libc::O_RDONLY
}

pub(crate) fn unlock(fd: RawFd) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::flock(fd, libc::LOCK_UN) };
}

/// Ends a real connection at both ends. TCP does that with a reset, which a Unix socket cannot be made to send.
pub(crate) fn disconnect(socket: BorrowedFd<'_>) {
    let nowhere = RawAddr::blank();
    // SAFETY: the length is that of the storage, and the shutdown takes no pointers.
    unsafe {
        if libc::connect(socket.as_raw_fd(), nowhere.as_ptr(), nowhere.len) < 0 {
            libc::shutdown(socket.as_raw_fd(), libc::SHUT_RDWR);
        }
    }
}

/// A number from 1 to 64 that was put on the open file, if any. It is kept in the field that names the signal for
/// `O_ASYNC`, which files on a disk never send.
pub(crate) fn stamp(fd: RawFd) -> Option<libc::c_int> {
    // SAFETY: the call takes no pointers.
    Some(unsafe { libc::fcntl(fd, F_GETSIG) }).filter(|&stamp| stamp > 0)
}

pub(crate) fn set_stamp(fd: RawFd, stamp: libc::c_int) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::fcntl(fd, F_SETSIG, stamp) };
}
