//! The one task that writes the data file. Commits that wait together share a sync, and a file that has doubled is
//! compacted in the background.
//!
//! Compaction scans the shards while they change. Before each part of the scan, it copies the records that were saved
//! since the last part. So whatever it writes about a key is followed by every later change, and the last word is right.

use super::data_file::DataFile;
use super::log::Commit;
use super::shard::{Request, ask};
use ringloop::sync::mpsc;
use ringloop::task::{self, CancelOnDrop};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;

/// The records that were saved since the compaction last looked. `None` when there is no compaction, or it must give up.
type Recent = Rc<RefCell<Option<Vec<u8>>>>;

pub struct Writer {
    pub file: DataFile,
    pub commits: mpsc::UnboundedReceiver<Commit>,
    pub shards: Vec<mpsc::Sender<Request>>,
    /// About how large the file would be if it had just been compacted.
    pub live_size: u64,
    /// A smaller file is never compacted.
    pub compact_from: u64,
}

struct Compaction {
    /// Gives the draft, and how many bytes the scan put in it.
    task: CancelOnDrop<io::Result<(DataFile, u64)>>,
    recent: Recent,
}

impl Writer {
    /// Runs until every shard is gone. After an error, the shards are ahead of the file, and the server must stop.
    pub async fn run(mut self) -> io::Result<()> {
        let (mut compaction, mut commits) = (None, Vec::new());
        loop {
            if compaction.is_none() && self.file.size() >= self.compact_from.max(2 * self.live_size) {
                let recent = Recent::new(Some(Vec::new()).into());
                let task =
                    task::spawn_background(compact(self.file.draft().await, self.shards.clone(), recent.clone()));
                compaction = Some(Compaction { task: task.cancel_on_drop(), recent });
            }
            ringloop::select! {
                count = self.commits.recv_many(&mut commits, usize::MAX) => {
                    if count == 0 {
                        return Ok(());
                    }
                    self.save(&mut commits, &mut compaction).await?;
                }
                Some(outcome) = async { Some((&mut compaction.as_mut()?.task).await) } => {
                    let mut records = compaction.take().and_then(|done| done.recent.take()).unwrap_or_default();
                    // The scan may have seen changes whose commits still wait, and the draft must not have half of one.
                    commits.extend((0..self.commits.len()).filter_map(|_| self.commits.try_recv().ok()));
                    commits.iter().for_each(|commit| records.extend_from_slice(&commit.records));
                    if !self.finish(outcome.unwrap_or_else(|error| Err(io::Error::other(error))), &records).await? {
                        self.save(&mut commits, &mut None).await?;
                    }
                    commits.drain(..).for_each(Commit::acknowledge);
                }
            }
        }
    }

    /// Writes and acknowledges `commits`.
    async fn save(&mut self, commits: &mut Vec<Commit>, compaction: &mut Option<Compaction>) -> io::Result<()> {
        let records = commits.iter().map(|commit| &commit.records[..]).collect::<Vec<_>>().concat();
        if !records.is_empty() {
            let size = self.file.size();
            let mut written = self.file.append(&records).await;
            // The draft may be what has filled the disk.
            if let Some(Compaction { task, recent }) = compaction.take_if(|_| written.is_err()) {
                recent.take();
                if let Ok(Ok((draft, _))) = task.await {
                    draft.close().await;
                }
                self.finish(Err(written.unwrap_err()), &[]).await?;
                written = self.file.append(&records).await;
            }
            if written.is_ok() {
                written = self.file.sync().await;
            }
            if let Err(error) = written {
                self.file.cut_back(size).await;
                return Err(error);
            }
        }
        if let Some(compaction) = compaction {
            compaction.recent.borrow_mut().get_or_insert_default().extend_from_slice(&records);
        }
        commits.drain(..).for_each(Commit::acknowledge);
        Ok(())
    }

    /// Ends a compaction, and returns whether its draft, with `records` at the end, is now the data file.
    async fn finish(&mut self, outcome: io::Result<(DataFile, u64)>, records: &[u8]) -> io::Result<bool> {
        let scanned = outcome.as_ref().map_or(0, |(_, scanned)| *scanned);
        let replaced = self.file.replace_with(outcome.map(|(draft, _)| draft), records).await?;
        // After a failure, it tries again when the file has doubled once more.
        self.live_size = if replaced { scanned } else { self.file.size() };
        Ok(replaced)
    }
}

async fn compact(
    draft: io::Result<DataFile>,
    shards: Vec<mpsc::Sender<Request>>,
    recent: Recent,
) -> io::Result<(DataFile, u64)> {
    let mut draft = draft?;
    match fill(&mut draft, &shards, &recent).await {
        Ok(scanned) => Ok((draft, scanned)),
        Err(error) => {
            // So that removing it frees its space at once.
            draft.close().await;
            Err(error)
        }
    }
}

async fn fill(draft: &mut DataFile, shards: &[mpsc::Sender<Request>], recent: &Recent) -> io::Result<u64> {
    let mut scanned = 0;
    for shard in shards {
        let mut cursor = usize::MAX;
        while cursor > 0 {
            let saved = recent.borrow_mut().as_mut().map(std::mem::take).ok_or(io::ErrorKind::Interrupted)?;
            draft.append(&saved).await?;
            let (records, next) =
                ask(shard, |reply| Request::Scan(cursor, reply)).await?.await.map_err(io::Error::other)?;
            draft.append(&records).await?;
            (scanned, cursor) = (scanned + records.len() as u64, next);
        }
    }
    // Now, so that little is left for the sync that commits have to wait for.
    draft.sync().await.map(|()| scanned)
}
