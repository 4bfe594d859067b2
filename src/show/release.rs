//! The trial of a release, and what in it waits for a person.

use usher_model::text::list;
use usher_proto::v1::ending::Exit;
use usher_proto::v1::{Action, Answers, Leg, Run, Wait};

use super::run::{Detail, exit, quote};
use crate::output::words::{safe, state};

pub const WITHDRAWN: &str = "the new release is withdrawn, and the old one returns";

/// `canary step 1 of 2 (1 new instance, 10% of the traffic)`.
pub fn name(leg: &Leg) -> String {
    if leg.canary_step == 0 {
        return "rollout".into();
    }
    let plural = if leg.instances == 1 { "" } else { "s" };
    let share = match leg.traffic.as_str() {
        "" => String::new(),
        share => format!(", {} of the traffic", safe(share)),
    };
    let Leg { canary_step: number, canary_steps: of, instances, .. } = leg;
    format!("canary step {number} of {of} ({instances} new instance{plural}{share})")
}

/// `new failed 2 of 120 requests, old 0 of 1080`. `None` if nothing was counted.
pub fn figures(leg: &Leg) -> Option<String> {
    let [new, old] = [leg.new, leg.old].map(Option::unwrap_or_default);
    let side = |Answers { requests, errors }| format!("{errors} of {requests}");
    Some(match (new.requests, old.requests) {
        (0, 0) => return None,
        (0, _) => format!("new answered no request, old failed {}", side(old)),
        (_, 0) => format!("new failed {} requests", side(new)),
        _ => format!("new failed {} requests, old {}", side(new), side(old)),
    })
}

/// What a run that succeeded leaves in doubt about the release of one of its services.
pub fn doubt(action: &Action) -> Option<String> {
    let sum = |of: fn(&Leg) -> Option<u64>| action.legs.iter().filter_map(of).sum::<u64>();
    let (requests, errors) = (sum(|it| Some(it.new?.requests)), sum(|it| Some(it.new?.errors)));
    let found = |finding| action.legs.iter().any(|leg| leg.finding == finding);
    let step = safe(&action.step);
    if errors > requests / 2 {
        Some(format!(
            "the new release of {step} failed {errors} of {requests} requests, and was kept \
             because the judge could not show that it is the cause"
        ))
    } else if !found("inconclusive") || found("passed") {
        None
    } else if requests + sum(|it| Some(it.old?.requests)) > 0 {
        let keys = match action.legs.iter().any(|leg| leg.canary_step > 0) {
            true => "its canary's `wait` or `min_requests`",
            false => "its `rollout.watch`",
        };
        // Each leg is judged by itself.
        let most = action.legs.iter().filter_map(|it| Some(it.new?.requests)).max().unwrap_or(0);
        let scope = if action.legs.len() > 1 { " in its busiest leg" } else { "" };
        Some(format!(
            "the new release of {step} answered too few requests ({most}{scope}) to be judged; \
             to see more before the old one goes, raise {keys}"
        ))
    } else {
        action.legs.iter().any(|leg| leg.in_use).then(|| {
            format!(
                "the new release of {step} was kept untested: the service had clients, but no \
                 router counted a request; raise its `rollout.watch`, or give it a canary with a \
                 `check`"
            )
        })
    }
}

/// One line: what it is, how it went or goes, the figures, and the routers that took no part.
pub fn leg(leg: &Leg) -> String {
    let how = match leg.finding.as_str() {
        finding if leg.stage.is_empty() || finding == "not judged" => state(finding),
        _ => "under way".into(),
    };
    let blind = match leg.unjudged_routers.as_slice() {
        [] => None,
        [router] => Some(format!("router {} cannot see answers", safe(router))),
        routers => Some(format!("routers {} cannot see answers", safe(&list(routers)))),
    };
    let facts: Vec<_> = figures(leg).into_iter().chain(blind).collect();
    if facts.is_empty() && leg.finding == "bad" {
        return format!("{}: {how}", name(leg));
    }
    let facts =
        if facts.is_empty() { "no router counted a request".into() } else { facts.join("; ") };
    format!("{}: {how}; {facts}", name(leg))
}

/// Each leg of an action, and whether its release was withdrawn.
pub fn history(action: &Action) -> impl Iterator<Item = String> {
    let legs = action.legs.iter().chain(&action.trial).map(leg);
    legs.chain(action.withdrawn.then(|| WITHDRAWN.into()))
}

/// How a canary's `check` failed, and what it wrote.
pub fn failed_checks(action: &Action, detail: Detail) -> String {
    let failure = |leg: &Leg| {
        let check = leg.check.as_ref().filter(|it| it.exit != Some(Exit::Code(0)))?;
        let (number, output) = (leg.canary_step, quote(&check.output, detail));
        Some(format!("the check of canary step {number} {}\n{output}", exit(check)))
    };
    action.legs.iter().filter_map(failure).collect()
}

/// Each command that a run waits for a person to give, with what it does.
pub fn commands<'a>(run: &Run, waits: impl Iterator<Item = &'a Wait>) -> Vec<[String; 2]> {
    // A job that is under way does not wait, so a pause may show in no step.
    if !run.paused_by.is_empty() {
        let why = format!("continues run {}, which {} paused", run.number, safe(&run.paused_by));
        return vec![[format!("usher resume {}", safe(&run.plan)), why]];
    }
    let promotions = waits.filter(|wait| !wait.command.is_empty());
    promotions.map(|wait| [safe(&wait.command), "lets its canary go further".into()]).collect()
}

/// Whether nothing more will happen until a person acts.
pub fn waits_for_a_person(run: &Run) -> bool {
    let mut active = run.actions.iter().filter(|action| action.state == "active");
    let is_held = |action: &Action| match action.waits.as_slice() {
        [only] if only.kind == "uses" => true,
        waits => waits.iter().any(|wait| !wait.command.is_empty()),
    };
    !commands(run, run.actions.iter().flat_map(|it| &it.waits)).is_empty() && active.all(is_held)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(finding: &str, [errors, requests]: [u64; 2], old: u64) -> Leg {
        let (new, old) = (Answers { requests, errors }, Answers { requests: old, errors: 0 });
        Leg { finding: finding.into(), new: Some(new), old: Some(old), ..Leg::default() }
    }

    #[test]
    fn a_side_with_no_requests_has_no_figures() {
        for (new, old, text) in [
            ([0, 0], 9, "new answered no request, old failed 0 of 9"),
            ([1, 2], 0, "new failed 1 of 2 requests"),
        ] {
            assert_eq!(figures(&counted("bad", new, old)).unwrap(), text);
        }
    }

    #[test]
    fn only_thin_traffic_or_mostly_errors_leave_a_doubt() {
        let doubt = |legs: &[Leg]| doubt(&Action { legs: legs.into(), ..Action::default() });
        let thin = counted("inconclusive", [0, 0], 3);
        assert!(doubt(std::slice::from_ref(&thin)).unwrap().contains("rollout.watch"));
        assert!(doubt(&[counted("passed", [138, 138], 99)]).unwrap().contains("138 of 138"));
        assert_eq!(doubt(&[counted("passed", [1, 60], 99), thin]), None);
        assert_eq!(doubt(&[counted("inconclusive", [0, 0], 0)]), None);
        let uncounted = Leg { in_use: true, ..counted("inconclusive", [0, 0], 0) };
        assert!(doubt(&[uncounted]).unwrap().contains("had clients"));
        let legs = [23, 30].map(|requests| counted("inconclusive", [0, requests], 0));
        assert!(doubt(&legs).unwrap().contains("(30 in its busiest leg)"));
    }
}
