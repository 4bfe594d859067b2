//! Plans that need each other.

use usher_model::spec::{Cleanup, OnNodeLoss, When};

use super::*;
use crate::record::{ActionState, Phase, Progress};

fn named<const N: usize>(name: &str, steps: [(&str, Step); N]) -> Plan {
    Plan { name: name.parse().unwrap(), ..plan(steps) }
}

fn platform() -> Plan {
    named("platform", [("db", version("1"))])
}

fn across(step: Step, need: &str) -> Step {
    Step { foreign_needs: [need.parse().unwrap()].into(), ..step }
}

fn app(step: Step) -> Intent {
    Intent::Apply(plan([("web", across(step, "platform/db"))]))
}

fn both(nodes: &[&str]) -> Stage {
    let mut stage = Stage::zoned(nodes);
    stage.run(Intent::Apply(platform()));
    stage.run(app(version("1")));
    stage
}

impl Stage {
    fn all_waits(&self) -> String {
        let status = self.fleet.state().status(&web().plan).unwrap();
        usher_model::text::list(&status.steps.iter().flat_map(|it| &it.waits).collect::<Vec<_>>())
    }

    #[track_caller]
    fn refusal(&mut self, intent: Intent) -> String {
        let writes = self.writes.len();
        let refusal = self.ask(Request::Run(intent, RunOptions::default())).unwrap_err();
        assert_eq!(self.writes.len(), writes);
        refusal.to_string()
    }

    /// The steps that were told to start, or else to stop, in turn.
    fn ordered(&self, to_start: bool) -> Vec<&str> {
        let steps = self.orders.iter().filter_map(|order| match order {
            Order::Start { unit, .. } if to_start => Some(unit.step.step.as_str()),
            Order::Stop { unit, .. } if !to_start => Some(unit.step.step.as_str()),
            _ => None,
        });
        steps.collect()
    }

    fn rank(&self, step: &str) -> u32 {
        let mut ranks = self.orders.iter().filter_map(|order| match order {
            Order::Assign(it) if it.unit.step.step.as_str() == step => Some(it.rank),
            _ => None,
        });
        ranks.next_back().unwrap()
    }
}

#[test]
fn a_step_waits_for_a_plan_that_comes_later_also_under_a_new_leader_and_gets_its_addresses() {
    let mut stage = Stage::new(&["a"]);
    stage.run(app(version("1")));
    stage.fail_over();
    stage.connect("a");
    assert_eq!(stage.all_waits(), "platform/db, which it needs (plan platform is not installed)");
    stage.run(Intent::Apply(named("platform", [("cache", version("1"))])));
    assert!(stage.all_waits().contains("has no such step"));
    stage.run(Intent::Apply(platform()));
    assert_eq!(stage.outcome(), Some(RunOutcome::Succeeded));
    let db = stage.fleet.state().endpoints(&"platform/db".parse().unwrap()).1[0].socket("");
    let given = stage.orders.iter().find_map(|order| match order {
        Order::Start { env, .. } => env.get("USHER_PLATFORM_DB_ADDRS"),
        _ => None,
    });
    assert_eq!(given, Some(&db.unwrap().to_string()));
}

#[test]
fn a_need_that_is_down_fails_an_upgrade_at_its_deadline_and_the_old_instance_is_untouched() {
    let pinned = |version: &str| Step {
        deadline: secs(20),
        ..service(|it| (it.on_node_loss, it.version) = (OnNodeLoss::Wait, Some(version.into())))
    };
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(platform()));
    stage.run(app(pinned("1")));
    stage.report("db", |status| status.state = State::Restarting);
    stage.run(app(pinned("2")));
    stage.ask(Request::Pause(web().plan)).unwrap();
    stage.pass(secs(30));
    stage.ask(Request::Resume(web().plan)).unwrap();
    stage.pass(secs(19));
    assert_eq!(stage.outcome(), None);
    stage.pass(secs(2));
    let (state, why) = stage.action(Phase::Install, "web");
    assert_eq!(state, ActionState::Failed);
    assert!(why.ends_with("waited for platform/db, which it needs (it is not up)"), "{why}");
    assert_eq!(stage.fleet.state().steps.get(&web()).unwrap().progress, Progress::Steady);
    assert_eq!((stage.stops(), stage.serving().len()), (0, 1));
}

#[test]
fn a_scaling_waits_only_if_it_adds_instances() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(platform()));
    stage.run(app(Step { replicas: Replicas::Count(2), ..version("1") }));
    stage.report("db", |status| status.state = State::Restarting);
    let scale = |replicas| Intent::Scale { service: web(), replicas, checked: None };
    stage.run(scale(1));
    assert_eq!(stage.outcome(), Some(RunOutcome::Succeeded));
    stage.run(scale(2));
    assert!(stage.outcome().is_none() && stage.all_waits().contains("platform/db"));
}

#[test]
fn a_job_of_another_plan_counts_once_its_last_run_has_done_it() {
    let platform = |retries| named("platform", [("seed", job(&[When::Install], retries))]);
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(platform(0)));
    stage.run(Intent::Apply(plan([("web", across(version("1"), "platform/seed"))])));
    assert!(stage.all_waits().contains("run 1 of platform is under way"));
    stage.exit("seed", 1);
    assert!(stage.all_waits().contains("did not leave it done"));
    stage.run(Intent::Apply(platform(1)));
    stage.exit("seed", 0);
    assert_eq!(stage.outcome(), Some(RunOutcome::Succeeded));
}

#[test]
fn what_another_plan_needs_is_not_removed_dropped_or_rolled_away() {
    let (mut stage, name) = (Stage::new(&["a"]), platform().name);
    let without = || Intent::Apply(named("platform", [("cache", version("1"))]));
    stage.run(without());
    stage.run(Intent::Apply(platform()));
    stage.run(app(version("1")));
    stage.fail_over();
    stage.connect("a");
    let rollback = Intent::Rollback { plan: name.clone(), to: None };
    for intent in [Intent::Remove(name.clone()), without(), rollback] {
        assert!(stage.refusal(intent).starts_with("shop/web needs platform/db, "));
    }
    // The old instance still serves after an upgrade that would have dropped the need.
    stage.run(Intent::Apply(plan([("web", on(version("2"), "nowhere"))])));
    stage.ask(Request::Cancel(web().plan)).unwrap();
    stage.refusal(Intent::Remove(name.clone()));
    stage.run(Intent::Apply(plan([("web", version("2"))])));
    stage.run(Intent::Remove(name));
    assert!(stage.running("db").is_empty());
}

#[test]
fn a_resource_that_another_plan_needs_is_not_cleaned_up() {
    let mut stage = Stage::new(&["a"]);
    stage.run(app(version("1")));
    stage
        .run(Intent::Apply(named("platform", [("db", resource("create", &[Cleanup::OnSuccess]))])));
    stage.exit("db", 0);
    assert_eq!((stage.tasks(), stage.outcome()), (Vec::new(), Some(RunOutcome::Succeeded)));
}

#[test]
fn a_cycle_of_plans_is_refused_with_its_links_though_none_is_installed() {
    let mut stage = Stage::new(&["a"]);
    stage.run(app(version("1")));
    stage.run(Intent::Apply(named("platform", [("db", across(version("1"), "base/dns"))])));
    let refusal =
        stage.refusal(Intent::Apply(named("base", [("ntp", across(version("1"), "shop/web"))])));
    let links =
        "base/ntp needs shop/web, and shop/web needs platform/db, and platform/db needs base/dns";
    assert!(refusal.contains(links), "{refusal}");
}

#[test]
fn a_plan_is_unavailable_while_what_it_needs_is_down_and_its_watchers_are_told() {
    let mut stage = both(&["a"]);
    assert_eq!(stage.conditions(), [true, false, false]);
    let (stream, mut units) = (*stage.agents.keys().next().unwrap(), stage.units["a"].values());
    let db = units.find(|it| it.unit.step.step.as_str() == "db").unwrap().clone();
    let down = Report::Status(Status { state: State::Restarting, ..db.clone() });
    stage.fleet.handle(stage.now, Input::AgentReport(stream, down));
    let effects = stage.fleet.flush(stage.now).effects;
    assert!(
        effects.iter().any(|it| matches!(it, Effect::PlanChanged(plan) if *plan == web().plan))
    );
    assert_eq!(stage.conditions(), [false, false, true]);
    let status = stage.fleet.state().status(&web().plan).unwrap();
    assert_eq!(
        status.conditions[2].message,
        "shop/web: nothing is ready of platform/db, which it needs"
    );
    stage.send(Input::AgentReport(stream, Report::Status(db)));
    assert_eq!(stage.conditions(), [true, false, false]);
}

#[test]
fn after_a_reboot_a_service_waits_for_what_its_job_needed_of_another_plan() {
    let mut stage = Stage::zoned(&["a", "b"]);
    stage.run(Intent::Apply(named("platform", [("db", on(version("1"), "b"))])));
    let migrate = across(job(&[When::Install], 0), "platform/db");
    let web = needing(on(version("1"), "a"), &["migrate"]);
    let worker = across(on(version("1"), "a"), "platform/db");
    stage.run(Intent::Apply(plan([("migrate", migrate), ("web", web), ("worker", worker)])));
    stage.exit("migrate", 0);
    stage.orders.clear();
    // The database has had its go after the reboot, and is not ready yet.
    let all = stage.units.values_mut().flat_map(|units| units.values_mut());
    all.for_each(|status| status.state = State::Prepared);
    let (stream, hello) = (StreamId(stage.next()), stage.hello("b"));
    stage.send(Input::AgentHello(stream, Hello { labels: in_zone("b"), ..hello }));
    stage.connect_in("a", "a");
    assert_eq!(stage.ordered(true), ["db"]);
    assert!(stage.all_waits().contains("its turn, after platform/db"), "{}", stage.all_waits());
    stage.connect_in("b", "b");
    assert_eq!((stage.running("web").len(), stage.running("worker").len()), (1, 1));
}

#[test]
fn a_drained_node_stops_a_plan_before_one_that_it_needs() {
    let mut stage = both(&["a"]);
    let router = stage.router("edge", false);
    stage.connect_in("b", "b");
    stage.drain_node("a", false).unwrap();
    assert_eq!((stage.stops(), stage.running("db").len()), (0, 2));
    stage.follow(router);
    assert_eq!((stage.ordered(false), stage.node_state("a")), (vec!["web", "db"], "drained"));
}

#[test]
fn ranks_stay_in_order_when_a_needed_plan_comes_to_need_a_third() {
    let mut stage = Stage::zoned(&["a", "b"]);
    stage.run(Intent::Apply(named("base", [("dns", on(version("1"), "b"))])));
    stage.run(Intent::Apply(named("platform", [("db", on(version("1"), "b"))])));
    stage.run(app(on(version("1"), "a")));
    assert!(stage.rank("web") > stage.rank("db"));
    let stream = *stage.agents.keys().next().unwrap();
    stage.send(Input::Closed(stream));
    let db = across(on(version("1"), "b"), "base/dns");
    stage.run(Intent::Apply(named("platform", [("db", db)])));
    stage.connect_in("a", "a");
    assert!(stage.rank("web") > stage.rank("db") && stage.rank("db") > stage.rank("dns"));
    assert_eq!(stage.stops(), 0);
}

#[test]
fn a_crash_costs_the_same_however_many_instances_and_other_plans_there_are() {
    let cost = |size: u32| {
        let mut stage = Stage::new(&["a"]);
        stage.large = true;
        stage.run(Intent::Apply(platform()));
        stage.run(app(Step { replicas: Replicas::Count(size), ..version("1") }));
        for other in 0..size {
            let (base, user) = (format!("base{other}"), format!("user{other}"));
            stage.run(Intent::Apply(named(&base, [("x", version("1"))])));
            stage.run(Intent::Apply(named(
                &user,
                [("y", across(version("1"), &format!("{base}/x")))],
            )));
        }
        let before = stage.fleet.decisions();
        stage.report("db", |status| status.state = State::Restarting);
        stage.report("db", |status| status.state = State::Ready);
        stage.fleet.decisions() - before
    };
    assert_eq!(cost(3), cost(30));
}

#[test]
fn the_outages_of_two_dependents_are_told_apart() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(platform()));
    let dependent = || across(version("1"), "platform/db");
    stage.run(Intent::Apply(plan([("web", dependent()), ("worker", dependent())])));
    stage.report("db", |status| status.state = State::Restarting);
    let status = stage.fleet.state().status(&web().plan).unwrap();
    let text = "shop/web: nothing is ready of platform/db, which it needs; \
                shop/worker: nothing is ready of platform/db, which it needs";
    assert_eq!([&status.conditions[0].message, &status.conditions[2].message], [text; 2]);
}
