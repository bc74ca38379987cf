//! A replica's file: a line for each change of its term, its vote or its entries, behind a checksum.

use super::format::{self, Texts};
use super::has_bug;
use super::replica::Bug;
use noraft::{ClusterConfig, Log, LogEntries, LogPosition, Node, NodeId};
use ringloop::fs::{self, File};
use std::io;
use std::path::Path;

pub struct Storage(File);

impl Storage {
    /// Brings the replica back as it was at its last whole record.
    pub async fn open(
        folder: &Path,
        id: NodeId,
        config: ClusterConfig,
        texts: &mut Texts,
    ) -> io::Result<(Storage, Node)> {
        let (path, draft) = (folder.join("log"), folder.join("log.draft"));
        let bytes = match fs::read(&path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let (mut log, mut whole, mut term, mut vote) = (Log::new(config, LogEntries::new(LogPosition::ZERO)), 0, 0, 0);
        // A power cut can tear only what no sync had covered, so nothing was promised after the first bad line.
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let Some((numbers, entries)) = checked(line).and_then(|record| format::decode(record, texts)) else {
                break;
            };
            if !entries.is_empty() && !log.append_suffix(&entries) {
                return Err(io::Error::other(format!("the record at byte {whole} does not follow the one before")));
            }
            ([term, vote], whole) = (numbers, whole + line.len());
        }

        // What was read may be only in the page cache, even for good if a sync failed. So it is written again.
        let file = File::create(&draft).await?;
        file.write_all(&bytes[..whole]).await?;
        file.sync_data().await?;
        fs::rename(&draft, &path).await?;
        if !has_bug(Bug::FolderNotSynced) {
            fs::sync_dir(folder).await?;
        }
        Ok((Storage(file), Node::restart(id, term.into(), vote.checked_sub(1).map(NodeId::new), log)))
    }

    /// Writes the node's term and vote, with `entries`, which replace all that came after their start.
    pub async fn write(&self, node: &Node, entries: &LogEntries, texts: &Texts) -> io::Result<()> {
        let vote = node.voted_for().map_or(0, |id| id.get() + 1);
        let record = format::encode(&[node.current_term().get(), vote], entries, texts);
        self.0.write_all(format!("{:08x} {record}\n", crc32fast::hash(record.as_bytes())).as_bytes()).await
    }

    pub async fn sync(&self) -> io::Result<()> {
        self.0.sync_data().await
    }
}

/// The record in a line, if all of it is there.
fn checked(line: &[u8]) -> Option<&str> {
    let (checksum, record) = str::from_utf8(line).ok()?.strip_suffix('\n')?.split_once(' ')?;
    let is_whole = u32::from_str_radix(checksum, 16).ok()? == crc32fast::hash(record.as_bytes());
    (is_whole || has_bug(Bug::ChecksumIgnored)).then_some(record)
}
