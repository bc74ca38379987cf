//! The public methods that UDP and Unix datagram sockets both have.

/// For a type with a field `datagrams`. `$parse` turns a `RawAddr` into an `$addr`. The examples start with `$pair`, which
/// makes `ours` and connects `theirs` to it, or with `$open`, which makes a `$std`.
macro_rules! datagram_methods {
    ($type:ty, $std:ty, $addr:ty, $parse:ident, $pair:expr, $open:expr) => {
        const _: () = {
            use std::task::{Context, Poll};
            use std::{io, os::fd::AsFd};
            use $crate::sys::{message::send_to, socket::RawAddr};

            impl $type {
                /// Waits for a datagram, copies it to `buf`, and returns its length and its sender. What does not fit
                /// in `buf` is discarded. Waiting tasks are served in order.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"ping").await?;
                /// let mut buf = [0; 1500];
                /// let (len, sender) = ours.recv_from(&mut buf).await?;
                /// println!("{sender:?} sent {:?}", &buf[..len]);
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                ///
                /// # Cancel safety
                ///
                /// Cancel safe. A datagram that arrives for a dropped call goes to the next one.
                #[inline]
                pub async fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    if let Some(next) = self.datagrams.next_at_once() {
                        return next.recv_from(buf, 0, RawAddr::$parse);
                    }
                    self.datagrams.recv(|next| next.recv_from(buf, 0, RawAddr::$parse)).await
                }

                /// As [`recv_from`](Self::recv_from), without the sender.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"ping").await?;
                /// let mut buf = [0; 1500];
                /// let len = ours.recv(&mut buf).await?;
                /// assert_eq!(&buf[..len], b"ping");
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                #[inline]
                pub async fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
                    if let Some(next) = self.datagrams.next_at_once() {
                        return Ok(next.recv_from(buf, 0, |_| Ok(()))?.0);
                    }
                    Ok(self.datagrams.recv(|next| next.recv_from(buf, 0, |_| Ok(()))).await?.0)
                }

                /// As [`recv_from`](Self::recv_from), but leaves the datagram for the next call.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"\x02body").await?;
                /// let mut version = [0];
                /// ours.peek_from(&mut version).await?;
                /// assert_eq!((version, ours.recv(&mut [0; 1500]).await?), ([2], 5));
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    self.datagrams.recv(|next| next.recv_from(buf, libc::MSG_PEEK, RawAddr::$parse)).await
                }

                /// As [`recv_from`](Self::recv_from), but fails with `WouldBlock` instead of waiting.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"stale").await?;
                /// while ours.try_recv_from(&mut []).is_ok() {} // Discards the backlog.
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                pub fn try_recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, $addr)> {
                    self.datagrams.try_recv(|next| next.recv_from(buf, 0, RawAddr::$parse))
                }

                /// As [`recv_from`](Self::recv_from), for one hand-written future at a time.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"ping").await?;
                /// let (len, _) = std::future::poll_fn(|cx| ours.poll_recv_from(cx, &mut [0; 1500])).await?;
                /// assert_eq!(len, 4);
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                pub fn poll_recv_from(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<(usize, $addr)>> {
                    self.datagrams.poll_recv(cx, |next| next.recv_from(buf, 0, RawAddr::$parse))
                }

                /// Sends `bytes` as one datagram to the connected peer, and returns their number.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// assert_eq!(theirs.send(b"ping").await?, 4);
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                ///
                /// # Cancel safety
                ///
                /// Cancel safe. A dropped call has sent nothing.
                pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
                    self.datagrams.send(|fd| send_to(fd, bytes, None)).await
                }

                /// As [`send`](Self::send), but fails with `WouldBlock` instead of waiting.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// if theirs.try_send(b"hits:1|c").is_err() {
                ///     println!("a metric was dropped");
                /// }
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                pub fn try_send(&self, bytes: &[u8]) -> io::Result<usize> {
                    self.datagrams.try_send(|fd| send_to(fd, bytes, None))
                }

                /// Waits until there is a datagram or an error to receive, unless something else takes it first.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"ping").await?;
                /// ours.readable().await?; // No buffer is needed until now.
                /// assert_eq!(ours.try_recv_from(&mut vec![0; 65_536])?.0, 4);
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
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
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// while theirs.try_send(b"ping").is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
                ///     theirs.writable().await?;
                /// }
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                ///
                /// # Cancel safety
                ///
                /// Cancel safe.
                pub async fn writable(&self) -> io::Result<()> {
                    self.datagrams.writable().await
                }

                /// The address that the socket is connected to.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// println!("connected to {:?}", theirs.peer_addr()?);
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
                pub fn peer_addr(&self) -> io::Result<$addr> {
                    $crate::sys::socket::peer_addr(self.as_fd())?.$parse()
                }

                /// Adopts a socket, blocking or not. It belongs to the loop on which it first waits.
                ///
                /// ```
                #[doc = concat!("let made_elsewhere = ", $open, "?;")]
                #[doc = concat!("let socket = ringloop::net::", stringify!($type), "::from_std(made_elsewhere)?;")]
                /// # Ok::<(), std::io::Error>(())
                /// ```
                pub fn from_std(socket: $std) -> io::Result<$type> {
                    Ok(std::os::fd::OwnedFd::from(socket).into())
                }

                /// Returns the socket, in blocking mode. Datagrams that were not received are still in it, except
                /// those that a UDP socket has read ahead: they are dropped, and the error handler is told.
                ///
                /// ```
                /// # ringloop::run(async {
                #[doc = $pair]
                /// theirs.send(b"ping").await?;
                /// let blocking = ours.into_std()?;
                /// let reader = std::thread::spawn(move || blocking.recv(&mut [0; 1500]));
                /// assert_eq!(reader.join().unwrap()?, 4);
                /// # std::io::Result::Ok(()) })??;
                /// # Ok::<(), std::io::Error>(())
                /// ```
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
