//! What the tests of all crates share: ports, waits, child processes and the real programs that
//! usher works with.
//!
//! Everything blocks and panics on failure, and none of it needs a runtime. What a value started
//! ends when it is dropped, and its log is printed if the test is failing.
//!
//! ```
//! use usher_testkit::{Etcd, wait};
//!
//! let etcd = Etcd::start(1);
//! etcd.ctl(&["put", "greeting", "hello"]);
//! wait::until("etcd has the key", || etcd.ctl(&["get", "greeting"]).contains("hello"));
//! ```

mod browser;
mod cgroup;
mod endpoints;
mod etcd;
mod haproxy;
pub mod http;
mod kubernetes;
mod load;
mod nginx;
pub mod pids;
mod ports;
mod process;
mod relay;
mod systemd;
mod tools;
pub mod wait;

pub use browser::Browser;
pub use cgroup::Cgroup;
pub use endpoints::endpoints;
pub use etcd::{Etcd, EtcdOptions};
pub use haproxy::{Haproxy, HaproxyOptions};
pub use kubernetes::{Call, Cluster};
pub use load::{Load, Report};
pub use nginx::Nginx;
pub use ports::{address, port};
pub use process::Process;
pub use relay::Relay;
pub use rustix::process::Signal;
pub use systemd::Systemd;
pub use tempfile::TempDir;
pub use tools::{postgres_path, postgres_user, tool, tool_path};

/// A new folder, removed on drop. Its path is short enough to hold Unix sockets.
pub fn temp_dir() -> TempDir {
    TempDir::with_prefix("usher-").expect("cannot make a temporary folder")
}
