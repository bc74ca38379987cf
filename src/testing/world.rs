//! One run: its hosts, and the round in which each of their loops gets a turn.
//!
//! 1. The test is a host too, whose main future is polled from here.
//! 2. Programs start and end only between turns, so none is dropped while it runs.
//! 3. The clock jumps when no loop has anything to do, and creeps when they have not rested for very long.

use super::disk::{RunFolder, shield};
use super::faults::Faults;
use super::machine::{Machine, Power, TEST_IP};
use super::net::SimulatedNetwork;
use super::process::{LoopSettings, Process};
use super::timeline::Timeline;
use super::turns::shuffle;
use crate::io_loop::{LoopError, SpawnedAt, Stepped};
use crate::sync::Event;
use crate::sys::network;
use crate::sys::util::Random;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How long another thread has to wake a run that has nothing else to wait for.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// Only one loop can sleep in the kernel, so with several it looks at the others this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(1);
/// After this many rounds without a rest, each takes [`TIME_PER_ROUND`]. A file operation counts as many.
const FREE_ROUNDS: u64 = 100_000;
const ROUNDS_PER_FILE_OPERATION: u64 = 100;
const TIME_PER_ROUND: Duration = Duration::from_micros(100);
/// A program that is still busy after this many turns counts as started.
const MOST_TURNS_TO_BOOT: u64 = 1000;
/// A failure lists at most this many different waits of a host.
const MOST_WAITS_LISTED: usize = 30;

/// Calls a host's `main`, for the user's line that made the host.
pub(super) type Program = Rc<dyn Fn() -> (SpawnedAt, Pin<Box<dyn Future<Output = io::Result<()>>>>)>;
type MainFuture<'a> = dyn FnMut(&mut Context<'_>) -> Poll<()> + 'a;

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

/// What has ended a host's program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// `main` has returned. What it has queued is still sent.
    Exit,
    Crash,
    PowerCut,
}

/// A host, and what is to become of it before the next turn.
pub(super) struct Node {
    pub(super) machine: Rc<Machine>,
    /// `None` for the test, and once the run is over.
    pub(super) program: RefCell<Option<Program>>,
    pub(super) process: RefCell<Option<Process>>,
    pub(super) ending: Cell<Option<Ending>>,
    /// Raised for a moment when an ending has been carried out.
    pub(super) ended: Event,
    pub(super) is_to_start: Cell<bool>,
    pub(super) paused_until: Cell<Duration>,
}

impl Node {
    fn new(machine: Machine, program: Option<Program>) -> Rc<Node> {
        Rc::new(Node {
            machine: Rc::new(machine),
            is_to_start: program.is_some().into(),
            program: program.into(),
            process: None.into(),
            ending: None.into(),
            ended: Event::new(),
            paused_until: Duration::ZERO.into(),
        })
    }

    fn is_paused(&self) -> bool {
        self.paused_until.get() > self.machine.timeline.now()
    }

    /// Asks something of its program, if that can run.
    fn ask<T>(&self, question: impl FnOnce(&Process) -> T) -> Option<T> {
        self.process.borrow().as_ref().filter(|_| !self.is_paused()).map(question)
    }

    fn holds_clock(&self) -> bool {
        self.ask(|process| process.stepped().holds_clock()) == Some(true)
    }

    fn next_time(&self) -> Option<Duration> {
        if self.is_paused() { Some(self.paused_until.get()) } else { self.ask(Process::next_time)? }
    }
}

/// What a round has found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    Nothing,
    /// Nothing, but a look at the kernel was made to fail.
    Doubt,
    Work,
}

pub(super) struct World {
    pub(super) timeline: Rc<Timeline>,
    /// `None` with the kernel's sockets, and then there are no hosts but the test.
    pub(super) network: Option<Rc<SimulatedNetwork>>,
    /// The host whose code is running.
    pub(super) running: RefCell<Rc<Node>>,
    settings: LoopSettings,
    faults: Faults,
    time_limit: Option<Duration>,
    test: Rc<Node>,
    /// The test comes first.
    nodes: RefCell<Vec<Rc<Node>>>,
    seeds: Random,
    order: Random,
    folder: OnceCell<RunFolder>,
    rounds_without_rest: Cell<u64>,
    /// Since when, in real time, there has been nothing to wait for but other threads and the kernel.
    quiet_since: Cell<Option<Instant>>,
    test_waits_for: Cell<Option<&'static str>>,
}

// What a test asks for.
impl World {
    pub(super) fn new(
        timeline: Timeline,
        settings: LoopSettings,
        faults: Faults,
        simulates_network: bool,
        time_limit: Option<Duration>,
    ) -> Rc<World> {
        let (seeds, timeline) = (Random::new(timeline.seed), Rc::new(timeline));
        let test = Node::new(Machine::new(TEST_IP, None, timeline.clone(), seeds.next(), faults.clone()), None);
        let network = SimulatedNetwork::new(&test.machine, Random::new(seeds.next()));
        Rc::new(World {
            timeline,
            network: simulates_network.then(|| Rc::new(network)),
            running: test.clone().into(),
            settings,
            faults,
            time_limit,
            nodes: vec![test.clone()].into(),
            test,
            order: Random::new(seeds.next()),
            seeds,
            folder: OnceCell::new(),
            rounds_without_rest: 0.into(),
            quiet_since: None.into(),
            test_waits_for: None.into(),
        })
    }

    pub(super) fn current() -> Option<Rc<World>> {
        WORLD.with_borrow(Option::clone)
    }

    pub(super) fn has_host(&self, ip: IpAddr) -> bool {
        self.nodes.borrow().iter().any(|node| node.machine.ip == ip)
    }

    /// `program` is given the new host's folder.
    pub(super) fn add_host(&self, ip: IpAddr, program: impl FnOnce(PathBuf) -> Program) -> io::Result<Rc<Node>> {
        if self.folder.get().is_none() {
            _ = self.folder.set(RunFolder::create()?);
        }
        let folder = self.folder.get().expect("it has just been made").add_host(ip)?;
        let (timeline, faults) = (self.timeline.clone(), self.faults.clone());
        let machine = Machine::new(ip, Some(folder.clone()), timeline, self.seeds.next(), faults);
        let node = Node::new(machine, Some(program(folder)));
        self.nodes.borrow_mut().push(node.clone());
        Ok(node)
    }

    /// Runs `test` to its end, or to the first failure, which it returns with what each task was waiting for.
    pub(super) fn run(self: &Rc<Self>, test: impl Future<Output = ()>) -> Result<(), String> {
        let outer_world = WORLD.replace(Some(self.clone()));
        let outer_network = network::replace(self.network.clone().map(|network| network as _));
        let mut test = pin!(Some(test));
        self.contain(|| self.run_test(test.as_mut()));
        let waits = self.timeline.failure().map(|_| self.describe_waits());
        self.contain(|| self.end(test));
        network::replace(outer_network);
        WORLD.set(outer_world);
        self.timeline.failure().map_or(Ok(()), |failure| Err(format!("{failure}{}", waits.unwrap_or_default())))
    }
}

// The run from its start to its end.
impl World {
    fn contain(&self, work: impl FnOnce()) {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            self.timeline.fail(LoopError::panic("the test", payload).to_string());
        }
    }

    fn run_test(&self, mut test: Pin<&mut Option<impl Future<Output = ()>>>) {
        let process = Process::start(&self.settings, &self.test.machine, self.network.as_ref());
        self.test.process.replace(Some(process.unwrap_or_else(|error| panic!("{error}"))));
        let is_done = Cell::new(false);
        let main = &mut |cx: &mut Context<'_>| {
            self.test_waits_for.set(None);
            if test.as_mut().as_pin_mut().is_some_and(|test| test.poll(cx).is_pending()) {
                self.test_waits_for.set(Some(Stepped::wait_reason()));
                return Poll::Pending;
            }
            test.set(None);
            is_done.set(true);
            Poll::Ready(())
        };
        if self.settings.builder.start_host.is_some() {
            return self.run_under_tokio(main);
        }
        self.test.ask(|process| process.stepped().start_main());
        let is_over = || is_done.get() || self.timeline.failure().is_some();
        let mut nodes = Vec::new();
        while !is_over() {
            match self.round(&mut nodes, main, &is_over) {
                _ if is_over() => {}
                Found::Work => self.go_on_without_rest(),
                Found::Doubt => {}
                Found::Nothing => self.rest(),
            }
        }
    }

    /// tokio does the waiting, in real time, so the loop cannot be stepped.
    fn run_under_tokio(&self, main: &mut MainFuture<'_>) {
        let process = self.test.process.borrow();
        let process = process.as_ref().expect("it has just started");
        if let Some(limit) = self.time_limit {
            let timeline = self.timeline.clone();
            process.handle.call_later(limit, move || timeline.fail(out_of_time(limit)));
        }
        process.io_loop.run_until_complete(poll_fn(|cx| {
            self.timeline.waker.register(cx.waker());
            if self.timeline.failure().is_some() { Poll::Ready(()) } else { main(cx) }
        }));
    }

    /// Kills the hosts, and closes the test's own loop.
    fn end(&self, mut test: Pin<&mut Option<impl Future>>) {
        let hosts = self.nodes.borrow_mut().split_off(1);
        self.timeline.is_disturbed.update(|was| was || !hosts.is_empty());
        for host in &hosts {
            host.process.borrow().iter().for_each(Process::kill);
            self.network.iter().for_each(|network| network.close_sockets_of(&host.machine));
        }
        for host in &hosts {
            self.switch_to(host);
            drop((host.process.take(), host.program.take()));
        }
        self.switch_to(&self.test);
        if let Some(process) = &*self.test.process.borrow() {
            process.stepped().enter(|| {
                self.contain(|| test.set(None));
                process.handle.settle();
            });
        }
        drop(self.test.process.take());
    }

    fn describe_waits(&self) -> String {
        let mut text = String::new();
        for node in &*self.nodes.borrow() {
            let (mut counts, process) = (BTreeMap::new(), node.process.borrow());
            for task in process.iter().flat_map(|process| process.handle.dump_tasks()) {
                *counts.entry(task.to_string()).or_insert(0) += 1;
            }
            let test = self.test_waits_for.get().filter(|_| node.machine.ip == TEST_IP);
            let unlisted = counts.values().skip(MOST_WAITS_LISTED).sum::<usize>();
            let lines = counts.into_iter().take(MOST_WAITS_LISTED).map(|(task, count)| match count {
                1 => task,
                _ => format!("{count} times {task}"),
            });
            let lines = test.map(|what| format!("the test: waiting for {what}")).into_iter().chain(lines);
            for line in lines.chain((unlisted > 0).then(|| format!("and {unlisted} more"))) {
                _ = write!(text, "\n  {:<12} {line}", node.machine.ip);
            }
        }
        if text.is_empty() { text } else { format!("\nAfter {:?}, the tasks were:{text}", self.timeline.now()) }
    }
}

// Rounds.
impl World {
    /// Gives most loops that have work a turn, in an order from the seed. `nodes` is kept for its capacity.
    fn round(&self, nodes: &mut Vec<Rc<Node>>, main: &mut MainFuture<'_>, is_over: &dyn Fn() -> bool) -> Found {
        let has_delivered = self.network.as_ref().is_some_and(|network| network.deliver_due());
        let mut found = if has_delivered { Found::Work } else { Found::Nothing };
        nodes.clone_from(&self.nodes.borrow());
        shuffle(&self.order, nodes.len(), |first, second| nodes.swap(first, second));
        for node in nodes.iter().take_while(|_| !is_over()) {
            let has_changed = self.start_or_end(node);
            let turn = node.ask(|process| self.turn(node, process, main, nodes.len() > 1, is_over));
            let has_booted = self.finish_booting(node);
            found = if has_changed || has_booted { Found::Work } else { found.max(turn.unwrap_or(Found::Nothing)) };
        }
        found
    }

    fn turn(
        &self,
        node: &Rc<Node>,
        process: &Process,
        main: &mut MainFuture<'_>,
        may_lag: bool,
        is_over: &dyn Fn() -> bool,
    ) -> Found {
        process.follow_clock();
        let was_busy = process.stepped().is_busy();
        if !was_busy {
            if !process.waits_outside() {
                return Found::Nothing;
            }
            process.send_delayed_acks();
        } else if may_lag && self.order.next().is_multiple_of(4) {
            return Found::Work;
        }
        self.switch_to(node);
        let may_go_on = || !is_over() && node.ending.get().is_none_or(|end| end == Ending::Exit) && !node.is_paused();
        let has_news = process.stepped().turn(&mut |cx| main(cx), &may_go_on);
        match was_busy || has_news || process.stepped().is_busy() {
            true => Found::Work,
            false if process.has_missed_enter() => Found::Doubt,
            false => Found::Nothing,
        }
    }

    fn switch_to(&self, node: &Rc<Node>) {
        self.running.replace(node.clone());
        self.network.iter().for_each(|network| _ = network.running.replace(node.machine.clone()));
    }

    /// Returns whether the host's program has done either.
    fn start_or_end(&self, node: &Rc<Node>) -> bool {
        let is_ending = match node.ending.get() {
            Some(Ending::Exit) => node.ask(|process| process.stepped().wind_down()) == Some(true),
            ending => ending.is_some(),
        };
        if is_ending {
            self.switch_to(node);
            if let Err(error) = self.end_program(node) {
                node.machine.fail(format_args!("cannot simulate the end of a program: {error}"));
            }
        }
        let is_starting = node.is_to_start.take();
        if is_starting && let Err(error) = self.start_program(node) {
            node.machine.fail(format_args!("{error}"));
        }
        is_ending || is_starting
    }

    fn start_program(&self, node: &Rc<Node>) -> io::Result<()> {
        let process = Process::start(&self.settings, &node.machine, self.network.as_ref())?;
        let ((location, main), host) =
            (node.program.borrow().as_ref().expect("only a host is started")(), node.clone());
        let main = process.handle.spawn_at(Some(location), async move {
            match main.await {
                Ok(()) => host.machine.note(format_args!("exit")),
                Err(error) => host.machine.fail(format_args!("`main` failed: {error}")),
            }
            host.ending.update(|ending| ending.or(Some(Ending::Exit)));
        });
        main.set_name("main");
        node.machine.note(format_args!("start"));
        node.process.replace(Some(process));
        Ok(())
    }

    fn end_program(&self, node: &Node) -> io::Result<()> {
        let (process, folder) = (node.process.take(), node.machine.disk.borrow().folder().map(PathBuf::from));
        let is_anothers = |fd| self.timeline.openers.borrow().get(&fd).is_some_and(|&ip| ip != node.machine.ip);
        match (process, folder) {
            (Some(process), Some(folder)) if process.is_killed() => shield(&folder, is_anothers, || drop(process))?,
            (process, _) => drop(process),
        }
        // The test may have kept some of them.
        self.network.iter().for_each(|network| network.close_sockets_of(&node.machine));
        let ending = node.ending.take();
        node.ended.set();
        node.ended.clear();
        if ending == Some(Ending::PowerCut) { node.machine.disk.borrow_mut().cut_power() } else { Ok(()) }
    }

    /// Lets packets in once a program that has just started has to wait. Returns whether that is now.
    fn finish_booting(&self, node: &Node) -> bool {
        let is_starting = |process: &Process| {
            let stepped = process.stepped();
            (stepped.is_busy() || stepped.holds_clock()) && process.handle.stats().turns() < MOST_TURNS_TO_BOOT
        };
        let has_booted = node.machine.power.get() == Power::Booting
            && !node.is_to_start.get()
            && node.ask(is_starting) != Some(true);
        if has_booted {
            self.network.iter().for_each(|network| network.set_power(&node.machine, Power::On));
        }
        has_booted
    }
}

// Time.
impl World {
    fn next_time(&self) -> Option<Duration> {
        let of_network = self.network.as_ref().and_then(|network| network.next_time());
        self.nodes.borrow().iter().filter_map(|node| node.next_time()).chain(of_network).min()
    }

    fn clock_holder(&self) -> Option<Rc<Node>> {
        self.nodes.borrow().iter().find(|node| node.holds_clock()).cloned()
    }

    /// Also ends a run in real time that is past its limit.
    fn move_clock(&self, time: Duration) {
        self.timeline.jump_to(self.time_limit.map_or(time, |limit| limit.min(time)));
        if let Some(limit) = self.time_limit.filter(|&limit| time > limit) {
            self.timeline.fail(out_of_time(limit));
        }
    }

    /// Work takes no time, unless it goes on so long that it would keep every timer from firing.
    fn go_on_without_rest(&self) {
        self.quiet_since.set(None);
        let rounds = 1 + ROUNDS_PER_FILE_OPERATION * self.timeline.file_operations.take();
        self.rounds_without_rest.update(|before| before + rounds);
        let now = self.timeline.now();
        if !self.timeline.is_virtual() {
            self.move_clock(now);
        } else if self.rounds_without_rest.get() > FREE_ROUNDS && self.clock_holder().is_none() {
            let next = self.next_time().filter(|&next| next > now).unwrap_or(Duration::MAX);
            self.move_clock(next.min(now + TIME_PER_ROUND));
        }
    }

    /// No loop has anything to do.
    fn rest(&self) {
        self.rounds_without_rest.set(0);
        let (holder, next, now) = (self.clock_holder(), self.next_time(), self.timeline.now());
        let mut limit = if self.nodes.borrow().len() > 1 { LOOK_INTERVAL } else { QUIET_TIME / 20 };
        match (&holder, next) {
            (None, Some(next)) if self.timeline.is_virtual() => return self.move_clock(next),
            (_, Some(next)) if !self.timeline.is_virtual() => limit = limit.min(next.saturating_sub(now)),
            (None, None) => self.check_for_deadlock(),
            _ => {}
        }
        self.move_clock(now);
        let sleeper = holder.as_ref().unwrap_or(&self.test);
        self.switch_to(sleeper);
        if let Some(Err(error)) = sleeper.ask(|process| process.stepped().sleep(limit)) {
            self.timeline.fail(format!("io_uring_enter failed, so the loop cannot go on: {error}"));
        }
    }

    /// There is no timer and no blocking job.
    fn check_for_deadlock(&self) {
        let since = self.quiet_since.get().unwrap_or_else(Instant::now);
        self.quiet_since.set(Some(since));
        if since.elapsed() < QUIET_TIME {
            return;
        }
        if !self.nodes.borrow().iter().any(|node| node.ask(Process::waits_outside) == Some(true)) {
            self.timeline.fail("deadlock: every task waits, and nothing is left that could wake one".into());
        } else if self.time_limit.is_some() && self.timeline.is_virtual() {
            self.move_clock(Duration::MAX);
        }
    }
}

fn out_of_time(limit: Duration) -> String {
    format!("the test had not ended at its time limit of {limit:?}")
}
