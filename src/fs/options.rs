//! How a file is opened.

use super::File;
use super::descriptor::{Descriptor, is_local_file};
use super::run::{Answer, IfUnseen, Pending, c_path, uninterrupted};
use crate::io::retry_while;
use crate::io_loop::{Handle, LoopBinding};
use crate::ring::OpKind;
use crate::ring::ops::Open;
use crate::sys::file::{cached_lookup, cached_stat, set_flags};
use libc::c_int;
use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

/// How to open a file, as with [`std::fs::OpenOptions`]. Every option starts off.
///
/// ```
/// # async fn example() -> std::io::Result<()> {
/// let log = ringloop::fs::OpenOptions::new().append(true).create(true).mode(0o600).open("audit.log").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    append: bool,
    truncate: bool,
    create: bool,
    create_new: bool,
    direct: bool,
    mode: u32,
    custom_flags: c_int,
}

macro_rules! setters {
    ($($(#[$doc:meta])+ $name:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $name(&mut self, $name: $type) -> &mut OpenOptions {
            self.$name = $name;
            self
        }
    )+};
}

impl OpenOptions {
    /// Options with nothing set.
    pub fn new() -> OpenOptions {
        let [read, write, append, truncate, create, create_new, direct] = [false; 7];
        OpenOptions { read, write, append, truncate, create, create_new, direct, mode: 0o666, custom_flags: 0 }
    }

    setters! {
        /// Allows reading.
        read: bool;
        /// Allows writing.
        write: bool;
        /// Allows writing, and makes every write go to the end.
        append: bool;
        /// Empties the file. Needs `write`.
        truncate: bool;
        /// Creates the file if it is missing. Needs `write` or `append`.
        create: bool;
        /// Creates the file, and fails with `AlreadyExists` if anything has its name. Needs `write` or `append`.
        create_new: bool;
        /// Bypasses the page cache (`O_DIRECT`). Lengths and offsets must then be multiples of the device's block size,
        /// except for reads at the position, [`read_buf_at`](File::read_buf_at), [`send_to`](File::send_to) and a
        /// [`BufWriter`](super::BufWriter). An [`AlignedBuf`](super::AlignedBuf) passed by value is used as it is; a
        /// slice is copied.
        direct: bool;
        /// The permissions of a new file, before the umask; `0o666` by default.
        mode: u32;
        /// More flags for `open(2)`. The access mode among them is ignored.
        custom_flags: i32;
    }

    fn flags(&self) -> io::Result<c_int> {
        let (writes, invalid) =
            (self.write || self.append, |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why)));
        if !writes && (self.truncate || self.create || self.create_new) {
            return invalid("creating or truncating a file requires write or append access");
        }
        if self.append && self.truncate && !self.create_new {
            return invalid("a file cannot be both truncated and appended to");
        }
        let access = match (self.read, writes) {
            (true, false) => libc::O_RDONLY,
            (false, true) => libc::O_WRONLY,
            (true, true) => libc::O_RDWR,
            (false, false) => return invalid("must specify at least one of read, write, or append access"),
        };
        let chosen = [
            (self.append, libc::O_APPEND),
            (self.truncate, libc::O_TRUNC),
            (self.create, libc::O_CREAT),
            (self.create_new, libc::O_CREAT | libc::O_EXCL),
            (self.direct, libc::O_DIRECT),
        ];
        let flags = chosen.into_iter().filter(|&(is_set, _)| is_set).fold(access, |flags, (_, flag)| flags | flag);
        Ok(flags | (self.custom_flags & !libc::O_ACCMODE))
    }

    /// Opens the file at `path`, close-on-exec.
    ///
    /// A FIFO opens for reading at once, and the first read waits for a writer. For writing, this waits for a reader.
    ///
    /// # Cancel safety
    ///
    /// A dropped call may have created or emptied the file. It leaves no descriptor open.
    pub async fn open(&self, path: impl AsRef<Path>) -> io::Result<File> {
        let (binding, flags, c_path) = (LoopBinding::default(), self.flags()?, c_path(&path)?);
        let open = async || uninterrupted(|handle| start_open(handle, &c_path, flags, self.mode), &binding).await;
        // What std's open would wait for gives no notice: a FIFO's reader, or the end of another process's lease.
        let file = match open().await {
            Err(error) if flags & libc::O_NONBLOCK != 0 => Err(error),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Box::pin(retry_while(libc::EAGAIN, open)).await,
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
                let is_fifo = Box::pin(super::stat(&path)).await.is_ok_and(|stat| stat.is_fifo());
                if is_fifo { Box::pin(retry_while(libc::ENXIO, open)).await } else { Err(error) }
            }
            result => result,
        }?;
        Ok(File::new(file, binding, Some(flags)))
    }
}

/// Whether the kernel's caches show that `path` leads to a local file or directory, or to nothing.
fn is_known_local(path: &CStr) -> bool {
    match cached_lookup(path) {
        Ok(found) => cached_stat(found.as_fd()).is_ok_and(|stat| is_local_file(found.as_fd(), &stat)),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

fn start_open(handle: &Handle, path: &CStr, flags: c_int, mode: u32) -> Pending<Descriptor> {
    // The kernel gives an open that creates or truncates to a worker in any case.
    let is_known_local = flags & (libc::O_CREAT | libc::O_TRUNC) == 0
        && handle.ring().allows_direct(OpKind::Open)
        && is_known_local(path);
    // Without this flag, the open of a FIFO would hold a worker until the other end came.
    let added = if is_known_local || flags & libc::O_PATH != 0 { 0 } else { libc::O_NONBLOCK & !flags };
    let open = Open { path: path.into(), flags: flags | added, mode, is_known_local };
    let start = |answer: Rc<Answer<Descriptor>>| {
        Some(handle.ring().submit(open, move |opened| {
            let restore_flags =
                |file: Descriptor| if added == 0 { Ok(file) } else { set_flags(file.as_fd(), flags).map(|()| file) };
            answer.give(opened.map(Descriptor::new).and_then(restore_flags), ());
        }))
    };
    Pending::start(handle, "a file to open", IfUnseen::Ignore, start)
}

impl Default for OpenOptions {
    fn default() -> OpenOptions {
        OpenOptions::new()
    }
}
