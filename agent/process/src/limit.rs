//! This process's own limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For a server of many connections: the soft limit is often 1,024. Children inherit the raised
/// one, which breaks programs that use `select`, so whatever runs users' commands must not call it.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
