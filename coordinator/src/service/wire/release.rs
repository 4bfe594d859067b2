//! The legs of a release's trial.

use usher_fleet::record::{Answers, Leg};
use usher_fleet::view::TrialView;
use usher_proto::field::{or_empty, timestamp};
use usher_proto::v1;

use super::{Output, count, ending, names};

pub fn leg(leg: &Leg, output: Output) -> v1::Leg {
    let answers = |Answers { requests, errors }| Some(v1::Answers { requests, errors });
    v1::Leg {
        canary_step: leg.canary.map_or(0, |it| count(it.number)),
        canary_steps: leg.canary.map_or(0, |it| count(it.of)),
        stage: String::new(),
        instances: count(leg.instances),
        traffic: or_empty(leg.traffic),
        started: timestamp(leg.started),
        ended: timestamp(leg.ended),
        new: answers(leg.new),
        old: answers(leg.old),
        in_use: leg.in_use,
        finding: leg.finding.to_string(),
        unjudged_routers: names(&leg.unjudged),
        check: leg.check.as_ref().map(|it| ending(it, output)),
    }
}

pub fn trial(trial: &TrialView, output: Output) -> v1::Leg {
    v1::Leg { stage: trial.stage.to_string(), ended: None, ..leg(&trial.leg, output) }
}
