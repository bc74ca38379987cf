//! The log, its compaction and its upgrade, with the power cut at any point.

use super::node::{Contents, Node, array, released};
use super::resp::Reply;
use super::session::Session;
use super::store::integer;
use crate::support::*;
use fastrand::Rng;
use ringloop::testing::{Faults, OpKind, Simulation, power_cut, seed};
use ringloop::{future, spawn, time};
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

const CLIENTS: usize = 3;
const COUNTER: &[u8] = b"counter";

/// A key, and its new value if it has one.
type Change = (Vec<u8>, Option<Vec<u8>>);

/// What the clients know. Each has keys of its own, and all share one counter.
#[derive(Default)]
struct Promised {
    acknowledged: Contents,
    /// By client: the changes that were sent, and not yet answered.
    in_doubt: [Vec<Change>; CLIENTS],
    /// The most that any client has seen, and the most that it can be.
    counter: (i64, i64),
    /// With one shard, a pipeline is saved whole or not at all.
    is_atomic: bool,
}

impl Promised {
    fn acknowledge(&mut self, client: usize) {
        for (key, value) in std::mem::take(&mut self.in_doubt[client]) {
            match value {
                Some(value) => self.acknowledged.insert(key, value),
                None => self.acknowledged.remove(&key),
            };
        }
    }

    fn see(&mut self, counter: i64) {
        self.counter.0 = self.counter.0.max(counter);
    }

    /// A server has started with `found`, and so has promised that.
    fn check(&mut self, mut found: Contents) {
        let counter = found.remove(COUNTER).map_or(0, |text| integer(&text).unwrap());
        assert!((self.counter.0..=self.counter.1).contains(&counter), "{counter} is outside {:?}", self.counter);
        self.counter = (counter, counter);
        for client in 0..CLIENTS {
            let changes = &mut self.in_doubt[client];
            changes.retain(|(key, value)| self.acknowledged.get(key) != value.as_ref());
            let sent = changes.len();
            changes.retain(|(key, value)| found.get(key) == value.as_ref());
            assert!(!self.is_atomic || [0, sent].contains(&changes.len()), "half of a pipeline was kept");
            self.acknowledge(client);
        }
        assert!(found == self.acknowledged, "an acknowledged write was lost");
    }
}

/// Writes until the server fails.
async fn client(number: usize, mut session: Session, promised: &RefCell<Promised>, mut random: Rng) -> Option<()> {
    loop {
        let (mut input, adds) = (Vec::new(), random.bool());
        // Some only read, since what a client has been shown must last too.
        for key in (0..4).filter(|_| random.u8(..3) == 0).collect::<Vec<_>>() {
            let key = format!("{number}:{key}").into_bytes();
            let len = if random.u8(..8) == 0 { 1200 } else { 20 };
            let value = (random.u8(..4) > 0).then(|| random.u64(..).to_le_bytes().repeat(random.usize(1..len / 8)));
            input.extend(value.as_ref().map_or_else(|| array(&[b"DEL", &key]), |value| array(&[b"SET", &key, value])));
            promised.borrow_mut().in_doubt[number].push((key, value));
        }
        input.extend(array(&[if adds { b"INCR" } else { b"GET" }, COUNTER]));
        promised.borrow_mut().counter.1 += i64::from(adds);
        let seen = match session.run(&mut &input[..]).await.ok()?.0.pop().unwrap() {
            Reply::Integer(count) => count,
            Reply::Value(text) => text.map_or(0, |text| integer(&text).unwrap()),
            other => panic!("{other:?}"),
        };
        promised.borrow_mut().acknowledge(number);
        promised.borrow_mut().see(seen);
        time::sleep(Duration::from_micros(random.u64(..2000))).await;
    }
}

/// One run of the server, until it is cancelled or its disk fails.
async fn life(path: PathBuf, promised: Rc<RefCell<Promised>>, mut random: Rng) {
    let shards = random.usize(1..4);
    let node = match Node::start(&path, shards).await {
        Err(error) if error.raw_os_error() == Some(libc::EIO) => return,
        started => started.unwrap(),
    };
    promised.borrow_mut().check(node.loaded.clone());
    promised.borrow_mut().is_atomic = shards == 1;
    future::gather((0..CLIENTS).map(|number| client(number, node.connect(number), &promised, random.fork()))).await;
}

fn write_version_1(path: &Path) -> Promised {
    let acknowledged: Contents = (0..8).map(|key| (format!("old:{key}").into(), pattern(90 * key))).collect();
    let sets = acknowledged.iter().flat_map(|(key, value)| array(&[b"set", key, value]));
    let increments = array(&[b"incr", COUNTER]).repeat(5);
    std::fs::write(path, [sets.collect(), increments, b"*2\r\n$4\r\nin".to_vec()].concat()).unwrap();
    Promised { acknowledged, counter: (5, 5), ..Promised::default() }
}

/// Returns how many cuts came while there was a draft: of an upgrade, and of a compaction.
fn survives(seeds: u64, faults: Faults) -> [u64; 2] {
    let slow = |faults: Faults, kind| faults.latency(kind, Duration::ZERO..millis(1));
    let faults = [OpKind::Open, OpKind::Write, OpKind::Sync, OpKind::Path].into_iter().fold(faults, slow);
    let mut drafts = [0; 2];
    let mut test = async || {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed()));
        let path = folder.path().join("data");
        let promised = Rc::new(RefCell::new(if random.bool() { write_version_1(&path) } else { Promised::default() }));
        let (mut stores, reports) = (Vec::new(), collect_reports(&ringloop::Handle::current()));
        for _ in 0..3 {
            let server = spawn(life(path.clone(), promised.clone(), random.fork()));
            time::sleep(Duration::from_micros(random.u64(..30_000))).await;
            turns(random.usize(..4)).await;
            server.cancel();
            assert!(!server.await.is_err_and(|error| error.is_panic()), "the server panicked");
            turns(2).await;
            if path.with_extension("draft").exists() {
                drafts[usize::from(std::fs::read(&path).unwrap().starts_with(b"kv_server"))] += 1;
            }
            // Now and then only the process dies, and the next cut finds what it left unsynced.
            if random.u8(..5) > 0 {
                power_cut().await;
            }
            released(&path).await;
            stores = super::node::stores(1);
            super::format::read(&std::fs::read(&path).unwrap_or_default(), &mut stores).unwrap();
        }
        promised.borrow_mut().check(super::node::contents(&stores));
        // A server that is killed leaves its last write or sync behind, and that may fail.
        reports.take().iter().for_each(|report| assert!(report.contains("after its caller had gone"), "{report}"));
    };
    for first in (0..seeds).step_by(100) {
        with_deadline(|| Simulation::new().seeds(first..first + 100).faults(faults.clone()).run(&mut test));
    }
    drafts
}

#[test]
fn nothing_acknowledged_is_lost_wherever_the_power_is_cut() {
    let [upgrades, compactions] = survives(1000, Faults::new());
    assert!(
        upgrades > 100 && compactions > 100,
        "too few cuts hit an upgrade ({upgrades}) or a compaction ({compactions})"
    );
}

#[test]
fn nor_when_the_disk_also_writes_short_fills_up_and_fails() {
    let faults =
        Faults::new().short_io(0.1).fail(OpKind::Write, libc::ENOSPC, 0.03).fail(OpKind::Sync, libc::EIO, 0.02);
    survives(300, faults);
}

/// The server dies before it can cut the batch off, so the next one reads it from the page cache.
#[test]
fn what_is_served_after_a_failed_sync_and_a_restart_survives_a_power_cut() {
    use super::data_file::DataFile;
    // The upgrade of an empty file makes three syncs in the folder, or else the start makes two.
    for (can_upgrade, nth) in [(true, 4), (false, 3)] {
        let faults = Faults::new().fail(OpKind::Sync, libc::EIO, 1.0).only_nth(nth);
        Simulation::new().seeds(0..20).faults(faults).run(async || {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("data");
            if !can_upgrade {
                std::fs::create_dir(path.with_extension("draft")).unwrap();
            }
            let mut file = DataFile::open(&path, &mut super::node::stores(1)).await.unwrap();
            file.append(&array(&[b"SET", COUNTER, b"1"])).await.unwrap();
            file.sync().await.unwrap_err();
            file.close().await;

            let node = Node::start(&path, 1).await.unwrap();
            assert_eq!(node.ask(0, b"get counter\nset later x\n").await[0], Reply::Value(Some(b"1"[..].into())));
            node.kill(&path).await;
            power_cut().await;
            let loaded = Node::start(&path, 1).await.unwrap().loaded.clone();
            assert_eq!(loaded, Contents::from([(COUNTER.into(), b"1".into()), (b"later".into(), b"x".into())]));
        });
    }
}
