//! A release on trial: whether it is bad, and when it may go further.

use std::time::Duration;

use usher_model::agent::Exit;
use usher_model::ids::StepId;
use usher_model::route::IDLE_AFTER;
use usher_model::spec::{CanaryStep, Promote, Rollout};
use usher_model::variables;

use super::ask::Ask;
use super::ready::{Strictness, unadded};
use super::slots::is_scaled_to_zero;
use super::{Decision, Move};
use crate::judge::{SEVERAL, Standard};
use crate::planted::Bug;
use crate::record::{
    ActionId, CanaryNumber, ENOUGH, Finding, Installed, Leg, Trial, TrialStage as Stage,
};
use crate::state::{Counting, Evidence, RELAPSES, Rank, Tag, Topic};
use crate::{CanaryWait, State, Wait, work};

const ROUTERS_NAMED: usize = 20;
/// How much longer a release is watched while it looks bad, and the judge is not yet sure.
const SECOND_LOOK: Duration = Duration::from_secs(60);
/// How long new instances may hold every request, where no old ones show how long an answer takes.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn standard(
    state: &State,
    id: &StepId,
    rollout: &Rollout,
    evidence: &Evidence,
) -> Standard {
    // With no old instance to compare with, most requests must still succeed, if they did before.
    let alone = state.roster.count(id, Tag::Working) <= state.roster.count(id, Tag::NewCounted);
    let fallback = (2.0 * evidence.judge.old.error_rate()).max(0.5);
    let fallback = (rollout.judge && alone && fallback < 1.0).then_some(fallback);
    Standard {
        compare: rollout.judge,
        bound: rollout.max_errors.map(|it| it.fraction()).or(fallback),
    }
}

/// The leg under way, as it would go on record now.
pub(crate) fn leg(state: &State, step: &Installed) -> Option<Leg> {
    let (id, (_, rollout), canary) = (&step.id, step.trial()?, step.canary());
    let Evidence { judge, started, traffic, .. } = state.trials.evidence(id)?;
    let routers = || state.routers.of(id).map(|(router, _)| router);
    let judged = judge.new.requests > 0 || routers().any(|router| router.abilities.counts);
    let blind = routers().filter(|router| !router.abilities.counts).take(ROUTERS_NAMED);
    let checks = state.questions.of(id, Topic::Check).filter(|(_, it)| it.open.is_none());
    let check = checks.max_by_key(|(_, it)| it.since).and_then(|(_, it)| it.answer.as_deref());
    Some(Leg {
        canary: canary.map(|(.., number)| number),
        instances: state.roster.count(id, Tag::NewCounted),
        traffic: canary.and_then(|(_, canary, _)| canary.traffic),
        started: *started,
        ended: state.clock.wall(),
        new: judge.new,
        old: judge.old,
        in_use: *traffic,
        finding: match judge.new.requests {
            _ if !judged || !rollout.heeds_errors() => Finding::Unjudged,
            ENOUGH.. => Finding::Passed,
            _ => Finding::Inconclusive,
        },
        unjudged: blind.map(|router| router.id.clone()).collect(),
        check: check.cloned(),
    })
}

/// How long an action's own deadline is set aside, while its release is watched or waits for a person.
pub(super) fn hold(step: &Installed) -> Option<Duration> {
    let (trial, rollout) = step.trial()?;
    let wait = step.canary().map_or(rollout.watch, |(_, canary, _)| canary.wait);
    match trial.stage {
        Stage::Starting | Stage::Rolling => None,
        Stage::Watching => Some(wait.max(rollout.watch).saturating_add(rollout.hold)),
        Stage::Checking => Some(step.template()?.spec.deadline.saturating_add(rollout.hold)),
        Stage::Promotion => Some(rollout.hold),
    }
}

/// All that the decisions about one trial look at.
struct Case<'a> {
    state: &'a State,
    id: &'a StepId,
    step: &'a Installed,
    action: &'a ActionId,
    trial: &'a Trial,
    rollout: &'a Rollout,
    evidence: &'a Evidence,
}

/// What comes next, or else what that waits for.
type Next = Result<Option<Move>, Wait>;

pub(super) fn decide(state: &State, id: &StepId) -> Option<Decision> {
    let (evidence, step) = (state.trials.evidence(id)?, state.steps.get(id)?);
    let (action, (trial, rollout)) = (state.runs.active(id)?, step.trial()?);
    let case = Case { state, id, step, action, trial, rollout, evidence };
    let mut decision = Decision::default();
    let is_empty = step.is_going() || is_scaled_to_zero(&step.template()?.spec);
    let next = case.verdict().and_then(|verdict| match step.canary() {
        _ if verdict.is_some() || trial.stage == Stage::Rolling => Ok(verdict),
        _ if is_empty => Ok(Some(Move::NextLeg { step: id.clone(), full: true })),
        _ if let Some(pause) = state.runs.pause(&id.plan) => Err(pause),
        Some((_, canary, number)) => case.canary(canary, number, &mut decision),
        None => case.watch(),
    });
    match next {
        Ok(next) => decision.moves.extend(next),
        Err(wait) => {
            // The instances themselves say better why they do not serve.
            let vague = matches!(wait, Wait::Canary(.., CanaryWait::Instances))
                || (trial.stage == Stage::Starting && matches!(wait, Wait::Watch(_)));
            decision.wait(id, if vague { Rank::Turn } else { Rank::Trial }, [wait]);
        }
    }
    Some(decision)
}

impl Case<'_> {
    fn condemn(&self, why: String) -> Next {
        Ok(Some(Move::Condemn(self.action.clone(), why)))
    }

    fn enter(&self, stage: Stage) -> Next {
        Ok(Some(Move::EnterStage(self.id.clone(), stage)))
    }

    fn figures(&self) -> String {
        let judge = &self.evidence.judge;
        let old = (judge.old.requests > 0).then(|| format!(", and the old one {}", judge.old));
        format!("the new release failed {} requests{}", judge.new, old.unwrap_or_default())
    }

    /// The figures, to follow another reason, if there are any.
    fn aside(&self) -> String {
        let counted = self.evidence.judge.new.requests > 0;
        if counted { format!("; {}", self.figures()) } else { String::new() }
    }

    /// Failed requests count against a release only once their node is known to live.
    fn verdict(&self) -> Next {
        let Self { state, id, evidence, .. } = *self;
        let crashes = evidence.crashes as usize;
        // An instance that is failing by itself gives a better reason.
        if self.rollout.judge
            && !state.roster.any(id, Tag::Failing)
            && crashes >= (state.roster.count(id, Tag::New) / 2).max(RELAPSES as usize)
        {
            return self
                .condemn(format!("new instances crashed {crashes} times after they were ready"));
        }
        if !evidence.is_damning() && self.answers_nothing() {
            return Ok(Some(Move::NoteSilence(id.clone())));
        }
        let damning = evidence.is_damning() && !Bug::BlindJudge.is_planted();
        let Some((node, since)) = evidence.scene.as_ref().filter(|_| damning) else {
            return Ok(None);
        };
        if state.nodes.heard(node) >= Some(*since) || Bug::HastyJudge.is_planted() {
            let (figures, also) = (self.figures(), self.aside());
            self.condemn(match self.rollout.max_errors {
                _ if evidence.silent => {
                    format!("a new instance on {node} answers nothing{also}")
                }
                Some(most) if !evidence.judge.is_worse() && !evidence.failing => {
                    format!("{figures}; max_errors is {most}")
                }
                Some(_) | None => figures,
            })
        } else if state.nodes.is_suspect(node) {
            Ok(Some(Move::Acquit(id.clone())))
        } else if evidence.pinged {
            Err(Wait::SignOfLife(node.clone()))
        } else {
            Ok(Some(Move::Ping(id.clone(), node.clone())))
        }
    }

    /// Whether new instances have held requests for far longer than an answer takes, and given none.
    fn answers_nothing(&self) -> bool {
        let Some((since, most)) = self.evidence.unanswered else { return false };
        let usual = self.evidence.old_latency().map(|it| it.saturating_mul(10).min(SECOND_LOOK));
        let patience =
            usual.unwrap_or(PATIENCE).max(self.rollout.watch).max(Duration::from_secs(3));
        most >= SEVERAL && self.state.clock.has_passed(since + patience)
    }

    /// Whether so many new instances are counted, and added by the routers.
    fn serve(&self, count: usize) -> bool {
        let Self { state, id, .. } = *self;
        let counted = state.roster.count(id, Tag::NewCounted);
        let lagging = unadded(state, id, Strictness::USUAL);
        let lagging = lagging.filter(|(unit, _)| state.roster.has(unit, Tag::NewCounted));
        counted >= count.max(1) && counted - lagging.count() >= count.max(1)
    }

    /// `None` until the new instances serve.
    fn has_watched(&self, time: Duration) -> Option<bool> {
        Some(self.state.clock.has_passed(self.evidence.watched? + time))
    }

    /// Once the new instances have been watched for this long, `then` follows, unless they look bad.
    fn after(&self, time: Duration, then: Stage) -> Next {
        let Evidence { judge, unanswered, .. } = self.evidence;
        let over = self.rollout.max_errors.filter(|most| judge.new.error_rate() > most.fraction());
        let failing = judge.has_doubts() && judge.new.error_rate() >= 0.25;
        let looks_bad = over.is_some() || failing || unanswered.is_some();
        match over {
            _ if looks_bad && self.has_watched(time.saturating_add(SECOND_LOOK)) != Some(true) => {
                Err(Wait::Doubt)
            }
            // The judge needs many requests to be sure of a rate that is only a little too high.
            Some(most) if judge.new.errors >= SEVERAL => {
                self.condemn(format!("{}; max_errors is {most}", self.figures()))
            }
            _ if failing && judge.is_one_sided() && !self.evidence.is_damning() => {
                Ok(Some(Move::NoteFailing(self.id.clone())))
            }
            Some(_) | None => self.enter(then),
        }
    }

    /// Whether `rollout.watch` is over, or has nothing to wait for.
    fn has_seen_enough(&self) -> bool {
        let Self { state, id, evidence, rollout, .. } = *self;
        let mut routers =
            state.routers.of(id).filter(|(it, contact)| it.abilities.counts && !contact.is_out());
        // A few idle seconds say nothing of what a longer watch will see.
        let is_short = rollout.watch <= IDLE_AFTER;
        let idle = !evidence.traffic
            && routers.all(|(_, it)| is_short && it.counting() == Some(Counting::Reporting));
        let shown = evidence.judge.new.good() >= ENOUGH && !evidence.judge.has_doubts();
        idle || shown
            || rollout.watch.is_zero()
            || !rollout.heeds_errors()
            || self.has_watched(rollout.watch) == Some(true)
    }

    /// With no canary: old instances stay until the first new ones have shown that they answer.
    fn watch(&self) -> Next {
        if self.evidence.watched.is_none() && self.serve(1) {
            self.enter(Stage::Watching)
        } else if self.has_seen_enough() {
            self.after(self.rollout.watch, Stage::Rolling)
        } else {
            Err(Wait::Watch(self.rollout.watch))
        }
    }

    fn canary(&self, canary: &CanaryStep, number: CanaryNumber, decision: &mut Decision) -> Next {
        let wait = |what| Err(Wait::Canary(self.id.clone(), number, what));
        let (promoted, new) = (self.trial.promoted, self.evidence.judge.new);
        let manual =
            canary.promote == Promote::Manual && !promoted && !Bug::SelfPromotion.is_planted();
        let next = || Ok(Some(Move::NextLeg { step: self.id.clone(), full: false }));
        match self.trial.stage {
            Stage::Promotion if manual => wait(CanaryWait::Promotion),
            Stage::Promotion | Stage::Rolling => next(),
            _ if !self.serve(self.trial.slots.len()) => wait(CanaryWait::Instances),
            Stage::Starting | Stage::Watching => match self.has_watched(canary.wait) {
                None => self.enter(Stage::Watching),
                Some(_) if promoted => self.enter(Stage::Checking),
                Some(false) => wait(CanaryWait::Time(canary.wait)),
                Some(true) if new.requests < canary.min_requests.into() => {
                    wait(CanaryWait::Requests(canary.min_requests))
                }
                // A short canary must not protect less than none.
                Some(true) if number.number == 1 && !manual && !self.has_seen_enough() => {
                    Err(Wait::Watch(self.rollout.watch))
                }
                Some(true) => self.after(canary.wait.max(self.rollout.watch), Stage::Checking),
            },
            Stage::Checking => match self.check(canary, decision) {
                None => wait(CanaryWait::Check),
                Some(Exit::Code(0)) if manual => self.enter(Stage::Promotion),
                Some(Exit::Code(0)) => next(),
                Some(exit) => self.condemn(format!("the check of {number} {exit}{}", self.aside())),
            },
        }
    }

    /// It runs beside the oldest new instance. `None` until it has ended.
    fn check(&self, canary: &CanaryStep, decision: &mut Decision) -> Option<Exit> {
        let Self { state, id, .. } = *self;
        let Some(command) = &canary.check else { return Some(Exit::Code(0)) };
        let new = || state.roster.with(id, Tag::NewCounted).map(|unit| &state.units[&unit]);
        let mut ask =
            Ask::new(new().next()?, Topic::Check, command, self.step.template()?.spec.deadline);
        ask.env.insert(variables::CANARY_ADDRS.to_owned(), work::sockets(new()));
        ask.answer(state, |_| None, decision).map(|ending| ending.exit.clone())
    }
}
