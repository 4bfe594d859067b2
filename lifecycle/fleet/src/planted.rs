//! Mistakes that the simulation's tests plant in the engine, to show that its checks catch them.
//! Without the feature `planted`, none can be.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A drain does not wait for requests in flight.
    HastyGo,
    /// The budget lets one more instance go than it should.
    LooseBudget,
    /// An instance counts though a balancer holds it down, and cut requests count as ended.
    DeafToRouters,
    /// A change of a node's connection wakes nobody.
    LostWakeUp,
    /// A pinned instance follows its node's labels.
    LoosePins,
    /// An agent is sent keys that it would drop.
    IgnoredLevel,
    /// `usher exec` drains at once, whatever `--min-available` says.
    NoRelief,
    /// A run that has halted goes on to prune.
    EarlyPrune,
    /// An apply leaves drifted objects as they are.
    UnmendedDrift,
    /// A run leaves the instances that a restored store does not know.
    SparedStrays,
    /// No release is found bad.
    BlindJudge,
    /// A dead node's failed requests count against the release.
    HastyJudge,
    /// Old instances drain while a release is watched.
    OpenGate,
    /// A canary step has one instance too many.
    WideCanary,
    /// `promote: manual` waits for nobody.
    SelfPromotion,
    /// A refusal of `stop.permit` counts as a permit.
    NoPermit,
    /// The answer of `stop.last` changes no order.
    LeaderFirst,
    /// An instance that hangs is stopped with no diagnosis.
    NoEvidence,
    /// A run does not wait for what a step needs of another plan.
    DeafToPlans,
    /// What another plan needs can be removed.
    PulledRug,
    /// An agent is not told that one plan's instances stop before another's.
    FlatRanks,
    /// A job's agent is not told of its `prepare`.
    SkippedPrepare,
    /// A displaced instance goes back though its service is spread evenly.
    NeedlessReturn,
    /// An instance reloads though another is still at it.
    ReloadAtOnce,
    /// A drain does not wait for those that follow its service.
    ForgottenFollower,
    /// A replica does not wait for its node's own replica of what it needs.
    AnyNodeWillDo,
    /// A standby that takes over forgets what its rehearsal had left for a leader to do.
    HalfRehearsed,
    /// A pinned service that is installed again takes no notice of where it was.
    NoRemains,
    /// A node is drained with no consent, though that takes a service down.
    UnaskedOutage,
    /// A plan may move an xds router out of its clients' reach.
    StrandedClients,
    /// A drain is clean though a follower may still have requests to the instance.
    SureOfFollowers,
    /// Files that are reloaded are not judged.
    UnjudgedFiles,
    /// An instance is replaced though `reload.check` has refused the files that its successor would get.
    ReplacedInVain,
}

#[cfg(feature = "planted")]
thread_local!(static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) });

/// It holds for every fleet on this thread.
#[cfg(feature = "planted")]
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}

impl Bug {
    #[cfg(feature = "planted")]
    pub(crate) fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    #[cfg(not(feature = "planted"))]
    pub(crate) const fn is_planted(self) -> bool {
        false
    }
}
