//! Services.

use std::collections::HashMap;
use std::time::Duration;

use usher_model::spec::{
    Amount, Hook, OnNodeLoss, Port, Ports, RemoveWhen, Replicas, Restart, Rollout, Service, Signal,
};

use super::fields::Fields;
use super::places::Purpose;
use super::probe;
use super::value::Value;
use crate::diagnostic::Problem;
use crate::report::{Finding, Span, quote};
use crate::{language, limits};

const REMOVE_WHEN_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn read(fields: Fields<'_>, replicas: Replicas) -> Option<Service> {
    let (run, ports) = (fields.read("run", Value::command), ports(fields));
    let mut service = Service::new(run?, ports?);
    service.version = fields.read("version", Value::text);
    service.prepare = fields.read("prepare", Value::command);
    service.remove_when =
        fields.section("remove_when", &language::REMOVE_WHEN).and_then(remove_when);
    service.pre_stop = fields.read("pre_stop", hooks).unwrap_or_default();
    set(&mut service.ready, fields.read("ready", |value| probe::of_service(value, &service.ports)));
    set(&mut service.singleton, fields.read("singleton", Value::flag));
    let restarts = [Restart::Always, Restart::OnFailure, Restart::Never];
    set(
        &mut service.restart,
        fields.read("restart", |value| value.word(language::RESTART, restarts)),
    );
    let losses = [OnNodeLoss::Replace, OnNodeLoss::Wait];
    set(
        &mut service.on_node_loss,
        fields.read("on_node_loss", |value| value.word(language::ON_NODE_LOSS, losses)),
    );
    if let Some(drain) = fields.section("drain", &language::DRAIN) {
        set(&mut service.drain.deadline, drain.read("deadline", Value::positive_duration));
        set(&mut service.drain.settle, drain.read("settle", Value::duration));
    }
    if let Some(stop) = fields.section("stop", &language::STOP) {
        set(&mut service.stop.signal, stop.read("signal", signal));
        set(&mut service.stop.grace, stop.read("grace", Value::duration));
        set(&mut service.stop.group, stop.read("group", Value::flag));
    }
    if let Some(hooks) = fields.get("pre_stop").filter(|_| service.stop.grace.is_zero()) {
        hooks.has_no_effect("hooks run inside `stop.grace`, which is 0", "raise `stop.grace`");
    }
    if let Some(budget) = fields.section("rollout", &language::ROLLOUT) {
        service.rollout = rollout(budget, cannot_overlap(&service, replicas));
    }
    Some(service)
}

fn set<T>(default: &mut T, written: Option<T>) {
    if let Some(written) = written {
        *default = written;
    }
}

/// `None` if one is refused, since `ready` would then seem to lack it.
fn ports(fields: Fields<'_>) -> Option<Ports<Port>> {
    let main = fields.get("port").map(|value| ("", value));
    let named = fields.get("ports").map(|ports| ports.named("{admin: auto}")).unwrap_or_default();
    let report = fields.value.reader.report;
    let mut taken: HashMap<String, Span> = HashMap::new();
    let mut claim = |what: String, span: Span| {
        if let Some(first) = taken.insert(what.clone(), span) {
            let finding =
                Finding::error(Problem::Conflict, format!("two ports of this service are {what}"));
            report.add(finding.at(span).at(first).help("change one of them"));
        }
    };
    let mut ports = Ports::new();
    for (name, value) in main.into_iter().chain(named.iter().map(|value| (value.key, *value))) {
        let port = match value.text()?.trim() {
            "auto" => Port::Auto,
            text => {
                let number = value.number(text, 1..=65535, ", or `auto`")?;
                claim(number.to_string(), value.span());
                Port::Fixed(number.try_into().ok()?)
            }
        };
        ports.insert(name.to_owned(), port);
    }
    for value in named {
        claim(
            format!("given as `${}`", usher_model::variables::port(&port_name(value, value.key)?)),
            value.key_span,
        );
    }
    Some(ports)
}

pub(super) fn port_name(value: Value<'_>, name: &str) -> Option<String> {
    let valid = name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if valid {
        return Some(name.to_owned());
    }
    let help =
        "a name under `ports` has up to 63 ASCII letters, digits, - and _, the first a letter";
    value.refuse(Problem::BadValue, format!("{} is not a port's name", quote(name)), help)
}

fn signal(value: Value<'_>) -> Option<Signal> {
    let text = value.text()?.trim().to_ascii_uppercase();
    let numbered = text.parse().ok().filter(|number| (1..=64).contains(number)).map(Signal);
    Signal::from_name(&text).or(numbered).or_else(|| {
        let close = value.reader.report.suggest(text.trim_start_matches("SIG"), Signal::NAMES);
        value.must_be(
            "a signal",
            close.unwrap_or_else(|| "write a name such as `TERM` or `SIGINT`".to_owned()),
        )
    })
}

fn hooks(list: Value<'_>) -> Option<Vec<Hook>> {
    let mut number = 0;
    list.each(|item| {
        number += 1;
        let fields = item.fields(&language::HOOK)?;
        let name = fields.read("name", Value::line).unwrap_or_else(|| format!("#{number}"));
        Some(Hook { name, run: fields.read("run", Value::command)? })
    })
}

pub(super) fn remove_when(fields: Fields<'_>) -> Option<RemoveWhen> {
    let interval =
        fields.read("interval", Value::positive_duration).unwrap_or(REMOVE_WHEN_INTERVAL);
    let run = fields.read("run", |value| value.command_for(Purpose::RemoveWhen))?;
    Some(RemoveWhen { run, interval })
}

/// Why an old and a new instance can never run together, whatever nodes there are.
fn cannot_overlap(service: &Service, replicas: Replicas) -> Option<&'static str> {
    if service.singleton {
        Some("only one instance of a singleton runs at a time")
    } else if service.on_node_loss == OnNodeLoss::Wait {
        Some(
            "`on_node_loss: wait` pins each instance, so the old one stops before the new one starts",
        )
    } else if replicas == Replicas::All && service.fixed_ports().next().is_some() {
        Some("with a fixed port and `replicas: all`, no node is free for a new instance")
    } else {
        None
    }
}

fn rollout(fields: Fields<'_>, cannot_overlap: Option<&str>) -> Rollout {
    let rollout = Rollout {
        surge: fields.read("surge", amount),
        max_unavailable: fields.read("max_unavailable", amount),
    };
    let zero =
        |amount: Option<Amount>| amount.map(|(Amount::Count(n) | Amount::Percent(n))| n == 0);
    let stop_first = "write `rollout: {surge: 0, max_unavailable: 1}`, or leave `rollout` out";
    let (key, why, help) =
        match (zero(rollout.surge), zero(rollout.max_unavailable), cannot_overlap) {
            (_, Some(true), Some(why)) => ("max_unavailable", why, stop_first),
            (Some(false), _, Some(why)) => ("surge", why, stop_first),
            (Some(true), Some(true), None) => (
                "max_unavailable",
                "with `surge` and `max_unavailable` both 0, no instance may be added or stopped",
                "raise one of the two to 1",
            ),
            _ => return rollout,
        };
    let message = format!("this rollout budget is impossible: {why}");
    fields.read(key, |value| value.refuse::<()>(Problem::ImpossibleBudget, message, help));
    rollout
}

fn amount(value: Value<'_>) -> Option<Amount> {
    let text = value.text()?;
    match text.trim().strip_suffix('%') {
        Some(percent) => value.number(percent, 0..=100, " percent").map(Amount::Percent),
        None => value.number(&text, 0..=limits::REPLICAS, ", or a percentage").map(Amount::Count),
    }
}
