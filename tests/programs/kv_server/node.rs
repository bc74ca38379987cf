//! The server without its sockets and threads: all its shards on the test's loop.

use super::data_file::DataFile;
use super::log::Log;
use super::resp::{self, Reply};
use super::session::{Session, Shards};
use super::shard::Shard;
use super::store::Store;
use super::writer::Writer;
use ringloop::sync::mpsc;
use ringloop::{Task, spawn};
use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;

pub type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn stores(count: usize) -> Vec<Store> {
    (0..count).map(|_| Store::default()).collect()
}

pub fn contents(stores: &[Store]) -> Contents {
    let (mut records, mut words, mut contents) = (Vec::new(), Vec::new(), Contents::new());
    for store in stores {
        let mut cursor = usize::MAX;
        while store.scan(&mut cursor, &mut records) {}
    }
    let mut rest = &records[..];
    while resp::record(&mut rest, &mut words).is_ok() {
        assert_eq!(contents.insert(words[1].to_vec(), words[2].to_vec()), None);
    }
    contents
}

pub fn array(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    resp::put_array(&mut bytes, words);
    bytes
}

pub struct Node {
    /// What the file held.
    pub loaded: Contents,
    loops: Vec<Rc<Shards>>,
    tasks: Vec<Task<()>>,
}

impl Node {
    /// It compacts from 300 bytes, so that short tests do so many times.
    pub async fn start(path: &Path, shards: usize) -> io::Result<Node> {
        let mut stores = stores(shards);
        let file = DataFile::open(path, &mut stores).await?;
        let (loaded, live_size, (log, commits)) = (contents(&stores), stores.iter().map(Store::size).sum(), Log::new());
        let (all, inboxes): (Vec<_>, Vec<_>) = (0..shards).map(|_| mpsc::channel(2)).unzip();
        let writer = Writer { file, commits, shards: all.clone(), live_size, compact_from: 300 };
        let mut node = Node { loaded, loops: Vec::new(), tasks: vec![spawn(async { _ = writer.run().await })] };
        for (own_index, (store, inbox)) in stores.into_iter().zip(inboxes).enumerate() {
            let own = Rc::new(Shard::new(store, Some(log.clone())));
            node.tasks.push(spawn(own.clone().serve(inbox)));
            node.loops.push(Rc::new(Shards { own, own_index, all: all.clone() }));
        }
        Ok(node)
    }

    pub fn connect(&self, client: usize) -> Session {
        Session::new(self.loops[client % self.loops.len()].clone())
    }

    pub async fn ask(&self, client: usize, mut input: &[u8]) -> Vec<Reply> {
        self.connect(client).run(&mut input).await.unwrap().0
    }

    /// Stops it where it stands, and waits until its files are closed.
    pub async fn kill(self, path: &Path) {
        drop(self);
        released(path).await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.tasks.iter().for_each(|task| _ = task.cancel());
    }
}

/// Waits for what dropped calls have left running, as the end of a process does.
pub async fn released(path: &Path) {
    let is_free = || std::fs::File::open(path).map_or(true, |file| file.try_lock_shared().is_ok());
    crate::support::turns(3).await;
    while ringloop::Handle::current().stats().operations_in_flight() > 0 || !is_free() {
        // A sleep, so that virtual time passes too.
        ringloop::time::sleep(crate::support::millis(1)).await;
    }
}
