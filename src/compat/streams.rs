//! `Stream` on everything that gives a series.

use super::SendWrapper;
use crate::fs::{DirEntry, ReadDir};
use crate::future::AsCompleted;
use crate::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use crate::signal::unix::Signal;
use crate::sync::{Queue, mpsc};
use crate::time::Interval;
use futures_core::Stream;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

macro_rules! streams {
    ($([$($generics:tt)*] $type:ty => $item:ty, |$this:ident, $cx:ident| $poll:expr;)+) => {$(
        impl<$($generics)*> Stream for $type {
            type Item = $item;

            fn poll_next(self: Pin<&mut Self>, $cx: &mut Context<'_>) -> Poll<Option<$item>> {
                let $this = self.get_mut();
                $poll
            }
        }
    )+};
}

streams! {
    [] TcpListener => io::Result<TcpStream>, |listener, cx| TcpListener::poll_next(listener, cx).map(Some);
    [] UnixListener => io::Result<UnixStream>, |listener, cx| UnixListener::poll_next(listener, cx).map(Some);
    [] Interval => Instant, |interval, cx| interval.poll_tick(cx).map(Some);
    [] Signal => (), |signal, cx| signal.poll_recv(cx);
    [] ReadDir => io::Result<DirEntry>, |dir, cx| dir.poll_next_entry(cx).map(Result::transpose);
    [T] Queue<T> => T, |queue, cx| Queue::poll_next(queue, cx);
    [T] mpsc::Receiver<T> => T, |receiver, cx| receiver.poll_recv(cx);
    [T] mpsc::UnboundedReceiver<T> => T, |receiver, cx| receiver.poll_recv(cx);
    [F: IntoFuture] AsCompleted<F> => (usize, F::Output), |futures, cx| AsCompleted::poll_next(futures, cx);
    [S: Stream] SendWrapper<S> => S::Item, |wrapper, cx| wrapper.as_pin_mut().poll_next(cx);
}
