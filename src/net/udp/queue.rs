//! Sending many datagrams together.

use super::UdpSocket;
use std::io;
use std::net::SocketAddr;

impl UdpSocket {
    /// Adds a datagram for `addr` to the socket's queue, and returns at once. All that a turn queues leaves together at
    /// its end, in order, and neighbours with one address and size cross the network stack as one packet (GSO). Call
    /// [`drain`](Self::drain) now and then, so that a slow network slows you down.
    ///
    /// A datagram that fails, such as one that is too large, does not stop the others. The next
    /// [`flush`](Self::flush) returns its error; if none comes within a second, the loop's error handler hears of it
    /// too, and of later ones at growing intervals.
    ///
    /// The other ways to send, and [`connect`](Self::connect), let the queue leave first. After a drop or
    /// [`into_std`](Self::into_std), the loop goes on sending what the kernel had no room for, as it does for a stream.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// let collector = socket.local_addr()?;
    /// for metric in ["hits:1|c", "time:4|ms"] {
    ///     socket.queue_to(metric.as_bytes(), collector)?;
    /// }
    /// socket.flush().await?;
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `QuotaExceeded`, taking nothing, if the queue is already over its [limit](Self::set_queue_limit).
    #[inline]
    pub fn queue_to(&self, bytes: &[u8], addr: SocketAddr) -> io::Result<()> {
        self.datagrams.queue(bytes, Some(addr))
    }

    /// As [`queue_to`](Self::queue_to), for the connected peer.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.connect(socket.local_addr()?).await?;
    /// socket.queue(b"tick")?;
    /// assert_eq!(socket.recv(&mut [0; 16]).await?, 4);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[inline]
    pub fn queue(&self, bytes: &[u8]) -> io::Result<()> {
        self.datagrams.queue(bytes, None)
    }

    /// Waits until the queue is no longer over its [high-water mark](Self::set_high_water). It does not return a
    /// datagram's failure, so one bad address cannot end a server's loop.
    ///
    /// ```no_run
    /// # ringloop::run(async {
    /// let (socket, mut buf) = (ringloop::net::UdpSocket::bind("127.0.0.1:7000").await?, [0; 1500]);
    /// loop {
    ///     let (len, sender) = socket.recv_from(&mut buf).await?;
    ///     socket.queue_to(&buf[..len], sender)?;
    ///     socket.drain().await?;
    /// }
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Cancel safe.
    #[inline]
    pub async fn drain(&self) -> io::Result<()> {
        self.datagrams.drain().await
    }

    /// Waits until the kernel has taken or refused every datagram that was queued before this call.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.queue_to(&[0; 70_000], socket.local_addr()?)?;
    /// assert!(socket.flush().await.is_err(), "no datagram is that large");
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The first failure of a queued datagram since the last flush, whichever task queued it. That includes a
    /// connected peer's refusal which a queued datagram met; one that comes later goes to the next call of any kind.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe. The datagrams are still sent, and a failure is kept for the next call.
    pub async fn flush(&self) -> io::Result<()> {
        self.datagrams.flush().await
    }

    /// How many queued bytes the kernel has yet to take.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.queue_to(b"tick", socket.local_addr()?)?;
    /// assert_eq!(socket.queued(), 4);
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn queued(&self) -> usize {
        self.datagrams.queued()
    }

    /// Sets the queue size above which [`drain`](Self::drain) waits; 64 KiB by default.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.set_high_water(1 << 20); // A whole video frame leaves in one batch.
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_high_water(&self, bytes: usize) {
        self.datagrams.high_water.set(bytes);
    }

    /// Sets the queue size above which [`queue_to`](Self::queue_to) refuses; 8 MiB by default. For both limits, the size
    /// is at least 32 bytes for each datagram.
    ///
    /// ```
    /// # ringloop::run(async {
    /// let socket = ringloop::net::UdpSocket::bind("127.0.0.1:0").await?;
    /// socket.set_queue_limit(1000);
    /// socket.queue_to(&[0; 1200], socket.local_addr()?)?;
    /// assert!(socket.queue_to(b"more", socket.local_addr()?).is_err());
    /// # std::io::Result::Ok(()) })??;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn set_queue_limit(&self, bytes: usize) {
        self.datagrams.queue_limit.set(bytes);
    }
}
