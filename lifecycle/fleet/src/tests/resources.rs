//! Kubernetes resources, and `remove_when` on any resource.

use usher_model::agent::{Ending, Exit, Verdict};
use usher_model::blob::Digest;
use usher_model::spec::{Cleanup, Manifests, Provider, RemoveWhen, Resource, When};

use super::*;
use crate::Wait;
use crate::record::TaskKind::{self, Create, Delete, Diagnose, Prune};
use crate::record::{Role, Unit};

const WELL: [bool; 3] = [true, false, false];

fn objects(text: &str) -> Step {
    let manifests = Manifests { blob: Some(Digest::of(text.as_bytes())), ..Manifests::default() };
    Step::new(Kind::Resource(Resource::new(Provider::Kubernetes(Box::new(manifests)))))
}

fn with(mut step: Step, change: impl FnOnce(&mut Resource)) -> Step {
    let Kind::Resource(resource) = &mut step.kind else { panic!("not a resource") };
    change(resource);
    step
}

fn removable(step: Step) -> Step {
    with(step, |it| it.remove_when = Some(RemoveWhen { run: shell("ask"), interval: secs(1) }))
}

impl Stage {
    /// Has the step's one wanted unit of this sort report a change.
    #[track_caller]
    fn tell(&mut self, step: &str, sort: fn(&Unit) -> bool, change: impl FnOnce(&mut Status)) {
        let id = format!("shop/{step}").parse().unwrap();
        let unit = self.fleet.state().units.own(&id, 0).find(|it| it.is_wanted() && sort(it));
        let Unit { id, node, .. } = unit.expect("such a unit").clone();
        let status = self.units.get_mut(node.as_str()).unwrap().get_mut(&id).unwrap();
        change(status);
        let report = Report::Status(status.clone());
        self.send(Input::AgentReport(self.fleet.state().agent_stream(&node).unwrap(), report));
    }

    /// Ends the one task that runs, which must be this.
    #[track_caller]
    fn end(&mut self, step: &str, kind: TaskKind, code: i32) {
        assert_eq!(self.tasks(), [(step.to_owned(), kind)]);
        self.tell(step, Unit::is_task, |status| {
            status.state = State::Ended(End { succeeded: code == 0, ..End::default() });
            status.last_exit = Some(Ending { exit: Exit::Code(code), output: "evidence".into() });
        });
    }

    #[track_caller]
    fn succeed(&mut self, intent: Intent, tasks: &[(&str, TaskKind)]) {
        self.run(intent);
        tasks.iter().for_each(|(step, kind)| self.end(step, *kind, 0));
        assert_eq!(self.outcome(), Some(RunOutcome::Succeeded));
    }

    #[track_caller]
    fn answer(&mut self, step: &str, verdict: Verdict) {
        self.tell(step, |it| it.role == Role::Watch, |it| it.state = State::Watching(verdict));
    }

    fn degraded(&self) -> String {
        let condition = self.fleet.state().status(&web().plan).unwrap().conditions.remove(2);
        format!("{}: {}", condition.reason.name(), condition.message)
    }

    fn watches(&self) -> usize {
        self.fleet.state().units.all().filter(|it| it.role == Role::Drift && it.is_wanted()).count()
    }

    /// What the last task was told: its occasion, its revision, and the one that it restores.
    fn occasion(&self) -> String {
        let env = self.orders.iter().rev().find_map(|order| match order {
            Order::Start { env, .. } => Some(env),
            _ => None,
        });
        let told = ["USHER_OCCASION", "USHER_REVISION", "USHER_RESTORES"];
        let told = told.into_iter().filter_map(|name| env.unwrap().get(name).cloned());
        told.collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn pruning_and_deletion_follow_the_last_apply_of_an_upgrade_and_of_a_rollback() {
    let mut stage = Stage::new(&["a"]);
    let two = |text| [("early", objects(text)), ("late", needing(objects(text), &["early"]))];
    let all = [("early", Create), ("late", Create), ("late", Prune), ("early", Prune)];
    stage.succeed(Intent::Apply(plan(two("1"))), &all);
    stage.succeed(Intent::Apply(plan(two("2"))), &all);
    stage.succeed(Intent::Rollback { plan: web().plan, to: None }, &all);

    let renamed = plan([("early", objects("1")), ("new", objects("1"))]);
    stage.succeed(Intent::Apply(renamed), &[("new", Create), ("new", Prune), ("late", Delete)]);
}

#[test]
fn a_run_that_fails_prunes_nothing_and_the_next_prunes_what_it_applied() {
    let mut stage = Stage::new(&["a"]);
    let steps =
        || plan([("app", objects("1")), ("check", needing(job(&[When::Install], 0), &["app"]))]);
    stage.run(Intent::Apply(steps()));
    stage.end("app", Create, 0);
    stage.end("check", TaskKind::Job, 1);
    assert_eq!((stage.outcome(), stage.tasks()), (Some(RunOutcome::Failed), vec![]));
    stage.fail_over();
    stage.connect("a");
    stage.succeed(Intent::Apply(steps()), &[("check", TaskKind::Job), ("app", Prune)]);
}

#[test]
fn a_task_is_told_its_occasion_and_a_rollback_has_the_earlier_blob() {
    let mut stage = Stage::new(&["a"]);
    let apply = |text| Intent::Apply(plan([("app", objects(text))]));
    stage.run(apply("0"));
    stage.end("app", Create, 1);
    stage.end("app", Diagnose, 0);
    let rollback = Intent::Rollback { plan: web().plan, to: None };
    for (intent, told, text) in [
        (apply("1"), "install 2", b"1"),
        (apply("2"), "upgrade 3", b"2"),
        (rollback, "rollback 4 2", b"1"),
    ] {
        stage.run(intent);
        assert_eq!(stage.occasion(), told);
        assert!(stage.fleet.state().needs_blob(&"a".parse().unwrap(), &Digest::of(text)));
        stage.end("app", Create, 0);
        stage.end("app", Prune, 0);
    }
    assert_eq!(stage.fleet.state().blobs().len(), 3);
    stage.succeed(Intent::Remove(web().plan), &[("app", Delete)]);
    assert_eq!((stage.fleet.state().blobs().len(), stage.units["a"].len()), (0, 0));
}

#[test]
fn drift_degrades_the_plan_with_no_run_and_the_same_plan_repairs_only_that_step() {
    let mut stage = Stage::new(&["a"]);
    let apply = || {
        let check = needing(job(&[When::Install, When::Upgrade], 0), &["db"]);
        Intent::Apply(plan([
            ("app", objects("1")),
            ("db", needing(objects("2"), &["app"])),
            ("check", check),
        ]))
    };
    let install =
        [("app", Create), ("db", Create), ("check", TaskKind::Job), ("db", Prune), ("app", Prune)];
    stage.succeed(apply(), &install);
    assert_eq!(stage.ask(Request::Run(apply(), RunOptions::default())), Ok(Answer::Unchanged));

    stage.tell("app", Unit::is_watch, |it| it.note = "Deployment web was deleted".into());
    let commits = stage.commits;
    stage.pass(secs(60));
    assert_eq!((stage.conditions(), stage.commits), (vec![true, false, true], commits));
    let status = stage.fleet.state().status(&web().plan).unwrap();
    assert_eq!(status.conditions[2].reason.name(), "Drifted");
    assert!(status.conditions[2].message.starts_with("shop/app: Deployment web was deleted"));

    stage.succeed(apply(), &[("app", Create), ("app", Prune)]);
    assert_eq!((stage.conditions(), stage.watches()), (WELL.into(), 2));
}

#[test]
fn a_watch_that_ends_degrades_the_plan_until_the_next_lasts_and_holds_up_no_drain() {
    let mut stage = Stage::new(&["a"]);
    stage.succeed(Intent::Apply(plan([("app", objects("1"))])), &[("app", Create), ("app", Prune)]);
    for _ in 0..3 {
        stage.exit("app", 2);
        assert_eq!((stage.watches(), stage.conditions()), (0, vec![true, false, true]));
        stage.pass(secs(31));
        assert_eq!(stage.watches(), 1);
        let cause = stage.degraded();
        assert!(cause.starts_with("Unwatched: shop/app: its watch for drift exited"), "{cause}");
    }
    stage.pass(secs(30));
    assert_eq!(stage.conditions(), WELL);
    stage.drain_node("a", false).unwrap();
    assert_eq!((stage.node_state("a"), stage.conditions()), ("drained", WELL.into()));
}

#[test]
fn a_watch_that_ended_on_a_node_that_the_resource_has_left_degrades_nothing() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let (tasks, at) =
        ([("app", Create), ("app", Prune)], |zone| plan([("app", on(objects(zone), zone))]));
    stage.succeed(Intent::Apply(at("a")), &tasks);
    stage.exit("app", 2);
    stage.succeed(Intent::Apply(at("b")), &tasks);
    assert_eq!(stage.conditions(), WELL);
}

#[test]
fn a_watch_that_ended_while_its_agent_was_away_starts_again_at_once() {
    let mut stage = Stage::new(&["a"]);
    stage.succeed(Intent::Apply(plan([("app", objects("1"))])), &[("app", Create), ("app", Prune)]);
    stage.fail_over();
    for status in stage.units.get_mut("a").unwrap().values_mut() {
        status.state = State::Ended(End::default());
        status.last_exit = Some(Ending { exit: Exit::Code(143), output: String::new() });
    }
    stage.connect("a");
    assert_eq!((stage.watches(), stage.conditions()), (1, WELL.into()));
}

#[test]
fn an_agent_of_the_first_release_gets_only_what_that_release_had_and_its_upgrade_changes_nothing() {
    let mut stage = Stage::new(&[]);
    stage.connect_old("a");
    let stored = r#"{"provider":{"kubernetes":{"paths":["a.yaml"],"kubeconfig":null,"context":null,
        "delete_crds":false,"delete_namespaces":false,"digest":"1"}},"ready":null,"cleanup":[]}"#;
    let old = Step::new(Kind::Resource(serde_json::from_str(stored).unwrap()));
    stage.succeed(Intent::Apply(plan([("app", old)])), &[("app", Create)]);
    stage.connect("a");
    assert_eq!((stage.assignments(), stage.conditions()), (1, WELL.into()));

    stage.connect_old("a");
    stage.run(Intent::Apply(plan([("app", objects("2"))])));
    let waits = stage.fleet.state().status(&web().plan).unwrap().steps.remove(0).waits;
    assert_eq!(
        (waits, stage.assignments()),
        (vec![Wait::Upgrade("a".parse().unwrap(), "kubernetes")], 1)
    );
    stage.connect("a");
    assert_eq!(stage.occasion(), "upgrade 2");
}

#[test]
fn the_diagnosis_is_stored_before_the_clean_up_begins() {
    let mut stage = Stage::new(&["a"]);
    let hook = with(objects("1"), |it| it.cleanup = [Cleanup::OnFailure].into());
    stage.run(Intent::Apply(plan([("hook", hook)])));
    stage.end("hook", Create, 1);
    stage.end("hook", Diagnose, 0);
    let stored =
        String::from_utf8_lossy(&stage.records["action/shop/1/diagnose/hook"]).into_owned();
    assert!(stored.contains("evidence"), "{stored}");
    stage.end("hook", Delete, 0);
    assert_eq!(stage.outcome(), Some(RunOutcome::Failed));
}

#[test]
fn remove_when_deletes_a_resource_and_brings_it_back_with_the_plan_well_unless_the_delete_fails() {
    for replicas in [Replicas::Count(1), Replicas::All] {
        let mut stage = Stage::new(&["a"]);
        let db = Step { replicas, ..removable(resource("create", &[])) };
        stage.run(Intent::Apply(plan([("db", db), ("web", needing(version("1"), &["db"]))])));
        assert_eq!(stage.tasks(), []);
        stage.answer("db", Verdict::Keep);
        stage.end("db", Create, 0);

        stage.answer("db", Verdict::Remove);
        assert_eq!(stage.conditions(), [true, true, false]);
        for _ in 0..3 {
            stage.end("db", Delete, 1);
            assert_eq!(stage.conditions(), [true, true, true]);
            stage.pass(secs(11));
            let cause = stage.degraded();
            assert!(
                cause.starts_with("DeleteFailed: shop/db")
                    && cause.contains("delete command exited"),
                "{cause}"
            );
        }
        stage.end("db", Delete, 0);
        let db = stage.fleet.state().status(&web().plan).unwrap().steps.remove(0);
        assert_eq!((db.state.name(), db.conditions.len(), db.desired), ("removed", 0, 0));
        assert_eq!((stage.conditions(), stage.running("web").len()), (WELL.into(), 1));

        stage.answer("db", Verdict::Keep);
        assert_eq!(stage.conditions(), [true, true, false]);
        stage.end("db", Create, 0);
        assert_eq!((stage.conditions(), stage.last_run().id.number), (WELL.into(), 1));
        stage.succeed(Intent::Remove(web().plan), &[("db", Delete)]);
        assert_eq!(stage.units["a"].len(), 0);
    }
}

#[test]
fn a_resource_whose_remove_when_holds_is_never_created_and_needs_no_delete() {
    let mut stage = Stage::new(&["a"]);
    let provider = Provider::Commands { create: shell("create"), delete: None };
    stage.run(Intent::Apply(plan([(
        "db",
        removable(Step::new(Kind::Resource(Resource::new(provider)))),
    )])));
    stage.answer("db", Verdict::Remove);
    assert_eq!((stage.outcome(), stage.assignments()), (Some(RunOutcome::Succeeded), 1));
    stage.answer("db", Verdict::Keep);
    stage.end("db", Create, 0);
    stage.answer("db", Verdict::Remove);
    assert_eq!((stage.tasks(), stage.conditions()), (vec![], WELL.into()));
}

#[test]
fn a_resource_whose_upgrade_was_cancelled_degrades_its_plan() {
    let mut stage = Stage::new(&["a"]);
    stage.succeed(Intent::Apply(plan([("app", objects("1"))])), &[("app", Create), ("app", Prune)]);
    stage.run(Intent::Apply(plan([("app", objects("2"))])));
    stage.ask(Request::Cancel(web().plan)).unwrap();
    assert_eq!(stage.conditions(), [true, false, true]);
    assert!(stage.degraded().starts_with("Unwatched: shop/app: a run halted"));
}

#[test]
fn a_delete_that_no_run_asked_for_is_stopped_at_the_steps_deadline() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(plan([("app", removable(objects("1")))])));
    stage.answer("app", Verdict::Keep);
    [Create, Prune].into_iter().for_each(|kind| stage.end("app", kind, 0));
    stage.answer("app", Verdict::Remove);
    stage.pass(Step::DEFAULT_DEADLINE - secs(1));
    assert_eq!(stage.conditions(), [true, true, false]);
    stage.pass(secs(2));
    assert!(stage.degraded().starts_with("DeleteFailed"), "{}", stage.degraded());
}

#[test]
fn a_temporary_copy_from_a_failed_run_does_not_get_the_lasting_one_cleaned_up() {
    let mut stage = Stage::zoned(&["a", "b"]);
    let temporary = Step { replicas: Replicas::All, ..resource("one", &[Cleanup::OnSuccess]) };
    let seed = needing(job(&[When::Install], 0), &["account"]);
    stage.run(Intent::Apply(plan([("account", on(temporary, "a")), ("seed", seed)])));
    stage.end("account", Create, 0);
    stage.end("seed", TaskKind::Job, 1);

    let lasting = plan([("account", on(resource("two", &[]), "b"))]);
    stage.succeed(Intent::Apply(lasting), &[("account", Create)]);
    assert_eq!(stage.tasks(), []);
}
