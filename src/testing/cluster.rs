//! What a test holds of a cluster: its [`Host`]s, and the [`Link`]s between them.

use super::faults::{Faults, checked, checked_range};
use super::machine::Power;
use super::net::{LinkSettings, SimulatedNetwork};
use super::process::Process;
use super::timeline::Timeline;
use super::world::{Ending, Node, Program, World};
use crate::io_loop::FOREVER;
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

#[track_caller]
fn simulated_world(caller: &str) -> (Rc<World>, Rc<SimulatedNetwork>) {
    let Some(world) = World::current() else { panic!("`{caller}` needs a running `Simulation`") };
    let Some(network) = world.network.clone() else {
        panic!(
            "`{caller}` needs the simulated network, so it cannot go with `real_network`, `Backend::IoUring` or tokio's runtime"
        )
    };
    (world, network)
}

/// Starts `main` on a new host, with the host's folder. The test itself is the host 127.0.0.1.
///
/// `main` runs on a loop of its own, as under [`run`](crate::run): the tasks that it spawns belong to the host, and end
/// when it returns. An error from it fails the simulation. What is sent to the host waits until its program first has
/// nothing to do, so the test can connect at once.
///
/// The host has no address but `ip`, which may be any: nothing is really sent. It starts with the simulation's faults
/// and an empty folder, which is removed at the end of the run.
///
/// ```
/// use ringloop::net::{TcpListener, TcpStream};
/// use ringloop::testing::{Simulation, host};
///
/// Simulation::new().run(async || {
///     let server = host([10, 0, 0, 1].into(), async |_folder| {
///         let listener = TcpListener::bind("0.0.0.0:80").await?;
///         loop {
///             listener.accept().await?.0.write_all(b"hello").await?;
///         }
///     });
///     let mut stream = TcpStream::connect((server.ip(), 80)).await.unwrap();
///     assert_eq!(&stream.recv().await.unwrap().unwrap()[..], b"hello");
///
///     server.crash().await;
///     assert!(TcpStream::connect((server.ip(), 80)).await.is_err());
/// });
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`](super::Simulation), or in one with the kernel's network. Also if `ip` is taken or is not a
/// single host's address, or the folder cannot be made.
#[track_caller]
pub fn host(ip: IpAddr, main: impl AsyncFn(PathBuf) -> io::Result<()> + 'static) -> Host {
    let ((world, network), ip) = (simulated_world("host"), ip.to_canonical());
    assert!(!world.has_host(ip), "the simulation has a host at {ip} already; the test itself is 127.0.0.1");
    let is_for_many = ip.is_unspecified() || ip.is_multicast() || ip == std::net::Ipv4Addr::BROADCAST;
    assert!(!is_for_many, "{ip} cannot be a host's address: choose one such as 10.0.0.1");
    let (main, location) = (Rc::new(main), std::panic::Location::caller());
    let program = |folder: PathBuf| -> Program {
        Rc::new(move || {
            let (main, folder) = (main.clone(), folder.clone());
            (location, Box::pin(async move { main(folder).await }))
        })
    };
    let node = world.add_host(ip, program);
    let node = node.unwrap_or_else(|error| panic!("cannot make a folder for the host {ip}: {error}"));
    network.add_machine(&node.machine);
    network.set_power(&node.machine, Power::Booting);
    let dir = node.machine.disk.borrow().folder().expect("a host has a folder").into();
    Host { node, network, dir }
}

/// A simulated machine, made by [`host`]. Its clones control the same one, and dropping them changes nothing.
#[derive(Clone)]
pub struct Host {
    node: Rc<Node>,
    network: Rc<SimulatedNetwork>,
    dir: Rc<Path>,
}

impl Host {
    /// Its address.
    pub fn ip(&self) -> IpAddr {
        self.node.machine.ip
    }

    /// Its folder, which outlasts a crash and a power cut.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether its program runs, or is about to start: it has not crashed, lost its power or returned from `main`.
    pub fn is_running(&self) -> bool {
        self.node.is_to_start.get() || (self.node.process.borrow().is_some() && self.node.ending.get().is_none())
    }

    /// Kills its program, as `kill -9` does. Peers see their connections end or reset, and new ones are refused.
    ///
    /// What the program had written stays, synced or not, and what it had only buffered or queued is lost. Its ports
    /// and file locks are free. Its destructors run, to free its memory, but nothing that they do reaches a socket or
    /// the host's folder.
    ///
    /// # Cancel safety
    ///
    /// The first poll kills the program. The call then waits only until its files are closed.
    pub async fn crash(&self) {
        self.end(Ending::Crash);
        self.wait_for_end().await;
    }

    /// As [`crash`](Self::crash), but peers hear nothing, and the disk loses what [`power_cut`](super::power_cut) says.
    ///
    /// Until the [`restart`](Self::restart), datagrams for the host vanish, and streams and connects wait. After it, a
    /// peer that sends on an old connection gets a reset.
    ///
    /// # Cancel safety
    ///
    /// As for [`crash`](Self::crash).
    pub async fn power_cut(&self) {
        self.end(Ending::PowerCut);
        self.wait_for_end().await;
    }

    /// Runs `main` again, with the same folder. A program that is still running is crashed first.
    pub fn restart(&self) {
        if self.node.process.borrow().as_ref().is_some_and(|process| !process.is_killed()) {
            self.end(Ending::Crash);
        }
        self.node.is_to_start.set(true);
        self.network.set_power(&self.node.machine, Power::Booting);
    }

    /// Stops its program for `time`, as SIGSTOP or a long garbage collection does. Its clock goes on, and so does its
    /// kernel, which takes connections and bytes while it has room. A crash or a power cut ends the pause.
    pub fn pause(&self, time: Duration) {
        let machine = &self.node.machine;
        machine.note(format_args!("pause for {time:?}"));
        machine.timeline.is_disturbed.set(true);
        self.node.paused_until.update(|until| until.max(machine.timeline.now() + time.min(FOREVER)));
    }

    /// Replaces the faults of this host alone, from now on and across restarts. `only_nth` counts from here.
    pub fn set_faults(&self, faults: Faults) {
        self.node.machine.set_faults(faults);
    }

    /// Makes its clock, and so its timers, run at `rate` times the test's speed from now on.
    ///
    /// # Panics
    ///
    /// Unless `rate` is from 0.001 to 1,000.
    #[track_caller]
    pub fn set_clock_rate(&self, rate: f64) {
        assert!((0.001..=1000.0).contains(&rate), "a clock's rate must be from 0.001 to 1000, not {rate}");
        self.node.machine.note(format_args!("set the clock's rate to {rate}"));
        self.node.machine.set_clock_rate(rate);
    }

    /// Limits the total length of the files in its folder. A write that would pass it is cut short, and the next fails
    /// with [`StorageFull`](io::ErrorKind::StorageFull). By default there is no limit, and `u64::MAX` lifts one.
    pub fn set_disk_capacity(&self, bytes: u64) {
        self.node.machine.note(format_args!("set the disk's capacity to {bytes} bytes"));
        self.node.machine.disk.borrow_mut().set_capacity(bytes);
    }

    fn end(&self, ending: Ending) {
        let Host { node, network, .. } = self;
        node.machine.note(format_args!("{}", if ending == Ending::Crash { "crash" } else { "power cut" }));
        node.machine.timeline.is_disturbed.set(true);
        node.process.borrow().iter().for_each(Process::kill);
        node.ending.update(|earlier| earlier.max(Some(ending)));
        node.is_to_start.set(false);
        node.paused_until.set(Duration::ZERO);
        match ending {
            Ending::PowerCut => network.set_power(&node.machine, Power::Off),
            _ => network.close_sockets_of(&node.machine),
        }
    }

    async fn wait_for_end(&self) {
        // Once the run is over, nothing would carry it out.
        if self.node.program.borrow().is_some() {
            self.node.ended.wait().await;
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.ip()).finish()
    }
}

/// The way from one address to another, in that direction alone. It starts whole, and takes no time.
///
/// ```
/// use ringloop::net::UdpSocket;
/// use ringloop::testing::{Simulation, link};
/// use ringloop::time::now;
/// use std::time::Duration;
///
/// Simulation::new().run(async || {
///     let here = UdpSocket::bind("127.0.0.1:53").await.unwrap();
///     let there = UdpSocket::bind("127.0.0.2:53").await.unwrap();
///     let (start, time) = (now(), Duration::from_millis(40));
///     link([127, 0, 0, 1].into(), [127, 0, 0, 2].into()).set_latency(time..time);
///
///     here.send_to(b"?", "127.0.0.2:53").await.unwrap();
///     there.recv_from(&mut [0]).await.unwrap();
///     assert_eq!(now() - start, time);
/// });
/// ```
///
/// # Panics
///
/// Outside a [`Simulation`](super::Simulation), or in one with the kernel's network.
#[track_caller]
pub fn link(from: IpAddr, to: IpAddr) -> Link {
    let (world, network) = simulated_world("link");
    Link { from: from.to_canonical(), to: to.to_canonical(), network, timeline: world.timeline.clone() }
}

/// One direction between two addresses, from [`link`]. Dropping it changes nothing.
#[derive(Clone)]
pub struct Link {
    from: IpAddr,
    to: IpAddr,
    network: Rc<SimulatedNetwork>,
    timeline: Rc<Timeline>,
}

impl Link {
    /// Lets nothing through, including what is on its way. Datagrams vanish. Streams and connects wait for the
    /// [`heal`](Self::heal), however long that takes, unless a stream has keepalive.
    ///
    /// A connection needs both directions to start. With only its answers cut, it carries bytes until the peer's buffer
    /// would be full.
    pub fn cut(&self) {
        self.timeline.is_disturbed.set(true);
        self.change(format_args!("cut"), |link| link.is_cut = true);
    }

    /// Undoes a [`cut`](Self::cut). What streams have sent meanwhile arrives, in order.
    pub fn heal(&self) {
        self.change(format_args!("heal"), |link| link.is_cut = false);
    }

    /// Resets every TCP connection between the two addresses at both ends, whichever of them made it. Bytes that are on
    /// their way are lost.
    pub fn reset_connections(&self) {
        self.timeline.is_disturbed.set(true);
        self.note(format_args!("reset the connections on"));
        self.network.reset_connections(self.from, self.to);
    }

    /// Makes each packet take a time drawn from `range`. Datagrams then overtake each other, and streams keep their
    /// order. A range such as `time..time` gives exactly that time.
    ///
    /// # Panics
    ///
    /// If the range ends before it starts.
    #[track_caller]
    pub fn set_latency(&self, range: Range<Duration>) {
        let range = checked_range(range);
        self.change(format_args!("set a latency of {range:?} on"), |link| link.latency = range.clone());
    }

    /// Loses each datagram with that probability. Streams are spared, as TCP sends again what it loses.
    ///
    /// # Panics
    ///
    /// Unless `probability` is from 0 to 1.
    #[track_caller]
    pub fn set_loss(&self, probability: f64) {
        let probability = checked(probability);
        self.change(format_args!("set a loss of {probability} on"), |link| link.loss = probability);
    }

    /// Delivers each datagram twice with that probability, each copy after a latency of its own.
    ///
    /// # Panics
    ///
    /// Unless `probability` is from 0 to 1.
    #[track_caller]
    pub fn set_duplication(&self, probability: f64) {
        let probability = checked(probability);
        self.change(format_args!("set a duplication of {probability} on"), |link| link.duplication = probability);
    }

    fn change(&self, what: fmt::Arguments<'_>, change: impl FnOnce(&mut LinkSettings)) {
        self.note(what);
        self.network.change_link(self.from, self.to, change);
    }

    fn note(&self, what: fmt::Arguments<'_>) {
        self.timeline.note(self.from, format_args!("{what} the link to {}", self.to));
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("from", &self.from).field("to", &self.to).finish()
    }
}
