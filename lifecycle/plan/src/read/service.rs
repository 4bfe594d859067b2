//! Services.

use std::collections::HashMap;

use serde_json::json;
use usher_model::spec::{
    Amount, Check, Hook, OnNodeLoss, Port, Ports, Probe, Replicas, Restart, Rollout, Service,
};

use super::fields::Fields;
use super::places::KeyPlaces;
use super::value::Value;
use super::{files, probe};
use crate::diagnostic::Problem;
use crate::language;
use crate::report::{Finding, Span, quote};

pub(super) fn read(fields: Fields<'_>, replicas: Replicas) -> Option<Service> {
    let ports = ports(fields);
    let ready = fields.read("ready", |value| probe::of_service(value, ports.as_ref()?));
    let has_port = ports.as_ref().is_some_and(|ports| ports.contains_key(""));
    let ready = ready.unwrap_or_else(|| Probe::new(if has_port { Check::Tcp } else { Check::Up }));
    let pre_stop = fields.read("pre_stop", hooks).unwrap_or_default();
    let live = fields.read("live", |value| probe::live(value, ports.as_ref()?));
    let others = [
        ("ports", json!(ports)),
        ("ready", json!(ready)),
        ("live", json!(live)),
        ("reload", json!(fields.read("reload", files::reload))),
        ("pre_stop", json!(pre_stop)),
    ];
    let mut service: Service = fields.build(Service::KEYS, others)?;
    if let Some(reload) = &mut service.reload {
        reload.check = reload.check.take().or_else(|| files::usual_check(&service.run));
        let program = files::silent_rejecter(&service.run).filter(|_| reload.check.is_none());
        if let Some((program, key)) = program.zip(fields.get("reload")) {
            let message =
                format!("a reload would seem to work even if {} rejects its files", quote(program));
            let finding = Finding::warning(Problem::MissingKey, message).at(key.span());
            key.reader
                .report
                .add(finding.help("give `reload.check`, or begin `run` with that program"));
        }
    }
    if let Some(hooks) = fields.get("pre_stop").filter(|_| service.stop.grace.is_zero()) {
        hooks.has_no_effect("hooks run inside `stop.grace`, which is 0", "raise `stop.grace`");
    }
    if let Some(live) = fields.get("live").filter(|_| service.restart == Restart::Never) {
        let message = "`live` restarts an instance that hangs, which `restart: never` forbids";
        live.refuse::<()>(Problem::Conflict, message, "remove one; `ready` alone withdraws it");
    }
    if let Some(budget) = fields.read("rollout", |value| value.fields(&Rollout::SECTION)) {
        check_budget(budget, &service.rollout, cannot_overlap(&service, replicas));
    }
    Some(service)
}

/// Where `rollout` and each of its canary steps were written.
pub(super) fn rollout_places(step: Fields<'_>) -> Option<(KeyPlaces, Vec<KeyPlaces>)> {
    let places = |value: Value<'_>| {
        let entries = value.node.entries().iter();
        let keys = entries.map(|entry| (entry.key.to_string(), value.child(entry).span()));
        KeyPlaces { whole: value.span(), keys: keys.collect() }
    };
    let rollout = step.get("rollout")?.fields(&Rollout::SECTION)?;
    let canary = rollout.get("canary").map(Value::items).unwrap_or_default();
    Some((places(rollout.value), canary.into_iter().map(places).collect()))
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

fn hooks(list: Value<'_>) -> Option<Vec<Hook>> {
    let mut number = 0;
    list.each(|item| {
        number += 1;
        let fields = item.fields(&language::HOOK)?;
        let name = fields.read("name", Value::line).unwrap_or_else(|| format!("#{number}"));
        Some(Hook { name, run: fields.read("run", Value::command)? })
    })
}

/// Why an old and a new instance can never run together, whatever nodes there are.
pub(crate) fn cannot_overlap(service: &Service, replicas: Replicas) -> Option<&'static str> {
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

fn check_budget(fields: Fields<'_>, rollout: &Rollout, cannot_overlap: Option<&str>) {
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
            _ => return,
        };
    let message = format!("this rollout budget is impossible: {why}");
    fields.read(key, |value| value.refuse::<()>(Problem::ImpossibleBudget, message, help));
}
