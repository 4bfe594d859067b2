//! A halted run says what it waits for, and not for long.

use usher_model::agent::{Ending, Exit};
use usher_model::spec::{OnNodeLoss, When};

use super::trials::release;
use super::*;
use crate::record::{ActionState, CRASH_LOOP, Phase};

impl Stage {
    /// Release 2 of a pinned service is withdrawn, and release 1 is starting again.
    fn withdrawing() -> Self {
        let pinned = |service: &mut Service| service.on_node_loss = OnNodeLoss::Wait;
        let mut stage = Self::released(&["a"], 1, pinned);
        stage.run(release(1, "2", pinned));
        stage.go_on();
        stage.slow = vec!["web"];
        stage.looks(3, 10);
        stage.exit("web", 0);
        stage.go_on();
        stage
    }

    /// Both the run and the plan's conditions say so.
    #[track_caller]
    fn assert_halt_waits_for(&self, what: &str) {
        let state = self.fleet.state();
        let run = state.run(&web().plan, None).unwrap();
        let mut waits = run.actions.iter().flat_map(|view| &view.waits);
        assert!(waits.any(|wait| wait.to_string().ends_with(what)), "{run:?}");
        let message = &state.status(&web().plan).unwrap().conditions[1].message;
        assert!(message.contains("is halting: shop/") && message.ends_with(what), "{message}");
    }
}

#[test]
fn a_halt_says_that_it_waits_for_the_old_release_and_when_it_gives_up() {
    let mut stage = Stage::withdrawing();
    stage.pass(secs(110));
    stage.assert_halt_waits_for("on a to be ready");
    stage.pass(secs(11));
    let (state, why) = stage.action(Phase::Halt, "web");
    assert_eq!((stage.outcome(), state), (Some(RunOutcome::Failed), ActionState::Failed));
    assert!(why.starts_with("its deadline of 120s passed while it waited for shop/web/"), "{why}");
    assert!(stage.last_run().failure.as_ref().unwrap().message.contains("the new release failed"));
}

#[test]
fn a_halt_does_not_wait_for_an_old_release_that_keeps_crashing() {
    let mut stage = Stage::withdrawing();
    stage.report("web", |status| {
        (status.state, status.failures) = (State::Restarting, CRASH_LOOP);
        status.last_exit = Some(Ending { exit: Exit::Code(1), output: String::new() });
    });
    let (_, why) = stage.action(Phase::Halt, "web");
    assert!(why.starts_with("the old release does not start either: shop/web/"), "{why}");
    assert_eq!(stage.outcome(), Some(RunOutcome::Failed));
}

#[test]
fn a_halt_waits_for_a_stopped_job_under_a_new_leader_also_if_it_has_no_action_on_record() {
    for has_action in [true, false] {
        let mut stage = Stage::new(&["a"]);
        stage.slow = vec!["migrate"];
        stage.run(Intent::Apply(plan([("migrate", job(&[When::Install], 0))])));
        stage.ask(Request::Cancel(web().plan)).unwrap();
        stage.records.retain(|key, _| has_action || !key.contains("/halt/"));
        stage.fail_over();
        stage.connect("a");
        stage.assert_halt_waits_for("on a to stop");
        stage.exit("migrate", 143);
        assert_eq!(stage.action(Phase::Halt, "migrate").0, ActionState::Done);
        assert_eq!(stage.outcome(), Some(RunOutcome::Cancelled));
    }
}
