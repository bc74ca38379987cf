//! How the shards hand their changes to the one writer of the data file, and hear that they are safe.

use ringloop::sync::{mpsc, oneshot};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[derive(Clone)]
pub struct Log {
    /// Each connection waits for its commits before it reads on, which bounds this.
    commits: mpsc::UnboundedSender<Commit>,
    /// How many commits have records that are not on the disk yet.
    unsaved: Arc<AtomicUsize>,
}

pub struct Commit {
    pub records: Vec<u8>,
    unsaved: Option<Arc<AtomicUsize>>,
    saved: oneshot::Sender<()>,
}

/// Tells when a commit is safe. The default one has nothing to wait for.
#[derive(Default)]
pub struct Receipt(Option<oneshot::Receiver<()>>);

impl Log {
    pub fn new() -> (Log, mpsc::UnboundedReceiver<Commit>) {
        let (commits, for_writer) = mpsc::unbounded_channel();
        (Log { commits, unsaved: Arc::default() }, for_writer)
    }

    /// The receipt is for `records` and all that came before. Reads need one too, so that no client is shown what a
    /// crash could undo.
    pub fn commit(&self, records: Vec<u8>) -> Receipt {
        let unsaved = (!records.is_empty()).then(|| self.unsaved.clone());
        match &unsaved {
            Some(unsaved) => _ = unsaved.fetch_add(1, SeqCst),
            None if self.unsaved.load(SeqCst) == 0 => return Receipt(None),
            None => {}
        }
        let (saved, receipt) = oneshot::channel();
        // If the writer is gone, this drops `saved`, and the receipt says so.
        _ = self.commits.send(Commit { records, unsaved, saved });
        Receipt(Some(receipt))
    }
}

impl Commit {
    pub fn acknowledge(self) {
        if let Some(unsaved) = self.unsaved {
            unsaved.fetch_sub(1, SeqCst);
        }
        _ = self.saved.send(());
    }
}

impl Receipt {
    pub async fn saved(self) -> io::Result<()> {
        let Some(saved) = self.0 else { return Ok(()) };
        saved.await.map_err(io::Error::other)
    }
}
