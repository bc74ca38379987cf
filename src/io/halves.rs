//! Making a stream's two halves from a descriptor, and taking the descriptor back from them.

use super::channel::Channel;
use super::{Descriptor, Reader, Writer};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

/// The two halves of a stream. One that the descriptor does not support is simply dropped.
pub(crate) fn open(descriptor: Descriptor) -> (Reader, Writer) {
    let channel = Channel::new(descriptor);
    (Reader::new(channel.clone()), Writer::new(channel))
}

/// A connection that has left its loop, with what the loop had taken from the kernel for it.
pub(crate) struct Detached {
    fd: OwnedFd,
    unread: Vec<u8>,
    /// The error that broke the connection, and whether a read has returned it.
    failure: Option<(i32, bool)>,
}

/// Sends what is queued, and ends the receive.
pub(crate) async fn detach(mut reader: Reader, mut writer: Writer) -> io::Result<Detached> {
    poll_fn(|cx| writer.poll_flush(cx)).await?;
    let unread = reader.stop_and_take_unread();
    let channel = reader.channel().clone();
    let failure = channel.inbound.failure();
    drop((reader, writer));
    let fd = match Rc::try_unwrap(channel) {
        Ok(channel) => channel.descriptor.into_owned()?,
        // A cancelled poll or this turn's list of senders has yet to let go. Neither touches the socket again.
        Err(shared) => shared.as_fd().try_clone_to_owned()?,
    };
    Ok(Detached { fd, unread, failure })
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
    pub(crate) fn attach(self, describe: impl FnOnce(OwnedFd) -> Descriptor) -> (Reader, Writer) {
        let (mut reader, writer) = open(describe(self.fd));
        reader.unread(self.unread);
        self.failure.into_iter().for_each(|(errno, _)| reader.channel().inbound.note_failure(errno));
        (reader, writer)
    }
}
