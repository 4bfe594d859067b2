//! `live`, and the variables of a stateful service.

use usher_model::level::Level;
use usher_model::spec::Check;
use usher_plan::Problem::{Conflict, MissingKey, UnknownVariable};

use crate::{accepted, assert_refused, check, service, step, web};

const PINNED: &str = "on_node_loss: wait\nport: 1\nports: {peer: 2, admin: auto}\n";

#[test]
fn live_has_five_failures_and_must_be_able_to_fail_and_to_restart() {
    let live = service("port: auto\nlive: {timeout: 2s}").live.unwrap();
    assert_eq!((live.check, live.failures), (Check::Tcp, 5));
    assert_refused(&web("»live: {timeout: 2s}"), MissingKey, "what to check");
    assert_refused(&web("restart: never\n»live: {run: a}"), Conflict, "remove one");
}

#[test]
fn each_command_may_use_what_it_is_given() {
    for keys in [
        "prepare: [a, '${USHER_ORDINAL}', '${USHER_STATE_DIR}']",
        "ready: {run: [a, '${USHER_PEERS}', '${USHER_PEERS_PEER}', '${USHER_STATE_DIR}']}",
        "stop: {permit: [a, '${USHER_PID}', '${USHER_PEERS}'], last: a $USHER_PID $USHER_ORDINAL}",
        "diagnose: jstack $USHER_PID; ls ${USHER_STATE_DIR:?}",
        "pre_stop: {run: USHER_PID=$(cat pid); kill $USHER_PID}",
    ] {
        let checked = check(web(&format!("{PINNED}{keys}"))).unwrap_or_else(|it| panic!("{it}"));
        assert!(checked.warnings.is_empty(), "{}", checked.warnings);
    }
    accepted(web("on_node_loss: wait\nports: {only: 1}\npre_stop: {run: a $USHER_PEERS}"));
}

#[test]
fn a_variable_that_would_not_be_set_is_refused_in_a_string_as_in_a_list() {
    for (pinned, keys, hint) in [
        ("", "prepare: »rm -r $USHER_STATE_DIR/tmp", "on_node_loss: wait"),
        ("env_file: a\n", "prepare: [a, »'${USHER_STATE_DIR}']", "on_node_loss: wait"),
        ("port: 1\n", "stop: {last: »a $USHER_PEERS}", "on_node_loss: wait"),
        ("on_node_loss: wait\nport: auto\n", "stop: {last: »a $USHER_PEERS}", "fixed port"),
        (PINNED, "stop: {last: »a $USHER_PEERS_ADMIN}", "USHER_PEERS_PEER"),
        (PINNED, "prepare: »a $USHER_PEERS", "in `run`"),
        (PINNED, "prepare: »a $USHER_PID", "stop.permit"),
        (PINNED, "stop: {permit: »a $USHER_CANARY_ADDRS}", "canary"),
        (PINNED, "remove_when: {run: »a $USHER_ORDINAL}", "instances"),
        (PINNED, "diagnose: »ls $USHER_STATE_DIR", "hangs"),
    ] {
        assert_refused(&web(&format!("{pinned}{keys}")), UnknownVariable, hint);
    }
    assert_refused("name: a\njobs: {j: {run: »a $USHER_ORDINAL}}", UnknownVariable, "a service");
}

#[test]
fn an_agent_of_the_first_release_gets_none_of_it() {
    for (keys, lacks) in [
        ("", None),
        ("live: {tcp: true}", Some("live")),
        ("prepare: mkdir $USHER_STATE_DIR/a", Some("USHER_STATE_DIR")),
        ("pre_stop: {run: [a, '${USHER_ORDINAL}']}", Some("USHER_ORDINAL")),
        ("stop: {permit: a}", Some("stop.permit")),
        ("stop: {last: a}", Some("stop.last")),
    ] {
        let plan = accepted(web(&format!("{PINNED}{keys}")).replace("./web", "[./web]"));
        assert_eq!([Level(0), Level::OWN].map(|it| it.lacks(step(&plan, "web"))), [lacks, None]);
    }
}
