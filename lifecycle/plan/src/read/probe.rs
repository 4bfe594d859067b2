//! `ready`, of services and resources, and a service's `live`.

use std::collections::BTreeMap;
use std::time::Duration;

use usher_model::spec::{Check, Port, Ports, Probe, Statuses, check_header};

use super::fields::Fields;
use super::value::Value;
use crate::diagnostic::Problem;
use crate::language;
use crate::report::{Finding, either, quote};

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

pub(super) fn live(value: Value<'_>, ports: &Ports<Port>) -> Option<Probe> {
    let fields = value.fields(&language::LIVE)?;
    let check = match fields.one_of(&CHECKS) {
        Some(value) => check(value)?,
        None if ports.contains_key("") || fields.get("port").is_some() => Check::Tcp,
        None => {
            let lack = format!("{}, so it could never fail", either(CHECKS));
            return fields.lacks(&lack, "say what to check, as in `live: {run: ./ping}`");
        }
    };
    if let Some(stable_for) = fields.get("stable_for") {
        stable_for.has_no_effect("`live` counts only failures in a row", "remove it from `live`");
    }
    let probe = probe(fields, check, ports)?;
    let failures = fields.get("failures").map_or(Probe::LIVE_FAILURES, |_| probe.failures);
    Some(Probe { failures, stable_for: Duration::ZERO, ..probe })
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
    let http = matches!(usual.check, Check::Http(_));
    let speaks_http = http || matches!(usual.check, Check::Grpc(_));
    let if_used = |key, used: bool, by: &str| {
        let value = fields.get(key)?;
        if !used {
            value.has_no_effect(&format!("only {by} uses it"), "add that check, or remove it");
        }
        used.then_some(value)
    };
    let either_check = "an `http` or `grpc` check";
    Some(Probe {
        headers: if_used("headers", speaks_http, either_check).map(headers).unwrap_or_default(),
        tls: if_used("tls", speaks_http, either_check).and_then(Value::flag).unwrap_or(usual.tls),
        status: if_used("status", http, "an `http` check").and_then(status).unwrap_or(usual.status),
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

fn headers(mapping: Value<'_>) -> BTreeMap<String, String> {
    let header = |value: Value<'_>| {
        let text = value.text()?.trim().to_owned();
        let Err(help) = check_header(value.key, &text) else {
            return Some((value.key.to_owned(), text));
        };
        // The value may be a secret, so only the name is shown.
        let message = format!("the header {} cannot be sent", quote(value.key));
        let finding = Finding::error(Problem::BadValue, message).at(value.key_span).help(help);
        value.reader.report.refuse(finding)
    };
    mapping.named("{Host: shop.example.com}").into_iter().filter_map(header).collect()
}

fn status(list: Value<'_>) -> Option<Vec<Statuses>> {
    let status: Vec<Statuses> = list.each(|item| item.parsed("a status code or a range"))?;
    if status.is_empty() {
        return list.must_be("at least one status code", "list one, or leave it out for 200-299");
    }
    Some(status)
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
    let key = fields.value.key;
    let help = || match names().next() {
        Some(_) => format!("set `{key}.port` to a number or to {}", either(names())),
        None => format!("give a service a `port`, or set `{key}.port` to a number"),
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
