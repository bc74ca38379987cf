//! One replica. `noraft` decides, and this does what it says: it saves, and only then sends and answers.

use super::format::{self, Texts};
use super::has_bug;
use super::storage::Storage;
use noraft::{Actions, ClusterConfig, CommitStatus, LogEntries, LogEntry, LogPosition, Message, Node, NodeId};
use ringloop::future::{Promise, promise};
use ringloop::net::{TcpListener, TcpStream};
use ringloop::sync::Queue;
use ringloop::time::{now, timeout, timeout_at};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, mem};

const HEARTBEAT: Duration = Duration::from_millis(100);
const ELECTION_MILLIS: std::ops::Range<u64> = 300..600;
/// How long a peer has to take a connection or a message.
const PATIENCE: Duration = Duration::from_millis(500);
/// Together, these keep a message within the limit of `read_line`.
const LONGEST_TEXT: usize = 2000;
const ENTRIES_PER_MESSAGE: usize = 50;
const QUEUE_LEN: usize = 64;

/// Mistakes that people make. The test shows that a simulation finds each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    AnswerBeforeSync,
    FolderNotSynced,
    FrameFromOneRead,
    ChecksumIgnored,
    /// It takes an index that is committed for its own entry, although a later leader may have put another there.
    TermIgnored,
}

/// A line that has come in, and the way to answer it. Messages from peers get no answer.
type Request = (String, Option<Promise<String>>);

/// Serves as the replica at `addrs[number]` until its disk fails. `seed` spreads the election timeouts.
pub async fn run(
    listener: TcpListener,
    number: usize,
    addrs: &[SocketAddr],
    folder: &Path,
    seed: u64,
) -> io::Result<()> {
    let (id, ids, mut texts) = (NodeId::new(number as u64), (0..addrs.len() as u64).map(NodeId::new), Texts::new());
    let config = ClusterConfig { voters: ids.clone().collect(), ..ClusterConfig::new() };
    let opened = Storage::open(folder, id, config, &mut texts).await;
    let (storage, node) =
        opened.map_err(|error| io::Error::new(error.kind(), format!("cannot use {}: {error}", folder.display())))?;

    let inbox = Rc::new(Queue::bounded(QUEUE_LEN));
    let shared = inbox.clone();
    listener.serve(move |stream, _| listen(stream, shared.clone()))?;
    let mut outboxes = BTreeMap::new();
    for (peer, &addr) in ids.zip(addrs).filter(|&(peer, _)| peer != id) {
        let outbox = Rc::new(Queue::bounded(QUEUE_LEN));
        ringloop::spawn(speak(addr, outbox.clone()));
        outboxes.insert(peer, outbox);
    }

    let random = fastrand::Rng::with_seed(seed);
    let mut replica = Replica { node, storage, texts, outboxes, waiting: Vec::new(), deadline: now(), random };
    loop {
        replica.act().await?;
        match timeout_at(replica.deadline, inbox.get()).await {
            Ok(Some(request)) => replica.take(request),
            _ => replica.node.handle_election_timeout(),
        }
    }
}

struct Replica {
    node: Node,
    storage: Storage,
    texts: Texts,
    outboxes: BTreeMap<NodeId, Rc<Queue<String>>>,
    /// The clients whose entries have yet to be committed.
    waiting: Vec<(LogPosition, Promise<String>)>,
    deadline: Instant,
    random: fastrand::Rng,
}

impl Replica {
    fn take(&mut self, (line, client): Request) {
        let Some(client) = client else {
            let message = format::decode_message(&line, &mut self.texts);
            // Its only error is about snapshots, of which there are none.
            message.filter(|message| self.outboxes.contains_key(&message.from())).map(|m| self.node.handle_message(&m));
            return;
        };
        match line.strip_prefix("append ") {
            Some(text) if text.len() > LONGEST_TEXT || text.contains('\t') => {
                client.set_result(format!("no: an entry has at most {LONGEST_TEXT} bytes, and no tab"));
            }
            Some(_) if !self.node.role().is_leader() => client.set_result("no: this replica is not the leader".into()),
            Some(text) => {
                let position = self.node.propose_command();
                self.texts.insert(position, text.into());
                self.waiting.push((position, client));
            }
            None if line.trim() == "read" => client.set_result(self.committed()),
            None => client.set_result("no: the commands are `append TEXT` and `read`".into()),
        }
    }

    fn committed(&self) -> String {
        let entries = self.node.log().entries().iter_with_positions().take(self.node.commit_index().get() as usize);
        entries.filter(|(_, entry)| *entry == LogEntry::Command).fold(String::new(), |mut lines, (position, _)| {
            _ = writeln!(lines, "{} {}", position.index.get(), self.texts[&position]);
            lines
        })
    }

    /// Carries out what the node has asked for.
    async fn act(&mut self) -> io::Result<()> {
        let actions: Actions = mem::take(self.node.actions_mut());
        let saves = actions.save_current_term || actions.save_voted_for || actions.append_log_entries.is_some();
        if saves {
            let entries = actions.append_log_entries.unwrap_or(LogEntries::new(LogPosition::ZERO));
            self.storage.write(&self.node, &entries, &self.texts).await?;
            if !has_bug(Bug::AnswerBeforeSync) {
                self.storage.sync().await?;
            }
        }
        if let Some(message) = actions.broadcast_message {
            self.outboxes.keys().for_each(|peer| self.send(peer, message.clone()));
        }
        actions.send_messages.into_iter().for_each(|(peer, message)| self.send(&peer, message));
        self.answer_clients();
        if saves && has_bug(Bug::AnswerBeforeSync) {
            self.storage.sync().await?;
        }
        if actions.set_election_timeout {
            let election = Duration::from_millis(self.random.u64(ELECTION_MILLIS));
            self.deadline = now() + if self.node.role().is_leader() { HEARTBEAT } else { election };
        }
        Ok(())
    }

    /// Raft sends again what gets lost, so a message for a peer that is far behind is dropped.
    fn send(&self, peer: &NodeId, mut message: Message) {
        if let Message::AppendEntriesCall { entries, .. } = &mut message {
            entries.truncate(ENTRIES_PER_MESSAGE);
        }
        _ = self.outboxes[peer].try_put(format!("raft {}\n", format::encode_message(&message, &self.texts)));
    }

    fn answer_clients(&mut self) {
        for (position, client) in mem::take(&mut self.waiting) {
            let is_passed = has_bug(Bug::TermIgnored) && position.index <= self.node.commit_index();
            match if is_passed { CommitStatus::Committed } else { self.node.get_commit_status(position) } {
                CommitStatus::Committed => client.set_result(format!("ok {}", position.index.get())),
                CommitStatus::InProgress => self.waiting.push((position, client)),
                _ => client.set_result("no: another leader has replaced the entry".into()),
            }
        }
    }
}

/// Serves one connection, of a client or of a peer.
async fn listen(mut stream: TcpStream, inbox: Rc<Queue<Request>>) -> io::Result<()> {
    while let Some(line) = next_line(&mut stream).await? {
        if let Some(message) = line.strip_prefix("raft ") {
            _ = inbox.put((message.into(), None)).await;
            continue;
        }
        let (client, answer) = promise();
        _ = inbox.put((line, Some(client))).await;
        stream.send(answer.await? + "\n").await?;
    }
    Ok(())
}

/// A line that the end of the stream cuts short is no line.
async fn next_line(stream: &mut TcpStream) -> io::Result<Option<String>> {
    if has_bug(Bug::FrameFromOneRead) {
        return Ok(stream.recv().await?.map(|bytes| String::from_utf8_lossy(&bytes).lines().take(1).collect()));
    }
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(line.strip_suffix('\n').map(|line| line.trim_end_matches('\r').into()))
}

/// Sends a peer its messages, and connects again after any trouble.
async fn speak(addr: SocketAddr, outbox: Rc<Queue<String>>) {
    let mut connection: Option<TcpStream> = None;
    while let Some(message) = outbox.get().await {
        let sending = async {
            let stream = match &mut connection {
                Some(stream) => stream,
                none => {
                    none.insert(TcpStream::connect(addr).await.and_then(|new| new.set_nodelay(true).map(|()| new))?)
                }
            };
            stream.send(message).await
        };
        if !matches!(timeout(PATIENCE, sending).await, Ok(Ok(()))) {
            connection.take().into_iter().for_each(TcpStream::abort);
            // These are stale by now.
            while outbox.try_get().is_ok() {}
        }
    }
}
