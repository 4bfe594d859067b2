//! What an agent reports of a unit.

use usher_model::agent::{End, Ending, Exit, Forced, OUTPUT_LIMIT, State, Status, Verdict};
use usher_model::ids::{Edition, Incarnation};
use usher_model::spec::Signal;
use usher_model::text;

use super::convert;
use crate::field::{
    Empty, Invalid, optional, parse, ports, required, timestamp, wall_time, wire_ports,
};
use crate::v1;
use crate::v1::ending::Exit as WireExit;
use crate::v1::unit_report::State as WireState;

/// Notes and reasons are stored, so longer ones are cut.
const REMARK_LIMIT: usize = 2048;
const MOST_PROBLEMS: usize = 64;

pub(super) fn remark(text: &str) -> String {
    text::head(text, REMARK_LIMIT).to_owned()
}

convert!(
    Status,
    v1::UnitReport,
    |status| Self {
        unit: status.unit.into(),
        edition: status.edition.0,
        incarnation: status.incarnation.0,
        state: Some(status.state.into()),
        pid: status.pid,
        ports: wire_ports(status.ports),
        failures: status.failures,
        last_exit: status.last_exit.map(Into::into),
        note: status.note,
        hung: status.hung,
        reloaded: status.reloaded.map(|it| (*it).into()),
        env_edited: status.env_edited,
    },
    |wire| Self {
        unit: parse("unit", &wire.unit)?,
        edition: Edition(wire.edition),
        incarnation: Incarnation(wire.incarnation),
        state: required("state", wire.state)?,
        pid: wire.pid,
        ports: ports(wire.ports)?,
        failures: wire.failures,
        last_exit: optional(wire.last_exit)?,
        note: remark(&wire.note),
        hung: wire.hung.as_deref().map(remark),
        reloaded: optional(wire.reloaded)?.map(Box::new),
        env_edited: wire.env_edited,
    },
);

convert!(
    State,
    WireState,
    |state| match state {
        State::Preparing => Self::Preparing(Empty {}),
        State::Prepared => Self::Prepared(Empty {}),
        State::Running => Self::Running(Empty {}),
        State::Ready => Self::Ready(Empty {}),
        State::Restarting => Self::Restarting(Empty {}),
        State::Exited => Self::Exited(Empty {}),
        State::Watching(Verdict::Remove) => Self::Watching(v1::Verdict::Remove.into()),
        State::Watching(Verdict::Keep) => Self::Watching(v1::Verdict::Keep.into()),
        State::Watching(Verdict::Unclear) => Self::Watching(v1::Verdict::Unclear.into()),
        State::Stopping => Self::Stopping(Empty {}),
        State::Ended(End { succeeded, forced, problems }) => {
            let forced_at = forced.as_ref().and_then(|forced| timestamp(forced.at));
            let forced = forced.map(|forced| forced.why);
            Self::Ended(v1::UnitEnd { succeeded, forced, forced_at, problems })
        }
    },
    |wire| match wire {
        WireState::Preparing(_) => Self::Preparing,
        WireState::Prepared(_) => Self::Prepared,
        WireState::Running(_) => Self::Running,
        WireState::Ready(_) => Self::Ready,
        WireState::Restarting(_) => Self::Restarting,
        WireState::Exited(_) => Self::Exited,
        WireState::Watching(verdict) => Self::Watching(match v1::Verdict::try_from(verdict) {
            Ok(v1::Verdict::Remove) => Verdict::Remove,
            Ok(v1::Verdict::Keep) => Verdict::Keep,
            Ok(v1::Verdict::Unclear) => Verdict::Unclear,
            Ok(v1::Verdict::Unspecified) | Err(_) => return Err(Invalid::missing("watching")),
        }),
        WireState::Stopping(_) => Self::Stopping,
        WireState::Ended(end) => Self::Ended(End {
            succeeded: end.succeeded,
            forced: match (end.forced, end.forced_at) {
                (Some(why), Some(at)) => Some(Forced { why: remark(&why), at: wall_time(at) }),
                (Some(_), None) => return Err(Invalid::missing("forced_at")),
                (None, _) => None,
            },
            problems: end.problems.iter().take(MOST_PROBLEMS).map(|text| remark(text)).collect(),
        }),
    },
);

convert!(
    Ending,
    v1::Ending,
    |Ending { exit, output }| Self { exit: Some(exit.into()), output },
    |wire| Self {
        exit: required("exit", wire.exit)?,
        output: text::tail(&wire.output, OUTPUT_LIMIT).to_owned(),
    },
);

convert!(
    Exit,
    WireExit,
    |exit| match exit {
        Exit::Code(code) => Self::Code(code),
        Exit::Signal(signal) => Self::Signal(signal.0),
        Exit::TimedOut => Self::TimedOut(Empty {}),
        Exit::NotStarted(why) => Self::NotStarted(why),
        Exit::LeaseLost => Self::LeaseLost(Empty {}),
        Exit::Unknown => Self::Unknown(Empty {}),
    },
    |wire| match wire {
        WireExit::Code(code) => Self::Code(code),
        WireExit::Signal(number) => Self::Signal(Signal(number)),
        WireExit::TimedOut(_) => Self::TimedOut,
        WireExit::NotStarted(why) => Self::NotStarted(remark(&why)),
        WireExit::LeaseLost(_) => Self::LeaseLost,
        WireExit::Unknown(_) => Self::Unknown,
    },
);
