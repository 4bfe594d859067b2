//! What a router's process does about signals, and about its agent's word that there is a new binary.

use std::ffi::OsString;
use std::future::pending;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind, signal};
use usher_process::Bell;
use usher_routers::{Controls, End, Seat};
use usher_telemetry::notify;

use super::stand_in::{self, StandIn};
use crate::error::Error;
use crate::reexec::Binary;
use crate::steering::{Request, Requests};

/// What the process is on its way to. Each overrides those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Course {
    Running,
    /// Executing the binary again.
    Reloading,
    /// Ending, for a supervisor to start the next.
    Restarting,
    Stopping,
}

pub struct Helm {
    is_proxy: bool,
    course: Course,
    binary: Binary,
    requests: Requests,
    renewals: Option<Bell>,
    children: unix::Signal,
    stand_in: Option<StandIn>,
    /// Only outside a plan is a stand-in ever left behind.
    dismissal: Option<String>,
}

impl Helm {
    pub fn new(is_proxy: bool, seat: &Seat) -> io::Result<Self> {
        let unit = seat.unit.as_ref().filter(|_| is_proxy);
        let bell =
            unit.map(|unit| Bell::hang(&usher_agent::renewal_bell(unit, std::process::id())));
        let renewals = bell.transpose().unwrap_or_else(|error| {
            tracing::warn!(
                "cannot listen for the agent: {error}; an upgrade will pass this proxy by"
            );
            None
        });
        Ok(Self {
            is_proxy,
            course: Course::Running,
            binary: Binary::running()?,
            requests: Requests::open()?,
            renewals,
            children: signal(SignalKind::child())?,
            stand_in: None,
            dismissal: seat.unit.is_none().then(|| stand_in::dismissal_bell(seat)),
        })
    }

    /// For a router that has taken over from none. Returns whether a stand-in may now be stopping.
    pub fn dismiss_stand_in(&self) -> bool {
        self.dismissal.as_ref().is_some_and(|bell| Bell::ring(bell, &[]).is_ok())
    }

    /// Returns only if the router is to be dropped as it is: to execute the binary, or at a second stop.
    pub async fn steer(&mut self, controls: &Controls) -> Result<(), Error> {
        let (principal, bell) = (stand_in::principal(), self.dismissal.clone());
        let mut abandoned = Box::pin(async {
            let Some((principal, bell)) = principal.zip(bell) else { return pending().await };
            let abandoned = stand_in::abandoned(principal, &bell);
            if controls.replaced.run_until_cancelled(abandoned).await.is_none() {
                pending().await
            }
        });
        let mut replaced = false;
        if self.is_proxy {
            self.reap(controls);
        }
        loop {
            let starting = self.stand_in.as_ref().filter(|_| !replaced);
            let request = tokio::select! {
                biased;
                request = self.requests.next() => request.map_err(Error::failed)?,
                path = or_never(self.renewals.as_ref().map(Bell::rung)) => {
                    self.binary = Binary::at(PathBuf::from(OsString::from_vec(path)));
                    Request::Reload
                }
                () = &mut abandoned, if self.course < Course::Stopping => Request::Stop,
                () = controls.replaced.cancelled(), if !replaced => {
                    replaced = true;
                    self.settle(controls);
                    continue;
                }
                _ = self.children.recv(), if self.is_proxy => {
                    self.reap(controls);
                    continue;
                }
                () = or_never(starting.map(StandIn::overdue)) => {
                    self.stand_in.take().iter().for_each(|it| it.signal(Signal::KILL));
                    self.stand_in_failed(controls, "it did not take the port in time");
                    continue;
                }
            };
            match request {
                Request::Stop if self.course == Course::Stopping => return Err(self.interrupt()),
                Request::Stop => self.stop(controls),
                Request::Reload | Request::Detach if principal.is_some() => {}
                Request::Detach if self.is_proxy => self.relieve(Course::Restarting, controls),
                Request::Detach => self.stop(controls),
                Request::Reload if self.is_proxy => self.relieve(Course::Reloading, controls),
                Request::Reload if self.course == Course::Running && self.binary_works().await => {
                    self.course = Course::Reloading;
                    return Ok(());
                }
                Request::Reload => {}
            }
        }
    }

    /// Does what is due once the router has ended. Returns whether to open it again.
    pub async fn goes_on(&mut self, end: Option<End>) -> Result<bool, Error> {
        match std::mem::replace(&mut self.course, Course::Running) {
            Course::Running => {
                Ok(matches!(end, Some(End::Recalled { .. })) && stand_in::principal().is_none())
            }
            Course::Reloading => {
                tracing::info!("executing {}", self.binary);
                let error = self.binary.execute();
                tracing::error!("cannot execute {}: {error}; carrying on as before", self.binary);
                self.stand_in = None;
                Ok(true)
            }
            Course::Restarting => Ok(false),
            Course::Stopping => self.outlast_stand_in().await.map(|()| false),
        }
    }

    async fn binary_works(&self) -> bool {
        notify::reloading();
        let Err(exit) = self.binary.version().await else { return true };
        tracing::error!("{} {exit}; carrying on as before", self.binary);
        notify::ready();
        false
    }

    fn stop(&mut self, controls: &Controls) {
        self.course = Course::Stopping;
        notify::stopping();
        self.stand_in.iter().for_each(|it| it.signal(Signal::TERM));
        controls.stop.cancel();
    }

    fn interrupt(&self) -> Error {
        self.stand_in.iter().for_each(|it| it.signal(Signal::KILL));
        Error::Interrupted
    }

    /// Has a stand-in take the port, so that this process can go its `course`.
    fn relieve(&mut self, course: Course, controls: &Controls) {
        let replaced = controls.replaced.is_cancelled();
        if course <= self.course || (replaced && course == Course::Reloading) {
            return;
        }
        self.course = course;
        // A reload's stand-in also tries the new binary out. A restart cannot be called off, so its
        // stand-in runs the binary that is known to work.
        let binary = if course == Course::Reloading {
            notify::reloading();
            self.binary.path()
        } else {
            Path::new("/proc/self/exe")
        };
        if replaced {
            self.settle(controls);
        } else if self.stand_in.is_none() {
            match StandIn::start(binary) {
                Ok(stand_in) => self.stand_in = Some(stand_in),
                Err(error) => self.stand_in_failed(controls, &error.to_string()),
            }
        }
    }

    /// The stand-in has the port, or never will.
    fn settle(&self, controls: &Controls) {
        match self.course {
            Course::Reloading => notify::ready(),
            Course::Restarting => controls.stop.cancel(),
            Course::Running | Course::Stopping => {}
        }
    }

    fn reap(&mut self, controls: &Controls) {
        if stand_in::reap(self.stand_in.as_ref()) {
            self.stand_in = None;
            if !controls.replaced.is_cancelled() && self.course != Course::Stopping {
                self.stand_in_failed(controls, "it ended before it had the port");
            }
        }
    }

    fn stand_in_failed(&mut self, controls: &Controls, why: &str) {
        self.settle(controls);
        if self.course == Course::Reloading {
            tracing::error!("{} cannot take over: {why}; carrying on as before", self.binary);
            self.course = Course::Running;
        } else {
            tracing::error!("no stand-in holds the port: {why}");
        }
    }

    /// It has been told to stop, and bounds that by itself.
    async fn outlast_stand_in(&mut self) -> Result<(), Error> {
        while self.stand_in.is_some() && !stand_in::reap(self.stand_in.as_ref()) {
            tokio::select! {
                _ = self.children.recv() => {}
                Ok(Request::Stop) = self.requests.next() => return Err(self.interrupt()),
            }
        }
        Ok(())
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
