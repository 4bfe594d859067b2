use super::*;
use crate::record::RunOutcome;
use crate::{LoadError, restored};

#[test]
fn heartbeats_reconnections_and_a_change_of_leader_write_nothing() {
    let mut stage = Stage::new(&["a", "b"]);
    stage.run(Intent::Apply(shop(3, |_| ())));
    stage.router("lb", false);
    let commits = stage.commits;
    stage.pass(secs(600));
    stage.fail_over();
    ["a", "b"].iter().for_each(|node| stage.connect(node));
    stage.router("lb", false);
    stage.pass(secs(60));
    assert_eq!(stage.commits, commits);
}

#[test]
fn the_stored_keys_level_off() {
    let mut stage = Stage::new(&["a"]);
    let mut upgrade = |version: u32| {
        stage.run(Intent::Apply(shop(1, |service| service.version = Some(version.to_string()))));
        stage.records.keys().filter(|key| !key.starts_with("event/")).count()
    };
    let counts: Vec<usize> = (0..40).map(&mut upgrade).collect();
    assert_eq!(counts[25], counts[39]);
    for _ in 0..5100 {
        let request = Request::Acquire {
            name: "cron".parse().unwrap(),
            holder: String::new(),
            claim: Nonce(1),
            ttl: TTL,
            wait: false,
        };
        let Ok(Answer::Lease { token, .. }) = stage.ask(request) else { panic!("no lease") };
        stage.ask(Request::Release("cron".parse().unwrap(), token, Nonce(1))).unwrap();
    }
    assert_eq!(stage.records.len(), counts[39] + 10_000);
}

#[test]
fn a_repeated_request_gets_the_same_run() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let options = RunOptions { key: Some("once".into()), ..RunOptions::default() };
    let first = stage.ask(Request::Run(Intent::Restart(web()), options.clone()));
    stage.fail_over();
    assert_eq!(stage.ask(Request::Run(Intent::Restart(web()), options)), first);
}

#[test]
fn a_restore_ends_the_run_under_way_and_reports_unknown_instances_without_stopping_them() {
    let mut stage = Stage::new(&[]);
    stage.run(Intent::Apply(shop(1, |_| ())));
    let mut backup = stage.records.clone();
    stage.connect("a");
    let (revision, _) = stage.fleet.state().endpoints(&web());

    restored(&mut backup, stage.now.wall).unwrap();
    stage.records = backup;
    stage.fail_over();
    stage.connect("a");
    assert_eq!(stage.last_run().outcome(), Some(RunOutcome::Failed));
    assert_eq!((stage.fleet.state().warnings().len(), stage.stops()), (1, 0));
    assert!(stage.fleet.state().endpoints(&web()).0 > revision);

    // It is all that the service has, so it is routed until its node is drained, through the barrier.
    assert_eq!(stage.serving().len(), 1);
    let router = stage.router("lb", false);
    stage
        .ask(Request::DrainNode {
            node: "a".parse().unwrap(),
            force: false,
            allow_outage: false,
            deadline: TTL,
        })
        .unwrap();
    assert_eq!((stage.serving().len(), stage.stops()), (0, 0));
    stage.send(Input::RouterConfirmation(router, stage.drained()));
    assert_eq!(
        (stage.fleet.state().nodes()[0].node.state().name(), stage.fleet.state().warnings().len()),
        ("drained", 0)
    );
}

#[test]
fn a_record_that_cannot_be_read_is_named() {
    let error = |key: &str| {
        restored(&mut [(key.to_owned(), b"{".to_vec())].into(), WallTime(0)).unwrap_err()
    };
    assert!(matches!(error("node/a"), LoadError::Unreadable { key, .. } if key == "node/a"));
    assert!(matches!(error("novelty/a"), LoadError::Unknown(_)));
}
