//! What routers count of a release, and `usher promote`, `pause` and `resume`.

use usher_model::ids::{PlanName, RouterId, StepId, StepName};
use usher_model::route::{Abilities, Count};
use usher_model::spec::{Plan, Step};
use usher_model::text::list;

use crate::act::{record, trials};
use crate::decide::{pins, trial};
use crate::record::{Answers, Event, EventKind, Installed, Role, Run, TrialStage};
use crate::state::{Counting, Look};
use crate::{Answer, Caller, Rejection, RunOptions, State};

pub(super) fn counts(state: &mut State, router: &RouterId, idle: bool, counts: Vec<Count>) {
    let asked = state.routers.contact(router).and_then(|it| it.counting()) != Some(Counting::Off);
    let Some(id) = state.routers.get(router).filter(|_| asked).map(|it| it.service.clone()) else {
        return;
    };
    state.routers.set_counting(router, Counting::Reporting);
    let (Some(step), Some(evidence)) = (state.steps.get(&id), state.trials.evidence(&id)) else {
        return;
    };
    let Some((_, rollout)) = step.trial() else { return };
    let (mut look, mut worst, mut old_is_silent) =
        (Look { idle, ..Look::default() }, (false, 0, 0), false);
    for Count { unit, requests, errors, silent, unanswered } in counts {
        let unit =
            state.units.get(&unit).filter(|it| it.id.step == id && it.role == Role::Instance);
        // What fails on a node that may be lost says nothing of its release.
        let Some(unit) = unit.filter(|unit| !state.nodes.is_suspect(&unit.node)) else { continue };
        if unit.is_changing_files() {
            continue;
        } else if !step.tries(unit) {
            look.old += Answers { requests, errors };
            old_is_silent |= silent;
            look.unanswered.1 = look.unanswered.1.saturating_add(unanswered);
            continue;
        }
        look.new += Answers { requests, errors };
        look.unanswered.0 = look.unanswered.0.saturating_add(unanswered);
        let blame = (silent, errors, if evidence.judge.new.requests == 0 { unanswered } else { 0 });
        if blame > worst {
            (worst, look.scene) = (blame, Some(unit.node.clone()));
        }
    }
    look.silent = worst.0 && !old_is_silent;
    let standard = trial::standard(state, &id, rollout, evidence);
    state.trials.note(&id, look, standard, state.clock.now());
}

/// Refuses a canary that could not be what its keys say.
pub(super) fn check(state: &State, plan: &Plan, options: &RunOptions) -> Result<(), Rejection> {
    for step in state.steps.of_plan(&plan.name) {
        let spec =
            plan.steps.get(&step.id.step).filter(|spec| trials::is_release(state, step, spec));
        if let Some(why) = spec.and_then(|spec| obstacle(state, plan, step, spec, options)) {
            let id = &step.id;
            return Err(Rejection::Precondition(format!(
                "the canary of {id} {why}; nothing was changed"
            )));
        }
    }
    Ok(())
}

fn obstacle(
    state: &State,
    plan: &Plan,
    step: &Installed,
    spec: &Step,
    options: &RunOptions,
) -> Option<String> {
    let canary = Some(&spec.service()?.rollout.canary).filter(|canary| !canary.is_empty())?;
    let old = &step.templates.get(&step.current?)?.spec;
    let known = state.routers.of(&step.id).filter(|(it, _)| !it.is_remnant());
    let known = known.map(|(it, _)| (it.id.to_string(), it.abilities));
    let planned = plan.steps.iter().filter_map(|(name, it)| {
        let router = it.router().filter(|router| router.routes(&step.id))?;
        Some((name.to_string(), router.balancer.abilities()))
    });
    let routers: Vec<(String, Abilities)> = known.chain(planned).collect();
    let weightless: Vec<_> =
        routers.iter().filter(|(_, it)| !it.weights).map(|(name, _)| name).collect();
    let shares = canary.iter().any(|step| step.traffic.is_some());
    let moves =
        options.moves.contains(&step.id.step) && !pins::misfits(state, step, spec).is_empty();
    Some(
        if old.is_singleton() || spec.is_singleton() || old.is_pinned() != spec.is_pinned() || moves
        {
            "cannot run beside the old release while `singleton`, `on_node_loss` or a pin changes, so \
         leave `rollout.canary` out of this apply"
            .to_owned()
        } else if shares && routers.is_empty() {
            "asks for a share of `traffic`, and the service has no router that could give it"
                .to_owned()
        } else if shares && !weightless.is_empty() {
            format!(
                "asks for a share of `traffic`, which router {} cannot give; leave `traffic` out to go by head count",
                list(&weightless)
            )
        } else if canary.iter().any(|it| it.min_requests > 0)
            && !routers.iter().any(|(_, it)| it.counts)
        {
            "has `min_requests`, and no router of the service can count them".to_owned()
        } else {
            return None;
        },
    )
}

fn under_way<'a>(state: &'a State, plan: &PlanName, verb: &str) -> Result<&'a Run, Rejection> {
    state.plans.get(plan).ok_or_else(|| state.no_plan(plan))?;
    state.runs.under_way(plan).filter(|run| run.phase.halts()).ok_or_else(|| {
        Rejection::Precondition(format!(
            "{plan} has no run under way to {verb}; nothing was changed"
        ))
    })
}

pub(super) fn promote(
    state: &mut State,
    caller: &Caller,
    plan: &PlanName,
    service: Option<StepName>,
    full: bool,
) -> Result<Answer, Rejection> {
    let service = service.map(|step| StepId { plan: plan.clone(), step });
    service.as_ref().map(|id| state.check_step(id)).transpose()?;
    let run = under_way(state, plan, "promote")?.id.clone();
    let refuse = |why: String| Err(Rejection::Precondition(format!("{why}; nothing was changed")));
    if state.runs.pause(plan).is_some() {
        return refuse(format!("the run of {plan} is paused, so give `usher resume {plan}` first"));
    }
    let named =
        state.steps.of_plan(plan).filter(|step| service.as_ref().is_none_or(|id| *id == step.id));
    let canaries: Vec<_> = named.filter_map(|step| Some((&step.id, step.canary()?))).collect();
    let mut due = canaries.clone();
    due.retain(|(_, (trial, ..))| full || (trial.stage != TrialStage::Starting && !trial.promoted));
    // Where several services have canaries, a step is cut short only for one that is named.
    let steps = state.plans.latest(plan).into_iter().flat_map(|it| it.plan.steps.values());
    let tried = steps.filter(|it| it.service().is_some_and(|it| !it.rollout.canary.is_empty()));
    let vague = !full && service.is_none() && tried.count() > 1;
    due.retain(|(_, (trial, ..))| !vague || trial.stage == TrialStage::Promotion);
    if due.is_empty() {
        return refuse(match canaries.first() {
            Some((id, (trial, _, number))) if trial.promoted => {
                format!("{number} of {id} is promoted already")
            }
            Some((id, (trial, _, number))) if trial.stage != TrialStage::Starting => {
                format!(
                    "{number} of {id} waits for no promotion yet; `usher promote {id}` cuts it short"
                )
            }
            Some((id, (.., number))) => {
                format!("{number} of {id} does not serve yet, and only --full skips it")
            }
            None => format!(
                "no canary of {} waits",
                service.map_or(plan.to_string(), |id| id.to_string())
            ),
        });
    }
    let due: Vec<_> = due.into_iter().map(|(id, (.., number))| (id.clone(), number)).collect();
    for (id, number) in due {
        let rest = if full { ", and past all later steps" } else { "" };
        let message = format!("{id} was promoted at {number}{rest}");
        record(
            state,
            Event::new(EventKind::CanaryPromoted, message).of_step(&id).by(&caller.actor),
        );
        match full {
            true => trials::next_leg(state, &id, true),
            false => state.steps.edit_trial(&id, |trial| trial.promoted = true),
        }
    }
    Ok(Answer::Run(run))
}

pub(super) fn pause(
    state: &mut State,
    caller: &Caller,
    plan: &PlanName,
    pause: bool,
) -> Result<Answer, Rejection> {
    let run = under_way(state, plan, if pause { "pause" } else { "resume" })?;
    let (id, number) = (run.id.clone(), run.id.number);
    let (kind, what) = match (pause, run.paused_by.is_some()) {
        (true, true) => return Ok(Answer::Unchanged),
        (true, false) => (EventKind::RunPaused, "is paused"),
        (false, true) => (EventKind::RunResumed, "goes on"),
        (false, false) => {
            let why = format!(
                "run {number} of {plan} is not paused; `usher status {plan}` says what it waits for"
            );
            return Err(Rejection::Precondition(why));
        }
    };
    trials::set_paused(state, &id, pause.then(|| caller.actor.clone()));
    let event = Event::new(kind, format!("run {number} of {plan} {what}"));
    record(state, event.of_run(&id).by(&caller.actor));
    Ok(Answer::Run(id))
}
