//! Starts, watches, probes and ends processes.
//!
//! Every command runs under a [`shim`]: a second copy of the running binary that is the command's
//! parent and adopts its orphans. That gives three guarantees, whatever becomes of the caller:
//!
//! - A command has ended only when none of its descendants is left.
//! - A command with a lease is killed at the lease's deadline.
//! - A command spawned in a folder starts at most once, and its output and exit status are kept.
//!
//! Describe a command with [`Launch`]; then run it to its end with [`Launch::run`], or hold it as a
//! [`Process`] or as [`Piped`]. The binary's `main` must begin with [`shim::intercept`].

mod attached;
mod bell;
mod cgroup;
pub mod deputy;
pub mod dotenv;
mod environment;
mod error;
mod files;
pub mod init;
mod kept;
mod launch;
mod limit;
pub mod logs;
mod oneshot;
mod piped;
pub mod ports;
pub mod probe;
mod process;
pub mod procfs;
mod records;
mod remains;
mod search;
pub mod shim;
pub mod shortage;
mod signals;
mod state;
mod wire;

pub use self::bell::Bell;
pub use self::cgroup::sweep;
pub use self::error::Error;
pub use self::files::FilesDir;
pub use self::launch::Launch;
pub use self::limit::{raise_file_limit, restore_file_limit};
pub use self::oneshot::Output;
pub use self::piped::{Piped, Said};
pub use self::process::Process;
pub use self::procfs::boot_id;
pub use self::shim::command::{read_env_file, user_id};
pub use self::signals::{Signals, exit_code};
pub use self::state::StateDir;
