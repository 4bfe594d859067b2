//! A stored plan as a file again, with its variables and its present counts written in.

use usher_model::spec::{Plan, Replicas, Source};

use crate::diagnostic::{Diagnostics, Problem};
use crate::report::Finding;
use crate::{Vars, check, yaml};

const FILE: &str = "the installed plan";

#[derive(Clone, Debug)]
pub struct Restated {
    pub text: String,
    /// What must still be given with `--var`.
    pub unwritten: Vars,
}

/// `plan` was made from `source`, and may have been scaled since. An error says why `plan check`
/// would refuse it with those counts.
pub fn restate(source: &Source, plan: &Plan) -> Result<Restated, Diagnostics> {
    let mut meant = check(FILE, source.text.as_bytes(), &source.vars)?.plan;
    let mut counts = Vec::new();
    for (name, step) in &plan.steps {
        if let Replicas::Count(count) = step.replicas
            && meant.steps.get(name).is_some_and(|it| it.replicas != step.replicas)
        {
            counts.push((vec!["services", name.as_str(), "replicas"], count.to_string()));
            meant = meant.scaled(name, count);
        }
    }

    // A `--var` is data and the plan's own `vars` are code, so a list command reads a dollar sign
    // in them differently. One value may be used both there and elsewhere, and then no spelling fits.
    let spellings: [fn(&str) -> Option<String>; 3] = [
        |value| Some(value.replace("${{", "$${{")),
        |value| Some(value.replace('$', "$$")),
        |value| (!value.contains(['$', '{'])).then(|| value.to_owned()),
    ];
    let mut fault = None;
    for spell in spellings {
        let (mut changes, mut unwritten) = (counts.clone(), Vars::new());
        for (name, value) in &source.vars {
            match spell(value) {
                Some(value) => changes.push((vec!["vars", name.as_str()], value)),
                None => drop(unwritten.insert(name.clone(), value.clone())),
            }
        }
        let text = yaml::set(&source.text, &changes).map_err(|it| it.alone(FILE, &source.text))?;
        match check(FILE, text.as_bytes(), &unwritten) {
            Ok(checked) if checked.plan == meant => return Ok(Restated { text, unwritten }),
            other => fault = other.err(),
        }
    }
    let unequal = Finding::error(Problem::BadValue, "the plan cannot be written as one file");
    Err(fault.unwrap_or_else(|| unequal.alone(FILE, "")))
}
