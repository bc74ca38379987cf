//! What a stream's two halves and its operations share: the descriptor, and the two directions.
//!
//! The descriptor closes when the last of them lets go, so it is never closed under an operation. The directions do
//! not know each other: what one has to hear from the other passes through here.

use super::descriptor::Descriptor;
use super::inbound::{Inbound, Receiver};
use super::linger::Lingerer;
use super::outbound::{Outbound, Sender};
use crate::io_loop::BeforeWait;
use crate::ring::{Buf, Transfers};
use crate::sys::message::Passed;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

pub(super) struct Channel {
    pub(super) descriptor: Descriptor,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
}

impl Channel {
    pub(super) fn new(descriptor: Descriptor) -> Rc<Channel> {
        Rc::new(Channel { descriptor, inbound: Inbound::new(), outbound: Outbound::new() })
    }
}

impl AsFd for Channel {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Transfers for Channel {
    fn received(&self, result: io::Result<Buf>, last: bool) {
        self.inbound.on_received(self, result, last);
    }

    fn received_fds(&self, passed: Passed) {
        if !self.inbound.is_closed() {
            self.inbound.fds().keep(passed);
        }
    }

    fn sent(self: Rc<Self>, buf: Buf, result: io::Result<usize>) {
        self.descriptor.handle().ring().count_bytes_out(*result.as_ref().unwrap_or(&0));
        self.outbound.on_sent(&self, buf, result);
        self.inbound.on_send_completed();
    }
}

impl Receiver for Channel {
    #[inline]
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn has_send_in_ring(&self) -> bool {
        self.descriptor.kind().is_own_socket() && self.outbound.is_in_ring()
    }
}

impl Sender for Channel {
    #[inline]
    fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    fn on_room(self: Rc<Self>) {
        self.outbound.on_room(&self);
    }

    fn on_send_failed(&self, cause: Option<i32>) {
        if self.descriptor.kind().is_own_socket() {
            cause.into_iter().for_each(|errno| self.inbound.note_failure(errno));
            self.inbound.restart_receive(self.descriptor.handle());
        }
    }
}

impl BeforeWait for Channel {
    fn before_wait(self: Rc<Self>) {
        self.outbound.start(&self);
    }
}

impl Lingerer for Channel {
    fn on_time_up(self: Rc<Self>) {
        self.outbound.on_linger_over(&*self);
    }
}
