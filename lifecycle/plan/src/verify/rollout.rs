//! A service's canary steps, and what its routers can do for a release.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use usher_model::ids::StepName;
use usher_model::spec::{Amount, Balancer, CanaryStep, Plan, Replicas, Service, Share};

use crate::diagnostic::Problem;
use crate::limits;
use crate::read::cannot_overlap;
use crate::read::places::{KeyPlaces, Places, StepPlaces};
use crate::report::{Finding, Report};

/// The largest ratio between two instances' weights.
const RATIO: f64 = 1000.0;
const HAPROXY_RATIO: f64 = 256.0;

struct Release<'a> {
    service: &'a Service,
    replicas: Replicas,
    /// Those of this plan. Others are known only when it is applied.
    routers: &'a [(&'a StepName, &'a Balancer)],
    places: &'a StepPlaces,
}

pub(super) fn check(plan: &Plan, places: &Places, report: &Report) {
    let mut routers: BTreeMap<&StepName, Vec<_>> = BTreeMap::new();
    for (name, step) in &plan.steps {
        let Some(router) = step.router() else { continue };
        for service in router.services().filter(|it| it.plan == plan.name) {
            routers.entry(&service.step).or_default().push((name, &router.balancer));
        }
    }
    for (name, step) in &plan.steps {
        let Some(service) = step.service() else { continue };
        let routers = routers.get(name).map_or(&[][..], Vec::as_slice);
        let release =
            Release { service, replicas: step.replicas, routers, places: &places.steps[name] };
        let first = release.refusal().or_else(|| release.excess());
        first.into_iter().chain(release.idle_keys()).for_each(|it| report.add(it));
    }
}

impl Release<'_> {
    /// Only the first, since each step is measured against the one before.
    fn refusal(&self) -> Option<Finding> {
        let (steps, places) = (&self.service.rollout.canary, &self.places.canary);
        if self.service.singleton && !steps.is_empty() {
            let message = "a singleton cannot have a canary, as only one instance runs at a time";
            let finding = Finding::error(Problem::Conflict, message);
            return Some(finding.at(self.places.rollout.of("canary")).help("remove `canary`"));
        } else if let Some(excess) = places.get(limits::CANARY_STEPS) {
            let message = format!("`canary` is over the limit of {} steps", limits::CANARY_STEPS);
            let finding = Finding::error(Problem::Limit, message);
            return Some(finding.at(excess.whole).help("take larger steps"));
        }
        steps.iter().zip(places).enumerate().find_map(|(index, (step, place))| {
            let before = || self.growth(index.checked_sub(1)?);
            empty(step, place).or_else(|| self.share(step, place)).or_else(before)
        })
    }

    fn excess(&self) -> Option<Finding> {
        let Replicas::Count(replicas @ 1..) = self.replicas else { return None };
        let mut steps = self.service.rollout.canary.iter().zip(&self.places.canary);
        let (_, place) =
            steps.find(|(step, _)| step.instances.of(replicas as usize) > replicas as usize)?;
        let message = format!(
            "this canary step has more instances than `replicas`, so it runs only {replicas}"
        );
        let finding = Finding::warning(Problem::NoEffect, message).at(place.of("instances"));
        Some(finding.help("lower it, or write a percentage"))
    }

    fn surge(&self, replicas: usize) -> usize {
        let overlap = cannot_overlap(self.service, self.replicas).is_none();
        self.service.rollout.budget(replicas, overlap).0
    }

    /// How many new and old instances serve in a step, if the plan says.
    fn heads(&self, step: &CanaryStep) -> Option<(usize, usize)> {
        let Replicas::Count(replicas @ 1..) = self.replicas else { return None };
        let (replicas, new) = (replicas as usize, step.count(replicas as usize));
        Some((new, replicas.min(replicas + self.surge(replicas) - new)))
    }

    fn share(&self, step: &CanaryStep, place: &KeyPlaces) -> Option<Finding> {
        let (share, heads) = (step.traffic?, self.heads(step));
        let refuse = |why: String, help: String| {
            let message = format!("a canary cannot get {share} of the traffic: {why}");
            Some(Finding::error(Problem::Conflict, message).at(place.of("traffic")).help(help))
        };
        let by_heads = "leave `traffic` out to go by head count".to_owned();
        if self.service.ports.is_empty() {
            return refuse("the service has no port".to_owned(), by_heads);
        } else if let Some((name, it)) = self.routers.iter().find(|(_, it)| !it.abilities().weights)
        {
            let why = format!("router `{name}` is of the kind `{}`, with no weights", it.kind());
            return refuse(why, by_heads);
        }
        let takes_all = step.instances == Amount::Percent(100) && self.surge(1) == 0;
        if heads.map_or(takes_all, |(_, old)| old == 0) {
            let why =
                "no old instance is left to take the rest, as old ones stay only within the surge";
            let help =
                "lower `instances`, raise `replicas` or `rollout.surge`, or leave `traffic` out";
            return refuse(why.to_owned(), help.to_owned());
        }
        let (new, old) = heads?;
        let haproxy = self.routers.iter().find(|(_, it)| matches!(it, Balancer::Haproxy(_)));
        let (most, whose) = match haproxy {
            Some((name, _)) => (HAPROXY_RATIO, format!("router `{name}`")),
            None => (RATIO, "a router".to_owned()),
        };
        // In whole hundredths of a percent, as a share is written.
        let at = |ratio: f64| 10_000.0 * ratio * new as f64 / (ratio * new as f64 + old as f64);
        let (least, greatest) = (at(1.0 / most).ceil(), at(most).floor());
        if (least..=greatest).contains(&(share.fraction() * 10_000.0).round()) {
            return None;
        }
        refuse(
            format!(
                "with {new} new and {old} old instances, that needs weights beyond the 1:{most} that {whose} can give"
            ),
            format!(
                "write a share from {}% to {}%, or change `instances`",
                least / 100.0,
                greatest / 100.0
            ),
        )
    }

    /// Compares the step after this one with it.
    fn growth(&self, index: usize) -> Option<Finding> {
        let (steps, places) = (&self.service.rollout.canary, &self.places.canary);
        let (before, step) = (&steps[index], &steps[index + 1]);
        // What is written in different forms may come out equal at one size only, so only a fall counts.
        let fall = |of: &dyn Fn(&CanaryStep) -> Option<f64>| {
            (of(step)? < of(before)?).then_some(Ordering::Less)
        };
        let instances = match (step.instances, before.instances) {
            (Amount::Count(a), Amount::Count(b)) | (Amount::Percent(a), Amount::Percent(b)) => {
                Some(a.cmp(&b))
            }
            (Amount::Count(_), Amount::Percent(_)) | (Amount::Percent(_), Amount::Count(_)) => {
                fall(&|it| Some(self.heads(it)?.0 as f64))
            }
        };
        let by_heads = |it: &CanaryStep| {
            self.heads(it).map(|(new, old)| new as f64 / (new as f64 + old as f64))
        };
        let share = match (step.traffic, before.traffic) {
            (Some(_), Some(_)) | (None, None) => Some(step.traffic.cmp(&before.traffic)),
            (Some(_), None) | (None, Some(_)) => {
                fall(&|it| it.traffic.map(Share::fraction).or_else(|| by_heads(it)))
            }
        };
        let (key, what) = match (instances, share) {
            (Some(Ordering::Less), _) => ("instances", "has fewer `instances` than"),
            (_, Some(Ordering::Less)) => ("traffic", "has a smaller share of the traffic than"),
            (Some(Ordering::Equal), Some(Ordering::Equal)) => ("instances", "is no larger than"),
            _ => return None,
        };
        let message = format!("canary step {} {what} step {}", index + 2, index + 1);
        let help = "raise `instances` or `traffic` at each step, and lower neither; \
                    by default a step has 1 instance, and its share goes by head count";
        let finding = Finding::error(Problem::BadValue, message).at(places[index + 1].of(key));
        Some(finding.label(places[index].of(key), "the step before").help(help))
    }

    fn idle_keys(&self) -> Vec<Finding> {
        let (rollout, places) = (&self.service.rollout, &self.places.rollout);
        let uncounted = if self.service.ports.is_empty() {
            Some(("the service has no port, so no router counts its requests", "remove it"))
        } else if !self.routers.is_empty()
            && !self.routers.iter().any(|(_, it)| it.abilities().counts)
        {
            let help = "add an `http` or `haproxy` router, unless one outside the plan counts them";
            Some(("no router of the service in this plan counts requests", help))
        } else {
            None
        };
        let unwatched = if !rollout.canary.is_empty() {
            Some(("each canary step has its own `wait`", "remove it"))
        } else if !rollout.heeds_errors() {
            Some(("`judge` is off, and there is no `max_errors`", "remove it"))
        } else {
            uncounted
        };
        let counted = self.places.canary.iter().map(|step| (step, "min_requests", uncounted));
        let keys = [(places, "watch", unwatched), (places, "max_errors", uncounted)];
        let warning = |(places, key, why): (&KeyPlaces, &str, Option<(&str, &str)>)| {
            let (span, (why, help)) = (*places.keys.get(key)?, why?);
            let message = format!("`{key}` has no effect: {why}");
            Some(Finding::warning(Problem::NoEffect, message).at(span).help(help))
        };
        keys.into_iter().chain(counted).filter_map(warning).collect()
    }
}

fn empty(step: &CanaryStep, place: &KeyPlaces) -> Option<Finding> {
    matches!(step.instances, Amount::Count(0) | Amount::Percent(0)).then(|| {
        Finding::error(Problem::BadValue, "a canary step needs at least one instance")
            .at(place.of("instances"))
            .help("write 1 or more; for no canary, leave `canary` out or write `[]`")
    })
}
