//! Mistakes that the simulation must catch. Only tests can plant one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    /// An ACK counts as proof.
    ConfirmOnAck,
    /// The first report after the ACK counts, though it may be older.
    SkipNoReport,
    /// Envoy's requests that wait for a connection are overlooked.
    HastyEnvoy,
    /// A client that is lost, or was there before a restart, counts as gone.
    ForgetTheAbsent,
    /// A client that comes back counts as new.
    TrustTheReturning,
    /// A client that falls silent when idle is waited for.
    NoNudge,
}

#[cfg(test)]
thread_local! {
    pub(crate) static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

impl Bug {
    #[cfg(test)]
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    #[cfg(not(test))]
    pub fn is_planted(self) -> bool {
        false
    }
}
