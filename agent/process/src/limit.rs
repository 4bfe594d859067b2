//! This process's limit on open files, and the one that its commands get.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();

/// For a process with many connections or children: the soft limit is often 1,024. A
/// [`Launch`](crate::Launch) made after this still gets the original, as a higher one breaks programs
/// that use `select`.
pub fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    ORIGINAL.get_or_init(|| current);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Undoes [`raise_file_limit`].
pub fn restore_file_limit() {
    lower_to(original());
}

/// The soft limit from before it was raised, if it was.
pub(crate) fn original() -> Option<u64> {
    ORIGINAL.get().copied().flatten()
}

pub(crate) fn lower_to(soft: Option<u64>) {
    if soft.is_some() {
        // It fails only if the hard limit, and the soft one with it, is lower already.
        let _ =
            setrlimit(Resource::Nofile, Rlimit { current: soft, ..getrlimit(Resource::Nofile) });
    }
}
