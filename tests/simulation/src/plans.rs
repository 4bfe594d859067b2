//! Random plans. A step's name gives its kind, so that two plans never disagree about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use usher_model::agent::{Assignment, Instance, Program, Work};
use usher_model::blob::Digest;
use usher_model::ids::{Edition, PlanName, StepId, StepName, UnitId};
use usher_model::spec::{
    Amount, Balancer, CanaryStep, Check, Cleanup, Command, Context, Drain, Hook, Job, Kind, Labels,
    Manifests, OnNodeLoss, Plan, Port, Probe, Promote, Provider, RemoveWhen, Replicas, Resource,
    Restart, Rollout, Router, Service, Stage, Step, When, balancers,
};

use crate::configuration::edit_file;
use crate::world::secs;

pub const PLANS: [&str; 2] = ["app", "aux"];
pub const DRAIN_DEADLINE: std::time::Duration = secs(8);
pub const SERVICES: [&str; 3] = ["s0", "s1", "s2"];

pub fn labels(node: usize) -> Labels {
    Labels::from([("zone".to_owned(), if node == 0 { "a" } else { "b" }.to_owned())])
}

pub fn name(plan: usize) -> PlanName {
    PLANS[plan].parse().expect("a valid name")
}

pub fn step_id(plan: usize, step: &str) -> StepId {
    StepId { plan: name(plan), step: step.parse().expect("a valid name") }
}

pub fn services(plan: &Plan) -> BTreeSet<StepName> {
    plan.steps
        .iter()
        .filter(|(_, step)| step.service().is_some())
        .map(|(name, _)| name.clone())
        .collect()
}

fn shell(text: &str) -> Command {
    Command::Shell(text.to_owned())
}

/// The one path says how applying them behaves.
fn objects(behaviour: &str, version: u64) -> Provider {
    let (paths, blob) = (vec![behaviour.to_owned()], Some(Digest::of(&version.to_be_bytes())));
    Provider::Kubernetes(Box::new(Manifests { paths, blob, ..Manifests::default() }))
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn plain_service(port: Port) -> Service {
    let mut service = Service::new(shell("serve"), BTreeMap::from([(String::new(), port)]));
    service.ready = Probe { interval: secs(3), failures: 2, ..Probe::new(Check::Tcp) };
    service.drain = Drain { deadline: DRAIN_DEADLINE, settle: secs(1) };
    service.stop.grace = secs(3);
    service
}

/// The one instance of a `usher exec`, which joins the plan's first service.
pub fn guest(serial: u64) -> Assignment {
    let Service { run, ports, ready, drain, stop, .. } = plain_service(Port::Fixed(7000));
    let (program, restart) = (Program::Command(run), Restart::Never);
    let instance = Instance {
        program,
        prepare: None,
        ports,
        ready,
        restart,
        drain,
        pre_stop: Vec::new(),
        stop,
        live: None,
        reload: None,
        ordinal: None,
        pinned: false,
    };
    Assignment {
        unit: UnitId { step: step_id(0, SERVICES[0]), serial },
        edition: Edition::default(),
        rank: 0,
        context: Context::default(),
        files: Default::default(),
        files_optional: false,
        work: Work::Instance(Box::new(instance)),
        trace: None,
    }
}

pub fn haproxy(service: StepId) -> Router {
    let (socket, backend) = (String::new(), service.to_string());
    let balancer = Balancer::Haproxy(balancers::Haproxy {
        socket,
        backend,
        master_socket: None,
        server_options: None,
        server_file: None,
    });
    Router { service, port: String::new(), balancer, forget_with_node: false, metrics_listen: None }
}

fn xds(port: u16) -> Balancer {
    Balancer::Xds(balancers::Xds {
        listen: ([127, 0, 0, 1], port).into(),
        bootstrap_file: None,
        client_tls_dir: None,
        further_services: Vec::new(),
    })
}

/// With HAProxy in the place of each xds router.
pub fn without_xds(mut plan: Plan) -> Plan {
    for step in plan.steps.values_mut().map(Arc::make_mut) {
        if let Kind::Router(router) = &mut step.kind
            && matches!(router.balancer, Balancer::Xds(_))
        {
            router.balancer = haproxy(router.service.clone()).balancer;
        }
    }
    plan
}

fn service(rng: &mut Rng, nodes: usize, port: u16, step: &mut Step) -> Kind {
    let fixed = one_in(rng, 3);
    let mut service = plain_service(if fixed { Port::Fixed(port) } else { Port::Auto });
    service.prepare = one_in(rng, 3).then(|| shell("ok"));
    service
        .pre_stop
        .extend(one_in(rng, 5).then(|| Hook { name: "flush".to_owned(), run: shell("flaky") }));
    service.singleton = one_in(rng, 5);
    service.remove_when =
        one_in(rng, 6).then(|| RemoveWhen { run: shell("ask"), interval: secs(3) });
    service.restart = if one_in(rng, 10) { Restart::Never } else { Restart::Always };
    service.stop.group = rng.bool();
    if one_in(rng, 4) {
        service.on_node_loss = OnNodeLoss::Wait;
    } else if !fixed && !service.singleton && one_in(rng, 3) {
        let (surge, unavailable) = pick(rng, &[(0, 1), (2, 0), (1, 1), (0, 2)]);
        let (surge, max_unavailable) =
            (Some(Amount::Count(surge)), Some(Amount::Count(unavailable)));
        service.rollout = Rollout { surge, max_unavailable, ..Rollout::default() };
    }
    service.live =
        (one_in(rng, 4) && service.restart == Restart::Always).then(|| service.ready.clone());
    service.stop.permit = one_in(rng, 5).then(|| shell("permit"));
    service.stop.last = one_in(rng, 5).then(|| shell("last"));
    service.rollout.judge = !one_in(rng, 5);
    if step.replicas != Replicas::All {
        let most = if fixed { room(step, nodes) } else { 3 };
        step.replicas = Replicas::Count(if one_in(rng, 20) { 0 } else { rng.u32(1..=most) });
    }
    Kind::Service(Box::new(service))
}

/// How many nodes match.
pub fn room(step: &Step, nodes: usize) -> u32 {
    (0..nodes).filter(|node| step.matches(&labels(*node))).count() as u32
}

fn step(rng: &mut Rng, plan: usize, nodes: usize, name: &str, port: u16) -> Step {
    let mut step = Step::new(Kind::Router(haproxy(step_id(plan, name))));
    step.nodes = if one_in(rng, 3) { labels(rng.usize(..nodes)) } else { Labels::new() };
    step.replicas = if one_in(rng, 4) { Replicas::All } else { Replicas::Count(1) };
    step.diagnose = one_in(rng, 2).then(|| shell("flaky"));
    step.kind = match &name[..1] {
        "s" => service(rng, nodes, port, &mut step),
        "j" => {
            let all = [When::Install, When::Upgrade, When::Rollback, When::Remove, When::Failure];
            let when = all
                .into_iter()
                .filter(|when| !one_in(rng, 3) && (*when < When::Remove || rng.bool()));
            let when = when.collect();
            let prepare = one_in(rng, 4).then(|| shell("ok"));
            Kind::Job(Job { run: shell("ok"), prepare, when, timeout: None, retries: rng.u32(..3) })
        }
        "r" => {
            let all = [Cleanup::BeforeCreate, Cleanup::OnSuccess, Cleanup::OnFailure];
            let provider = Provider::Commands { create: shell("ok"), delete: Some(shell("ok")) };
            let cleanup = all.into_iter().filter(|_| one_in(rng, 3)).collect();
            let provider = if rng.bool() { provider } else { objects("ok", 0) };
            let remove_when =
                one_in(rng, 4).then(|| RemoveWhen { run: shell("ask"), interval: secs(3) });
            let prepare = one_in(rng, 4).then(|| shell("ok"));
            Kind::Resource(Resource { prepare, cleanup, remove_when, ..Resource::new(provider) })
        }
        _ => {
            let of = if one_in(rng, 4) { 0 } else { plan };
            let mut router = haproxy(step_id(of, pick(rng, &SERVICES[..2])));
            router.forget_with_node = one_in(rng, 4);
            let (add, remove) = (shell("ok"), shell("ok"));
            match rng.u32(..4) {
                0 => {
                    router.balancer = Balancer::Http(balancers::Http {
                        listen: ([127, 0, 0, 1], port).into(),
                        trusted_proxies: Vec::new(),
                    })
                }
                1 => {
                    router.balancer = Balancer::Exec(balancers::Exec {
                        add,
                        remove,
                        drained: None,
                        list: None,
                        shared: true,
                    })
                }
                2 if plan == 0 => router.balancer = xds(port),
                _ => {}
            }
            Kind::Router(router)
        }
    };
    step
}

/// All of its steps succeed. Unless `tangled`, each waits only for those drawn before it.
pub fn draw(rng: &mut Rng, index: usize, nodes: usize, tangled: bool) -> Plan {
    let all = SERVICES
        .into_iter()
        .chain(["j0", "j1", "r0", "r1", "lb0", "lb1"])
        .zip(8000 + 100 * index as u16..);
    let mut chosen: Vec<_> =
        all.filter(|(name, _)| *name == SERVICES[0] || !one_in(rng, 3)).collect();
    rng.shuffle(&mut chosen);
    let names: Vec<StepName> = chosen.iter().map(|(name, _)| step_id(index, name).step).collect();
    let count = rng.usize(..4);
    let mut plan = Plan {
        name: name(index),
        stages: Vec::new(),
        steps: BTreeMap::new(),
        rollback_on_failure: rng.bool(),
    };
    for (at, (name, port)) in chosen.into_iter().enumerate() {
        let mut step = step(rng, index, nodes, name, port);
        step.stage = at * count / names.len();
        for (other, before) in names.iter().zip(0..).filter(|(_, before)| *before != at) {
            if before < at && one_in(rng, 4) || tangled && one_in(rng, 16) {
                let relation = if one_in(rng, 3) || before > at && rng.bool() {
                    &mut step.uses
                } else {
                    &mut step.needs
                };
                relation.insert(other.clone());
            }
        }
        plan.steps.insert(names[at].clone(), Arc::new(step));
    }
    for stage in 0..count {
        let own =
            plan.steps.iter().filter(|(_, step)| step.stage == stage).map(|(name, _)| name.clone());
        let own: Vec<StepName> = own.collect();
        let wait_for =
            rng.bool().then(|| own.into_iter().filter(|_| rng.bool()).collect::<BTreeSet<_>>());
        plan.stages.push(Stage { name: format!("stage{stage}"), wait_for });
    }
    plan
}

/// Some steps need one of the other plan's, which may not have it. The first plan seldom does, so
/// that only a few stories ask for a cycle.
pub fn with_foreign_needs(rng: &mut Rng, index: usize, mut plan: Plan) -> Plan {
    let (odds, names) = match index {
        0 => (40, &["s0"][..]),
        _ => (4, &["s0", "s0", "s0", "s1", "j0", "r0", "lb0"][..]),
    };
    for step in plan.steps.values_mut().map(Arc::make_mut) {
        step.foreign_needs.extend(one_in(rng, odds).then(|| step_id(1 - index, pick(rng, names))));
    }
    plan
}

/// With only those needs in other plans that `kept` leaves it.
pub fn needing_only(mut plan: Plan, kept: impl Fn(&StepId) -> bool) -> Plan {
    for step in plan.steps.values_mut().map(Arc::make_mut) {
        step.foreign_needs.retain(&kept);
        step.follows.retain(|service, _| service.plan == plan.name || kept(service));
    }
    plan
}

fn canary(rng: &mut Rng, faulty: bool) -> Vec<CanaryStep> {
    let step = |instances| CanaryStep {
        traffic: (faulty && one_in(rng, 4)).then(|| "10%".parse().expect("a share")),
        wait: secs(rng.u64(..4)),
        check: one_in(rng, 3).then(|| shell("check")),
        promote: if faulty && one_in(rng, 3) { Promote::Manual } else { Promote::Auto },
        ..CanaryStep::new(instances)
    };
    [Amount::Count(1), Amount::Percent(60)].map(step).into()
}

pub fn with_canaries(rng: &mut Rng, mut plan: Plan) -> Plan {
    for step in plan.steps.values_mut().map(Arc::make_mut) {
        if let Kind::Service(service) = &mut step.kind
            && !service.singleton
        {
            service.rollout.canary = canary(rng, false);
        }
    }
    plan
}

/// A new version of each service and some resources. With `faulty`, some commands misbehave.
pub fn release(rng: &mut Rng, plan: &Plan, version: u64, faulty: bool) -> Plan {
    let mut plan = plan.clone();
    for step in plan.steps.values_mut().map(Arc::make_mut) {
        step.deadline = if faulty { secs(rng.u64(15..60)) } else { secs(600) };
        edit_file(rng, step, version, faulty);
        let files_alone = faulty && step.reload().is_some() && rng.bool();
        let bad = faulty && one_in(rng, 12);
        let task =
            |rng: &mut Rng| if bad { pick(rng, &["fail", "hang", "flaky", "slow"]) } else { "ok" };
        match &mut step.kind {
            Kind::Service(_) if files_alone => {}
            Kind::Service(service) if !faulty || !one_in(rng, 4) => {
                service.version = Some(version.to_string());
                service.run = shell(if bad { pick(rng, &["fail", "hang"]) } else { "serve" });
                if faulty && one_in(rng, 8) {
                    service.run = shell("serve errors");
                }
                let tried = faulty && !service.singleton && one_in(rng, 3);
                service.rollout.canary = if tried { canary(rng, faulty) } else { Vec::new() };
                service.rollout.hold = secs(40);
            }
            Kind::Service(service) => service.ready.failures = rng.u32(1..4),
            Kind::Job(job) => {
                job.run = shell(task(rng));
                job.prepare.iter_mut().for_each(|prepare| *prepare = shell(task(rng)));
            }
            Kind::Resource(resource) if resource.watched && (!faulty || rng.bool()) => {
                resource.provider = objects(task(rng), version);
            }
            Kind::Resource(resource) if resource.watched => {}
            Kind::Resource(resource) if !faulty || rng.bool() => {
                let create = shell(&format!("{} {version}", task(rng)));
                resource.provider = Provider::Commands { create, delete: Some(shell(task(rng))) };
            }
            Kind::Router(router) if matches!(router.balancer, Balancer::Http(_)) => {
                step.context.env.insert("VERSION".into(), version.to_string());
                if version.is_multiple_of(3) {
                    router.service = step_id(0, SERVICES[0]);
                }
            }
            Kind::Router(Router { balancer: Balancer::Xds(xds), .. }) if bad => {
                xds.listen.set_port(xds.listen.port() ^ 0x400);
            }
            _ => {}
        }
    }
    plan
}
