//! One run of a program on a host: a loop of its own, with the hook and the gate that make it part of the simulation.

use super::machine::{Machine, TEST_IP};
use super::net::SimulatedNetwork;
use super::simulator::Simulator;
use super::turns::{Life, Turns, send_delayed_acks};
use crate::fallback::Fallback;
use crate::io_loop::{Builder, Handle, IoLoop, LoopError, LoopErrorKind, SpawnedAt, Stepped};
use crate::ring::hook::Hook;
use std::cell::{Cell, RefMut};
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

/// How a run's loops are made.
pub(super) struct LoopSettings {
    pub(super) builder: Builder,
    pub(super) tolerates_panics: bool,
    /// The user's line that started the run.
    pub(super) location: SpawnedAt,
}

pub(super) struct Process {
    pub(super) io_loop: IoLoop,
    pub(super) handle: Handle,
    machine: Rc<Machine>,
    simulator: Rc<Simulator>,
    clock_set_at: Cell<Option<Duration>>,
}

impl Process {
    pub(super) fn start(
        settings: &LoopSettings,
        machine: &Rc<Machine>,
        network: Option<&Rc<SimulatedNetwork>>,
    ) -> io::Result<Process> {
        // A host's clock has a rate of its own, so it is set from here even if the simulation runs in real time.
        let is_virtual = settings.builder.virtual_time || machine.ip != TEST_IP;
        let io_loop = settings.builder.clone().virtual_time(is_virtual).build()?;
        let handle = io_loop.handle();
        let turns = handle.ring().fallback::<Fallback>().map(|mut fallback| {
            let turns = Rc::new(Turns::new(machine.clone(), network.cloned()));
            fallback.set_gate(turns.clone());
            turns
        });
        let simulator = Rc::new(Simulator::new(machine.clone(), turns, settings.tolerates_panics));
        Stepped(&handle).set_hook(simulator.clone(), settings.location);
        let (reported_on, hook) = (machine.clone(), simulator.clone());
        handle.set_error_handler(move |error| match error {
            _ if hook.is_killed() => {}
            _ if is_expected(error, &reported_on) => reported_on.note(format_args!("report: {error}")),
            _ => reported_on.fail(format_args!("{error}")),
        });
        let process = Process { io_loop, handle, machine: machine.clone(), simulator, clock_set_at: None.into() };
        process.follow_clock();
        Ok(process)
    }

    pub(super) fn stepped(&self) -> Stepped<'_> {
        Stepped(&self.handle)
    }

    /// Shows the loop its host's time.
    pub(super) fn follow_clock(&self) {
        let now = Some(self.machine.timeline.now());
        if self.clock_set_at.replace(now) != now {
            self.stepped().set_clock(self.machine.timeline.start + self.machine.reading());
        }
    }

    /// When its first timer or latency is over.
    pub(super) fn next_time(&self) -> Option<Duration> {
        let timer = self.stepped().next_deadline().map(|time| self.machine.time_of(time - self.machine.timeline.start));
        timer.into_iter().chain(self.simulator.turns.as_ref().and_then(|turns| turns.next_time())).min()
    }

    /// Whether it waits for something that only the kernel knows of, such as a pipe, a child or a signal.
    pub(super) fn waits_outside(&self) -> bool {
        self.gated().map_or_else(
            || self.handle.stats().operations_in_flight() > 0,
            |(turns, fallback)| turns.waits_outside(&fallback),
        )
    }

    /// Whether the last turn may have missed what the kernel has for it.
    pub(super) fn has_missed_enter(&self) -> bool {
        self.simulator.has_missed_enter.get()
    }

    pub(super) fn send_delayed_acks(&self) {
        self.gated().inspect(|(_, fallback)| send_delayed_acks(fallback));
    }

    pub(super) fn is_killed(&self) -> bool {
        self.simulator.is_killed()
    }

    /// From now on, nothing that it does has an effect.
    pub(super) fn kill(&self) {
        self.simulator.turns.iter().for_each(|turns| turns.life.set(Life::Killed));
    }

    /// For a program that goes on after the cut. Gives `None` on a real ring.
    pub(super) fn cut_power(&self) -> Option<io::Result<()>> {
        self.gated().map(|(turns, mut fallback)| turns.cut_power(&mut fallback))
    }

    fn gated(&self) -> Option<(&Turns, RefMut<'_, Fallback>)> {
        Some((self.simulator.turns.as_ref()?, self.handle.ring().fallback()?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.simulator.turns.iter().filter(|_| !self.is_killed()).for_each(|turns| turns.life.set(Life::Closing));
    }
}

/// Whether a report only tells of what the test has done: of a file that was open at a power cut, or of a connection
/// that broke once a host or a link had been broken. A program in production would log it and go on.
fn is_expected(error: &LoopError, machine: &Machine) -> bool {
    use ErrorKind::*;
    match error.io_error().map(io::Error::kind) {
        Some(StaleNetworkFileHandle) => true,
        _ if !machine.timeline.is_disturbed.get() => false,
        Some(ConnectionReset | ConnectionRefused | ConnectionAborted | NotConnected | BrokenPipe) => true,
        Some(UnexpectedEof | TimedOut | HostUnreachable | NetworkUnreachable) => true,
        Some(_) => false,
        None => error.kind() == LoopErrorKind::Unsent,
    }
}
