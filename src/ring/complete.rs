//! The one path that every completion takes to its owner.

use super::operation::Work;
use super::queues::Cqe;
use super::table::{FENCE, Fence};
use super::{OpId, Ring};
use io_uring::cqueue;
use std::io;

impl Ring {
    #[inline]
    pub(super) fn complete(&self, cqe: Cqe) {
        let Some(id) = OpId::from_user_data(cqe.user_data) else { return };
        let Cqe { mut result, flags, .. } = cqe;
        let mut guard = self.open();
        let open = &mut *guard;
        let slot = open.table.get(id).expect("an operation stays in the table until its final completion");
        let is_fence = cqe.user_data & FENCE != 0;
        match slot.fence {
            Fence::None => {}
            Fence::Pending => return slot.fence = if is_fence { Fence::None } else { Fence::Holds(result) },
            Fence::Holds(held) => (result, slot.fence) = (held, Fence::None),
        }
        #[cfg(feature = "testing")]
        if let Some(errno) = slot.injected.take() {
            result = -errno;
        }
        let (cancelled, last) = (slot.cancelled, !cqueue::more(flags));

        if slot.polling || result < 0 {
            let retry = if std::mem::take(&mut slot.polling) {
                // The result is the poll's, and must not be taken for the operation's own.
                (result >= 0 && !cancelled).then(|| slot.work.entry())
            } else if matches!(-result, libc::EAGAIN | libc::EINTR) && last && !cancelled {
                slot.work.entry_before_retry().inspect(|_| slot.polling = true)
            } else {
                None
            };
            if let Some(entry) = retry {
                open.buffers.give_back(flags);
                return open.push(entry.user_data(cqe.user_data & !FENCE));
            }
            if result >= 0 {
                result = -libc::ECANCELED;
            }
        }
        let outcome = || usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));

        if !last {
            match &slot.work {
                Work::Recv { owner, .. } => {
                    // SAFETY: this is a receive's completion, and the only place that sees it.
                    let (owner, received) = (owner.clone(), unsafe { open.buffers.take(outcome(), flags) });
                    drop(guard);
                    owner.received(received, false);
                }
                Work::Watch { owner, .. } if !cancelled => {
                    let owner = owner.clone();
                    drop(guard);
                    owner.ready(outcome().map(|events| events as _), false);
                }
                _ => {}
            }
            return;
        }
        match open.table.remove(id) {
            Work::Recv { owner, .. } => {
                // SAFETY: as above.
                let received = unsafe { open.buffers.take(outcome(), flags) };
                drop(guard);
                owner.received(received, true);
            }
            Work::Send { owner, buf } => {
                drop(guard);
                owner.sent(buf, if matches!(-result, libc::EAGAIN | libc::EINTR) { Ok(0) } else { outcome() });
            }
            Work::Watch { owner, .. } => {
                drop(guard);
                if !cancelled {
                    owner.ready(outcome().map(|events| events as _), true);
                }
            }
            Work::Once(operation) => {
                drop(guard);
                // SAFETY: the completion carries this operation's id, and a poll's success never gets here.
                unsafe { operation.complete(outcome(), flags) };
            }
        }
    }
}
