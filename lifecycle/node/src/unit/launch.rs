//! What a unit's commands are given, and the spans that they run under.

use std::collections::BTreeMap;

use usher_model::agent::{Assignment, Exit, Program, Writing};
use usher_model::time::{Time, WallTime};
use usher_model::trace::{Span, Trace};
use usher_model::variables::ORDINAL;

use super::{Turn, Unit};
use crate::record::instance;
use crate::{Action, Launch, Role, Scope};

impl Unit {
    pub(super) fn scope(&self, turn: &Turn, trace: Option<Trace>) -> Scope {
        let env = self.record.go.as_ref().map(|go| go.env.clone()).unwrap_or_default();
        self.scope_of(turn, &self.record.assignment, env, trace)
    }

    /// As it would be with this edition, and these variables from the leader.
    pub(super) fn scope_of(
        &self,
        turn: &Turn,
        assignment: &Assignment,
        mut variables: BTreeMap<String, String>,
        trace: Option<Trace>,
    ) -> Scope {
        let record = &self.record;
        let unit = record.unit();
        let mut set = |name: &str, value: String| variables.insert(name.to_owned(), value);
        set("USHER_PLAN", unit.step.plan.to_string());
        set("USHER_STEP", unit.step.step.to_string());
        set("USHER_NODE", turn.config.name.to_string());
        set("USHER_ADDRESS", turn.config.address.to_string());
        set("USHER_INSTANCE", unit.to_string());
        if let Some(token) = record.token() {
            set("USHER_FENCING_TOKEN", token.to_string());
        }
        if let Some(trace) = trace {
            set("TRACEPARENT", trace.to_string());
        }
        let own = instance(assignment);
        let ordinal = own.and_then(|it| it.ordinal);
        if let Some(ordinal) = ordinal {
            set(ORDINAL, ordinal.to_string());
        }
        let pinned = ordinal.filter(|_| own.is_some_and(|it| it.pinned));
        let state = pinned.map(|ordinal| format!("{}/{ordinal}", unit.step));
        Scope {
            context: assignment.context.clone(),
            variables,
            ports: record.ports.clone(),
            state,
            files: (!assignment.files.is_empty())
                .then(|| (assignment.files.clone(), Writing::Nothing)),
        }
    }

    /// Returns the new process's number. Its span, a child of `parent`, is its `$TRACEPARENT`.
    pub(super) fn spawn(
        &mut self,
        turn: &mut Turn,
        role: Role,
        program: Program,
        parent: Option<Trace>,
    ) -> u64 {
        self.record.spawned += 1;
        let number = self.record.spawned;
        let trace = parent.map(|parent| self.span_context(parent, &number.to_string()));
        let until = self.cover.filter(|_| matches!(role, Role::Main(_))).map(|(_, until)| until);
        let mut scope = self.scope(turn, trace);
        scope.write(match role {
            Role::Main(_) if self.record.assignment.files_optional => Writing::Possible,
            Role::Main(_) => Writing::All,
            Role::Prepare => Writing::Possible,
            Role::Hook => Writing::Nothing,
        });
        let launch = Launch { process: self.record.process(number), role, program, scope, until };
        turn.actions.push(Action::Spawn(Box::new(launch)));
        number
    }

    fn span_context(&self, parent: Trace, key: &str) -> Trace {
        parent.child(&format!("{} on its node: {key}", self.record.unit()))
    }

    /// Ends a span now.
    pub(super) fn end_span(&self, turn: &mut Turn, parent: Option<Trace>, span: Ended) {
        let Some(parent) = parent else { return };
        let took = u64::try_from((turn.now.time - span.since).as_micros()).unwrap_or(u64::MAX);
        let mut attributes = vec![
            ("usher.instance", self.record.unit().to_string()),
            ("usher.node", turn.config.name.to_string()),
        ];
        attributes.extend(span.detail);
        turn.actions.push(Action::Span(Span {
            context: self.span_context(parent, &span.key),
            parent: Some(parent.span_id),
            name: span.name,
            start: WallTime(turn.now.wall.0.saturating_sub(took)),
            end: turn.now.wall,
            attributes,
            error: span.error,
        }));
    }
}

pub(super) struct Ended {
    /// Tells it from the unit's other spans.
    key: String,
    name: String,
    since: Time,
    detail: Option<(&'static str, String)>,
    error: Option<String>,
}

impl Ended {
    /// The span that [`Unit::spawn`] gave this process.
    pub fn process(number: u64, name: &str, since: Time) -> Self {
        Self { key: number.to_string(), ..Self::named(name, since) }
    }

    pub fn named(name: &str, since: Time) -> Self {
        Self { key: name.to_owned(), name: name.to_owned(), since, detail: None, error: None }
    }

    pub fn with(self, attribute: &'static str, value: String) -> Self {
        Self { detail: Some((attribute, value)), ..self }
    }

    pub fn error(self, error: Option<String>) -> Self {
        Self { error, ..self }
    }

    /// Any exit but 0 is an error. Why a command could not start is left out, as it can quote it.
    pub fn judging(self, exit: &Exit) -> Self {
        self.error(match exit {
            Exit::Code(0) => None,
            Exit::NotStarted(_) => Some("could not start".to_owned()),
            exit @ (Exit::Code(_)
            | Exit::Signal(_)
            | Exit::TimedOut
            | Exit::LeaseLost
            | Exit::Unknown) => Some(exit.to_string()),
        })
    }
}
