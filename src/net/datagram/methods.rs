//! The public methods that UDP and Unix datagram sockets both have.

/// The methods that both kinds have, for a type with a field `datagrams`. `$parse` turns a `RawAddr` into an `$addr`.
macro_rules! datagram_methods {
    ($type:ty, $std:ty, $addr:ty, $parse:ident) => {
        const _: () = {
            use std::task::{Context, Poll};
            use std::{io, os::fd::AsFd};
            use $crate::sys::{message::send_to, socket::RawAddr};

            impl $type {
                /// Waits for a datagram, copies it to `buf`, and returns its length and its sender. What does not fit
                /// in `buf` is discarded. Waiting tasks are served in order.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe. A datagram that arrives for a dropped call goes to the next one.
                #[inline]
                pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    self.datagrams.recv(|next| next.recv_from(buf, 0, RawAddr::$parse)).await
                }

                /// As [`recv_from`](Self::recv_from), without the sender.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                #[inline]
                pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
                    Ok(self.datagrams.recv(|next| next.recv_from(buf, 0, |_| Ok(()))).await?.0)
                }

                /// As [`recv_from`](Self::recv_from), but leaves the datagram for the next call.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    self.datagrams.recv(|next| next.recv_from(buf, libc::MSG_PEEK, RawAddr::$parse)).await
                }

                /// As [`recv_from`](Self::recv_from), but fails with `WouldBlock` instead of waiting.
                pub fn try_recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    self.datagrams.try_recv(|next| next.recv_from(buf, 0, RawAddr::$parse))
                }

                /// As [`recv_from`](Self::recv_from), for one hand-written future at a time.
                pub fn poll_recv_from(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<(usize, $addr)>> {
                    self.datagrams.poll_recv(cx, |next| next.recv_from(buf, 0, RawAddr::$parse))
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
                    self.datagrams.try_send(|fd| send_to(fd, bytes, None))
                }

                /// Waits until there is a datagram or an error to receive, unless something else takes it first.
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn readable(&self) -> io::Result<()> {
                    self.datagrams.readable().await
                }

                /// Waits until the kernel calls the socket writable. That takes more room than one datagram needs: half
                /// of a UDP socket's send buffer, and three quarters of a Unix one's. So try to send first, and wait
                /// only after `WouldBlock`.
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
                    Ok(std::os::fd::OwnedFd::from(socket).into())
                }

                /// Returns the socket, in blocking mode. Datagrams that were not received are still in it, except
                /// those that a UDP socket has read ahead: they are dropped, and the error handler is told.
                pub fn into_std(self) -> io::Result<$std> {
                    Ok(self.datagrams.into_fd()?.into())
                }
            }
        };

        /// Adopts a socket that was made elsewhere, as `from_std` does.
        impl From<std::os::fd::OwnedFd> for $type {
            fn from(fd: std::os::fd::OwnedFd) -> $type {
                Self { datagrams: $crate::net::datagram::Datagrams::new(fd) }
            }
        }

        $crate::sys::impl_as_fd!($type, datagrams);
    };
}

pub(in crate::net) use datagram_methods;
