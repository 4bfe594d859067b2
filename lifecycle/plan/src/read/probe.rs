//! `ready`, of services and resources.

use usher_model::spec::{Check, Port, Ports, Probe};

use super::fields::Fields;
use super::value::Value;
use crate::diagnostic::Problem;
use crate::language;
use crate::report::{either, quote};

const CHECKS: [&str; 4] = ["http", "tcp", "grpc", "run"];

pub(super) fn of_service(value: Value<'_>, ports: &Ports<Port>) -> Option<Probe> {
    let fields = value.fields(&language::READY)?;
    let check = match fields.one_of(&CHECKS) {
        Some(value) => check(value)?,
        None if ports.contains_key("") || fields.get("port").is_some() => Check::Tcp,
        None => Check::Up,
    };
    if check == Check::Up {
        for value in
            ["interval", "timeout", "failures"].into_iter().filter_map(|key| fields.get(key))
        {
            value.has_no_effect(
                "with no port and no check, only `stable_for` counts",
                "add a check, or remove it",
            );
        }
    }
    probe(fields, check, ports)
}

pub(super) fn of_resource(value: Value<'_>) -> Option<Probe> {
    let fields = value.fields(&language::READY)?;
    let Some(value) = fields.one_of(&CHECKS) else {
        return fields
            .lacks(&either(CHECKS), "say what to check, as in `ready: {run: test -s tls.pem}`");
    };
    if let Some(failures) = fields.get("failures") {
        failures.has_no_effect(
            "a resource is probed only until it is ready",
            "remove it; `deadline` bounds the wait",
        );
    }
    probe(fields, check(value)?, &Ports::new())
}

fn check(value: Value<'_>) -> Option<Check> {
    match value.key {
        "http" => match value.line()? {
            path if path.starts_with('/') && !path.contains(' ') => Some(Check::Http(path)),
            _ => value.must_be(
                "a path",
                "start it with `/`, as in `/healthz`, and write a space as `%20`",
            ),
        },
        "tcp" if value.flag()? => Some(Check::Tcp),
        "tcp" => value.must_be("`true`", "to check nothing, write `ready: {run: \"true\"}`"),
        "grpc" if value.node.bare() == Some("true") => {
            value.must_be("a gRPC service's name", "write `grpc: \"\"` for the whole server")
        }
        "grpc" => value.text().map(Check::Grpc),
        _ => value.command().map(Check::Run),
    }
}

fn probe(fields: Fields<'_>, check: Check, ports: &Ports<Port>) -> Option<Probe> {
    let usual = Probe::new(check);
    Some(Probe {
        interval: fields.read("interval", Value::positive_duration).unwrap_or(usual.interval),
        timeout: fields.read("timeout", Value::positive_duration).unwrap_or(usual.timeout),
        failures: fields
            .read("failures", |value| value.count(1..=1_000_000))
            .unwrap_or(usual.failures),
        stable_for: fields.read("stable_for", Value::duration).unwrap_or(usual.stable_for),
        port: port(fields, &usual.check, ports)?,
        check: usual.check,
    })
}

fn port(fields: Fields<'_>, check: &Check, ports: &Ports<Port>) -> Option<String> {
    let value = fields.get("port");
    if matches!(check, Check::Up | Check::Run(_)) {
        value.inspect(|value| {
            value.has_no_effect("a `run` check connects to nothing itself", "remove it")
        });
        return Some(String::new());
    }
    let names = || ports.keys().map(String::as_str).filter(|name| !name.is_empty());
    let help = || match names().next() {
        Some(_) => format!("set `ready.port` to a number or to {}", either(names())),
        None => "give a service a `port`, or set `ready.port` to a number".to_owned(),
    };
    let Some(value) = value else {
        return match ports.keys().next() {
            Some(name) if name.is_empty() || ports.len() == 1 => Some(name.clone()),
            _ => fields.lacks("port to connect to", help()),
        };
    };
    match value.line()? {
        name if ports.contains_key(&name) => Some(name),
        text if text.starts_with(|c: char| c.is_ascii_digit()) => {
            value.number(&text, 1..=65535, ", or a port's name").map(|number| number.to_string())
        }
        name => {
            value.refuse(Problem::UnknownPort, format!("no port is named {}", quote(&name)), help())
        }
    }
}
