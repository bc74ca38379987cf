//! What a call does to the file system, and how a simulation runs the calls that the ring has no operation for.

use std::os::fd::RawFd;
use std::path::PathBuf;

/// What a call acts on, and how. A simulation aims faults by it, and learns what a power cut may undo.
#[derive(Clone, Debug)]
#[allow(dead_code)]
pub(crate) enum Effect {
    /// Lists a directory, or reads or changes metadata that a power cut leaves alone.
    Inspect(PathBuf),
    /// As `Inspect`, for an open file.
    InspectFile(RawFd),
    Read(RawFd),
    Open {
        path: PathBuf,
        flags: libc::c_int,
    },
    /// Without an offset, it writes at the file's position.
    Write {
        fd: RawFd,
        offset: Option<u64>,
        len: u64,
    },
    SetLen {
        fd: RawFd,
        len: u64,
    },
    Sync(RawFd),
    /// Makes something other than a regular file, and perhaps its missing parents.
    Create(PathBuf),
    Link {
        from: PathBuf,
        to: PathBuf,
    },
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    /// Removes a name, and perhaps all that is under it.
    Remove(PathBuf),
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Close,
}

#[cfg(feature = "testing")]
#[allow(unused_imports)]
pub(crate) use simulated::Job;

#[cfg(feature = "testing")]
#[allow(dead_code)]
mod simulated {
    use super::Effect;
    use crate::ring::{OpKind, Operation};
    use io_uring::{opcode, squeue};
    use std::io;

    /// A blocking call that a simulation makes on the loop's thread, in its turn among the operations.
    pub(crate) struct Job<T>(Box<dyn FnOnce() -> io::Result<T>>);

    impl<T> Job<T> {
        pub(crate) fn new(_: Effect, call: impl FnOnce() -> io::Result<T> + 'static) -> Job<T> {
            Job(Box::new(call))
        }
    }

    // SAFETY: the entry names nothing.
    unsafe impl<T: 'static> Operation for Job<T> {
        type Output = io::Result<T>;
        const KIND: OpKind = OpKind::Other;

        fn entry(&mut self) -> squeue::Entry {
            opcode::Nop::new().build()
        }

        fn failure(result: Self::Output) -> Option<io::Error> {
            result.err()
        }

        unsafe fn complete(self, _: io::Result<usize>, _: u32) -> Self::Output {
            self.0()
        }
    }
}

impl crate::ring::Ring {
    /// Whether a simulation carries out this ring's operations. Files must then be used through it alone.
    #[allow(dead_code)]
    pub(crate) fn is_simulated(&self) -> bool {
        false
    }
}
