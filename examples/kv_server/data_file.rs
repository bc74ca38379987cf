//! The data file on disk: opening and repairing it, appending to it, and replacing it with a draft.
//!
//! At every moment, the file that the path names has all that was acknowledged. A draft takes the name only once it is
//! synced, and nothing more is acknowledged until the folder is synced too.

use super::format::{self, Marker};
use super::store::Store;
use super::warn;
use ringloop::fs::{self, File, TryLockError};
use rustix::fs::{Advice, fadvise};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

/// A draft is written in batches of about this size.
pub const DRAFT_BATCH: usize = 1 << 20;

pub struct DataFile {
    file: File,
    /// With no symbolic link, which a rename would replace.
    path: PathBuf,
    /// `None` while the file is of version 1.
    marker: Option<Marker>,
    /// Where the next batch goes.
    end: u64,
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Opens or creates the file and locks it. Also returns its path with no symbolic link.
async fn open_locked(path: &Path) -> io::Result<(File, PathBuf)> {
    loop {
        let file = File::options().read(true).write(true).create(true).open(path).await?;
        file.try_lock().await.map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another server is using it"),
            TryLockError::Error(error) => error,
        })?;
        let (path, stat) = (fs::canonicalize(path).await?, file.stat().await?);
        if !stat.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Otherwise the last server gave the name to a draft while we waited for its lock.
        if stat.ino() == fs::stat(&path).await?.ino() {
            return Ok((file, path));
        }
    }
}

/// Makes a file that only we can read, in place of any old one.
async fn create_private(path: &Path) -> io::Result<File> {
    _ = fs::remove_file(path).await;
    File::options().write(true).create_new(true).mode(0o600).open(path).await
}

impl DataFile {
    /// Opens or creates the file, fills `stores` from it, and upgrades it. An existing one needs no free space.
    pub async fn open(path: &Path, stores: &mut [Store]) -> io::Result<DataFile> {
        let (file, path) = open_locked(path).await?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).await?;
        let layout = format::read(&bytes, stores)?;
        let mut data = DataFile { file, path, marker: layout.marker, end: layout.end as u64 };
        _ = fs::remove_file(beside(&data.path, ".draft")).await;
        if layout.tail < bytes.len() {
            data.keep_torn(&bytes[layout.tail..]).await;
            // Some full disks refuse even this. The next batch then goes over the tail.
            _ = data.file.set_len(layout.tail as u64).await;
        }
        // A new file is an empty one of version 1, so it too gets its header in one step.
        if data.marker.is_none() {
            let draft = data.draft_of(stores).await;
            if data.replace_with(draft, &[]).await? {
                return Ok(data);
            }
        }
        // The last batch or the file's name may be in memory only, and clients are about to see it.
        data.write_again(&bytes[layout.unsure..layout.end], layout.unsure as u64).await?;
        data.sync().await?;
        data.sync_folder().await.map(|()| data)
    }

    /// Makes the next sync cover `bytes`, which were read from `offset`. If an earlier sync of them failed, the page
    /// cache shows them although the disk lacks them, and the kernel will not write them unless they are changed.
    async fn write_again(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let Err(refusal) = self.file.write_all_at(bytes, offset).await else { return Ok(()) };
        // Some full disks refuse even this. It does no harm if the disk has them, which shows once the cache has not.
        self.file.sync_data().await?;
        fadvise(&self.file, 0, None, Advice::DontNeed)?;
        if *self.file.read_buf_at(bytes.len(), offset).await? == *bytes { Ok(()) } else { Err(refusal) }
    }

    async fn keep_torn(&self, tail: &[u8]) {
        let path = beside(&self.path, ".torn");
        match async { create_private(&path).await?.write_all(tail).await }.await {
            Ok(()) => warn(format_args!("moved an unfinished write of {} bytes to {path:?}", tail.len())),
            Err(error) => warn(format_args!("dropped an unfinished write of {} bytes: {path:?}: {error}", tail.len())),
        }
    }

    async fn write_header(&mut self) -> io::Result<()> {
        let header = self.marker.insert(Marker::random()).file_header();
        self.write(header).await
    }

    async fn write(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let (written, bytes) = self.file.write_all_owned_at(bytes, self.end).await;
        written.map(|()| self.end += bytes.len() as u64)
    }

    async fn sync_folder(&self) -> io::Result<()> {
        fs::sync_dir(self.path.with_file_name(".")).await
    }

    pub fn size(&self) -> u64 {
        self.end
    }

    /// Writes one batch. Except in a draft, [`sync`](Self::sync) must follow before the next.
    pub async fn append(&mut self, records: &[u8]) -> io::Result<()> {
        match self.marker {
            _ if records.is_empty() => Ok(()),
            Some(marker) => self.write(marker.batch(self.end, records)).await,
            // The upgrade has not succeeded yet, and version 1 is these same records with nothing around them.
            None => {
                // Nothing would tell the rest of a torn tail from a record.
                self.file.set_len(self.end).await?;
                self.write(records.to_vec()).await
            }
        }
    }

    /// Waits until the disk has every batch, and then seals the last.
    pub async fn sync(&self) -> io::Result<()> {
        self.file.sync_data().await?;
        if let Some(marker) = self.marker {
            // Without the seal, nothing is lost but the means to tell damage to the last batch from a torn write.
            _ = self.file.write_all_owned_at(marker.batch(self.end, &[]), self.end).await;
        }
        Ok(())
    }

    /// Cuts off what a failed write or sync left after `size`, so that a refused write does not come back.
    pub async fn cut_back(&mut self, size: u64) {
        self.end = size;
        _ = self.file.set_len(size).await;
    }

    /// An empty file beside this one, with its owner and permissions.
    pub async fn draft(&self) -> io::Result<DataFile> {
        let (path, metadata) = (beside(&self.path, ".draft"), self.file.metadata().await?);
        let mut draft = DataFile { file: create_private(&path).await?, path, marker: None, end: 0 };
        draft.file.try_lock().await?;
        // Only root may give a file away, and for anyone else it is right as it is.
        _ = fchown(&draft.file, Some(metadata.uid()), Some(metadata.gid()));
        draft.file.set_permissions(metadata.permissions()).await?;
        draft.write_header().await?;
        Ok(draft)
    }

    async fn draft_of(&self, stores: &[Store]) -> io::Result<DataFile> {
        let (mut draft, mut records) = (self.draft().await?, Vec::new());
        for store in stores {
            let mut cursor = usize::MAX;
            while store.scan(&mut cursor, &mut records) {
                if records.len() >= DRAFT_BATCH {
                    draft.append(&std::mem::take(&mut records)).await?;
                }
            }
        }
        draft.append(&records).await.map(|()| draft)
    }

    /// Ends `draft` with `records`, and makes it the data file. If that cannot be done, it says why and returns false,
    /// and this file stays in use. After an error, neither is safe to use.
    pub async fn replace_with(&mut self, draft: io::Result<DataFile>, records: &[u8]) -> io::Result<bool> {
        let renamed = async {
            let mut draft = draft?;
            draft.append(records).await?;
            draft.sync().await?;
            // For the seal, the owner and the permissions.
            draft.file.sync_all().await?;
            fs::rename(&draft.path, &self.path).await.map(|()| draft)
        };
        match renamed.await {
            Ok(draft) => (self.file, self.marker, self.end) = (draft.file, draft.marker, draft.end),
            Err(error) => {
                _ = fs::remove_file(beside(&self.path, ".draft")).await;
                let job = if self.marker.is_some() { "compact" } else { "upgrade" };
                warn(format_args!("cannot {job} {:?} for now, so it stays as it is: {error}", self.path));
                return Ok(false);
            }
        }
        self.sync_folder().await.map(|()| true)
    }

    pub async fn close(self) {
        _ = self.file.close().await;
    }
}
