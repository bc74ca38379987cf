//! How a file is opened.

use super::File;
use super::run::{c_path, on_ring};
use crate::io::retry_while;
use crate::io_loop::LoopBinding;
use crate::ring::ops::Open;
use libc::c_int;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

/// How to open a file, as with [`std::fs::OpenOptions`]. Every option starts off.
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
        /// Bypasses the page cache (`O_DIRECT`). Lengths and offsets must then be multiples of the device's block size.
        /// An [`AlignedBuf`](super::AlignedBuf) passed by value is used as it is; a slice is copied.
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
        let open =
            async || on_ring(&binding, "a file to open", Open { path: c_path.clone(), flags, mode: self.mode }).await;
        let fd = match open().await {
            // The ring's open does not wait for a FIFO's reader, as std's does.
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) && flags & libc::O_NONBLOCK == 0 => {
                let is_fifo = super::metadata(&path).await.is_ok_and(|metadata| metadata.file_type().is_fifo());
                if is_fifo { retry_while(libc::ENXIO, open).await } else { Err(error) }
            }
            result => result,
        }?;
        Ok(File::new(fd.into(), binding))
    }
}

impl Default for OpenOptions {
    fn default() -> OpenOptions {
        OpenOptions::new()
    }
}
