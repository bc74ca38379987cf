//! Handing a result to its operation's owner. The ring is released first, since the owner may call back in.

use super::operation::Work;
use super::queues::Cqe;
use super::stream::{Mode, Receive, Send};
use super::table::Tag;
use super::{OpId, Open, Ring, Trigger};
use io_uring::cqueue;
use std::cell::RefMut;
use std::io;

/// How many unused envelopes are kept for the next receives.
const KEPT_ENVELOPES: usize = 256;

impl Cqe {
    #[inline]
    pub(super) fn outcome(self) -> io::Result<usize> {
        usize::try_from(self.result).map_err(|_| io::Error::from_raw_os_error(-self.result))
    }
}

impl Ring {
    /// `cqe` is the kernel's answer to the operation itself, or an error, and is passed here only once.
    #[inline]
    pub(super) fn deliver(&self, mut open: RefMut<'_, Open>, id: OpId, cqe: Cqe) {
        match &open.table.get(id).expect("the caller has just seen it").work {
            Work::Poll(_) => return Ring::deliver_events(open, id, cqe),
            Work::Datagrams(_) => return self.deliver_datagram(open, id, cqe),
            Work::Recv(Receive { owner, .. }) if cqueue::more(cqe.flags) => {
                let owner = owner.clone();
                // SAFETY: this is a receive's completion, and the only place that sees it.
                let received = unsafe { open.buffers.take(cqe.outcome(), cqe.flags) };
                drop(open);
                return owner.received(received, false);
            }
            _ if cqueue::more(cqe.flags) => return,
            _ => {}
        }
        match open.table.remove(id) {
            Work::Recv(receive) => Ring::deliver_last_bytes(open, receive, cqe),
            Work::Send(Send { owner, buf }) => {
                drop(open);
                owner.sent(buf, if matches!(-cqe.result, libc::EAGAIN | libc::EINTR) { Ok(0) } else { cqe.outcome() });
            }
            Work::Once(operation) => {
                drop(open);
                // SAFETY: the completion carries this operation's id, and a poll's success never gets here.
                unsafe { operation.complete(cqe.outcome(), cqe.flags) };
            }
            Work::Poll(_) | Work::Datagrams(_) => unreachable!("their completions are delivered above"),
        }
    }

    #[inline]
    fn deliver_last_bytes(mut open: RefMut<'_, Open>, Receive { owner, mode }: Receive, cqe: Cqe) {
        // SAFETY: this is a receive's completion, and the only place that sees it.
        let received = unsafe { open.buffers.take(cqe.outcome(), cqe.flags) };
        let mut passed = None;
        if let Mode::WithFds(mut envelope) = mode {
            if received.is_ok() {
                // SAFETY: the `recvmsg` that was given this envelope has succeeded, and this is its one completion.
                passed = unsafe { envelope.take_passed() };
            }
            if open.envelopes.len() < KEPT_ENVELOPES {
                open.envelopes.push(envelope);
            }
        }
        drop(open);
        if let Some(passed) = passed {
            owner.received_fds(passed);
        }
        owner.received(received, true);
    }

    fn deliver_events(mut open: RefMut<'_, Open>, id: OpId, cqe: Cqe) {
        let slot = open.table.get(id).expect("the caller has just seen it");
        let Work::Poll(watch) = &slot.work else { unreachable!("the caller has checked its kind") };
        let (events, has_ended) = (cqe.outcome().map(|events| events as libc::c_short), !cqueue::more(cqe.flags));
        if !slot.cancelled && events.as_ref().is_ok_and(|&events| !watch.wants(events)) {
            if has_ended {
                let entry = watch.entry(true);
                open.push(entry.user_data(Tag::Operation(id).user_data()));
            }
            return;
        }
        let events = if slot.cancelled { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { events };
        let owner = (!slot.cancelled || (slot.is_cancel_news && has_ended)).then(|| watch.owner.clone());
        let (interest, is_level) = (watch.events, watch.trigger == Trigger::Level);
        let _ended = has_ended.then(|| open.table.remove(id));
        if is_level && !has_ended {
            open.cancel(id);
        }
        drop(open);
        if let Some(owner) = owner {
            owner.ready(interest, events, has_ended || is_level);
        }
    }
}
