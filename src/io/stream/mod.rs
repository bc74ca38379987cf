//! The engine behind every byte stream: a descriptor, its receiving side (`recv.rs`) and its sending side (`send.rs`).
//!
//! A [`Reader`](super::Reader), a [`Writer`](super::Writer) and the operations in flight share one [`Stream`]. The
//! descriptor closes when the last of them lets go, so it is never closed under an operation.

mod passed_fds;
mod recv;
pub(super) mod route;
mod send;
mod send_queue;

pub(crate) use passed_fds::fds_lost;
pub(crate) use recv::More;
#[cfg(feature = "hyper")]
pub(crate) use send::first_bytes;

use crate::buf::Buf;
use crate::io_loop::{Handle, LoopBinding, Resolver, Watch, WatchOwner, linger};
use crate::ring::{OpKind, Transfers};
use crate::sys::fd;
use crate::sys::message::Passed;
use crate::sys::network::{self, SocketFd};
use libc::c_short;
use passed_fds::HeldFds;
use route::{Inherited, Load, StreamKind};
use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;

thread_local! {
    /// The stream whose write ended last, unless a stream has been read since. It is only compared.
    static LAST_WRITTEN: Cell<*const Stream> = const { Cell::new(std::ptr::null()) };
}

pub(super) struct Stream {
    fd: Fd,
    pub(super) kind: StreamKind,
    pub(super) origin: Origin,
    inbound: recv::Inbound,
    outbound: send::Outbound,
    extras: OnceCell<Box<Extras>>,
}

enum Fd {
    Owned(SocketFd),
    Standard(BorrowedFd<'static>),
    /// In the stream's [`FileLink`].
    OfFile,
}

/// Where a stream comes from.
#[derive(Default)]
pub(crate) struct Origin {
    pub(crate) binding: LoopBinding,
    /// Set if a listener accepted it.
    pub(crate) client: Option<Admission>,
}

/// The connections that one listener has accepted. What becomes of their bytes never fails the loop's close, since a
/// client must not decide how a server exits.
#[derive(Default)]
pub(crate) struct Clients(Rc<ClientsState>);

#[derive(Default)]
struct ClientsState {
    are_cut_off: Cell<bool>,
    count: Option<Rc<dyn OpenCount>>,
}

/// Keeps track of how many of a listener's streams exist.
pub(crate) trait OpenCount {
    fn on_opened(&self);
    fn on_closed(&self);
}

impl Clients {
    pub(crate) fn counted_by(count: Rc<dyn OpenCount>) -> Clients {
        Clients(Rc::new(ClientsState { are_cut_off: false.into(), count: Some(count) }))
    }

    pub(crate) fn admit(&self) -> Admission {
        self.0.count.iter().for_each(|count| count.on_opened());
        Admission(self.0.clone())
    }

    /// From now on, what the peers so far take earns them no more time once their streams have been dropped.
    pub(crate) fn cut_off(&mut self) {
        self.0.are_cut_off.set(true);
        self.0 = Rc::new(ClientsState { are_cut_off: false.into(), count: self.0.count.clone() });
    }
}

/// Makes a stream one of some [`Clients`], for as long as it has its descriptor.
pub(crate) struct Admission(Rc<ClientsState>);

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.count.iter().for_each(|count| count.on_closed());
    }
}

/// State that only the streams which use it pay for.
#[derive(Default)]
struct Extras {
    limits: Cell<Limits>,
    fds: HeldFds,
    /// Its place among the loop's senders that wait for room.
    place: linger::Place,
    file: OnceCell<Box<FileLink>>,
}

/// What a stream has that serves a `File`. That makes one call at a time, and does its own telling of failures.
struct FileLink {
    /// Keeps the descriptor open.
    file: Rc<dyn AsFd>,
    /// How much the next read takes. A device gives whole records only, and a pipe can take nothing back.
    read_len: Cell<usize>,
    /// Hears when the queue has ended.
    on_sent: Cell<Option<Resolver<Sent>>>,
}

/// How many bytes of a write were left unsent, and why.
pub(crate) type Sent = Result<(), (usize, io::Error)>;

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) line: usize,
    pub(super) high_water: usize,
    pub(super) queue: usize,
}

impl Default for Limits {
    #[inline]
    fn default() -> Limits {
        Limits { line: 128 * 1024, high_water: 64 * 1024, queue: 8 << 20 }
    }
}

impl Stream {
    /// A socket may be blocking. A pipe must not be.
    pub(super) fn new(kind: StreamKind, fd: SocketFd, origin: Origin) -> Rc<Stream> {
        Stream::on(kind, Fd::Owned(fd), origin)
    }

    /// Standard input, output or error.
    pub(super) fn standard(number: u8) -> Rc<Stream> {
        let fd = fd::standard(number);
        let inherited = match fd::file_type(fd) {
            Ok(libc::S_IFREG | libc::S_IFBLK) => Inherited::File,
            Ok(libc::S_IFSOCK) => Inherited::Socket,
            Ok(libc::S_IFIFO) => Inherited::Pipe,
            _ => Inherited::Device,
        };
        Stream::on(StreamKind::Standard(inherited), Fd::Standard(fd), Origin::default())
    }

    /// A pipe, socket or device that `file` is open on.
    pub(super) fn of_file(file: Rc<dyn AsFd>, inherited: Inherited, binding: LoopBinding) -> Rc<Stream> {
        let stream = Stream::on(StreamKind::OfFile(inherited), Fd::OfFile, Origin { binding, client: None });
        stream.extras().file.get_or_init(|| Box::new(FileLink { file, read_len: 0.into(), on_sent: None.into() }));
        stream
    }

    fn file_link(&self) -> Option<&FileLink> {
        self.extras.get()?.file.get().map(Box::as_ref)
    }

    fn on(kind: StreamKind, fd: Fd, origin: Origin) -> Rc<Stream> {
        let (inbound, outbound) = (recv::Inbound::new(), send::Outbound::new());
        Rc::new(Stream { fd, kind, origin, inbound, outbound, extras: OnceCell::new() })
    }

    #[inline]
    pub(super) fn binding(&self) -> &LoopBinding {
        &self.origin.binding
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    #[inline]
    pub(super) fn limits(&self) -> Limits {
        self.extras.get().map_or_else(Limits::default, |extras| extras.limits.get())
    }

    pub(super) fn set_limits(&self, limits: Limits) {
        self.extras().limits.set(limits);
    }

    pub(super) fn fds(&self) -> &HeldFds {
        &self.extras().fds
    }

    /// The descriptor of a standard stream, which never closes.
    fn standard_fd(&self) -> BorrowedFd<'static> {
        let Fd::Standard(fd) = self.fd else { unreachable!("only standard streams take this route") };
        fd
    }

    /// For whoever takes the descriptor away, once both halves have gone.
    pub(super) fn into_fd(self: Rc<Self>) -> io::Result<OwnedFd> {
        network::check_is_real(self.as_fd())?;
        match Rc::try_unwrap(self) {
            Ok(Stream { fd: Fd::Owned(fd), .. }) => Ok(fd.into_fd()),
            Ok(stream) => stream.as_fd().try_clone_to_owned(),
            // A cancelled poll or this turn's list of senders has yet to let go. Neither touches the socket again.
            Err(stream) => stream.as_fd().try_clone_to_owned(),
        }
    }

    /// What the choice of a route needs to know of the loop.
    #[inline]
    fn load(&self) -> Load {
        let (handle, ring) = (self.handle(), self.handle().ring());
        Load {
            jobs: handle.meter().jobs_in_turn(),
            buffer_size: ring.buffer_size(),
            needs_ring: !ring.allows_direct(OpKind::Send) || !ring.allows_direct(OpKind::Recv),
            // A seed has to give the same history on every machine.
        }
    }
}

impl AsFd for Stream {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.fd {
            Fd::Owned(fd) => fd.as_fd(),
            Fd::Standard(fd) => *fd,
            Fd::OfFile => self.file_link().expect("it is made with one").file.as_fd(),
        }
    }
}

/// Where the ring's completions arrive.
impl Transfers for Stream {
    fn received(&self, result: io::Result<Buf>, last: bool) {
        self.on_received(result, last);
    }

    fn received_fds(&self, passed: Passed, in_batch: bool) {
        self.on_received_fds(passed, in_batch);
    }

    fn sent(self: Rc<Self>, buf: Buf, result: io::Result<usize>) {
        self.on_sent(buf, result);
        self.resolve_doubtful_end();
    }
}

impl WatchOwner for Stream {
    #[inline]
    fn handle(&self) -> &Handle {
        self.binding().get().expect("a stream with an operation has a loop")
    }

    fn raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }

    fn watch(&self, interest: c_short) -> &Watch {
        if interest == libc::POLLIN { &self.inbound.watch } else { &self.outbound.watch }
    }

    fn on_ready(self: Rc<Self>, interest: c_short) {
        if interest == libc::POLLIN { self.on_readable() } else { self.on_writable() }
    }
}

/// An OS error's number, which is all that a stream needs to keep of it.
fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}
