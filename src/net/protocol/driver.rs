//! The future that turns what happens on a stream into a protocol's callbacks.

use super::{Protocol, Transport};
use crate::io::{Reader, Writer};
use crate::io_loop::{Reporter, waiting_for};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

pub(super) struct Driver<P: Protocol> {
    protocol: P,
    transport: Transport,
    /// `None` after the end of the stream.
    reader: Option<Reader>,
    writing_paused: bool,
    lost: bool,
}

impl<P: Protocol> Unpin for Driver<P> {}

impl<P: Protocol> Driver<P> {
    pub(super) fn start((reader, writer): (Reader, Writer), protocol: P) -> Driver<P> {
        let transport = Transport::new(writer);
        let mut driver = Driver { protocol, transport, reader: Some(reader), writing_paused: false, lost: false };
        driver.protocol.connection_made(&driver.transport);
        driver
    }

    pub(super) fn spawn(self) -> Transport {
        let transport = self.transport.clone();
        crate::task::spawn(self);
        transport
    }

    /// Makes at most one callback. Gives true when the connection has been closed.
    fn poll_step(&mut self, cx: &Context<'_>) -> Poll<io::Result<bool>> {
        let Driver { protocol, transport, reader, writing_paused, .. } = self;
        let mut slot = transport.shared.writer.borrow_mut();
        let Some(writer) = &mut *slot else { return Poll::Ready(Ok(true)) };
        let (queued, high_water) = (writer.queued(), writer.high_water());
        let should_pause = queued > if *writing_paused { high_water / 4 } else { high_water };
        // Any progress of the queue wakes this task, and so does a failure.
        let flushed = writer.poll_flush(cx)?.is_ready();
        drop(slot);

        if transport.is_closing() {
            return if flushed { Poll::Ready(Ok(true)) } else { Poll::Pending };
        }
        if should_pause != *writing_paused {
            *writing_paused = should_pause;
            if should_pause {
                protocol.pause_writing(transport)
            } else {
                protocol.resume_writing(transport)
            }
            return Poll::Ready(Ok(false));
        }
        let Some(stream) = reader.as_mut().filter(|_| transport.is_reading()) else {
            return waiting_for("a protocol to use its transport");
        };
        match ready!(stream.poll_recv(cx))? {
            Some(data) => protocol.data_received(transport, &data),
            None => {
                *reader = None;
                if !protocol.eof_received(transport) {
                    transport.close();
                }
            }
        }
        Poll::Ready(Ok(false))
    }

    fn lose_connection(&mut self, error: Option<io::Error>) {
        (self.lost, self.reader) = (true, None);
        self.transport.shared.closing.set(true);
        // The protocol hears of the failure, so the bytes that it cost need no report of their own.
        match self.transport.shared.writer.take() {
            Some(writer) if error.as_ref().is_some_and(|error| error.raw_os_error().is_some()) => writer.abort(),
            writer => drop(writer),
        }
        self.protocol.connection_lost(error);
    }
}

impl<P: Protocol> Future for Driver<P> {
    type Output = io::Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Each step looks at all that the callbacks before it did, so they need not wake this task.
        self.transport.shared.driver.clear();
        let error = loop {
            match self.poll_step(cx) {
                Poll::Ready(Ok(false)) => {}
                Poll::Ready(end) => break end.err(),
                Poll::Pending => {
                    self.transport.shared.driver.register(cx.waker());
                    return Poll::Pending;
                }
            }
        };
        self.lose_connection(error);
        Poll::Ready(Ok(()))
    }
}

impl<P: Protocol> Drop for Driver<P> {
    fn drop(&mut self) {
        if !self.lost {
            let error =
                io::Error::new(io::ErrorKind::ConnectionAborted, "the connection's task was cancelled or panicked");
            Reporter::contain("`connection_lost`", || self.lose_connection(Some(error)));
        }
    }
}
