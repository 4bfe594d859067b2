//! What a signal to `usher exec` means.

use usher_model::spec::Signal;

const INTERRUPT: Signal = Signal(2);
pub(super) const ABORT: Signal = Signal(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// It is for the command, at once.
    Forward,
    /// Drain, and then stop the command.
    Stop,
    /// Nothing new: supervisors send one to the process, and one to its group.
    Repeat,
    /// Wait for the drain no longer.
    Hurry,
}

#[derive(Clone, Copy)]
pub(super) struct Situation {
    pub stop_signal: Signal,
    /// Whether a leader has ever accepted it, so that a router may have it.
    pub registered: bool,
    pub stopping: bool,
}

impl Situation {
    pub fn meaning_of(self, signal: Signal, on_terminal: bool) -> Meaning {
        // Some supervisors stop with SIGINT, and some with the signal that the server wants.
        let ends_it = signal == INTERRUPT || signal == self.stop_signal;
        if signal != Signal::TERM && !(ends_it && self.registered) {
            Meaning::Forward
        } else if !self.stopping {
            Meaning::Stop
        } else if signal == INTERRUPT && on_terminal {
            Meaning::Hurry
        } else {
            Meaning::Repeat
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Meaning::{Forward, Hurry, Repeat, Stop};
    use super::*;

    #[test]
    fn a_signal_that_would_end_a_routed_server_waits_for_the_drain() {
        let signals = ["TERM", "INT", "QUIT", "HUP"].map(|name| Signal::from_name(name).unwrap());
        for (registered, stopping, on_terminal, expected) in [
            (false, false, true, [Stop, Forward, Forward, Forward]),
            (true, false, true, [Stop, Stop, Stop, Forward]),
            (true, true, false, [Repeat, Repeat, Repeat, Forward]),
            (true, true, true, [Repeat, Hurry, Repeat, Forward]),
        ] {
            let situation = Situation { stop_signal: signals[2], registered, stopping };
            assert_eq!(signals.map(|signal| situation.meaning_of(signal, on_terminal)), expected);
        }
    }
}
