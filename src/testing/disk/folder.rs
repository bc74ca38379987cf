//! The hosts' folders: making and removing them, counting what they hold, and keeping a killed program out of one.

use crate::fallback::seam::{file_type, is_writable, link_to, stamp, unlock};
use std::fs::{self, DirBuilder};
use std::io;
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A temporary folder, with one for each host in it.
pub(in crate::testing) struct RunFolder(PathBuf);

impl RunFolder {
    pub(in crate::testing) fn create() -> io::Result<RunFolder> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // As the kernel gives the path of an open file.
        let parent = std::env::temp_dir().canonicalize()?;
        loop {
            // Of one length, in case a program sends or stores its path.
            let path = parent.join(format!("ringloop-{:07}-{:07}", std::process::id(), NEXT.fetch_add(1, Relaxed)));
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => return created.map(|()| RunFolder(path)),
            }
        }
    }

    pub(in crate::testing) fn add_host(&self, ip: IpAddr) -> io::Result<PathBuf> {
        let path = self.0.join(ip.to_string());
        fs::create_dir(&path).map(|()| path)
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// The total length of the files under `folder`. One with several names there counts once.
pub(super) fn used_by(folder: &Path) -> u64 {
    let (mut lengths, mut to_visit) = (std::collections::HashMap::new(), vec![folder.to_owned()]);
    while let Some(folder) = to_visit.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(metadata) if metadata.is_dir() => to_visit.push(entry.path()),
                Ok(metadata) if metadata.is_file() => _ = lengths.insert(metadata.ino(), metadata.len()),
                _ => {}
            }
        }
    }
    lengths.into_values().sum()
}

/// Calls `destructors`, and leaves `folder` as it was, but with no lock on its files except those that another host
/// has opened.
///
/// A destructor cannot wait, so it uses `std::fs`, which no hook sees. By path it finds an empty folder in this one's
/// place. What it writes to a file that it has open already is undone.
pub(in crate::testing) fn shield(
    folder: &Path,
    is_anothers: impl Fn(RawFd) -> bool,
    destructors: impl FnOnce(),
) -> io::Result<()> {
    let mut saved = Vec::new();
    for (fd, path) in open_under(folder)? {
        // Those that ringloop has opened have a stamp.
        let is_ringloops = stamp(fd).is_some();
        if !(is_ringloops && is_anothers(fd)) {
            unlock(fd);
        }
        if !is_ringloops && is_writable(fd) && path.is_file() {
            saved.push((fs::read(&path)?, path));
        }
    }
    let aside = folder.with_file_name("aside");
    if fs::rename(folder, &aside).is_err() {
        // The test has removed it.
        destructors();
        return Ok(());
    }
    let decoy = fs::create_dir(folder);
    destructors();
    decoy?;
    // A rename replaces a folder that is still empty.
    fs::rename(&aside, folder).or_else(|_| fs::remove_dir_all(folder).and_then(|()| fs::rename(&aside, folder)))?;
    saved
        .into_iter()
        .try_for_each(|(bytes, path)| if fs::read(&path)? == bytes { Ok(()) } else { fs::write(path, bytes) })
}

/// This process's descriptors for what is in `folder`, with their paths.
fn open_under(folder: &Path) -> io::Result<Vec<(RawFd, PathBuf)>> {
    let numbers = fs::read_dir("/proc/self/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let files = numbers.filter(|&fd| matches!(file_type(fd), libc::S_IFREG | libc::S_IFDIR));
    let open = files.filter_map(|fd| Some((fd, link_to(fd).read_link().ok()?)));
    Ok(open.filter(|(_, path)| path.starts_with(folder)).collect())
}
