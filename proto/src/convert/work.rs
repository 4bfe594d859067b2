//! Assignments, and how their processes are probed and stopped.

use std::fmt;

use usher_model::agent::{Assignment, Instance, Work};
use usher_model::ids::Edition;
use usher_model::spec::{
    Check, Context, Drain, Hook, Port, Probe, RemoveWhen, Restart, Signal, Stop, format1,
};

use super::convert;
use super::files::{files, wire_files};
use crate::field::{
    Empty, Invalid, all, duration, each, optional, or_empty, parse, parse_each, parse_optional,
    port, required, wire_duration,
};
use crate::v1::assignment::Work as WireWork;
use crate::v1::probe::Check as WireCheck;
use crate::v1::{self, RestartPolicy};

convert!(
    Assignment,
    v1::Assignment,
    |assignment| Self {
        unit: assignment.unit.into(),
        edition: assignment.edition.0,
        rank: assignment.rank,
        context: Some(assignment.context.into()),
        files: wire_files(assignment.files),
        files_optional: assignment.files_optional,
        work: Some(assignment.work.into()),
        traceparent: or_empty(assignment.trace),
    },
    |wire| Self {
        unit: parse("unit", &wire.unit)?,
        edition: Edition(wire.edition),
        rank: wire.rank,
        context: required("context", wire.context)?,
        files: files(wire.files)?,
        files_optional: wire.files_optional,
        work: required("work", wire.work)?,
        trace: parse_optional("traceparent", &wire.traceparent)?,
    },
);

convert!(
    Context,
    v1::Context,
    |Context { env, env_files, dir, user }| Self { env, env_files, dir, user },
    |v1::Context { env, env_files, dir, user }| Self { env, env_files, dir, user },
);

/// Leaves out the values of `env`, so that no log can hold them.
impl fmt::Debug for v1::Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("env", &self.env.keys()).finish_non_exhaustive()
    }
}

convert!(
    Work,
    WireWork,
    |work| match work {
        Work::Instance(instance) => Self::Instance((*instance).into()),
        Work::Task { program, timeout, ready, prepare } => Self::Task(v1::TaskWork {
            program: Some((*program).into()),
            timeout: timeout.and_then(wire_duration),
            ready: ready.map(Into::into),
            prepare: prepare.map(Into::into),
        }),
        Work::Watch(RemoveWhen { run, interval }) => {
            Self::Watch(v1::WatchWork { run: Some(run.into()), interval: wire_duration(interval) })
        }
    },
    |wire| match wire {
        WireWork::Instance(instance) => Self::Instance(Box::new(instance.try_into()?)),
        WireWork::Task(task) => Self::Task {
            program: Box::new(required("program", task.program)?),
            timeout: task.timeout.map(|timeout| duration("timeout", Some(timeout))).transpose()?,
            ready: optional(task.ready)?,
            prepare: optional(task.prepare)?,
        },
        WireWork::Watch(watch) => Self::Watch(RemoveWhen {
            run: required("run", watch.run)?,
            interval: duration("interval", watch.interval)?,
        }),
    },
);

convert!(
    Instance,
    v1::InstanceWork,
    |instance| Self {
        program: Some(instance.program.into()),
        prepare: instance.prepare.map(Into::into),
        ports: instance.ports.into_iter().map(wire_wanted_port).collect(),
        ready: Some(instance.ready.into()),
        restart: RestartPolicy::from(instance.restart).into(),
        drain: Some(instance.drain.into()),
        pre_stop: all(instance.pre_stop),
        stop: Some(instance.stop.into()),
        live: instance.live.map(Into::into),
        reload: instance.reload.map(Into::into),
        ordinal: instance.ordinal,
        pinned: instance.pinned,
    },
    |wire| Self {
        restart: wire.restart().try_into()?,
        program: required("program", wire.program)?,
        prepare: optional(wire.prepare)?,
        ports: wire.ports.into_iter().map(wanted_port).collect::<Result<_, _>>()?,
        ready: required("ready", wire.ready)?,
        drain: required("drain", wire.drain)?,
        pre_stop: each(wire.pre_stop)?,
        stop: required("stop", wire.stop)?,
        live: optional(wire.live)?,
        reload: optional(wire.reload)?,
        ordinal: wire.ordinal,
        pinned: wire.pinned,
    },
);

fn wire_wanted_port((name, port): (String, Port)) -> (String, u32) {
    match port {
        Port::Auto => (name, 0),
        Port::Fixed(number) => (name, number.into()),
    }
}

fn wanted_port((name, number): (String, u32)) -> Result<(String, Port), Invalid> {
    Ok((name, if number == 0 { Port::Auto } else { Port::Fixed(port(number)?) }))
}

convert!(
    Restart,
    RestartPolicy,
    |restart| match restart {
        Restart::Always => Self::Always,
        Restart::OnFailure => Self::OnFailure,
        Restart::Never => Self::Never,
    },
    |wire| match wire {
        RestartPolicy::Always => Self::Always,
        RestartPolicy::OnFailure => Self::OnFailure,
        RestartPolicy::Never => Self::Never,
        RestartPolicy::Unspecified => return Err(Invalid::missing("restart")),
    },
);

convert!(
    Probe,
    v1::Probe,
    |probe| Self {
        check: Some(probe.check.into()),
        port: probe.port,
        interval: wire_duration(probe.interval),
        timeout: wire_duration(probe.timeout),
        failures: probe.failures,
        stable_for: wire_duration(probe.stable_for),
        headers: probe.headers,
        status: all(probe.status),
        tls: probe.tls,
    },
    |wire| Self {
        check: required("check", wire.check)?,
        port: wire.port,
        interval: duration("interval", wire.interval)?,
        timeout: duration("timeout", wire.timeout)?,
        failures: wire.failures,
        stable_for: duration("stable_for", wire.stable_for)?,
        headers: wire.headers,
        status: match wire.status.as_slice() {
            [] => format1::status(),
            status => parse_each("status", status)?,
        },
        tls: wire.tls,
    },
);

convert!(
    Check,
    WireCheck,
    |check| match check {
        Check::Up => Self::Up(Empty {}),
        Check::Tcp => Self::Tcp(Empty {}),
        Check::Http(path) => Self::Http(path),
        Check::Grpc(service) => Self::Grpc(service),
        Check::Run(command) => Self::Run(command.into()),
    },
    |wire| match wire {
        WireCheck::Up(_) => Self::Up,
        WireCheck::Tcp(_) => Self::Tcp,
        WireCheck::Http(path) => Self::Http(path),
        WireCheck::Grpc(service) => Self::Grpc(service),
        WireCheck::Run(command) => Self::Run(command.try_into()?),
    },
);

convert!(
    Drain,
    v1::DrainPolicy,
    |drain| Self { deadline: wire_duration(drain.deadline), settle: wire_duration(drain.settle) },
    |wire| Self {
        deadline: duration("deadline", wire.deadline)?,
        settle: duration("settle", wire.settle)?,
    },
);

convert!(Hook, v1::Hook, |Hook { name, run }| Self { name, run: Some(run.into()) }, |wire| Self {
    name: wire.name,
    run: required("run", wire.run)?
});

convert!(
    Stop,
    v1::StopPolicy,
    |stop| Self {
        signal: stop.signal.0,
        grace: wire_duration(stop.grace),
        group: stop.group,
        permit: stop.permit.map(Into::into),
        last: stop.last.map(Into::into),
    },
    |wire| Self {
        signal: signal(wire.signal)?,
        grace: duration("grace", wire.grace)?,
        group: wire.group,
        permit: optional(wire.permit)?,
        last: optional(wire.last)?,
    },
);

pub(super) fn signal(number: i32) -> Result<Signal, Invalid> {
    match number {
        1..=64 => Ok(Signal(number)),
        _ => Err(Invalid::new("signal", "not the number of a signal")),
    }
}
