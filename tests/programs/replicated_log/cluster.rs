//! One run of three replicas on simulated hosts: clients append while things break, and then the logs are checked.

use super::replica::{self, Bug};
use fastrand::Rng;
use ringloop::net::{TcpListener, TcpStream};
use ringloop::testing::{Faults, Host, Link, OpKind, Simulation, host, link, random};
use ringloop::time::{now, sleep, timeout};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// For how long things break.
const TROUBLE: Duration = Duration::from_secs(10);

thread_local! {
    pub static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

pub fn has_bug(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

/// The texts, by their indices.
type Entries = BTreeMap<u64, String>;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn addrs() -> [SocketAddr; 3] {
    [1, 2, 3].map(|number| ([10, 0, 0, number], 7000).into())
}

/// Hosts differ, since a fault that is always there hides the histories that lack it.
fn draw_faults(random: &mut Rng) -> Faults {
    let faults = if random.u8(..3) == 0 { Faults::harmless() } else { Faults::new() };
    faults.latency(OpKind::Sync, millis(1)..millis(random.u64(2..200)))
}

pub fn simulation() -> Simulation {
    Simulation::new().time_limit(6 * TROUBLE)
}

pub async fn no_acknowledged_entry_is_lost_or_changed() {
    let mut random = Rng::with_seed(random());
    let hosts = [0, 1, 2].map(start_replica);
    for (number, host) in hosts.iter().enumerate() {
        host.set_faults(draw_faults(&mut random));
        links_of(number).for_each(|link| link.set_latency(millis(1)..millis(random.u64(2..20))));
    }
    let (acknowledged, end) = (RefCell::new(Entries::new()), now() + TROUBLE);
    let clients = ringloop::future::gather([(); 2].map(|()| append_until(end, random.fork(), &acknowledged)));
    ringloop::join!(clients, break_things_until(end, random.fork(), &hosts));

    mend(&hosts);
    // Once a replica has this entry, it has all that came before.
    let mut client = Client::new(random.fork());
    while !client.append("last".into(), &acknowledged).await {}
    let mut acknowledged = acknowledged.into_inner();
    for addr in addrs() {
        let mut log = Entries::new();
        while log.keys().last() < acknowledged.keys().last() {
            sleep(millis(100)).await;
            log = read(addr).await.unwrap_or_default();
        }
        for (index, text) in &acknowledged {
            assert!(log.get(index) == Some(text), "the acknowledged entry {index} is lost or changed on {addr}");
        }
        // What a read has shown is a promise too.
        acknowledged.extend(log);
    }
}

fn start_replica(number: usize) -> Host {
    host(addrs()[number].ip(), async move |folder| {
        let listener = TcpListener::bind(addrs()[number]).await?;
        match replica::run(listener, number, &addrs(), &folder, random()).await {
            // It is right to give up on a disk that is full or has failed.
            Err(error) if error.kind() == ErrorKind::StorageFull || error.to_string().contains("os error 5") => Ok(()),
            result => result,
        }
    })
}

/// Those that lead from that replica to the others, and then those that lead back.
fn links_of(number: usize) -> impl Iterator<Item = Link> {
    let [here, one, other] = [0, 1, 2].map(|step| addrs()[(number + step) % 3].ip());
    [(here, one), (here, other), (one, here), (other, here)].into_iter().map(|(from, to)| link(from, to))
}

async fn break_things_until(end: Instant, mut random: Rng, hosts: &[Host; 3]) {
    while now() < end {
        sleep(millis(random.u64(300..1500)).min(end - now())).await;
        let number = random.usize(..3);
        let (victim, lasts) = (&hosts[number], millis(random.u64(..1500)).min(end - now()));
        match random.u8(..10) {
            0 => victim.crash().await,
            1 => victim.power_cut().await,
            2 | 3 => drop(ringloop::future::gather(hosts.iter().map(Host::power_cut)).await),
            4 | 5 => links_of(number).for_each(|link| link.cut()),
            6 => links_of(number).filter(|_| random.bool()).for_each(|link| link.cut()),
            7 => links_of(number).for_each(|link| link.reset_connections()),
            8 => victim.pause(lasts),
            _ if random.bool() => victim.set_disk_capacity(random.u64(..20_000)),
            _ => victim.set_faults(draw_faults(&mut random).fail(OpKind::Sync, libc::EIO, 1.0).only_nth(1)),
        }
        hosts[random.usize(..3)].set_clock_rate(0.8 + 0.4 * random.f64());
        sleep(lasts).await;
        mend(hosts);
    }
    hosts.iter().for_each(|host| host.set_faults(Faults::new()));
}

fn mend(hosts: &[Host; 3]) {
    for (number, host) in hosts.iter().enumerate() {
        links_of(number).for_each(|link| link.heal());
        host.set_disk_capacity(u64::MAX);
        if !host.is_running() {
            host.restart();
        }
    }
}

async fn append_until(end: Instant, mut random: Rng, acknowledged: &RefCell<Entries>) {
    let mut client = Client::new(random.fork());
    while now() < end {
        // Some span several sectors.
        let text = format!("{:016x}", random.u64(..)).repeat(if random.bool() { 1 } else { 100 });
        if client.append(text, acknowledged).await {
            sleep(millis(random.u64(..200))).await;
        }
    }
}

struct Client {
    connection: Option<TcpStream>,
    random: Rng,
}

impl Client {
    fn new(random: Rng) -> Client {
        Client { connection: None, random }
    }

    /// Returns whether it was acknowledged. If not, the next try goes to any replica.
    async fn append(&mut self, text: String, acknowledged: &RefCell<Entries>) -> bool {
        let asking = async {
            let stream = match &mut self.connection {
                Some(stream) => stream,
                none => none.insert(TcpStream::connect(addrs()[self.random.usize(..3)]).await.ok()?),
            };
            let mut answer = String::new();
            stream.send(format!("append {text}\n")).await.and(stream.read_line(&mut answer).await).ok()?;
            answer.strip_prefix("ok ")?.strip_suffix('\n')?.parse().ok()
        };
        let Ok(Some(index)) = timeout(millis(2000), asking).await else {
            self.connection = None;
            sleep(millis(100)).await;
            return false;
        };
        let earlier = acknowledged.borrow_mut().insert(index, text);
        assert!(earlier.is_none(), "the acknowledged entry {index} is lost or changed: its index was given again");
        true
    }
}

async fn read(addr: SocketAddr) -> io::Result<Entries> {
    let (mut stream, mut log) = (TcpStream::connect(addr).await?, Entries::new());
    stream.send("read\n").await?;
    loop {
        let mut line = String::new();
        stream.read_line(&mut line).await?;
        let Some((index, text)) = line.trim_end().split_once(' ') else { return Ok(log) };
        log.insert(index.parse().map_err(io::Error::other)?, text.into());
    }
}
