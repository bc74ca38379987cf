//! Carrying out a cancel entry.

use super::sqe::Sqe;
use super::{Emulator, State};

const CANCEL_ALL: u32 = 1;
const CANCEL_FD: u32 = 2;
const CANCEL_ANY: u32 = 4;

impl Emulator {
    /// Returns the cancel's own result.
    pub(super) fn cancel_matching(&mut self, cancel: &Sqe) -> i32 {
        let flags = cancel.op_flags;
        let mut keys: Vec<usize> = if flags & (CANCEL_FD | CANCEL_ANY) == 0 {
            self.by_user_data.get(&cancel.addr).copied().into_iter().collect()
        } else {
            let matches = |sqe: &Sqe| flags & CANCEL_ANY != 0 || sqe.fd == cancel.fd;
            let waiting = self.requests.iter().filter(|(_, request)| request.is_findable && matches(&request.sqe));
            waiting.map(|(key, _)| key).collect()
        };
        if flags & (CANCEL_ALL | CANCEL_ANY) == 0 {
            keys.truncate(1);
            return keys.pop().map_or(-libc::ENOENT, |key| if self.cancel(key) { 0 } else { -libc::EALREADY });
        }
        keys.into_iter().filter(|&key| self.cancel(key)).count() as i32
    }

    /// Returns false if it is too late.
    fn cancel(&mut self, key: usize) -> bool {
        let request = &mut self.requests[key];
        request.is_cancelled = true;
        let (state, sqe) = (request.state, request.sqe);
        match state {
            State::Parked => self.poller.remove(sqe.fd, key),
            State::Timing(deadline) => self.timeouts.remove(deadline, key),
            State::OnWorker { ticket, .. } if self.workers.withdraw(ticket) => self.stop_interrupting(key),
            State::OnWorker { blocking, .. } if blocking.may_interrupt(&sqe) => {
                self.interrupt_soon(key);
                return false;
            }
            #[cfg(feature = "testing")]
            State::Held if self.withdraw_held(key) => {}
            _ => return false,
        }
        self.finish(key, -libc::ECANCELED, 0);
        true
    }
}
