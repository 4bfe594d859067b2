//! A command, and all that it runs with.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use usher_model::spec::{Command, Context, Ports};
use usher_model::time::Time;

use crate::{FilesDir, StateDir};

/// Only a description: the shim reads the files and looks up the user, so that a hung disk or
/// directory service never holds up the caller. A mistake in it ends as `Exit::NotStarted`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub(crate) program: Program,
    pub(crate) context: Context,
    pub(crate) inherit_env: bool,
    pub(crate) must_be_free: Vec<SocketAddr>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) lease: Option<Time>,
    /// The soft limit on open files, where the starter has raised its own.
    pub(crate) file_limit: Option<u64>,
    pub(crate) state: Option<StateDir>,
    pub(crate) files: Option<Box<FilesDir>>,
    #[serde(skip)]
    pub(crate) shim: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Program {
    Command(Command),
    Verbatim(Vec<OsString>),
}

impl Launch {
    /// A plan's command. It inherits only `PATH`, `HOME`, `USER` and `LANG`.
    pub fn new(command: &Command, context: &Context) -> Self {
        Self::of(Program::Command(command.clone()), context.clone())
    }

    /// A command line taken as it is, with no `${VAR}`. It inherits the whole environment.
    pub fn argv(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::verbatim(words, &Context::default()).inherit_env()
    }

    /// A command line taken as it is, in a plan's context.
    pub fn verbatim(
        words: impl IntoIterator<Item = impl Into<OsString>>,
        context: &Context,
    ) -> Self {
        Self::of(Program::Verbatim(words.into_iter().map(Into::into).collect()), context.clone())
    }

    fn of(program: Program, context: Context) -> Self {
        Self {
            program,
            context,
            inherit_env: false,
            must_be_free: Vec::new(),
            timeout: None,
            lease: None,
            file_limit: crate::limit::original(),
            state: None,
            files: None,
            shim: None,
        }
    }

    /// Passes on all of this process's environment.
    pub fn inherit_env(mut self) -> Self {
        self.inherit_env = true;
        self
    }

    /// Sets a variable, over any that the context gives.
    pub fn env(mut self, name: impl ToString, value: impl ToString) -> Self {
        self.context.env.insert(name.to_string(), value.to_string());
        self
    }

    pub fn envs(self, vars: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Self {
        vars.into_iter().fold(self, |launch, (name, value)| launch.env(name, value))
    }

    /// Sets `$PORT` and each `$PORT_NAME`.
    pub fn ports(self, ports: &Ports) -> Self {
        self.envs(ports.iter().map(|(name, port)| (usher_model::variables::port(name), port)))
    }

    /// Refuses to start while something listens on one of these ports: a probe would take that for
    /// the command.
    pub fn needing_free(mut self, address: IpAddr, ports: &Ports) -> Self {
        self.must_be_free.extend(ports.values().map(|port| SocketAddr::new(address, *port)));
        self
    }

    /// Has this folder made before it starts.
    pub fn keeping(mut self, state: Option<StateDir>) -> Self {
        self.state = state;
        self
    }

    /// Has these files written before it starts, and names their folder in `$USHER_FILES`.
    pub fn with_files(mut self, files: Option<FilesDir>) -> Self {
        let variable = files.as_ref().map(|it| (usher_model::variables::FILES, it.path()));
        self.files = files.map(Box::new);
        self.envs(variable.map(|(name, path)| (name, path.display().to_string())))
    }

    /// The paths of its `env_file`s.
    pub fn env_files(&self) -> Vec<PathBuf> {
        let dir = PathBuf::from(self.context.dir.as_deref().unwrap_or_default());
        self.context.env_files.iter().map(|file| dir.join(file)).collect()
    }

    /// Kills it this long after its start, as `Exit::TimedOut`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Kills it at this reading of `CLOCK_BOOTTIME`, as `Exit::LeaseLost`, unless
    /// [`Process::extend_lease`](crate::Process::extend_lease) comes first. Killing takes a moment,
    /// so leave a margin before the lease expires.
    pub fn lease(mut self, deadline: Time) -> Self {
        self.lease = Some(deadline);
        self
    }

    /// Takes the shim from this usher binary, and not from the running one.
    pub fn shim_binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.shim = Some(path.into());
        self
    }
}
