//! Turns a [`Launch`] into a child process, or into the reason that there is none.

use std::ffi::{CString, OsString};
use std::io::{self, PipeWriter};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::unistd::{Gid, Uid, User, getgrouplist, setgid, setgroups, setuid};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use usher_model::spec::Command;

use super::tether::Entry;
use crate::dotenv::{self, BadLine};
use crate::environment::{BadReference, Environment, expand};
use crate::files::BadFiles;
use crate::launch::{Launch, Program};
use crate::ports;
use crate::procfs::{Identity, MARK};

const INHERITED: [&str; 4] = ["PATH", "HOME", "USER", "LANG"];
const LOOKUP_PATIENCE: Duration = Duration::from_secs(30);
const ENV_FILE_LIMIT: u64 = 1024 * 1024;

/// Commands are named as they were written: filled in, they could hold a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotStarted {
    #[error("the command is empty")]
    Empty,
    #[error("no such command {0:?}, or no interpreter for it; check its spelling, `dir` and PATH")]
    NoCommand(String),
    #[error("cannot execute {0:?}: {1}")]
    Execute(String, io::Error),
    #[error("cannot work in the folder {0:?}: {1}; create it, or change `dir`")]
    Folder(String, io::Error),
    #[error("cannot make its state folder {0:?}: {1}")]
    State(PathBuf, io::Error),
    #[error("no such user {0:?} on this node; create it, or change `user`")]
    NoUser(String),
    #[error("cannot look up the user {0:?}: {1}")]
    Lookup(String, nix::Error),
    #[error("only an agent that runs as root can run a command as {0:?}")]
    NotRoot(String),
    #[error("cannot read the env_file {0:?}: {1}")]
    EnvFile(String, io::Error),
    #[error("in the env_file {0:?}, {1}")]
    EnvLine(String, BadLine),
    #[error(transparent)]
    Reference(#[from] BadReference),
    #[error(transparent)]
    Files(#[from] BadFiles),
    #[error("port {} is in use; stop what listens on it, or choose another port", .0.port())]
    PortInUse(SocketAddr),
    #[error("its `user`, `dir` or `env_file` was not found within {0:?}; look for a hung mount")]
    Hung(Duration),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Everything is looked up and checked; only the fork is left.
pub(super) struct Prepared {
    command: std::process::Command,
    name: String,
    /// If it is not the shim's own.
    user: Option<Uid>,
}

impl Prepared {
    pub fn new(launch: &Launch, entry: Entry) -> Result<Self, NotStarted> {
        let launch = launch.clone();
        within(LOOKUP_PATIENCE, move || Self::look_up(&launch, entry))
    }

    fn look_up(launch: &Launch, entry: Entry) -> Result<Self, NotStarted> {
        let dir = launch.context.dir.as_deref();
        let user = launch.context.user.as_deref().map(find_user).transpose()?;
        if let Some(dir) = dir {
            // The dot fails on a file that is no folder.
            let folder = Path::new(dir).join(".").metadata();
            folder.map_err(|error| NotStarted::Folder(dir.to_owned(), error))?;
        }
        if let Some(address) = launch.must_be_free.iter().find(|address| ports::in_use(**address)) {
            return Err(NotStarted::PortInUse(*address));
        }
        let env = environment(launch, user.as_ref())?;
        let (name, words) = words(&launch.program, &env)?;
        let (program, arguments) = words.split_first().ok_or(NotStarted::Empty)?;

        let mut command = std::process::Command::new(program);
        command.args(arguments).env_clear().envs(&env).process_group(0);
        if let Some(dir) = dir {
            command.current_dir(dir);
        }
        let other_user = user.clone().filter(|user| user.uid != Uid::effective());
        let credentials = other_user.map(Credentials::of).transpose()?;
        if let Some(state) = &launch.state {
            let made = state.make(user.as_ref());
            made.map_err(|error| NotStarted::State(state.path.clone(), error))?;
        }
        launch.files.iter().try_for_each(|files| files.write(&env, user.as_ref()))?;
        let user = credentials.as_ref().map(|it| it.uid);
        before_exec(&mut command, entry, credentials);
        Ok(Self { command, name, user })
    }

    /// Returns the pid. With no `output` the command shares the shim's.
    pub fn spawn(mut self, input: OwnedFd, output: Option<PipeWriter>) -> Result<u32, NotStarted> {
        self.command.stdin(input);
        if let Some(output) = output {
            // Or it could not open /dev/stdout and /dev/stderr, where many programs are told to log.
            std::os::unix::fs::fchown(&output, self.user.map(Uid::as_raw), None)?;
            self.command.stdout(output.try_clone()?).stderr(output);
        }
        self.command.spawn().map(|child| child.id()).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => NotStarted::NoCommand(self.name),
            _ => NotStarted::Execute(self.name, error),
        })
    }
}

/// A hung mount or directory service cannot be interrupted, so its thread is left to end with the shim.
fn within<T: Send + 'static>(
    patience: Duration,
    look_up: impl FnOnce() -> Result<T, NotStarted> + Send + 'static,
) -> Result<T, NotStarted> {
    let (answer, answered) = mpsc::sync_channel(1);
    let thread = thread::Builder::new().spawn(move || drop(answer.send(look_up())))?;
    let result = answered.recv_timeout(patience).map_err(|_| NotStarted::Hung(patience))?;
    let _ = thread.join();
    result
}

/// The command's name for messages, and its command line.
fn words(program: &Program, env: &Environment) -> Result<(String, Vec<OsString>), BadReference> {
    Ok(match program {
        Program::Command(Command::Shell(script)) => {
            ("/bin/sh".to_owned(), vec!["/bin/sh".into(), "-c".into(), script.into()])
        }
        Program::Command(Command::Exec(words)) => (
            words.first().cloned().unwrap_or_default(),
            words.iter().map(|word| expand(word, env)).collect::<Result<_, _>>()?,
        ),
        Program::Verbatim(words) => (
            words.first().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default(),
            words.clone(),
        ),
    })
}

/// Later sources win: inherited, the user's, each `env_file`, `env`.
fn environment(launch: &Launch, user: Option<&User>) -> Result<Environment, NotStarted> {
    let mut env: Environment = std::env::vars_os()
        .filter(|(name, _)| launch.inherit_env || INHERITED.iter().any(|known| name == known))
        .collect();
    if let Some(user) = user {
        env.insert("HOME".into(), user.dir.clone().into());
        env.insert("USER".into(), user.name.clone().into());
    } else if !launch.inherit_env
        && ["HOME", "USER"].iter().any(|name| std::env::var_os(name).is_none())
        // systemd sets neither for a unit with no `User=`. A container's uid may have no entry.
        && let Ok(Some(own)) = User::from_uid(Uid::effective())
    {
        env.entry("HOME".into()).or_insert(own.dir.into());
        env.entry("USER".into()).or_insert(own.name.into());
    }
    let set = launch.context.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
    for (file, path) in launch.context.env_files.iter().zip(launch.env_files()) {
        let bytes = read_env_file(&path).map_err(|e| NotStarted::EnvFile(file.clone(), e))?;
        let vars = dotenv::parse(&bytes, &env, &set);
        env.extend(vars.map_err(|e| NotStarted::EnvLine(file.clone(), e))?);
    }
    env.extend(set);
    env.insert(MARK.into(), Identity::of(std::process::id())?.mark().into());
    Ok(env)
}

/// It may block.
pub fn read_env_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > ENV_FILE_LIMIT {
        return Err(io::Error::other("it is not a regular file of at most 1 MiB"));
    }
    std::fs::read(path)
}

/// The id of a step's `user`, if this node has that user. It may block.
pub fn user_id(name: &str) -> Option<u32> {
    find_user(name).ok().map(|user| user.uid.as_raw())
}

/// By name, or else by number.
fn find_user(name: &str) -> Result<User, NotStarted> {
    let found = User::from_name(name).and_then(|user| match (user, name.parse()) {
        (None, Ok(number)) => User::from_uid(Uid::from_raw(number)),
        (user, _) => Ok(user),
    });
    let found = found.map_err(|error| NotStarted::Lookup(name.to_owned(), error))?;
    found.ok_or_else(|| NotStarted::NoUser(name.to_owned()))
}

struct Credentials {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Credentials {
    fn of(user: User) -> Result<Self, NotStarted> {
        if !Uid::effective().is_root() {
            return Err(NotStarted::NotRoot(user.name));
        }
        let name = CString::new(user.name.as_str()).map_err(io::Error::from)?;
        let groups = getgrouplist(&name, user.gid).map_err(|e| NotStarted::Lookup(user.name, e))?;
        Ok(Self { uid: user.uid, gid: user.gid, groups })
    }
}

/// Changes user, and has the kernel kill the command if the shim is killed.
#[allow(unsafe_code)]
fn before_exec(
    command: &mut std::process::Command,
    entry: Entry,
    credentials: Option<Credentials>,
) {
    let shim = getpid();
    let set_up = move || {
        entry.enter();
        if let Some(Credentials { uid, gid, groups }) = &credentials {
            setgroups(groups)?;
            setgid(*gid)?;
            setuid(*uid)?;
        }
        // After the change of user, which would clear it.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(shim) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec the closure only makes system calls. It allocates nothing.
    unsafe { command.pre_exec(set_up) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_up_that_hangs_is_a_reason_not_to_start() {
        let (_gate, closed) = mpsc::channel::<()>();
        let result = within(Duration::from_millis(1), move || Ok(closed.recv()));
        assert!(matches!(result, Err(NotStarted::Hung(_))));
    }
}
