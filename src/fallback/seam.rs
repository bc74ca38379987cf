//! What a [`Gate`] can do with the fallback, and learn from an entry. All of it is safe to call.
//!
//! A request's result is always that of its own call, or a failure, since the ring trusts results with its memory.

pub(crate) use super::attempt::Blocking;
pub(crate) use super::calls::{file_type, status_flags};
pub(crate) use super::sqe::Sqe;

use super::calls::without_pipe_signal;
use super::sqe::pointer;
use super::{Fallback, Gate, RequestState, Stage};
use crate::ring::Effect;
use crate::ring::hook::Starting;
use io_uring::opcode::*;
use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::marker::PhantomData;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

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
        for batch in self.submitted.split_mut(|sqe| sqe.opcode == AsyncCancel::CODE && !sqe.is_linked()) {
            let (mut ranks, mut chains) = (HashMap::new(), Vec::new());
            for chain in batch.chunk_by(|earlier, _| earlier.is_linked()) {
                chains.push((*ranks.entry(chain[0].fd).or_insert_with(&mut rank), chain.to_vec()));
            }
            chains.sort_by_key(|&(rank, _)| rank);
            batch.copy_from_slice(&chains.into_iter().flat_map(|(_, chain)| chain).collect::<Vec<_>>());
        }
    }

    pub(crate) fn start_entries(&mut self) {
        self.start_submitted();
    }

    /// The requests that the gate holds, with their keys.
    pub(crate) fn held(&self) -> impl Iterator<Item = (usize, LiveEntry<'_>)> {
        let held = self.requests.iter().filter(|(_, request)| matches!(request.state, RequestState::Held(_)));
        held.map(|(key, request)| (key, LiveEntry { sqe: request.sqe, valid: PhantomData }))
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
                let result = without_pipe_signal(|| unsafe { blocking.call(&sqe) });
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

    fn stage_of(&self, key: usize) -> Stage {
        let RequestState::Held(stage) = self.requests[key].state else { panic!("the gate does not hold that request") };
        stage
    }
}

impl Sqe {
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

pub(crate) fn position(fd: RawFd) -> u64 {
    // SAFETY: the call takes no pointers.
    unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) as u64 }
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
