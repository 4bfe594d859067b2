//! What keys mean, and their defaults.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use usher_model::spec::{
    Amount, Balancer, Check, Command, Kind, Port, Ports, Replicas, Service, Signal, Step, When,
};

use crate::{EVERY_KEY, accepted, check, service, step};

#[test]
fn the_smallest_plan_has_every_default() {
    let plan = accepted("name: shop\nservices: {web: {run: ./web}}");
    let web = Service::new(Command::Shell("./web".into()), Ports::new());
    assert_eq!(*step(&plan, "web"), Step::new(Kind::Service(Box::new(web))));
    assert!(plan.stages.is_empty() && !plan.rollback_on_failure);
}

#[test]
fn keys_arrive_in_the_plan() {
    let checked = check(EVERY_KEY).unwrap();
    assert!(checked.warnings.is_empty(), "{}", checked.warnings);
    let web = step(&checked.plan, "web");
    assert_eq!((web.stage, web.replicas, web.deadline.as_secs()), (1, Replicas::Count(3), 90));
    let web = web.service().unwrap();
    assert_eq!(web.run, Command::Shell("exec releases/1.4.2/web --port \"$PORT\"".into()));
    assert_eq!(web.ports, [(String::new(), Port::Auto), ("admin".into(), Port::Auto)].into());
    assert_eq!((&web.ready.check, &*web.ready.port), (&Check::Http("/healthz".into()), "admin"));
    assert_eq!((web.ready.interval.as_millis(), web.ready.timeout.as_millis()), (2000, 500));
    assert_eq!(web.rollout.surge, Some(Amount::Percent(50)));
    assert_eq!((web.drain.deadline.as_secs(), web.drain.settle.as_secs()), (60, 5));
    assert_eq!((web.stop.signal, web.stop.grace.as_secs(), web.stop.group), (Signal(2), 10, true));
    let job = step(&checked.plan, "migrate").job().unwrap();
    assert_eq!(job.when, [When::Install, When::Rollback].into());
    let target = |name| step(&checked.plan, name).router().unwrap().service.to_string();
    assert_eq!([target("front"), target("edge")], ["shop/web", "other/web"]);
}

#[test]
fn leaving_out_any_key_changes_the_plan_and_shows_in_the_diff() {
    let whole = accepted(EVERY_KEY);
    for line in EVERY_KEY.lines().filter(|line| line.contains(": ")) {
        // The check of a service with a port is `tcp` in any case.
        if let Ok(less) = check(EVERY_KEY.replacen(&format!("{line}\n"), "", 1))
            && line.trim() != "tcp: true"
        {
            assert_ne!(less.plan, whole, "{line}");
            assert!(!usher_plan::diff(Some(&whole), &less.plan).is_empty(), "{line}");
        }
    }
}

/// Each key with those above it, as in `services.stop.grace`.
fn keys_of_the_schema() -> BTreeSet<String> {
    fn collect(schema: &Value, above: &str, keys: &mut BTreeSet<String>) {
        for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
            keys.insert(format!("{above}{key}"));
            collect(inner, &format!("{above}{key}."), keys);
        }
        let forms = schema["anyOf"].as_array().into_iter().flatten();
        for inner in forms.chain(schema.get("items")).chain(schema.get("additionalProperties")) {
            collect(inner, above, keys);
        }
    }
    let mut keys = BTreeSet::new();
    collect(&usher_plan::schema(), "", &mut keys);
    keys
}

/// The same, from the first column of each table under "Keys".
fn keys_of_the_manual() -> BTreeSet<String> {
    let page = include_str!("../../../../docs/reference/plans.md");
    let chapter = page.split("\n## ").find(|it| it.starts_with("Keys\n")).unwrap();
    let mut keys = BTreeSet::new();
    for section in chapter.split("\n### ").skip(1) {
        let places = match section.lines().next().unwrap() {
            "The plan" => vec![String::new()],
            "Any step" => ["services.", "jobs.", "resources.", "routers."].map(String::from).into(),
            "Readiness" => {
                ["services.ready.", "services.live.", "resources.ready."].map(String::from).into()
            }
            group => vec![format!("{}.", group.to_lowercase())],
        };
        let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
        for key in cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)) {
            let outer = key.split('.').next().unwrap();
            for above in &places {
                keys.extend([format!("{above}{outer}"), format!("{above}{key}")]);
            }
        }
    }
    keys
}

#[test]
fn the_manual_lists_every_key_in_its_place_and_no_other() {
    let (real, documented) = (keys_of_the_schema(), keys_of_the_manual());
    let different: Vec<_> = real.symmetric_difference(&documented).collect();
    assert!(
        different.is_empty(),
        "only in the schema, or only in docs/reference/plans.md: {different:?}"
    );
}

#[test]
fn every_key_of_the_schema_is_tested() {
    let keys = keys_of_the_schema();
    assert!(keys.contains("services.stop.grace"));
    for path in keys.iter().filter(|path| *path != "$schema") {
        let key = path.rsplit('.').next().unwrap();
        assert!(EVERY_KEY.contains(&format!("{key}:")), "{path} is not tested");
    }
}

#[test]
fn readiness_defaults_to_the_port_or_else_to_staying_up() {
    let probe = |keys| {
        let ready = service(keys).ready;
        (ready.check, ready.port, ready.stable_for.as_secs())
    };
    assert_eq!(probe(""), (Check::Up, String::new(), 1));
    assert_eq!(probe("ready: {stable_for: 5s}"), (Check::Up, String::new(), 5));
    assert_eq!(probe("port: 80\nready: {failures: 1}"), (Check::Tcp, String::new(), 0));
    assert_eq!(probe("ready: {port: 80}"), (Check::Tcp, "80".into(), 0));
    assert_eq!(
        probe("ports: {rpc: auto}\nready: {grpc: ''}"),
        (Check::Grpc(String::new()), "rpc".into(), 0)
    );
}

#[test]
fn the_deadline_of_a_job_with_a_timeout_covers_its_attempts() {
    let plan =
        accepted("name: a\njobs: {timed: {run: a, timeout: 10m, retries: 2}, open: {run: a}}");
    assert_eq!(step(&plan, "timed").deadline, Duration::from_secs(33 * 60));
    assert_eq!(step(&plan, "open").deadline, Duration::from_secs(10 * 60));
}

#[test]
fn a_kubernetes_service_takes_the_fixed_port_of_the_service_behind_it() {
    let port = |keys: &str| {
        let plan = accepted(crate::web(keys) + "routers: {r: {service: web, kubernetes: {}}}");
        match &step(&plan, "r").router().unwrap().balancer {
            Balancer::Kubernetes(settings) => settings.service_port,
            _ => unreachable!(),
        }
    };
    assert_eq!([port("port: 6379"), port("port: auto")], [Some(6379), None]);
}

#[test]
fn a_digest_makes_edited_manifests_a_changed_plan() {
    let (before, mut after) = (accepted(EVERY_KEY), accepted(EVERY_KEY));
    usher_plan::set_digests(
        &mut after,
        &[("operator".into(), "abc".into()), ("web".into(), "x".into())].into(),
    );
    let changed: Vec<_> = usher_plan::diff(Some(&before), &after)
        .steps
        .into_iter()
        .map(|it| it.step.to_string())
        .collect();
    assert_eq!(changed, ["operator"]);
}
