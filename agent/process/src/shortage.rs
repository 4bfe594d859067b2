//! Errors that say what this process lacks, and nothing about what it was trying to reach or run.

use std::error::Error;
use std::io;

use rustix::io::Errno;
use usher_model::agent::Exit;

/// Descriptors (its own, the machine's), memory, buffers, local ports, and processes or threads.
const SHORTAGES: [Errno; 6] =
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::ADDRNOTAVAIL, Errno::AGAIN];

/// The shortage among an error's causes.
pub(crate) fn behind(error: &(dyn Error + 'static)) -> Option<io::Error> {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let mut numbers = causes.filter_map(|cause| Errno::from_io_error(cause.downcast_ref()?));
    numbers.find(|number| SHORTAGES.contains(number)).map(io::Error::from)
}

/// The shortage that kept a command from starting. A shim reports its error only as text.
pub fn behind_exit(exit: &Exit) -> Option<io::Error> {
    let Exit::NotStarted(why) = exit else { return None };
    SHORTAGES.map(io::Error::from).into_iter().find(|error| why.contains(&error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_this_process_lacks_is_a_shortage() {
        let not_started = |number| Exit::NotStarted(crate::Error::Shim(number).to_string());
        for (number, is) in [
            (Errno::MFILE, true),
            (Errno::AGAIN, true),
            (Errno::ADDRNOTAVAIL, true),
            (Errno::CONNREFUSED, false),
            (Errno::NOENT, false),
        ] {
            assert_eq!(behind(&io::Error::from(number)).is_some(), is, "{number}");
            assert_eq!(behind_exit(&not_started(number.into())).is_some(), is, "{number}");
        }
    }
}
