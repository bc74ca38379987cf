//! The way out: the one path that every completion takes to its operation's owner.
//!
//! It is sorted by its tag, perhaps held for a fence or retried, counted, and delivered. The ring is released before an
//! owner is called or dropped, since that may call back in.

use super::counters::RingCounters;
use super::entry::{Cqe, OpId, Tag};
use super::ops::datagrams::{self, PAYLOAD_OFFSET};
use super::ops::stream::{ReceiveBytes, ReceiveMode, SendBytes, Transfers};
use super::ops::wait::Trigger;
use super::submit::OpenRing;
use super::table::{CancelledBy, Work};
use crate::sys::message::Passed;
use io_uring::cqueue;
use std::cell::RefMut;
use std::{io, mem};

/// How many unused envelopes are kept for the next receives.
const KEPT_ENVELOPES: usize = 256;

/// `cqe` comes from this ring's queue, and is passed here only once.
#[inline]
pub(super) fn complete(mut open: RefMut<'_, OpenRing>, counters: &RingCounters, cqe: Cqe) {
    let (id, is_fence) = match Tag::of(cqe.user_data) {
        Tag::Operation(id) => (id, false),
        Tag::Fence(id) => (id, true),
        Tag::Cancel(id) => return open.on_cancel_answered(id, cqe.result),
        Tag::Trim => return open.buffers.end_trim_period(),
        Tag::Ignored => return,
    };
    let slot = open.table.get(id).expect("an operation stays in the table until its final completion");
    let Some(mut result) = slot.fence.pass(is_fence, cqe.result) else { return };
    if slot.polling || result < 0 {
        let Some(error) = retry(&mut open, id, result, cqe.flags) else { return };
        result = error;
    } else {
        let overhead = match &slot.work {
            Work::Recv(receive) => receive.overhead(),
            Work::Datagrams(_) => PAYLOAD_OFFSET,
            _ => 0,
        };
        counters.add_bytes(slot.work.kind(), (result as usize).saturating_sub(overhead));
    }
    deliver(open, id, Cqe { result, ..cqe });
}

/// Follows EAGAIN or EINTR with a poll, and that poll with the operation. If it does neither, returns the
/// operation's error.
fn retry(open: &mut OpenRing, id: OpId, mut result: i32, flags: u32) -> Option<i32> {
    let slot = open.table.get(id).expect("the caller has just seen it");
    let entry = if mem::take(&mut slot.polling) {
        let is_ready = result >= 0;
        if is_ready {
            // The result is the poll's, and must not be taken for the operation's own.
            result = -libc::ECANCELED;
        }
        (is_ready && !slot.is_cancelled()).then(|| slot.work.entry_for_retry())
    } else if matches!(-result, libc::EAGAIN | libc::EINTR) && !cqueue::more(flags) && !slot.is_cancelled() {
        slot.work.entry_before_retry().inspect(|_| slot.polling = true)
    } else {
        None
    };
    let Some(entry) = entry else { return Some(result) };
    let is_fenced = slot.raise_fence();
    open.push_attempt(entry, id, is_fenced);
    None
}

/// `cqe` is the kernel's answer to the operation itself, or an error, and is passed here only once.
#[inline]
fn deliver(mut open: RefMut<'_, OpenRing>, id: OpId, cqe: Cqe) {
    match &mut open.table.get(id).expect("the caller has just seen it").work {
        Work::Poll(_) => return deliver_events(open, id, cqe),
        Work::Datagrams(_) => return deliver_datagram(open, id, cqe),
        Work::Recv(receive) if cqueue::more(cqe.flags) => {
            let (owner, overhead) = (receive.owner.clone(), receive.overhead());
            if receive.may_have_missed_end(cqe.flags) {
                open.cancel(id, CancelledBy::Owner);
            }
            return deliver_bytes(open, &*owner, overhead, cqe);
        }
        _ if cqueue::more(cqe.flags) => return,
        _ => {}
    }
    match open.table.remove(id) {
        Work::Recv(receive) => deliver_last_bytes(open, receive, cqe),
        Work::Send(SendBytes { owner, buf }) => {
            drop(open);
            owner.sent(buf, if matches!(-cqe.result, libc::EAGAIN | libc::EINTR) { Ok(0) } else { cqe.outcome() });
        }
        Work::Once(operation, _) => {
            drop(open);
            // SAFETY: the completion carries this operation's id, and a poll's success never gets here.
            unsafe { operation.complete(cqe.outcome(), cqe.flags) };
        }
        Work::Poll(_) | Work::Datagrams(_) => unreachable!("their completions are delivered above"),
    }
}

#[inline]
fn deliver_last_bytes(mut open: RefMut<'_, OpenRing>, receive: ReceiveBytes, cqe: Cqe) {
    let (overhead, ReceiveBytes { owner, mode, .. }) = (receive.overhead(), receive);
    if let ReceiveMode::OnceWithFds(mut envelope) = mode {
        // SAFETY: this is the final completion of the `recvmsg` that was given the envelope.
        let passed = unsafe { envelope.take_passed() };
        if open.envelopes.len() < KEPT_ENVELOPES {
            open.envelopes.push(envelope);
        }
        passed.into_iter().for_each(|passed| owner.received_fds(passed, false));
    }
    deliver_bytes(open, &*owner, overhead, cqe);
}

#[inline(always)]
fn deliver_bytes(mut open: RefMut<'_, OpenRing>, owner: &dyn Transfers, overhead: usize, cqe: Cqe) {
    // SAFETY: this is a receive's completion, and the only place that sees it.
    let mut received = unsafe { open.buffers.take(cqe.outcome(), cqe.flags) };
    drop(open);
    if let (1.., Ok(buf)) = (overhead, &mut received) {
        // SAFETY: only a multishot receive with an envelope has an overhead, and this is one message of it.
        unsafe { Passed::in_buffer(buf) }.into_iter().for_each(|passed| owner.received_fds(passed, true));
        buf.advance(overhead.min(buf.len()));
    }
    owner.received(received, !cqueue::more(cqe.flags));
}

fn deliver_events(mut open: RefMut<'_, OpenRing>, id: OpId, cqe: Cqe) {
    let slot = open.table.get(id).expect("the caller has just seen it");
    let Work::Poll(poll) = &slot.work else { unreachable!("the caller has checked its kind") };
    let (events, has_ended) = (cqe.outcome().map(|events| events as libc::c_short), !cqueue::more(cqe.flags));
    if !slot.is_cancelled() && events.as_ref().is_ok_and(|&events| !poll.wants(events)) {
        if has_ended {
            let entry = poll.entry(true);
            open.push(entry, Tag::Operation(id));
        }
        return;
    }
    let events = if slot.is_cancelled() { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { events };
    let is_ended_by_close = has_ended && slot.cancelled_by == Some(CancelledBy::Close);
    let owner = (!slot.is_cancelled() || is_ended_by_close).then(|| poll.owner.clone());
    let (interest, is_level) = (poll.events, poll.trigger == Trigger::Level);
    let _ended = has_ended.then(|| open.table.remove(id));
    if is_level && !has_ended {
        open.cancel(id, CancelledBy::Owner);
    }
    drop(open);
    if let Some(owner) = owner {
        owner.ready(interest, events, has_ended || is_level);
    }
}

#[inline]
fn deliver_datagram(mut open: RefMut<'_, OpenRing>, id: OpId, cqe: Cqe) {
    let OpenRing { table, datagram_buffers, .. } = &mut *open;
    let (Some(Work::Datagrams(receive)), Some(Some(buffers))) =
        (table.get(id).map(|slot| &slot.work), datagram_buffers)
    else {
        unreachable!("the caller has checked its kind, and it started after the buffers were made")
    };
    let owner = receive.owner.clone();
    let store = |bytes: &[u8]| owner.store(datagrams::parse(bytes).expect("the kernel always writes the header"));
    // SAFETY: this is the completion of a receive of datagrams, and the only place that sees it.
    let result = unsafe { buffers.read(cqe.outcome(), cqe.flags, store) };
    let ended = (!cqueue::more(cqe.flags)).then(|| table.remove(id));
    drop(open);
    owner.completed(result, ended.is_some());
}
