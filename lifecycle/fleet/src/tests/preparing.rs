//! `prepare` on jobs and resources.

use usher_model::agent::{Ending, Exit, Work};
use usher_model::spec::When;

use super::*;
use crate::record::{ActionState, Phase};

fn prepared(mut step: Step, command: &str) -> Step {
    match &mut step.kind {
        Kind::Job(job) => job.prepare = Some(shell(command)),
        Kind::Resource(resource) => resource.prepare = Some(shell(command)),
        _ => unreachable!(),
    }
    step
}

fn preparations(stage: &Stage) -> Vec<Option<Command>> {
    let tasks = stage.orders.iter().filter_map(|order| {
        let Order::Assign(assignment) = order else { return None };
        let Work::Task { prepare, .. } = &assignment.work else { return None };
        Some(prepare.clone())
    });
    tasks.collect()
}

#[test]
fn a_prepare_that_fails_three_times_fails_its_job_whatever_its_retries() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("migrate", prepared(job(&[When::Install], 5), "fetch"))])));
    for failures in 1..=3 {
        assert_eq!(stage.outcome(), None);
        stage.report("migrate", |status| {
            (status.state, status.failures) = (State::Preparing, failures);
            status.last_exit = Some(Ending { exit: Exit::Code(7), output: String::new() });
        });
    }
    let (state, why) = stage.action(Phase::Install, "migrate");
    assert!(state == ActionState::Failed && why.starts_with("the prepare command of"), "{why}");
    assert_eq!((preparations(&stage).len(), stage.tasks()), (1, Vec::new()));
}

#[test]
fn a_changed_prepare_creates_a_resource_again_and_its_delete_has_none() {
    let mut stage = Stage::new(&["a"]);
    for command in ["one", "two"] {
        stage.run(Intent::Apply(plan([("db", prepared(resource("create", &[]), command))])));
        stage.exit("db", 0);
    }
    stage.run(Intent::Remove(web().plan));
    assert_eq!(preparations(&stage), [Some(shell("one")), Some(shell("two")), None]);
}

#[test]
fn an_agent_of_the_first_release_gets_no_task_with_a_prepare() {
    for step in [job(&[When::Install], 0), resource("create", &[])] {
        let mut stage = Stage::new(&[]);
        let (stream, hello) = (StreamId(stage.next()), stage.hello("a"));
        stage.send(Input::AgentHello(stream, Hello { level: Level(0), ..hello }));
        stage.run(Intent::Apply(plan([("task", prepared(step, "fetch"))])));
        let status = stage.fleet.state().status(&web().plan).unwrap();
        assert!(status.steps[0].waits[0].to_string().ends_with("cannot follow `prepare`"));
        assert_eq!(preparations(&stage), []);
        stage.connect("a");
        assert_eq!(preparations(&stage), [Some(shell("fetch"))]);
    }
}
