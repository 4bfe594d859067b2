use super::*;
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
fn a_record_that_cannot_be_read_is_named() {
    let error = |key: &str| {
        restored(&mut [(key.to_owned(), b"{".to_vec())].into(), WallTime(0)).unwrap_err()
    };
    assert!(matches!(error("node/a"), LoadError::Unreadable { key, .. } if key == "node/a"));
    assert!(matches!(error("novelty/a"), LoadError::Unknown(_)));
}
