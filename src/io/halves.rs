//! Making a stream's two halves from a descriptor, and taking the descriptor back from them.

use super::stream::route::StreamKind;
use super::stream::{Clients, Origin, Stream};
use super::{Reader, Writer};
use crate::sys::network::SocketFd;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

/// The two halves of a stream. One that the descriptor does not support is simply dropped.
pub(crate) fn open(kind: StreamKind, fd: impl Into<SocketFd>, origin: Origin) -> (Reader, Writer) {
    halves_of(Stream::new(kind, fd.into(), origin))
}

pub(super) fn halves_of(stream: Rc<Stream>) -> (Reader, Writer) {
    (Reader::new(stream.clone()), Writer { stream })
}

/// A connection that has left its loop, with what the loop had taken from the kernel for it.
pub(crate) struct Detached {
    kind: StreamKind,
    fd: OwnedFd,
    is_accepted: bool,
    unread: Vec<u8>,
    /// The error that broke the connection, and whether a read has returned it.
    failure: Option<(i32, bool)>,
}

/// Sends what is queued, and ends the receive.
pub(crate) async fn detach(mut reader: Reader, mut writer: Writer) -> io::Result<Detached> {
    writer.flush().await?;
    let (unread, stream) = (reader.stop_and_take_unread(), reader.stream.clone());
    drop(reader);
    writer.forget();
    let (kind, is_accepted, failure) = (stream.kind, stream.origin.client.is_some(), stream.failure());
    Ok(Detached { kind, fd: stream.into_fd()?, is_accepted, unread, failure })
}

impl Detached {
    /// The socket and the unread bytes. Fails with a reset that no read has returned, as the socket has forgotten it.
    pub(crate) fn into_parts(self) -> io::Result<(OwnedFd, Vec<u8>)> {
        match self.failure {
            Some((errno, false)) => Err(io::Error::from_raw_os_error(errno)),
            _ => Ok((self.fd, self.unread)),
        }
    }

    /// Makes it a stream again, whose reads go on where they left off.
    pub(crate) fn attach(self) -> (Reader, Writer) {
        let origin = Origin { client: self.is_accepted.then(|| Clients::default().admit()), ..Origin::default() };
        let (mut reader, writer) = open(self.kind, self.fd, origin);
        reader.unread(self.unread);
        self.failure.into_iter().for_each(|(errno, _)| reader.stream.note_failure(errno));
        (reader, writer)
    }
}
