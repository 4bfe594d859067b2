//! The variables that a step's commands use, against those that they will be given.

use std::collections::{BTreeMap, BTreeSet};

use usher_model::ids::StepName;
use usher_model::spec::{Balancer, Kind, Plan, Step};
use usher_model::variables;

use super::members;
use crate::diagnostic::Problem;
use crate::read::places::{Purpose, Snippet, StepPlaces};
use crate::report::{Finding, Report, quote};
use crate::variables::Consumer;

pub(super) const INHERITED: [&str; 4] = ["PATH", "HOME", "USER", "LANG"];
const ALWAYS: [&str; 6] =
    ["USHER_PLAN", "USHER_STEP", "USHER_NODE", "USHER_ADDRESS", "USHER_INSTANCE", "TRACEPARENT"];

pub(super) fn check(plan: &Plan, name: &StepName, places: &StepPlaces, report: &Report) {
    let step = &*plan.steps[name];
    let mut addresses: BTreeMap<String, &StepName> = BTreeMap::new();
    for need in step.needs.iter().filter(|need| plan.steps[*need].service().is_some()) {
        let variable = variables::addresses(need);
        if let Some(first) = addresses.insert(variable.clone(), need) {
            let message = format!("`{first}` and `{need}` would both be given as `${variable}`");
            let finding = Finding::error(Problem::Conflict, message).at(places.needs[need]);
            report.add(finding.at(places.needs[first]).help("rename one of the two services"));
        }
    }
    let mut ours: BTreeSet<String> = given(step).chain(addresses.keys().cloned()).collect();
    // Whether another plan's step is a service is not known here, so each takes its name.
    for (need, span) in &places.foreign_needs {
        let variable = variables::addresses_for(&plan.name, need);
        if !ours.insert(variable.clone()) {
            let message = format!("`{need}` would be given as `${variable}`, which is taken");
            let help = "rename it, or the other step under `needs` that has this variable";
            report.add(Finding::error(Problem::Conflict, message).at(*span).help(help));
        }
    }
    for variable in step.context.env.keys().filter(|variable| ours.contains(*variable)) {
        let message =
            format!("usher sets `{variable}` itself, so its value under `env` has no effect");
        report.add(
            Finding::warning(Problem::NoEffect, message)
                .at(places.name)
                .help("remove it from `env`"),
        );
    }
    let scope = Scope { plan, name, step, places, ours, addresses, report };
    for snippet in &places.snippets {
        for reference in references(snippet) {
            if let Some(finding) = scope.judge(reference, snippet) {
                report.add(finding.at(snippet.span));
            }
        }
    }
}

/// What usher sets, apart from addresses.
pub(super) fn given(step: &Step) -> impl Iterator<Item = String> {
    let ports = step.service().into_iter().flat_map(|service| service.ports.keys());
    let special = match &step.kind {
        Kind::Service(service) if service.singleton => Some("USHER_FENCING_TOKEN"),
        Kind::Router(router) if matches!(router.balancer, Balancer::Exec(_)) => {
            Some("USHER_ENDPOINT")
        }
        Kind::Service(_) | Kind::Job(_) | Kind::Resource(_) | Kind::Router(_) => None,
    };
    ALWAYS
        .into_iter()
        .chain(special)
        .chain((!step.files.is_empty()).then_some(variables::FILES))
        .map(str::to_owned)
        .chain(ports.map(|name| variables::port(name)))
        .chain(members::given(step))
}

#[derive(Clone, Copy)]
enum Reference<'a> {
    /// `${NAME}` in a list command, which the agent fills in.
    Filled(&'a str),
    /// `$NAME` in a list command, which it does not.
    Bare(&'a str),
    /// Either form in a string command. The shell may have set it.
    Shell(&'a str),
    Unclosed,
}

fn references(snippet: &Snippet) -> Vec<Reference<'_>> {
    fn word(text: &str) -> &str {
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
    }
    let (mut found, mut rest) = (Vec::new(), snippet.text.as_str());
    while let Some((_, after)) = rest.split_once('$') {
        rest = after;
        match (after.strip_prefix('$'), after.strip_prefix('{'), snippet.consumer) {
            (Some(after), ..) => rest = after,
            (_, braced, Consumer::Other) => {
                found.push(Reference::Shell(word(braced.unwrap_or(after))))
            }
            (_, None, Consumer::Argument) => found.push(Reference::Bare(word(after))),
            (_, Some(braced), Consumer::Argument) => {
                let closed = braced.split_once('}');
                found.push(closed.map_or(Reference::Unclosed, |(name, _)| Reference::Filled(name)));
                rest = closed.map_or("", |(_, after)| after);
            }
        }
    }
    found
}

struct Scope<'a> {
    plan: &'a Plan,
    name: &'a StepName,
    step: &'a Step,
    places: &'a StepPlaces,
    ours: BTreeSet<String>,
    addresses: BTreeMap<String, &'a StepName>,
    report: &'a Report,
}

impl Scope<'_> {
    fn has(&self, variable: &str) -> bool {
        self.ours.contains(variable)
            || [variables::PID, variables::CANARY_ADDRS].contains(&variable)
            || self.step.context.env.contains_key(variable)
            || INHERITED.contains(&variable)
    }

    fn judge(&self, reference: Reference<'_>, snippet: &Snippet) -> Option<Finding> {
        // What an `env_file` holds is known only on the node.
        let missing = |variable| !self.has(variable) && self.step.context.env_files.is_empty();
        let not_set = |variable| {
            format!("{} is not set for `{}`", quote(&format!("${{{variable}}}")), self.name)
        };
        match reference {
            Reference::Unclosed => Some(
                Finding::error(Problem::BadValue, "`${` is never closed")
                    .help("close it with `}`, or write `$$` for a dollar sign"),
            ),
            // A shell would go on with nothing in its place, as in `rm -r $USHER_STATE_DIR/tmp`.
            Reference::Filled(variable) | Reference::Shell(variable)
                if !self.step.context.env.contains_key(variable)
                    && !self.addresses.contains_key(variable)
                    && (snippet.consumer == Consumer::Argument
                        || !copes_without(&snippet.text, variable))
                    && let Some(help) = members::withheld(variable, self.step, snippet.purpose) =>
            {
                Some(Finding::error(Problem::UnknownVariable, not_set(variable)).help(help))
            }
            Reference::Filled(variable)
                if self.ours.contains(variable)
                    && let Some(help) = withheld(variable, snippet.purpose) =>
            {
                Some(Finding::error(Problem::UnknownVariable, not_set(variable)).help(help))
            }
            Reference::Filled(variable)
                if snippet.is_script && self.places.not_for_scripts.contains(variable) =>
            {
                let message = format!(
                    "`${{{variable}}}` would be pasted into this script, and --var gives it shell syntax"
                );
                let help =
                    format!("write \"${variable}\", which the shell takes from `env` as text");
                Some(Finding::error(Problem::BadValue, message).help(help))
            }
            Reference::Filled(variable) if missing(variable) => Some(
                Finding::error(Problem::UnknownVariable, not_set(variable))
                    .help(self.remedy(variable)),
            ),
            Reference::Shell(variable) if is_addresses(variable) && missing(variable) => Some(
                Finding::warning(Problem::UnknownVariable, not_set(variable)).help(ADDRESSES_HELP),
            ),
            // An argument with spaces is most likely a script for a shell, which will fill it in.
            Reference::Bare(variable)
                if self.has(variable)
                    && !snippet.is_script
                    && !snippet.text.contains([' ', '\n']) =>
            {
                Some(
                    Finding::warning(
                        Problem::NoEffect,
                        format!("`${variable}` is passed on as typed"),
                    )
                    .help(format!(
                        "in a list command write `${{{variable}}}`, or `$$` for a dollar sign"
                    )),
                )
            }
            Reference::Filled(variable)
            | Reference::Bare(variable)
            | Reference::Shell(variable) => self.always_empty(variable),
        }
    }

    fn remedy(&self, variable: &str) -> String {
        let known = self.ours.iter().chain(self.step.context.env.keys()).map(String::as_str);
        if is_addresses(variable) {
            ADDRESSES_HELP.to_owned()
        } else if let Some(close) = self.report.suggest(variable, known.chain(INHERITED)) {
            close
        } else if variable.starts_with("PORT") {
            "only a service with that `port`, or that name under `ports`, has it".to_owned()
        } else {
            "set it under `env`; write `${{ name }}` for one of the plan's `vars`, or `$$` for a dollar sign".to_owned()
        }
    }

    fn always_empty(&self, variable: &str) -> Option<Finding> {
        let need = self.addresses.get(variable)?;
        let message = format!("`${variable}` is empty: `{need}` has no `port`");
        let help = format!("give `{need}` a `port`");
        let ports = &self.plan.steps[*need].service()?.ports;
        let has_address = ports.contains_key("") || ports.len() == 1;
        (!has_address).then(|| Finding::warning(Problem::NoEffect, message).help(help))
    }
}

const ADDRESSES_HELP: &str =
    "a step gets the addresses only of services that it lists under `needs`";

/// Why a command does not get a variable that its step's instances do.
fn withheld(variable: &str, purpose: Purpose) -> Option<&'static str> {
    let running = matches!(purpose, Purpose::Work | Purpose::Question | Purpose::Check);
    if variable == "USHER_FENCING_TOKEN" && !running {
        Some(
            "only the instance that holds the lease has it, and not `prepare`, `diagnose` or `remove_when`",
        )
    } else if is_addresses(variable) && purpose == Purpose::Prepare {
        Some("`prepare` runs before addresses are given out; use it in `run`")
    } else if variable.starts_with("PORT") && purpose == Purpose::RemoveWhen {
        Some("ports belong to instances, and `remove_when` runs for none of them")
    } else {
        None
    }
}

/// Whether a script sets the variable itself, or says what to do if it is not set.
fn copes_without(script: &str, variable: &str) -> bool {
    let mut after = script.split(variable).skip(1);
    let mut braced = script.split("${").skip(1).filter_map(|rest| rest.strip_prefix(variable));
    after.any(|rest| rest.starts_with('='))
        || braced.any(|rest| rest.starts_with([':', '-', '+', '?']))
}

fn is_addresses(variable: &str) -> bool {
    variable.starts_with("USHER_") && variable.ends_with("_ADDRS")
}
