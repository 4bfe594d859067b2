//! Watches one command: obeys orders, keeps its deadlines, and leaves none of its descendants.

use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper,
    test_kill_process_group, wait,
};
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use usher_model::agent::Exit;
use usher_model::spec::Signal;
use usher_model::time::Time;

use super::command::{NotStarted, Prepared};
use super::guard;
use super::stop::Stop;
use super::tether::{Reach, Tether};
use crate::cgroup::{self, Cgroup};
use crate::procfs::{Identity, Stat, descendants_of};
use crate::remains::Remains;
use crate::signals::{exit_of, native};
use crate::wire::Order;
use crate::{Launch, procfs};

pub(super) struct Supervisor {
    /// The main process, and the number of its group.
    main: Pid,
    /// Set when the main process is reaped, after which its pid is not ours to signal.
    exit: Option<Exit>,
    /// The group was told to stop, so its other members may finish after the main process.
    group_is_stopping: bool,
    /// Its programs were told to stop, and likewise.
    stop: Option<Stop>,
    lease: Option<Time>,
    timeout: Option<Time>,
    wakers: Wakers,
    cgroup: Option<Cgroup>,
    guard: Option<Identity>,
    _tether: Tether,
}

impl Supervisor {
    /// Fails with how the command ended, if it never ran.
    pub fn start(
        launch: &Launch,
        remains: &Remains,
        input: OwnedFd,
        output: Option<PipeWriter>,
    ) -> Result<Self, Exit> {
        let not_started = |why: NotStarted| Exit::NotStarted(why.to_string());
        let failed = |error: io::Error| not_started(error.into());
        let wakers = Wakers::new().map_err(failed)?;
        let tether = Tether::new().map_err(failed)?;
        let reach = if launch.lease.is_some() { Reach::Group } else { Reach::Main };
        if launch.lease.is_some() {
            // The last holder may have run here, and lost both its shim and its guard.
            cgroup::sweep();
        }
        let guard =
            launch.lease.map(|_| guard::spawn(remains, &tether)).transpose().map_err(failed)?;
        let (cgroup, door) = remains.cgroup().and_then(Cgroup::create).unzip();
        let entry = tether.entry(reach, door).map_err(failed)?;
        let prepared = Prepared::new(launch, entry).map_err(not_started)?;
        if launch.lease.is_some_and(|deadline| deadline <= now()) {
            return Err(Exit::LeaseLost);
        }
        let pid = prepared.spawn(input, output).map_err(not_started)?;
        Ok(Self {
            main: Pid::from_raw(pid.cast_signed()).expect("a child's pid is positive"),
            exit: None,
            group_is_stopping: false,
            stop: None,
            lease: launch.lease,
            timeout: launch.timeout.map(|timeout| now() + timeout),
            wakers,
            cgroup,
            guard,
            _tether: tether,
        })
    }

    pub fn pid(&self) -> u32 {
        self.main.as_raw_pid().cast_unsigned()
    }

    /// Returns when the command has ended and no descendant is left. The end of `orders` kills it.
    pub fn run(mut self, orders: File) -> Exit {
        // A shim that can no longer watch must not leave the command running.
        let cut_short = self.watch(orders).unwrap_or_default();
        self.kill_all();
        cut_short.or(self.stop.and_then(Stop::exit)).or(self.exit).unwrap_or(Exit::Unknown)
    }

    /// Returns when all that is left must be killed; with the reason, if it is a deadline.
    fn watch(&mut self, mut orders: File) -> io::Result<Option<Exit>> {
        let mut pending = Vec::new();
        loop {
            let look = self.stop.as_ref().and_then(Stop::patience).map(|pause| now() + pause);
            let deadline = [self.lease, self.timeout, look].into_iter().flatten().min();
            if self.wakers.sleep(&orders, deadline)? {
                let mut buffer = [0; 4096];
                let count = orders.read(&mut buffer)?;
                pending.extend_from_slice(&buffer[..count]);
                if count == 0 || self.obey(&mut pending) == Next::Kill {
                    return Ok(None);
                }
            }
            let any_left = self.reap(WaitOptions::NOHANG);
            if let Some(stop) = &mut self.stop {
                stop.advance(any_left);
            }
            if self.has_ended() {
                return Ok(None);
            }
            for (deadline, reason) in
                [(self.lease, Exit::LeaseLost), (self.timeout, Exit::TimedOut)]
            {
                if deadline.is_some_and(|deadline| deadline <= now()) {
                    return Ok(Some(reason));
                }
            }
        }
    }

    fn has_ended(&self) -> bool {
        self.exit.is_some()
            && self.stop.as_ref().is_none_or(Stop::is_over)
            && !(self.group_is_stopping && test_kill_process_group(self.main).is_ok())
    }

    /// Takes the whole lines out of `pending`.
    fn obey(&mut self, pending: &mut Vec<u8>) -> Next {
        while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = pending.drain(..=end).collect();
            match serde_json::from_slice(&line) {
                Ok(Order::Kill) => return Next::Kill,
                Ok(Order::Signal { signal, group: true }) => {
                    self.group_is_stopping = true;
                    self.signal(signal, true);
                    thaw();
                }
                Ok(
                    Order::Signal { signal, group: false } | Order::Forward(signal @ Signal::TERM),
                ) => {
                    self.stop_programs(signal);
                    thaw();
                }
                Ok(Order::Forward(signal)) => {
                    self.signal(signal, matches!(signal.0, SIGINT | SIGQUIT | SIGWINCH));
                }
                Ok(Order::Notify(signal)) => {
                    let main = Identity::of(self.pid()).ok().filter(|_| self.exit.is_none());
                    main.zip(native(signal)).inspect(|(main, it)| super::shell::notify(*main, *it));
                }
                Ok(Order::ExtendLease(deadline)) => self.lease = self.lease.max(Some(deadline)),
                // From a newer agent.
                Err(_) => {}
            }
        }
        Next::Watch
    }

    fn stop_programs(&mut self, signal: Signal) {
        let Some(signal) = native(signal) else { return };
        if let Some(stop) = &self.stop {
            stop.repeat(signal);
        } else if self.exit.is_none()
            && let Ok(main) = Identity::of(self.pid())
        {
            self.stop = Some(Stop::begin(main, signal, self.guard));
        }
    }

    fn signal(&self, signal: Signal, group: bool) {
        let Some(signal) = native(signal) else { return };
        // The main process may have left its group.
        let reached = group && kill_process_group(self.main, signal).is_ok();
        if !reached && self.exit.is_none() {
            let _ = kill_process(self.main, signal);
        }
    }

    /// Reaps every child that has ended, and says whether any is left. `options` apply to the first.
    fn reap(&mut self, mut options: WaitOptions) -> bool {
        loop {
            match wait(options) {
                Ok(Some((pid, status))) => {
                    let exit = exit_of(status);
                    if let Some(stop) = &mut self.stop {
                        stop.reaped(pid.as_raw_pid().cast_unsigned(), &exit);
                    }
                    if pid == self.main {
                        self.exit.get_or_insert(exit);
                    }
                }
                Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
            options = WaitOptions::NOHANG;
        }
    }

    /// Every orphan becomes the shim's child, so a shim with no child has no descendant.
    fn kill_all(&mut self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.kill();
        }
        if self.exit.is_none() {
            // One call, where reading /proc takes a while on a busy node.
            self.signal(Signal::KILL, true);
        }
        let mut any_left = self.reap(WaitOptions::NOHANG);
        while any_left {
            for descendant in procfs::descendants_of(std::process::id()) {
                descendant.kill();
            }
            any_left = self.reap(WaitOptions::empty());
        }
    }
}

#[derive(PartialEq, Eq)]
enum Next {
    Watch,
    Kill,
}

/// What ends the shim's sleep, besides an order.
struct Wakers {
    signals: UnixStream,
    /// Unlike a timeout of `poll`, it counts the time that the machine was suspended.
    timer: OwnedFd,
}

impl Wakers {
    fn new() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let (signals, handler_end) = UnixStream::pair()?;
        signals.set_nonblocking(true)?;
        // All but the first are caught only to survive them: a shim ends when its command does.
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            signal_hook::low_level::pipe::register(signal, handler_end.try_clone()?)?;
        }
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        Ok(Self { signals, timer })
    }

    /// Says whether `orders` can be read.
    fn sleep(&self, orders: &File, deadline: Option<Time>) -> io::Result<bool> {
        let never = Timespec::default();
        let it_value = deadline.and_then(|time| time.0.try_into().ok()).unwrap_or(never);
        let setting = Itimerspec { it_interval: never, it_value };
        timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)?;
        let mut fds = [
            PollFd::new(orders, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&self.timer, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let _ = (&self.signals).read(&mut [0; 256]);
        Ok(!fds[0].revents().is_empty())
    }
}

fn now() -> Time {
    Time(Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default())
}

/// A process that SIGSTOP holds would not act on its stop signal, and so use up its grace period.
fn thaw() {
    for process in descendants_of(std::process::id()) {
        if Stat::read(process.pid).is_ok_and(|stat| stat.state == 'T') {
            process.signal(rustix::process::Signal::CONT);
        }
    }
}
