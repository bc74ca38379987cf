//! What UDP and Unix datagram sockets share.
//!
//! The ring only waits. A datagram goes straight between the kernel and the caller's slice, in the poll that returns,
//! so none is cut to a buffer's size, held for an idle socket, or lost with a dropped call.

use crate::io::Readiness;
use crate::ring::OpKind;
use crate::sys::impl_as_fd;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

const TO_RECEIVE: &str = "a datagram";
const TO_SEND: &str = "room to send a datagram";

pub(super) struct Datagrams {
    readiness: Readiness,
    fd: OwnedFd,
}

impl Datagrams {
    pub(super) fn new(fd: OwnedFd) -> Datagrams {
        Datagrams { readiness: Readiness::new(fd.as_fd()), fd }
    }

    /// Makes the current loop the socket's, if it has none yet.
    pub(super) fn bind_to_loop(&self) -> io::Result<()> {
        self.readiness.home.check().map(drop)
    }

    /// The socket, in blocking mode.
    pub(super) fn into_fd(self) -> io::Result<OwnedFd> {
        crate::sys::fd::set_nonblocking(self.as_fd(), false).map(|()| self.fd)
    }

    #[inline]
    pub(super) async fn recv<T>(&self, mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>) -> io::Result<T> {
        self.readiness
            .reading(TO_RECEIVE)
            .attempt(|handle| handle.ring().direct(OpKind::Recv, || call(self.as_fd())))
            .await
    }

    #[inline]
    pub(super) async fn send<T>(&self, mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>) -> io::Result<T> {
        self.readiness
            .writing(TO_SEND)
            .attempt(|handle| handle.ring().direct(OpKind::Send, || call(self.as_fd())))
            .await
    }

    pub(super) fn poll_recv<T>(
        &self,
        cx: &Context<'_>,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.readiness
            .reading(TO_RECEIVE)
            .poll_attempt(cx, |handle| handle.ring().direct(OpKind::Recv, || call(self.as_fd())))
    }

    pub(super) fn poll_send<T>(
        &self,
        cx: &Context<'_>,
        mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        self.readiness
            .writing(TO_SEND)
            .poll_attempt(cx, |handle| handle.ring().direct(OpKind::Send, || call(self.as_fd())))
    }

    pub(super) async fn readable(&self) -> io::Result<()> {
        self.readiness.reading(TO_RECEIVE).wait().await
    }

    pub(super) async fn writable(&self) -> io::Result<()> {
        self.readiness.writing(TO_SEND).wait().await
    }
}

impl_as_fd!(Datagrams, fd);

/// The methods that both kinds have, for a type with a field `datagrams`. `$parse` turns a `RawAddr` into an `$addr`.
macro_rules! datagram_methods {
    ($type:ty, $std:ty, $addr:ty, $parse:ident) => {
        const _: () = {
            use std::task::{Context, Poll};
            use std::{io, os::fd::AsFd};
            use $crate::sys::message::{recv_from, send_to};

            impl $type {
                /// Waits for a datagram, copies it to `buf`, and returns its length and its sender. What does not fit
                /// in `buf` is discarded. Waiting tasks are served in order.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe. A datagram that arrives for a dropped call goes to the next one.
                pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    let (len, source) = self.datagrams.recv(|fd| recv_from(fd, buf, 0)).await?;
                    Ok((len, source.$parse()?))
                }

                /// As [`recv_from`](Self::recv_from), without the sender.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
                    Ok(self.datagrams.recv(|fd| recv_from(fd, buf, 0)).await?.0)
                }

                /// As [`recv_from`](Self::recv_from), but leaves the datagram for the next call.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    let (len, source) = self.datagrams.recv(|fd| recv_from(fd, buf, libc::MSG_PEEK)).await?;
                    Ok((len, source.$parse()?))
                }

                /// As [`recv_from`](Self::recv_from), but fails with `WouldBlock` instead of waiting.
                pub fn try_recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    let (len, source) = recv_from(self.as_fd(), buf, 0)?;
                    Ok((len, source.$parse()?))
                }

                /// As [`recv_from`](Self::recv_from), for one hand-written future at a time.
                pub fn poll_recv_from(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<(usize, $addr)>> {
                    let received = self.datagrams.poll_recv(cx, |fd| recv_from(fd, buf, 0))?;
                    received.map(|(len, source)| Ok((len, source.$parse()?)))
                }

                /// Sends `bytes` as one datagram to the connected peer, and returns their number.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe. A dropped call has sent nothing.
                pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
                    self.datagrams.send(|fd| send_to(fd, bytes, None)).await
                }

                /// As [`send`](Self::send), but fails with `WouldBlock` instead of waiting.
                pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
                    send_to(self.as_fd(), bytes, None)
                }

                /// Waits until there is a datagram or an error to receive, unless something else takes it first.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn readable(&self) -> io::Result<()> {
                    self.datagrams.readable().await
                }

                /// Waits until there is room to send.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn writable(&self) -> io::Result<()> {
                    self.datagrams.writable().await
                }

                /// The address that the socket is connected to.
                pub fn peer_addr(&self) -> io::Result<$addr> {
                    $crate::sys::socket::peer_addr(self.as_fd())?.$parse()
                }

                /// Adopts a socket, blocking or not. It belongs to the loop on which it first waits.
                pub fn from_std(socket: $std) -> io::Result<$type> {
                    Ok(Self { datagrams: $crate::net::datagram::Datagrams::new(socket.into()) })
                }

                /// Returns the socket, in blocking mode. Datagrams that were not received are still in it.
                pub fn into_std(self) -> io::Result<$std> {
                    Ok(self.datagrams.into_fd()?.into())
                }
            }
        };

        $crate::sys::impl_as_fd!($type, datagrams);
    };
}

pub(super) use datagram_methods;
