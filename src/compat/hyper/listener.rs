//! The listeners that can be served.

use crate::io::{Reader, Writer};
use crate::net::{TcpListener, UnixListener};
use std::io;

/// A listener that [`serve`](super::serve) takes: TCP or Unix. It is sealed.
pub trait Listener: Accept {}

impl<L: Accept> Listener for L {}

/// Seals [`Listener`]: it is public only in name, as this module is private.
pub trait Accept: 'static {
    #[doc(hidden)]
    fn prepare(&self) -> io::Result<()> {
        Ok(())
    }

    #[doc(hidden)]
    fn accept_halves(&self) -> impl Future<Output = io::Result<(Reader, Writer)>>;
}

impl Accept for TcpListener {
    fn prepare(&self) -> io::Result<()> {
        self.set_nodelay(true)
    }

    async fn accept_halves(&self) -> io::Result<(Reader, Writer)> {
        Ok(self.accept().await?.0.into_split())
    }
}

impl Accept for UnixListener {
    async fn accept_halves(&self) -> io::Result<(Reader, Writer)> {
        Ok(self.accept().await?.0.into_split())
    }
}
