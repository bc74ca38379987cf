//! Descriptors that travel with the bytes of a Unix stream.

use super::channel::Channel;
use super::{Reader, Writer};
use crate::io_loop::Op;
use crate::ring::{OpKind, ops};
use crate::sys::message::{self, Control};
use crate::sys::transfer::Target;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A stream that holds this many closes any more, so that a peer cannot use up the process's descriptors.
const MAX_HELD: usize = 64;

/// Descriptors that have arrived and have not been taken.
#[derive(Default)]
pub(super) struct PassedFds {
    held: Vec<OwnedFd>,
    lost: bool,
}

pub(crate) fn fds_lost() -> io::Error {
    let why = "descriptors that the peer sent were closed: too many were waiting, or the process has no room for more";
    io::Error::new(io::ErrorKind::QuotaExceeded, why)
}

impl Channel {
    pub(super) fn keep_fds(&self, passed: message::Passed) {
        let PassedFds { held, lost } = &mut *self.extras().fds.borrow_mut();
        *lost |= passed.lost || held.len() >= MAX_HELD;
        if held.len() < MAX_HELD {
            held.extend(passed.fds);
        }
    }

    /// Reads directly and keeps the descriptors. Also tells whether there were any, as the kernel stops after those.
    pub(super) fn recv_keeping_fds(&self, into: Target<'_>) -> io::Result<(usize, bool)> {
        let mut any_control = false;
        let message = message::recv(self.fd.as_fd(), into, |_, _, _| any_control = true)?;
        let any_fds = !message.fds.is_empty() || message.fds_lost;
        if any_fds {
            self.keep_fds(message::Passed { fds: message.fds, lost: message.fds_lost });
        }
        Ok((message.len, any_fds || any_control))
    }
}

impl Reader {
    pub(crate) async fn read_with_fds(&mut self, into: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let holds_fds = self.channel().extras().fds.try_borrow().is_ok_and(|fds| !fds.held.is_empty() || fds.lost);
        if !holds_fds {
            poll_fn(|cx| self.poll_fill_buf(cx).map_ok(drop)).await?;
        }
        let mut fds = self.channel().extras().fds.borrow_mut();
        if std::mem::take(&mut fds.lost) {
            return Err(fds_lost());
        }
        let held = std::mem::take(&mut fds.held);
        drop(fds);
        Ok((self.take_buffered(into), held))
    }
}

impl Writer {
    /// Nothing is committed until the kernel takes the descriptors, with the first of the bytes.
    pub(crate) async fn write_with_fds(&mut self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        if bytes.is_empty() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "descriptors travel with bytes: send at least one",
            ));
        }
        let (control, channel) = (Control::passing(fds)?, self.channel().clone());
        let sent = loop {
            self.flush().await?;
            let handle = channel.check_writable()?;
            let send = || message::send(channel.as_fd(), &[IoSlice::new(bytes)], None, &control);
            match handle.ring().direct(OpKind::Send, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let room = ops::Poll { fd: channel.clone(), events: libc::POLLOUT };
                    Op::start(handle, "the peer to take queued bytes", room).await?;
                }
                result => break result?,
            }
        };
        self.write_all(&bytes[sent..]).await
    }
}
