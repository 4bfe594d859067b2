use std::fmt::Debug;
use std::time::Duration;

use prost::Message;
use usher_model::agent::*;
use usher_model::ids::*;
use usher_model::route::{self, Confirmation, Delta, Endpoint, Update, Withdrawal};
use usher_model::spec::{
    Balancer, Check, Command, Context, Drain, File, Helm, Hook, Inputs, Manifests, OnChange, Port,
    Probe, Reload, RemoveWhen, Render, Restart, Router, Signal, Stop, balancers,
};
use usher_model::time::WallTime;
use usher_model::trace::Trace;

use crate::field::{self, WireDuration};
use crate::{FromAgent, FromRouter, Invalid, LOG_CHUNK, ToAgent, v1};

const TRACE: Option<Trace> = Some(Trace { trace_id: 7, span_id: 9, sampled: true });

fn survives<M, T>(value: T)
where
    M: Message + Default + From<T>,
    T: TryFrom<M, Error = Invalid> + Clone + Debug + PartialEq,
{
    let bytes = M::from(value.clone()).encode_to_vec();
    assert_eq!(T::try_from(M::decode(bytes.as_slice()).unwrap()), Ok(value));
}

fn id<T: std::str::FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn unit() -> UnitId {
    id("shop/web/12")
}

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn shell(script: &str) -> Command {
    Command::Shell(script.into())
}

fn some(text: &str) -> Option<String> {
    Some(text.into())
}

fn programs() -> Vec<Program> {
    let balancers = [
        Balancer::Http(balancers::Http {
            listen: id("[::1]:8080"),
            trusted_proxies: vec![id("10.0.0.0/8")],
        }),
        Balancer::Http(balancers::Http { listen: id("[::1]:8080"), trusted_proxies: Vec::new() }),
        Balancer::Haproxy(balancers::Haproxy {
            socket: "socket".into(),
            backend: "backend".into(),
            master_socket: some("master"),
            server_options: some(""),
            server_file: some("file"),
        }),
        Balancer::Nginx(balancers::Nginx {
            upstream_file: "upstream".into(),
            pid_file: "pid".into(),
            server_options: "weight=2".into(),
        }),
        Balancer::Exec(balancers::Exec {
            add: shell("add"),
            remove: shell("remove"),
            drained: Some(shell("drained")),
            list: None,
            shared: true,
        }),
        Balancer::Kubernetes(balancers::Kubernetes {
            namespace: some("namespace"),
            name: some("name"),
            service_port: Some(8080),
            kubeconfig: some("kubeconfig"),
            context: None,
        }),
    ];
    let routers = balancers.map(|balancer| Program::Router {
        id: id("shop/front@a"),
        router: Router {
            service: id("shop/web"),
            port: "admin".into(),
            balancer,
            forget_with_node: false,
            metrics_listen: Some(id("[::1]:9100")),
        },
    });
    let manifests = Manifests {
        paths: vec!["a.yaml".into()],
        kubeconfig: some("kubeconfig"),
        context: some("context"),
        delete_crds: true,
        delete_namespaces: false,
        digest: some("digest"),
        blob: Some(id(&"0f".repeat(32))),
        namespace: some("namespace"),
        adopt: true,
        delete_claims: false,
        render: Some(Render::Helm(Helm {
            chart: "chart".into(),
            values: vec!["values.yaml".into()],
            set: [("a.b".into(), "c".into())].into(),
            release: "release".into(),
        })),
    };
    let verbs = [Verb::Apply, Verb::Delete, Verb::Diagnose, Verb::Prune, Verb::Watch]
        .map(|verb| Program::Kubernetes { verb, manifests: Box::new(manifests.clone()) });
    let commands =
        [shell(""), Command::Exec(vec!["é".into(), String::new()])].map(Program::Command);
    routers.into_iter().chain(verbs).chain(commands).collect()
}

fn instance(check: Check, restart: Restart) -> Work {
    Work::Instance(Box::new(Instance {
        program: Program::Command(shell("serve")),
        prepare: Some(shell("prepare")),
        ports: [(String::new(), Port::Auto), ("admin".into(), Port::Fixed(65535))].into(),
        ready: Probe {
            headers: [("Host".into(), "shop".into())].into(),
            status: vec![id("200-204"), id("301")],
            tls: true,
            check,
            port: "admin".into(),
            interval: millis(1),
            timeout: millis(2),
            failures: 3,
            stable_for: millis(4),
        },
        restart,
        drain: Drain::default(),
        pre_stop: vec![Hook { name: "flush".into(), run: shell("flush") }],
        stop: Stop {
            signal: Signal(3),
            grace: millis(1500),
            group: true,
            permit: Some(shell("may")),
            last: Some(shell("leads")),
        },
        live: Some(Probe::new(Check::Tcp)),
        reload: Some(Reload {
            signal: Some(Signal(1)),
            run: Some(shell("reload")),
            check: Some(shell("check")),
            settle: millis(2),
            timeout: millis(3),
        }),
        ordinal: Some(0),
        pinned: true,
    }))
}

fn assignment(work: Work) -> Assignment {
    let context = Context {
        env: [("PASSWORD".into(), "hunter2".into())].into(),
        env_files: vec![".env".into()],
        dir: some("/srv"),
        user: some("www"),
    };
    let pair = || [("a".to_owned(), "hunter2".to_owned())].into();
    let template =
        Some(Inputs { vars: pair(), addrs: [("db".into(), "USHER_DB_ADDRS".into())].into() });
    let content = Some(usher_model::blob::Digest::of(b"a"));
    let files = [
        (id("a/b"), File { content, mode: 0o640, on_change: OnChange::Reload, template }),
        (
            id("c"),
            File { content: None, mode: 0o600, on_change: OnChange::Restart, template: None },
        ),
    ]
    .into();
    Assignment {
        unit: unit(),
        edition: Edition(2),
        rank: 3,
        files,
        files_optional: true,
        context,
        work,
        trace: TRACE,
    }
}

fn status(state: State, exit: Exit) -> Status {
    Status {
        unit: unit(),
        edition: Edition(2),
        incarnation: Incarnation(3),
        state,
        pid: Some(4),
        ports: [(String::new(), 80)].into(),
        failures: 5,
        last_exit: Some(Ending { exit, output: "last words".into() }),
        note: "note".into(),
        hung: some("why"),
        reloaded: Some(Box::new(Reloaded {
            refused: true,
            number: 6,
            failure: some("why"),
            evidence: Some(Ending { exit: Exit::Code(1), output: "line 3".into() }),
        })),
        env_edited: true,
    }
}

fn endpoint() -> Endpoint {
    Endpoint {
        unit: unit(),
        incarnation: Incarnation(2),
        node: id("a"),
        address: id("fd00::1"),
        ports: [(String::new(), 80)].into(),
        draining: Some(Withdrawal { revision: Revision(3), trace: TRACE }),
        weight: Some(250),
    }
}

#[test]
fn every_kind_of_work_survives_the_wire() {
    let tasks = programs().into_iter().map(|program| Work::Task {
        prepare: Some(Command::Shell("fetch".into())),
        program: Box::new(program),
        timeout: Some(Duration::ZERO),
        ready: Some(Probe::new(Check::Up)),
    });
    let others = [
        instance(Check::Tcp, Restart::Always),
        instance(Check::Http("/".into()), Restart::OnFailure),
        instance(Check::Grpc(String::new()), Restart::Never),
        instance(Check::Run(shell("true")), Restart::Never),
        Work::Watch(RemoveWhen { run: shell("gone"), interval: millis(5) }),
    ];
    tasks.chain(others).map(assignment).for_each(survives::<v1::Assignment, _>);
}

#[test]
fn every_order_survives_the_wire() {
    let env = [("USHER_DB_ADDRS".into(), "a:1".into())].into();
    let renewal = Renewal { unit: unit(), token: Token(4), ttl: millis(5) };
    for order in [
        Order::Welcome { cluster: id("c"), ttl: millis(10) },
        Order::Refused(Refusal::NameTaken),
        Order::Refused(Refusal::NameHeld),
        Order::Refused(Refusal::OtherCluster(id("c"))),
        Order::Refused(Refusal::Invalid("why".into())),
        Order::Assign(Box::new(assignment(instance(Check::Up, Restart::Always)))),
        Order::Reload {
            assignment: Box::new(assignment(instance(Check::Up, Restart::Always))),
            number: 7,
            env: [("A".into(), "b".into())].into(),
        },
        Order::Examine { round: 8 },
        Order::Start { unit: unit(), env, token: Some(Token(0)), trace: TRACE },
        Order::Drain { unit: unit() },
        Order::Cancel { unit: unit() },
        Order::Stop { unit: unit(), trace: None },
        Order::Forget { unit: unit() },
        Order::Renewed { beat: 3, leases: vec![renewal] },
        Order::Ask {
            unit: unit(),
            question: 6,
            command: shell("may"),
            env: [("A".into(), "b".into())].into(),
            timeout: millis(7),
        },
        Order::Ping,
        Order::Farewell,
    ] {
        let instruction = Instruction { epoch: Epoch(1), sequence: 2, order };
        survives::<v1::AttachResponse, _>(ToAgent::Instruction(instruction));
    }
}

#[test]
fn every_report_survives_the_wire() {
    let forced = Some(Forced { why: "why".into(), at: WallTime(7) });
    let end = End { succeeded: true, forced, problems: vec!["hook".into()] };
    let statuses = [
        status(State::Preparing, Exit::Code(0)),
        status(State::Prepared, Exit::Signal(Signal::KILL)),
        status(State::Running, Exit::TimedOut),
        status(State::Ready, Exit::NotStarted("why".into())),
        status(State::Restarting, Exit::LeaseLost),
        status(State::Exited, Exit::Unknown),
        status(State::Watching(Verdict::Remove), Exit::Code(0)),
        status(State::Watching(Verdict::Keep), Exit::Code(1)),
        status(State::Watching(Verdict::Unclear), Exit::Code(2)),
        status(State::Stopping, Exit::Code(-1)),
        status(State::Ended(end), Exit::Code(255)),
    ];
    survives::<v1::AttachRequest, _>(FromAgent::Hello(Hello {
        level: usher_model::level::Level(7),
        node: id("a"),
        journal: Nonce(u64::MAX),
        address: id("::1"),
        labels: [("role".into(), "db".into())].into(),
        cluster: Some(id("c")),
        guest: Some(Drain::default()),
        leaving: true,
        units: statuses.to_vec(),
    }));
    let others = [
        Report::Heartbeat { beat: 0 },
        Report::Leaving,
        Report::PreStop { unit: unit(), within: millis(30), min_available: 2, trace: TRACE },
        Report::Answer {
            unit: unit(),
            question: 6,
            ending: Ending { exit: Exit::Code(1), output: "no".into() },
        },
        Report::Examined { round: 8 },
        Report::Left,
    ];
    let reports = statuses.into_iter().map(Report::Status).chain(others);
    reports.map(FromAgent::Report).for_each(survives::<v1::AttachRequest, _>);
}

#[test]
fn both_sides_of_a_route_survive_the_wire() {
    survives::<v1::RouteRequest, _>(FromRouter::Hello(route::Hello {
        id: id("edge-1"),
        process: Nonce(1),
        service: id("shop/web"),
        port: "admin".into(),
        kind: "haproxy".into(),
        transient: true,
        unit: None,
        cluster: None,
        abilities: route::Abilities { counts: true, weights: false },
    }));
    for confirmation in [
        Confirmation::Heartbeat,
        Confirmation::Applied {
            revision: Revision(1),
            blind: true,
            pending: [(id("[::1]:80"), "down".into())].into(),
        },
        Confirmation::Drained {
            unit: unit(),
            incarnation: Incarnation(2),
            revision: Revision(3),
            cut: Some("a timeout".into()),
        },
        Confirmation::Counts {
            idle: true,
            counts: vec![route::Count {
                unit: unit(),
                requests: 3,
                errors: 2,
                silent: true,
                unanswered: 0,
            }],
        },
        Confirmation::Fault("why".into()),
        Confirmation::Doubt("who".into()),
        Confirmation::Unregister,
    ] {
        survives::<v1::RouteRequest, _>(FromRouter::Confirmation(confirmation));
    }

    let (revision, endpoints) = (Revision(2), vec![endpoint()]);
    for update in [
        Update::Delta(Delta { revision, changed: endpoints.clone(), removed: vec![unit()] }),
        Update::Snapshot { cluster: id("c"), epoch: Epoch(1), revision, endpoints },
    ] {
        let watched = v1::WatchEndpointsResponse::of(update.clone()).unwrap();
        assert_eq!(watched.try_into().as_ref(), Ok(&update));
        survives::<v1::RouteResponse, _>(update);
    }
    let refused = Update::Refused(Refusal::NameHeld);
    for update in
        [Update::Count(true), Update::Alive, Update::Retire, Update::Unregistered, refused]
    {
        assert_eq!(v1::WatchEndpointsResponse::of(update.clone()), None);
        survives::<v1::RouteResponse, _>(update);
    }
}

#[test]
fn a_bad_field_is_refused_by_name() {
    let refused = |spoil: fn(&mut v1::Endpoint)| {
        let mut wire = endpoint().into();
        spoil(&mut wire);
        Endpoint::try_from(wire).unwrap_err().field
    };
    assert_eq!(refused(|wire| wire.instance = "shop/web\nserver x/1".into()), "instance");
    assert_eq!(refused(|wire| wire.node = "../a".into()), "node");
    assert_eq!(refused(|wire| wire.address = "example.com".into()), "address");
    assert_eq!(refused(|wire| wire.ports = [(String::new(), 65536)].into()), "ports");
    assert_eq!(refused(|wire| wire.ports = [(String::new(), 0)].into()), "ports");
    assert_eq!(refused(|wire| wire.weight = Some(0)), "weight");
    assert_eq!(refused(|wire| wire.weight = Some(Endpoint::MAX_WEIGHT + 1)), "weight");
    let count =
        v1::Count { instance: unit().into(), requests: 1, errors: 2, silent: false, unanswered: 0 };
    assert_eq!(route::Count::try_from(count).unwrap_err().field, "errors");
    assert!(FromAgent::try_from(v1::AttachRequest::default()).is_err());
    assert!(Command::try_from(v1::Command::default()).is_err());
}

#[test]
fn a_duration_that_would_overflow_a_clock_is_refused() {
    for (seconds, nanos) in [(-1, 0), (0, -1), (0, 1_000_000_000), (i64::MAX, 999_999_999)] {
        assert!(field::duration("ttl", Some(WireDuration { seconds, nanos })).is_err());
    }
    assert!(field::duration("ttl", field::wire_duration(Duration::MAX)).is_ok());
}

#[test]
fn what_a_peer_says_is_bounded() {
    let mut report = v1::UnitReport::from(status(State::Exited, Exit::Code(1)));
    report.note = "é".repeat(100_000);
    report.last_exit.as_mut().unwrap().output = "é".repeat(100_000) + "the end";
    let status = Status::try_from(report).unwrap();
    let output = status.last_exit.unwrap().output;
    assert!(output.len() <= OUTPUT_LIMIT && output.ends_with("the end"));
    assert!(status.note.len() <= OUTPUT_LIMIT);

    let content = Some(v1::log_chunk::Content::Data(vec![0; LOG_CHUNK + 1]));
    let chunk = v1::AttachRequest::from(FromAgent::Log(v1::LogChunk {
        read: 1,
        content,
        stamps: Vec::new(),
    }));
    assert_eq!(FromAgent::try_from(chunk).unwrap_err().field, "data");
}

#[test]
fn a_time_keeps_its_microseconds() {
    let time = WallTime(1_700_000_000_123_456);
    assert_eq!(field::timestamp(time).map(field::wall_time), Some(time));
}

#[test]
fn debug_output_holds_no_env_value() {
    let wire = v1::Assignment::from(assignment(instance(Check::Up, Restart::Always)));
    let shown = format!("{wire:?}");
    assert!(shown.contains("PASSWORD") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn json_includes_default_values() {
    let json = serde_json::to_string(&v1::ListEndpointsResponse::default()).unwrap();
    assert_eq!(json, r#"{"revision":"0","endpoints":[]}"#);
}
