//! One loop's share of the keys, and the requests that other loops send to it.

use super::data_file::DRAFT_BATCH;
use super::log::{Log, Receipt};
use super::resp::Reply;
use super::store::{Op, Store};
use ringloop::sync::{mpsc, oneshot};
use ringloop::task;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;

pub enum Request {
    /// Carries out the operations in order. The replies may be shown once the receipt says so.
    Run(Vec<(Box<[u8]>, Op)>, oneshot::Sender<(Vec<Reply>, Receipt)>),
    /// Goes on with a [scan](Store::scan) from this cursor, and gives some records and the new cursor: zero at the end.
    Scan(usize, oneshot::Sender<(Vec<u8>, usize)>),
}

/// Sends a request, and returns the receiver of its answer.
pub async fn ask<T>(
    shard: &mpsc::Sender<Request>,
    request: impl FnOnce(oneshot::Sender<T>) -> Request,
) -> io::Result<oneshot::Receiver<T>> {
    let (reply, answer) = oneshot::channel();
    shard.send(request(reply)).await.map_err(|_| io::Error::other("the server is stopping"))?;
    Ok(answer)
}

pub struct Shard {
    store: RefCell<Store>,
    log: Option<Log>,
    /// The changes since the last commit.
    records: RefCell<Vec<u8>>,
}

impl Shard {
    pub fn new(store: Store, log: Option<Log>) -> Shard {
        Shard { store: RefCell::new(store), log, records: RefCell::default() }
    }

    /// [`commit`](Self::commit) must follow before the next await, so that whoever sees a change can wait for it.
    pub fn apply(&self, key: &[u8], op: Op) -> Reply {
        self.store.borrow_mut().apply(key, op, self.log.as_ref().and(Some(&mut self.records.borrow_mut())))
    }

    pub fn commit(&self) -> Receipt {
        self.log.as_ref().map(|log| log.commit(self.records.take())).unwrap_or_default()
    }

    pub async fn serve(self: Rc<Self>, mut requests: mpsc::Receiver<Request>) {
        while let Some(request) = requests.recv().await {
            match request {
                Request::Run(ops, reply) => {
                    let replies = ops.into_iter().map(|(key, op)| self.apply(&key, op)).collect();
                    _ = reply.send((replies, self.commit()));
                }
                Request::Scan(cursor, reply) => _ = task::spawn_background(self.clone().scan(cursor, reply)),
            }
        }
    }

    async fn scan(self: Rc<Self>, mut cursor: usize, reply: oneshot::Sender<(Vec<u8>, usize)>) {
        let mut records = Vec::new();
        while records.len() < DRAFT_BATCH && self.store.borrow().scan(&mut cursor, &mut records) {
            task::yield_if_needed().await;
        }
        _ = reply.send((records, cursor));
    }
}
