//! Takes a stop signal to the programs that a command consists of, and not to their workers.
//!
//! A shell passes no signal on, so the shim looks through it. Any other process is a program, which
//! stops its own children. The command is over when all its programs have ended.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use usher_model::agent::Exit;

use super::shell::{Handling, Shell, feeds, handling};
use crate::procfs::{Identity, Stat};

/// How often held processes are looked at. What they wait for may be another's child, whose end
/// does not wake the shim.
const INTERVAL: Duration = Duration::from_millis(50);
/// How long a stage of a pipeline has to end by itself once its input has, and how long if it is busy.
const FLUSH: Duration = Duration::from_secs(1);
const BUSY_FLUSH: Duration = Duration::from_secs(5);
/// How long the shim waits, in one step, for shells to stand still. A lease's deadline waits too.
const PAUSE_PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Stop {
    signal: Signal,
    /// Those that have yet to end.
    members: Vec<(Identity, Part)>,
    /// The shim's child that is no part of the command.
    guard: Option<Identity>,
    /// A program may have died of the signal, and so have stopped none of its children.
    has_orphans: bool,
    /// That of the program which ended last, if the main process was a wrapper.
    exit: Option<Exit>,
    step_began: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// It has the signal.
    Program,
    /// A shell with no trap. It is killed, so that it starts no further command.
    Wrapper,
    /// Held while another member writes to its input: its death would break that one's output.
    Stage { input_ended: Option<Instant> },
    /// Held while the shell whose trap is to stop it runs.
    Job { shell: Identity },
    /// A job that outlived that shell, and may be acting on a signal from it.
    Finishing,
}

impl Stop {
    pub fn begin(main: Identity, signal: Signal, guard: Option<Identity>) -> Self {
        let (members, step_began) = (Vec::new(), Instant::now());
        let mut stop = Self { signal, members, guard, has_orphans: false, exit: None, step_began };
        stop.deliver(main);
        if stop.members.contains(&(main, Part::Wrapper)) {
            stop.exit = Some(Exit::Signal(usher_model::spec::Signal(signal.as_raw())));
        }
        stop
    }

    /// Sends a further signal to those that got the first.
    pub fn repeat(&self, signal: Signal) {
        for (process, _) in self.members.iter().filter(|(_, part)| *part == Part::Program) {
            process.signal(signal);
        }
    }

    pub fn is_over(&self) -> bool {
        self.members.is_empty()
    }

    /// How soon [`Self::advance`] is due, if no child of the shim ends first.
    pub fn patience(&self) -> Option<Duration> {
        let is_held = |part| matches!(part, Part::Stage { .. } | Part::Job { .. });
        self.members.iter().any(|(_, part)| is_held(*part)).then_some(INTERVAL)
    }

    /// The status of the command, where that of its main process would say only that it was killed.
    pub fn exit(self) -> Option<Exit> {
        self.exit
    }

    pub fn reaped(&mut self, pid: u32, exit: &Exit) {
        let Some(index) = self.members.iter().position(|(it, _)| it.pid == pid) else { return };
        if matches!(self.members.remove(index).1, Part::Program | Part::Finishing) {
            let number = self.signal.as_raw();
            self.has_orphans |= matches!(exit, Exit::Signal(signal) if signal.0 == number)
                || *exit == Exit::Code(128 + number);
            if let Some(last) = &mut self.exit {
                last.clone_from(exit);
            }
        }
    }

    /// Call it after reaping, with whether the shim has any child left.
    pub fn advance(&mut self, any_left: bool) {
        self.step_began = Instant::now();
        self.members.retain(|(it, part)| {
            // A zombie stays until it is reaped, as its status matters.
            let exists = it.is_alive() || Identity::of(it.pid).is_ok_and(|found| found == *it);
            // A shell has reaped this one, so there is no telling how it ended.
            self.has_orphans |= !exists && *part == Part::Program;
            exists
        });
        if std::mem::take(&mut self.has_orphans)
            && any_left
            && let Ok(shim) = Identity::of(std::process::id())
        {
            self.admit(shim.children());
        }
        let mut abandoned = Vec::new();
        for (process, part) in self.members.clone() {
            match part {
                Part::Stage { input_ended } => self.advance_stage(process, input_ended),
                Part::Job { shell } if !shell.is_alive() => {
                    self.set(process, None);
                    match handling(process, self.signal) {
                        Handling::Caught => self.set(process, Some(Part::Finishing)),
                        // It has had no signal, or it would be dead.
                        Handling::Default => abandoned.push(process),
                        Handling::Ignored => {}
                    }
                }
                Part::Job { .. } | Part::Program | Part::Wrapper | Part::Finishing => {}
            }
        }
        self.admit(abandoned);
    }

    fn advance_stage(&mut self, stage: Identity, input_ended: Option<Instant>) {
        let is_busy = || Stat::read(stage.pid).is_ok_and(|stat| matches!(stat.state, 'R' | 'D'));
        match input_ended.map(|since| since.elapsed()) {
            None if self.members.iter().any(|(writer, _)| feeds(*writer, stage)) => {}
            None => self.set(stage, Some(Part::Stage { input_ended: Some(Instant::now()) })),
            Some(waited) if waited < FLUSH || (waited < BUSY_FLUSH && is_busy()) => {}
            Some(_) => self.deliver(stage),
        }
    }

    /// Signals those of these that are new, except the later stages of a pipeline.
    fn admit(&mut self, mut new: Vec<Identity>) {
        let known: Vec<Identity> = self.members.iter().map(|(process, _)| *process).collect();
        new.retain(|process| !known.contains(process) && Some(*process) != self.guard);
        // Decided before any is signalled, while the pipes are still open.
        let (stages, first): (Vec<Identity>, Vec<Identity>) = new
            .iter()
            .partition(|reader| known.iter().chain(&new).any(|writer| feeds(*writer, **reader)));
        for stage in stages {
            self.set(stage, Some(Part::Stage { input_ended: None }));
        }
        first.into_iter().for_each(|process| self.deliver(process));
    }

    fn deliver(&mut self, process: Identity) {
        let signal = self.signal;
        self.set(process, Some(Part::Program));
        if Shell::of(process).is_none() {
            process.signal(signal);
            return;
        }
        self.pause(process);
        // Asked again, as it may have been about to execute a program.
        match Shell::of(process) {
            None => drop(process.signal(signal)),
            Some(shell) if shell.traps(signal) => {
                let (jobs, others): (Vec<_>, Vec<_>) =
                    process.children().into_iter().partition(|it| shell.stops_itself(*it, signal));
                jobs.into_iter().for_each(|job| self.set(job, Some(Part::Job { shell: process })));
                process.signal(signal);
                self.admit(others);
            }
            Some(_) => {
                let children = process.children();
                self.set(process, Some(Part::Wrapper));
                process.kill();
                self.admit(children);
            }
        }
        process.signal(Signal::CONT);
    }

    /// A shell that stands still has all the children that it will have.
    fn pause(&self, shell: Identity) {
        shell.signal(Signal::STOP);
        let moves = || Stat::read(shell.pid).is_ok_and(|stat| !"TtZ".contains(stat.state));
        while moves() && self.step_began.elapsed() < PAUSE_PATIENCE {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn set(&mut self, process: Identity, part: Option<Part>) {
        self.members.retain(|(member, _)| *member != process);
        self.members.extend(part.map(|part| (process, part)));
    }
}
