//! The agent's stream.

use usher_model::agent::{Hello, Instruction, Order, Refusal, Renewal, Report};
use usher_model::ids::{Epoch, Nonce, Token};
use usher_model::level::Level;

use super::convert;
use crate::field::{
    Empty, Invalid, all, duration, each, optional, or_empty, parse, parse_optional, required,
    wire_duration,
};
use crate::v1;
use crate::v1::attach_request::Message as Up;
use crate::v1::attach_response::Message as Down;
use crate::v1::instruction::Order as WireOrder;
use crate::v1::log_chunk::Content;
use crate::v1::refusal::Reason;

/// The most data in one [`v1::LogChunk`], in bytes.
pub const LOG_CHUNK: usize = 16 * 1024;

/// The most stamps in one.
const LOG_STAMPS: usize = 1024;

/// The credit with which the leader opens a read, and the most that is ever outstanding, in chunks.
pub const LOG_WINDOW: u32 = 4;

/// A checked [`v1::AttachRequest`].
#[derive(Clone, Debug, PartialEq)]
pub enum FromAgent {
    Hello(Hello),
    Report(Report),
    /// For the driver: logs never reach a state machine.
    Log(v1::LogChunk),
}

/// A checked [`v1::AttachResponse`].
#[derive(Clone, Debug, PartialEq)]
pub enum ToAgent {
    Instruction(Instruction),
    /// For the driver: logs never reach a state machine.
    Log(v1::LogControl),
}

convert!(
    FromAgent,
    v1::AttachRequest,
    |message| Self {
        message: Some(match message {
            FromAgent::Hello(hello) => Up::Hello(hello.into()),
            FromAgent::Report(report) => wire_report(report),
            FromAgent::Log(chunk) => Up::Log(chunk),
        }),
    },
    |wire| match wire.message.ok_or_else(|| Invalid::missing("message"))? {
        Up::Hello(hello) => Self::Hello(hello.try_into()?),
        Up::Heartbeat(beat) => Self::Report(Report::Heartbeat { beat }),
        Up::Status(status) => Self::Report(Report::Status(status.try_into()?)),
        Up::Leaving(_) => Self::Report(Report::Leaving),
        Up::PreStop(wire) => Self::Report(Report::PreStop {
            unit: parse("unit", &wire.unit)?,
            within: duration("within", wire.within)?,
            min_available: wire.min_available,
            trace: parse_optional("traceparent", &wire.traceparent)?,
        }),
        Up::Answer(answer) => Self::Report(Report::Answer {
            unit: parse("unit", &answer.unit)?,
            question: answer.question,
            ending: required("ending", answer.ending)?,
        }),
        Up::Examined(round) => Self::Report(Report::Examined { round }),
        Up::Left(_) => Self::Report(Report::Left),
        Up::Log(chunk) => match &chunk.content {
            Some(Content::Data(data) | Content::Stderr(data)) if data.len() > LOG_CHUNK => {
                return Err(Invalid::new("data", "larger than a chunk may be"));
            }
            _ if chunk.stamps.len() > LOG_STAMPS => {
                return Err(Invalid::new("stamps", "more than a chunk may have"));
            }
            _ => Self::Log(chunk),
        },
    },
);

fn wire_report(report: Report) -> Up {
    match report {
        Report::Heartbeat { beat } => Up::Heartbeat(beat),
        Report::Status(status) => Up::Status(status.into()),
        Report::Leaving => Up::Leaving(Empty {}),
        Report::PreStop { unit, within, min_available, trace } => Up::PreStop(v1::PreStop {
            unit: unit.into(),
            within: wire_duration(within),
            min_available,
            traceparent: or_empty(trace),
        }),
        Report::Answer { unit, question, ending } => {
            Up::Answer(v1::Answer { unit: unit.into(), question, ending: Some(ending.into()) })
        }
        Report::Examined { round } => Up::Examined(round),
        Report::Left => Up::Left(Empty {}),
    }
}

convert!(
    Hello,
    v1::AgentHello,
    |hello| Self {
        node: hello.node.into(),
        journal: hello.journal.0,
        address: hello.address.to_string(),
        labels: hello.labels,
        cluster: or_empty(hello.cluster),
        guest: hello.guest.map(Into::into),
        leaving: hello.leaving,
        units: all(hello.units),
        level: hello.level.0,
    },
    |wire| Self {
        node: parse("node", &wire.node)?,
        journal: Nonce(wire.journal),
        address: parse("address", &wire.address)?,
        labels: wire.labels,
        cluster: parse_optional("cluster", &wire.cluster)?,
        guest: optional(wire.guest)?,
        leaving: wire.leaving,
        units: each(wire.units)?,
        level: Level(wire.level),
    },
);

convert!(
    ToAgent,
    v1::AttachResponse,
    |message| Self {
        message: Some(match message {
            ToAgent::Instruction(Instruction { epoch, sequence, order }) => {
                let order = Some(order.into());
                Down::Instruction(v1::Instruction { epoch: epoch.0, sequence, order })
            }
            ToAgent::Log(control) => Down::Log(control),
        }),
    },
    |wire| match wire.message.ok_or_else(|| Invalid::missing("message"))? {
        Down::Instruction(wire) => Self::Instruction(Instruction {
            epoch: Epoch(wire.epoch),
            sequence: wire.sequence,
            order: required("order", wire.order)?,
        }),
        Down::Log(control) => Self::Log(control),
    },
);

convert!(
    Order,
    WireOrder,
    |order| match order {
        Order::Welcome { cluster, ttl } => {
            Self::Welcome(v1::Welcome { cluster: cluster.into(), ttl: wire_duration(ttl) })
        }
        Order::Refused(refusal) => Self::Refused(refusal.into()),
        Order::Assign(assignment) => Self::Assign((*assignment).into()),
        Order::Start { unit, env, token, trace } => Self::Start(v1::StartOrder {
            unit: unit.into(),
            env,
            token: token.map(|token| token.0),
            traceparent: or_empty(trace),
        }),
        Order::Drain { unit } => Self::Drain(unit.into()),
        Order::Cancel { unit } => Self::Cancel(unit.into()),
        Order::Stop { unit, trace } => {
            Self::Stop(v1::StopOrder { unit: unit.into(), traceparent: or_empty(trace) })
        }
        Order::Forget { unit } => Self::Forget(unit.into()),
        Order::Renewed { beat, leases } => Self::Renewed(v1::Renewed { beat, leases: all(leases) }),
        Order::Ask { unit, question, command, env, timeout } => Self::Ask(v1::AskOrder {
            unit: unit.into(),
            question,
            command: Some(command.into()),
            env,
            timeout: wire_duration(timeout),
        }),
        Order::Reload { assignment, number, env } => {
            Self::Reload(v1::ReloadOrder { assignment: Some((*assignment).into()), number, env })
        }
        Order::Examine { round } => Self::Examine(round),
        Order::Ping => Self::Ping(Empty {}),
        Order::Farewell => Self::Farewell(Empty {}),
    },
    |wire| match wire {
        WireOrder::Welcome(welcome) => Self::Welcome {
            cluster: parse("cluster", &welcome.cluster)?,
            ttl: duration("ttl", welcome.ttl)?,
        },
        WireOrder::Refused(refusal) => Self::Refused(refusal.try_into()?),
        WireOrder::Assign(assignment) => Self::Assign(Box::new(assignment.try_into()?)),
        WireOrder::Start(start) => Self::Start {
            unit: parse("unit", &start.unit)?,
            env: start.env,
            token: start.token.map(Token),
            trace: parse_optional("traceparent", &start.traceparent)?,
        },
        WireOrder::Drain(unit) => Self::Drain { unit: parse("drain", &unit)? },
        WireOrder::Cancel(unit) => Self::Cancel { unit: parse("cancel", &unit)? },
        WireOrder::Stop(stop) => Self::Stop {
            unit: parse("unit", &stop.unit)?,
            trace: parse_optional("traceparent", &stop.traceparent)?,
        },
        WireOrder::Forget(unit) => Self::Forget { unit: parse("forget", &unit)? },
        WireOrder::Renewed(v1::Renewed { beat, leases }) => {
            Self::Renewed { beat, leases: each(leases)? }
        }
        WireOrder::Ask(ask) => Self::Ask {
            unit: parse("unit", &ask.unit)?,
            question: ask.question,
            command: required("command", ask.command)?,
            env: ask.env,
            timeout: duration("timeout", ask.timeout)?,
        },
        WireOrder::Reload(reload) => Self::Reload {
            assignment: Box::new(required("assignment", reload.assignment)?),
            number: reload.number,
            env: reload.env,
        },
        WireOrder::Examine(round) => Self::Examine { round },
        WireOrder::Ping(_) => Self::Ping,
        WireOrder::Farewell(_) => Self::Farewell,
    },
);

convert!(
    Renewal,
    v1::Renewal,
    |Renewal { unit, token, ttl }| Self {
        unit: unit.into(),
        token: token.0,
        ttl: wire_duration(ttl)
    },
    |wire| Self {
        unit: parse("unit", &wire.unit)?,
        token: Token(wire.token),
        ttl: duration("ttl", wire.ttl)?,
    },
);

convert!(
    Refusal,
    v1::Refusal,
    |refusal| Self {
        reason: Some(match refusal {
            Refusal::NameTaken => Reason::NameTaken(Empty {}),
            Refusal::NameHeld => Reason::NameHeld(Empty {}),
            Refusal::OtherCluster(cluster) => Reason::OtherCluster(cluster.into()),
            Refusal::Invalid(why) => Reason::Invalid(why),
        }),
    },
    |wire| match wire.reason.ok_or_else(|| Invalid::missing("reason"))? {
        Reason::NameTaken(_) => Self::NameTaken,
        Reason::NameHeld(_) => Self::NameHeld,
        Reason::OtherCluster(cluster) => Self::OtherCluster(parse("other_cluster", &cluster)?),
        Reason::Invalid(why) => Self::Invalid(why),
    },
);
