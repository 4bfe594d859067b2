//! The plan language, through the crate's public API.

mod canaries;
mod configuration;
mod deadlock;
mod files;
mod foreign;
mod keys;
mod limits;
mod listeners;
mod members;
mod outputs;
mod refusals;
mod variables;
mod warnings;

use usher_model::spec::{Plan, Service, Step};
use usher_plan::{Checked, Diagnostic, Diagnostics, Problem, Vars};

/// Has every key of the language, none at its default.
const EVERY_KEY: &str = include_str!("every-key.yaml");

fn check(text: impl AsRef<[u8]>) -> Result<Checked, Diagnostics> {
    usher_plan::check("plan.yaml", text.as_ref(), &Vars::new())
}

#[track_caller]
fn accepted(text: impl AsRef<[u8]>) -> Plan {
    check(text).unwrap_or_else(|errors| panic!("refused:\n{errors}")).plan
}

/// The only error.
#[track_caller]
fn refused(text: impl AsRef<[u8]>) -> Diagnostic {
    let text = text.as_ref();
    let Err(errors) = check(text) else { panic!("accepted:\n{}", String::from_utf8_lossy(text)) };
    assert_eq!(errors.iter().count(), 1, "{errors}");
    errors.iter().next().unwrap().clone()
}

/// Requires one error, of this kind, with `hint` in its help. `text` has a `»` where it must point.
#[track_caller]
fn assert_refused(text: &str, problem: Problem, hint: &str) {
    let (before, after) = text.split_once('»').expect("a mark");
    let error = refused(format!("{before}{after}"));
    let place =
        (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
    let label = &error.labels[0];
    assert_eq!((error.problem, (label.line, label.column)), (problem, place), "\n{error}");
    assert!(error.help.as_ref().is_some_and(|help| help.contains(hint)), "no {hint:?} in\n{error}");
}

/// A plan whose one service, `web`, has these keys beside `run`.
fn web(keys: &str) -> String {
    format!("name: shop\nservices:\n  web:\n    run: ./web\n    {}\n", keys.replace('\n', "\n    "))
}

fn step<'a>(plan: &'a Plan, name: &str) -> &'a Step {
    &plan.steps[&name.parse().unwrap()]
}

#[track_caller]
fn service(keys: &str) -> Service {
    step(&accepted(web(keys)), "web").service().unwrap().clone()
}
