//! The append-only file: every command that changed the store, in order, as an array of Redis's protocol.

use crate::resp::{self, Stop};
use crate::store::Store;
use ringloop::fs::{self, File};
use ringloop::sync::Mutex;
use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::path::Path;

pub struct Log {
    /// `None` after a failure, since the store is then ahead of the file for good.
    file: Mutex<Option<File>>,
    unsaved: RefCell<Vec<u8>>,
    appended: Cell<u64>,
    saved: Cell<u64>,
}

/// Runs the whole records in `bytes`, and returns where they end.
fn replay(bytes: &[u8], store: &mut Store) -> io::Result<usize> {
    let mut rest = bytes;
    loop {
        let end = bytes.len() - rest.len();
        let is_last = move || !rest.windows(3).any(|window| window == b"\r\n*");
        let is_ours = end > 0 || rest.iter().all(|&byte| byte == 0);
        match resp::array(&mut rest) {
            Ok(command) => _ = store.execute(&command, &mut Vec::new()),
            Err(Stop::Incomplete) if is_ours || rest.starts_with(b"*") => return Ok(end),
            Err(_) if is_ours && is_last() => return Ok(end),
            Err(_) => return Err(io::Error::other(format!("it is damaged at byte {end}, or is not a data file"))),
        }
    }
}

#[clippy::msrv = "1.91"]
impl Log {
    /// Opens or creates the file, and fills `store` from it. A torn last record is moved to a file beside it.
    pub async fn open(path: &Path, store: &mut Store) -> io::Result<Log> {
        let file = File::options().read(true).append(true).create(true).open(path).await?.into_std().await;
        file.try_lock().map_err(|error| io::Error::other(format!("another server may be using it: {error}")))?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (file, mut bytes) = (File::from_std(file), Vec::new());
        file.read_to_end(&mut bytes).await?;
        let end = replay(&bytes, store)?;
        if end < bytes.len() {
            let torn = path.with_added_extension("torn");
            fs::write(&torn, &bytes[end..]).await?;
            file.set_len(end as u64).await?;
            _ = writeln!(io::stderr(), "moved an unfinished record of {} bytes to {torn:?}", bytes.len() - end);
        }
        // A new file is only as safe as its directory's entry for it.
        File::open(fs::canonicalize(path).await?.with_file_name(".")).await?.sync_all().await?;
        Ok(Log { file: Mutex::new(Some(file)), unsaved: RefCell::default(), appended: 0.into(), saved: 0.into() })
    }

    pub fn append(&self, command: &[&[u8]]) {
        resp::put_array(&mut self.unsaved.borrow_mut(), command);
        self.appended.update(|count| count + 1);
    }

    /// Waits until the disk has all that was appended before this call. Clients that wait together share one sync.
    pub async fn commit(&self) -> io::Result<()> {
        let wanted = self.appended.get();
        if self.saved.get() >= wanted {
            return Ok(());
        }
        let mut slot = self.file.lock().await;
        if self.saved.get() < wanted {
            let file = slot.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
            let (records, count) = (self.unsaved.take(), self.appended.get());
            file.write_all(&records).await?;
            file.sync_data().await?;
            self.saved.set(count);
            *slot = Some(file);
        }
        Ok(())
    }
}
