//! A FUSE file system of one file, whose server is a thread of the test. It needs root, and an isolated test.

use std::ffi::CString;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};

pub const GETATTR: u32 = 3;
pub const OPEN: u32 = 14;
pub const READ: u32 = 15;
pub const WRITE: u32 = 16;
pub const FSYNC: u32 = 20;
pub const FLUSH: u32 = 25;
pub const SETLK: u32 = 32;
const SETLKW: u32 = 33;
const STATX: u32 = 52;

#[derive(Default)]
pub struct State {
    pub contents: Vec<u8>,
    /// Requests of this kind get no answer until it is changed.
    pub stalls: Option<u32>,
    pub is_stalled: bool,
    /// The next request of this kind fails with EIO.
    pub fails: Option<u32>,
    pub cannot_seek: bool,
    /// If set, reads at other offsets than its multiples fail with EINVAL.
    pub sector: Option<usize>,
    /// The type of the last lock that was asked for, such as `F_UNLCK`. Every one is granted.
    pub lock: Option<i32>,
}

pub struct Fuse {
    pub path: PathBuf,
    state: Arc<(Mutex<State>, Condvar)>,
    folder: tempfile::TempDir,
}

impl Fuse {
    /// Mounts it where only this thread, and those that it starts, can see it.
    pub fn mount(contents: &[u8]) -> Option<Fuse> {
        let (folder, none) = (tempfile::tempdir().unwrap(), std::ptr::null());
        let target = CString::new(folder.path().to_str().unwrap()).unwrap();
        let device = std::fs::File::options().read(true).write(true).open("/dev/fuse").ok().filter(|device| {
            let options =
                CString::new(format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd())).unwrap();
            // SAFETY: every pointer is null or to a string with a NUL at its end.
            unsafe {
                libc::unshare(libc::CLONE_NEWNS) == 0
                    && libc::mount(none, c"/".as_ptr(), none, libc::MS_REC | libc::MS_PRIVATE, none.cast()) == 0
                    && libc::mount(c"test".as_ptr(), target.as_ptr(), c"fuse".as_ptr(), 0, options.as_ptr().cast()) == 0
            }
        })?;
        let state = Arc::new((Mutex::new(State { contents: contents.into(), ..State::default() }), Condvar::new()));
        let served = state.clone();
        std::thread::spawn(move || serve(device, &served));
        let path = folder.path().join("file");
        // Leaves the name, and all that the server says of itself, in the kernel's cache.
        std::fs::metadata(&path).unwrap();
        Some(Fuse { path, state, folder })
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let output = act(&mut self.state.0.lock().unwrap());
        self.state.1.notify_all();
        output
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        self.with(|state| state.stalls = None);
        let target = CString::new(self.folder.path().to_str().unwrap()).unwrap();
        // SAFETY: the pointer is to a string with a NUL at its end.
        unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH) };
    }
}

/// `count` 32-bit words, which are zero but for those in `set`.
fn words(count: usize, set: &[(usize, u32)]) -> Vec<u8> {
    let value = |index| set.iter().find(|(at, _)| *at == index).map_or(0, |(_, value)| *value);
    (0..count).flat_map(|index| value(index).to_le_bytes()).collect()
}

fn serve(mut device: std::fs::File, (state, changed): &(Mutex<State>, Condvar)) {
    let mut request = vec![0; 1 << 18];
    while device.read(&mut request).is_ok() {
        let word = |at: usize| u32::from_le_bytes(request[at..at + 4].try_into().unwrap());
        let (kind, node, offset, len) = (word(4), word(16), word(48) as usize, word(56) as usize);
        let kind = if kind == SETLKW { SETLK } else { kind };
        let stalls = |state: &mut State| {
            state.is_stalled = state.stalls == Some(if kind == STATX { GETATTR } else { kind });
            state.is_stalled
        };
        let mut state = changed.wait_while(state.lock().unwrap(), stalls).unwrap();
        let (size, mode) = (state.contents.len() as u32, |node| if node == 1 { 0o40755 } else { 0o100644 });
        let attributes = |node| words(22, &[(0, node), (2, size), (15, mode(node)), (16, 1)]);
        let (error, body) = match kind {
            _ if state.fails.take_if(|fails| *fails == kind).is_some() => (libc::EIO, Vec::new()),
            // The greeting: version 7.31, that it keeps `flock` locks itself, and the largest write.
            26 => (0, words(16, &[(0, 7), (1, 31), (3, 1 << 10), (5, 1 << 16)])),
            // A lookup: any name is node 2, for an hour.
            1 => (0, [words(10, &[(0, 2), (4, 3600)]), attributes(2)].concat()),
            GETATTR => (0, [words(4, &[]), attributes(node)].concat()),
            // It claims every attribute, as a server that passes on a local file's would.
            STATX => {
                let stat = words(64, &[(0, 0xfff), (4, 1), (7, mode(node)), (8, node), (10, size), (14, 0x3874)]);
                (0, [words(8, &[]), stat].concat())
            }
            // Not cached, and perhaps not seekable.
            OPEN => (0, words(4, &[(2, if state.cannot_seek { 1 | 4 } else { 1 })])),
            READ if state.sector.is_some_and(|sector| offset % sector != 0) => (libc::EINVAL, Vec::new()),
            SETLK => {
                state.lock = Some(word(72) as i32);
                (0, Vec::new())
            }
            READ => (0, state.contents.iter().copied().skip(offset).take(len).collect()),
            WRITE => {
                state.contents.resize((size as usize).max(offset + len), 0);
                state.contents[offset..][..len].copy_from_slice(&request[80..][..len]);
                (0, words(2, &[(0, len as u32)]))
            }
            // The last is a release.
            FLUSH | FSYNC | 18 => (0, Vec::new()),
            // These take no answer.
            2 | 36 | 42 => continue,
            _ => (libc::ENOSYS, Vec::new()),
        };
        let head = words(2, &[(0, 16 + body.len() as u32), (1, -error as u32)]);
        _ = device.write(&[&head, &request[8..16], &body].concat());
    }
}

/// Runs `test` in a process of its own, or says that it was skipped.
pub fn with_fuse(contents: &[u8], test: impl AsyncFnOnce(&Fuse)) {
    if !rustix::process::geteuid().is_root() || std::fs::File::open("/dev/fuse").is_err() {
        return crate::skipped("it needs root and /dev/fuse");
    }
    crate::support::isolated(|| match Fuse::mount(contents) {
        Some(fuse) => crate::support::run(test(&fuse)),
        None => crate::skipped("mounting is not allowed"),
    });
}
