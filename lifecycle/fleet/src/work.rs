//! What an agent is told to run for a unit, and with which variables.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use usher_model::agent::{Assignment, Instance, Program, Verb, Work};
use usher_model::ids::StepId;
use usher_model::level::Level;
use usher_model::spec::{
    Check, Drain, Kind, Port, Ports, Probe, Provider, Restart, Service, Step, Stop, Succession,
};
use usher_model::trace::Trace;
use usher_model::variables;

use crate::State;
use crate::decide::{handover, pins};
use crate::planted::Bug;
use crate::record::{Addresses, Role, RunKind, TaskKind, Unit};

pub(crate) const DIAGNOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// `None` if the step has no such command.
pub(crate) fn task_work(kind: TaskKind, spec: &Step) -> Option<Work> {
    let provider = spec.resource().map(|resource| &resource.provider);
    let kubernetes = |verb| match provider {
        Some(Provider::Kubernetes(manifests)) => {
            Some(Program::Kubernetes { verb, manifests: manifests.clone() })
        }
        Some(Provider::Commands { .. }) | None => None,
    };
    let (program, timeout, ready) = match (kind, provider) {
        (TaskKind::Job, _) => {
            (Program::Command(spec.job()?.run.clone()), spec.job()?.timeout, None)
        }
        (TaskKind::Create, Some(Provider::Commands { create, .. })) => {
            (Program::Command(create.clone()), None, spec.resource()?.ready.clone())
        }
        (TaskKind::Create, _) => (kubernetes(Verb::Apply)?, None, spec.resource()?.ready.clone()),
        (TaskKind::Delete, Some(Provider::Commands { delete, .. })) => {
            (Program::Command(delete.clone()?), None, None)
        }
        (TaskKind::Delete, _) => (kubernetes(Verb::Delete)?, None, None),
        (TaskKind::Prune, _) => (kubernetes(Verb::Prune)?, None, None),
        (TaskKind::Diagnose, _) => {
            let own = spec.diagnose.clone().map(Program::Command);
            (own.or_else(|| kubernetes(Verb::Diagnose))?, Some(DIAGNOSE_TIMEOUT), None)
        }
    };
    let prepare = match kind {
        TaskKind::Job => spec.job()?.prepare.clone().filter(|_| !Bug::SkippedPrepare.is_planted()),
        TaskKind::Create => spec.resource()?.prepare.clone(),
        TaskKind::Prune | TaskKind::Delete | TaskKind::Diagnose => None,
    };
    Some(Work::Task { program: Box::new(program), timeout, ready, prepare })
}

fn replica_work(unit: &Unit, spec: &Step) -> Option<Work> {
    let instance = match &spec.kind {
        Kind::Service(service) => Instance {
            program: Program::Command(service.run.clone()),
            prepare: service.prepare.clone(),
            ports: service.ports.clone(),
            ready: service.ready.clone(),
            restart: service.restart,
            drain: service.drain,
            pre_stop: service.pre_stop.clone(),
            stop: service.stop.clone(),
            live: service.live.clone(),
            reload: service.reload.clone(),
            ordinal: unit.slot,
            pinned: spec.is_pinned(),
        },
        // The leader knows by its confirmations when a router is ready.
        Kind::Router(router) => Instance {
            program: Program::Router { id: unit.router_id(), router: router.clone() },
            prepare: None,
            ports: Ports::new(),
            ready: Probe { stable_for: Duration::ZERO, ..Probe::new(Check::Up) },
            restart: Restart::Always,
            drain: Drain::default(),
            pre_stop: Vec::new(),
            stop: Stop::default(),
            live: None,
            reload: None,
            ordinal: None,
            pinned: false,
        },
        Kind::Job(_) | Kind::Resource(_) => return None,
    };
    Some(Work::Instance(Box::new(instance)))
}

/// The span under which a step's work belongs now.
pub(crate) fn trace_of(state: &State, step: &StepId) -> Option<Trace> {
    match state.runs.active(step) {
        Some(action) => state.runs.action(action)?.trace,
        None => state.runs.under_way(&step.plan)?.trace,
    }
}

pub(crate) fn assignment(state: &State, unit: &Unit) -> Option<Assignment> {
    let spec = state.spec_of(unit)?;
    let work = match &unit.role {
        Role::Task(kind, _) => task_work(*kind, spec)?,
        Role::Watch => Work::Watch(spec.remove_when()?.clone()),
        Role::Drift => {
            let manifests = Box::new(spec.manifests()?.clone());
            let program = Box::new(Program::Kubernetes { verb: Verb::Watch, manifests });
            Work::Task { program, timeout: None, ready: None, prepare: None }
        }
        Role::Instance | Role::Router | Role::Guest(_) => replica_work(unit, spec)?,
    };
    Some(Assignment {
        unit: unit.id.clone(),
        edition: unit.edition,
        rank: rank(state, unit),
        context: spec.context.clone(),
        files: spec.files.clone(),
        files_optional: matches!(unit.role, Role::Task(TaskKind::Diagnose, _)),
        work,
        trace: trace_of(state, &unit.id.step),
    })
}

/// Above all of the plans that its own needs. A task may use any service, so it ends before them all.
fn rank(state: &State, unit: &Unit) -> u32 {
    // A plan has too few steps and stages for a rank of its own to reach the tier's bits.
    let tier = u32::from(state.plans.tier(&unit.id.step.plan)) << u16::BITS;
    let tier = if Bug::FlatRanks.is_planted() { 0 } else { tier };
    state.template_of(unit).filter(|_| !unit.is_task()).map_or(u32::MAX, |it| tier | it.rank)
}

/// The variables that only the leader knows, which come with the go.
pub(crate) fn environment(state: &State, unit: &Unit, spec: &Step) -> BTreeMap<String, String> {
    let mut env = addresses(state, &unit.id.step, spec);
    if unit.is_replica() {
        env.extend(followed(state, &unit.id.step, spec));
    }
    // A later agent cuts them itself, and puts the whole in a file.
    if state.nodes.get(&unit.node).is_some_and(|node| node.level < Level(1)) {
        variables::cut_addresses(&mut env);
    }
    if unit.role == Role::Instance {
        // An agent of the first release takes no ordinal from an assignment.
        env.extend(unit.slot.map(|slot| (variables::ORDINAL.to_owned(), slot.to_string())));
        env.extend(peers(state, &unit.id.step, spec));
    } else if let (Role::Task(TaskKind::Diagnose, _), Some(service)) = (&unit.role, spec.service())
    {
        env.extend(of_suspect(state, unit, service));
        env.extend(peers(state, &unit.id.step, spec));
    } else if spec.manifests().is_some() && unit.role != Role::Watch {
        env.extend(occasion(state, unit).into_iter().map(|(name, it)| (name.to_owned(), it)));
    }
    if let Some(succession) = handover::succession(state, unit) {
        env.insert(Succession::VARIABLE.to_owned(), serde_json::json!(succession).to_string());
    }
    env
}

/// Which revision a task's manifests are of, and which of their hooks are due.
fn occasion(state: &State, unit: &Unit) -> Vec<(&'static str, String)> {
    let Some(step) = state.steps.get(&unit.id.step) else { return Vec::new() };
    let run = step.rolling().and(state.runs.under_way(&step.id.plan));
    let restores =
        run.and_then(|run| if let RunKind::Rollback(to) = run.kind { Some(to) } else { None });
    let occasion = match restores {
        _ if step.copies.get(&unit.node).is_none_or(|copy| copy.new) => "install",
        Some(_) => "rollback",
        None => "upgrade",
    };
    let template = step.templates.get(&unit.edition).or(step.templates.values().next_back());
    let numbers =
        [("USHER_REVISION", template.map(|it| it.revision)), ("USHER_RESTORES", restores)];
    let numbers = numbers.into_iter().filter_map(|(name, it)| Some((name, it?.to_string())));
    numbers.chain([("USHER_OCCASION", occasion.to_owned())]).collect()
}

/// The addresses of each service that it needs, in any plan.
pub(crate) fn addresses(state: &State, step: &StepId, spec: &Step) -> BTreeMap<String, String> {
    let mut env = BTreeMap::new();
    for id in spec.all_needs(&step.plan) {
        let template = state.steps.get(&id).and_then(|installed| installed.template());
        if template.is_some_and(|template| template.spec.service().is_some()) {
            let serving = state.units.of_step(&id).filter(|unit| unit.is_serving());
            env.insert(variables::addresses_for(&step.plan, &id), sockets(serving));
        }
    }
    env
}

/// A follower also gets the addresses that are expected back, after those that serve.
fn followed(state: &State, step: &StepId, spec: &Step) -> Vec<(String, String)> {
    let known = spec.follows.keys().filter_map(|service| {
        Some((
            service,
            state.steps.get(step)?.followed.get(service).filter(|it| !it.all.is_empty())?,
        ))
    });
    let variable = |(service, known): (&StepId, &Addresses)| {
        let serving = state.units.of_step(service).filter(|unit| unit.is_serving());
        let serving: Vec<SocketAddr> = serving.filter_map(socket).collect();
        let listed = BTreeSet::from_iter(serving.iter().copied());
        let all = serving.iter().chain(known.all.difference(&listed)).map(SocketAddr::to_string);
        (variables::addresses_for(&step.plan, service), all.collect::<Vec<_>>().join(","))
    };
    known.map(variable).collect()
}

/// Its main port, or else its only one.
pub(crate) fn socket(unit: &Unit) -> Option<SocketAddr> {
    let endpoint = unit.endpoint.as_ref()?;
    let only = endpoint.ports.keys().next().filter(|_| endpoint.ports.len() == 1);
    endpoint.socket(only.map_or("", String::as_str))
}

pub(crate) fn sockets<'a>(units: impl Iterator<Item = &'a Unit>) -> String {
    units.filter_map(socket).map(|socket| socket.to_string()).collect::<Vec<_>>().join(",")
}

/// `USHER_PEERS` and `USHER_PEERS_<NAME>` of a pinned service, for each of its fixed ports.
pub(crate) fn peers(state: &State, step: &StepId, spec: &Step) -> BTreeMap<String, String> {
    let service = spec.service().filter(|_| spec.is_pinned());
    let Some((service, step)) = service.zip(state.steps.get(step)) else { return BTreeMap::new() };
    let members = pins::slots(&step.pins, spec);
    let ordinals = 0..members.last_key_value().map_or(0, |(last, _)| last + 1);
    let address = |ordinal| Some(state.nodes.get(members.get(&ordinal)?.as_ref()?)?.address);
    let mut env = BTreeMap::new();
    for (name, port) in &service.ports {
        let Port::Fixed(port) = *port else { continue };
        let socket = |ordinal| address(ordinal).map(|it| SocketAddr::new(it, port).to_string());
        let list: Vec<String> = ordinals.clone().map(|it| socket(it).unwrap_or_default()).collect();
        env.extend((service.ports.len() == 1).then(|| (variables::peers(""), list.join(","))));
        env.insert(variables::peers(name), list.join(","));
    }
    env
}

/// The ports, ordinal and pid of the instance that a diagnosis is most likely about: the newest on its
/// node, and of those one that the failure kept as evidence. What is not known is empty.
fn of_suspect(state: &State, diagnosis: &Unit, service: &Service) -> BTreeMap<String, String> {
    let here = state.units.on(&diagnosis.node);
    let replicas = here.filter(|unit| unit.id.step == diagnosis.id.step && unit.is_replica());
    let suspect = replicas
        .max_by_key(|unit| (unit.may_run(), unit.owner.is_some() && !unit.served, unit.id.serial));
    let status = suspect.and_then(|unit| unit.status.as_ref());
    let value = |name: &String, port: &Port| match port {
        Port::Fixed(number) => Some(*number),
        Port::Auto => status?.ports.get(name).copied(),
    };
    let ports = service.ports.iter().map(|(name, port)| {
        (variables::port(name), value(name, port).map_or(String::new(), |it| it.to_string()))
    });
    let numbers = [
        (variables::ORDINAL, suspect.and_then(|unit| unit.slot)),
        (variables::PID, status.and_then(|status| status.pid)),
    ];
    let numbers =
        numbers.map(|(name, it)| (name.to_owned(), it.map_or(String::new(), |it| it.to_string())));
    ports.chain(numbers).collect()
}
