//! Using a stream from other threads, through a task on its own.
//!
//! 1. The stream is touched only at home: by the pump, or by a caller who is there and has nothing to wait behind.
//! 2. A caller elsewhere meets two bounded buffers. What a write has put in one leaves with no further call, and
//!    nothing is read into the other until a read asks.
//! 3. The stream is dropped once its owner has gone and the bytes have left. Bytes that cannot are reported.

use super::progress::FLOOR;
use crate::compat::SendWrapper;
use crate::io_loop::{Handle, LoopError, LoopErrorKind, linger};
use crate::time::timeout;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::io::ReadBuf;

/// For the dump, as no line of the user's starts that task.
const PUMP_NAME: &str = "a stream in use on another thread";
const MOST_UNSENT: usize = 64 * 1024;
const READ_SIZE: usize = 16 * 1024;
/// How long the last bytes of a dropped stream wait for a peer that takes less than [`FLOOR`].
const LAST_BYTES_TIMEOUT: Duration = Duration::from_secs(120);

/// A stream's methods, from whichever traits it has.
pub(super) type ReadFn<T> = fn(Pin<&mut T>, &mut Context<'_>, &mut ReadBuf<'_>) -> Poll<io::Result<()>>;
pub(super) type WriteFn<T> = fn(Pin<&mut T>, &mut Context<'_>, Write<'_>) -> Poll<io::Result<usize>>;
/// How much the peer has yet to take, or zero if that is not known. A socket has no room until a third of its buffer is
/// free, so room says little about a slow peer.
pub(super) type UntakenFn<T> = fn(&T) -> u64;

#[derive(Clone, Copy)]
pub(super) enum Write<'a> {
    Bytes(&'a [u8]),
    Slices(&'a [IoSlice<'a>]),
    Flush,
    Shutdown,
}

/// The owner's end.
pub(super) struct Bridge<T>(Arc<Mutex<Crossing<T>>>);

struct Crossing<T> {
    /// `None` once the pump has gone.
    stream: Option<SendWrapper<T>>,
    untaken: UntakenFn<T>,
    pump: Option<Waker>,
    has_owner: bool,
    /// Set while a read waits for the pump.
    read: Option<(ReadFn<T>, Waker)>,
    /// Empty at the end of the stream.
    received: Option<io::Result<VecDeque<u8>>>,
    /// Set until the pump has sent `unsent` and flushed.
    write: Option<WriteFn<T>>,
    writer: Option<Waker>,
    unsent: VecDeque<u8>,
    /// Whether the pump has flushed since the last write at home.
    is_flushed: bool,
    is_shut_down: bool,
    /// Once a write has failed, so does every later one.
    failure: Option<(io::ErrorKind, String)>,
}

impl<T: 'static> Bridge<T> {
    pub(super) fn new(stream: SendWrapper<T>, untaken: UntakenFn<T>) -> Bridge<T> {
        let home = stream.home();
        let crossing = Arc::new(Mutex::new(Crossing {
            stream: Some(stream),
            untaken,
            pump: None,
            has_owner: true,
            read: None,
            received: None,
            write: None,
            writer: None,
            unsent: VecDeque::new(),
            is_flushed: false,
            is_shut_down: false,
            failure: None,
        }));
        let pump = Arc::new(Mutex::new(Some(Pump(crossing.clone()))));
        home.post_to_loops(|| {
            let pump = pump.clone();
            move || _ = lock(&pump).take().map(|pump| crate::task::spawn(pump.run()).set_name(PUMP_NAME))
        });
        Bridge(crossing)
    }
}

impl<T> Bridge<T> {
    pub(super) fn poll_read(
        &self,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
        read: ReadFn<T>,
    ) -> Poll<io::Result<()>> {
        let crossing = &mut *lock(&self.0);
        crossing.read = None;
        if let Some(received) = crossing.received.take() {
            let mut received = received?;
            let count = into.remaining().min(received.len());
            into.put_slice(&received.make_contiguous()[..count]);
            received.drain(..count);
            crossing.received = (!received.is_empty()).then_some(Ok(received));
            return Poll::Ready(Ok(()));
        }
        let stream = crossing.stream.as_mut().ok_or_else(loop_closed)?;
        if stream.is_at_home() {
            return read(stream.as_pin_mut(), cx, into);
        }
        crossing.read = Some((read, cx.waker().clone()));
        wake(&mut crossing.pump);
        Poll::Pending
    }

    pub(super) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        what: Write<'_>,
        write: WriteFn<T>,
    ) -> Poll<io::Result<usize>> {
        let crossing = &mut *lock(&self.0);
        if let Some((kind, text)) = &crossing.failure {
            return Poll::Ready(Err(io::Error::new(*kind, text.clone())));
        }
        let stream = crossing.stream.as_mut().ok_or_else(loop_closed)?;
        if stream.is_at_home() && crossing.write.is_none() {
            crossing.is_flushed = false;
            return write(stream.as_pin_mut(), cx, what);
        }
        let before = crossing.unsent.len();
        let mut add =
            |bytes: &[u8]| crossing.unsent.extend(&bytes[..bytes.len().min(MOST_UNSENT - crossing.unsent.len())]);
        let is_done = match what {
            Write::Bytes(_) | Write::Slices(_) if crossing.is_shut_down => {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            Write::Bytes(bytes) => {
                add(bytes);
                before < MOST_UNSENT
            }
            Write::Slices(slices) => {
                slices.iter().for_each(|slice| add(slice));
                before < MOST_UNSENT
            }
            Write::Shutdown if !crossing.is_shut_down => {
                crossing.is_shut_down = true;
                false
            }
            Write::Flush | Write::Shutdown if crossing.write.is_none() && crossing.is_flushed => {
                return Poll::Ready(Ok(0));
            }
            Write::Flush | Write::Shutdown => false,
        };
        crossing.write = Some(write);
        wake(&mut crossing.pump);
        if is_done {
            return Poll::Ready(Ok(crossing.unsent.len() - before));
        }
        crossing.writer = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl<T> Drop for Bridge<T> {
    fn drop(&mut self) {
        let mut crossing = lock(&self.0);
        (crossing.has_owner, crossing.read) = (false, None);
        wake(&mut crossing.pump);
    }
}

/// The stream's end.
struct Pump<T>(Arc<Mutex<Crossing<T>>>);

impl<T> Pump<T> {
    async fn run(self) {
        poll_fn(|cx| {
            let mut crossing = lock(&self.0);
            crossing.pump = Some(cx.waker().clone());
            crossing.receive(cx);
            _ = crossing.poll_send(cx);
            if crossing.has_owner { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        loop {
            let before = lock(&self.0).owed();
            let sent = timeout(LAST_BYTES_TIMEOUT, poll_fn(|cx| lock(&self.0).poll_send(cx))).await;
            let taken = before.saturating_sub(lock(&self.0).owed());
            if sent.is_ok() || (taken as f64) < FLOOR * LAST_BYTES_TIMEOUT.as_secs_f64() {
                return;
            }
        }
    }
}

impl<T> Drop for Pump<T> {
    fn drop(&mut self) {
        let mut crossing = lock(&self.0);
        if crossing.stream.as_ref().is_some_and(SendWrapper::is_at_home) {
            _ = crossing.poll_send(&mut Context::from_waker(Waker::noop()));
        }
        let (stream, lost) = (crossing.stream.take(), crossing.unsent.len());
        crossing.read.take().inspect(|(_, reader)| reader.wake_by_ref());
        wake(&mut crossing.writer);
        drop((crossing, stream));
        if let (1.., Some(handle)) = (lost, Handle::try_current()) {
            let what = format!("{lost} bytes that another thread wrote were not sent");
            linger::report_loss(&handle, LoopError::new(LoopErrorKind::Unsent, what, None), false);
        }
    }
}

// What the pump does.
impl<T> Crossing<T> {
    fn owed(&self) -> u64 {
        self.unsent.len() as u64 + self.stream.as_deref().map_or(0, self.untaken)
    }

    fn receive(&mut self, cx: &mut Context<'_>) {
        let (Some(stream), Some((read, reader))) = (&mut self.stream, &self.read) else { return };
        let mut room = [std::mem::MaybeUninit::uninit(); READ_SIZE];
        let mut into = ReadBuf::uninit(&mut room);
        if let Poll::Ready(result) = read(stream.as_pin_mut(), cx, &mut into) {
            reader.wake_by_ref();
            (self.received, self.read) = (Some(result.map(|()| into.filled().to_vec().into())), None);
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (Some(stream), Some(write)) = (&mut self.stream, self.write) else { return Poll::Ready(()) };
        let result = loop {
            let what = match self.unsent.as_slices().0 {
                [] if self.is_shut_down => Write::Shutdown,
                [] => Write::Flush,
                bytes => Write::Bytes(bytes),
            };
            match ready!(write(stream.as_pin_mut(), cx, what)) {
                Ok(0) if !self.unsent.is_empty() => break Err(io::ErrorKind::WriteZero.into()),
                Ok(count @ 1..) => drop(self.unsent.drain(..count)),
                result => break result,
            }
            wake(&mut self.writer);
        };
        self.failure = result.err().map(|error| (error.kind(), error.to_string()));
        (self.write, self.unsent, self.is_flushed) = (None, VecDeque::new(), true);
        wake(&mut self.writer);
        Poll::Ready(())
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

/// A panic in the stream leaves the buffers as they were.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn loop_closed() -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the connection's loop has closed")
}
