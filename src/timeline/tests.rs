use usher_proto::field::{Timestamp, timestamp, wire_duration};
use usher_proto::v1::{Answers, DrainReport, Failure, Leg, PastWait, RouterTimes, StepOutline};

use super::*;

fn at(seconds: u64) -> Option<Timestamp> {
    timestamp(WallTime(seconds * 1_000_000))
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn done(step: &str, level: u32, from: u64, to: u64) -> Action {
    let (phase, step, state) = ("install".into(), step.into(), "done".into());
    Action { phase, step, state, level, started: at(from), ended: at(to), ..Action::default() }
}

fn run(actions: Vec<Action>) -> Run {
    let ended = actions.iter().filter_map(|action| action.ended).max_by_key(|time| time.seconds);
    let (plan, kind, state) = ("shop".into(), "install".into(), "succeeded".into());
    Run {
        plan,
        kind,
        state,
        number: 1,
        revision: 1,
        started: at(0),
        ended,
        actions,
        ..Run::default()
    }
}

fn critical(actions: Vec<Action>) -> String {
    Timeline::new(&run(actions), WallTime(0)).critical_names()
}

#[test]
fn the_critical_path_follows_the_slowest_need_and_not_a_slower_bystander() {
    let migrate = Action { needs: names(&["db", "account"]), ..done("migrate", 0, 3, 9) };
    let others = [done("db", 0, 0, 3), done("account", 0, 0, 1), done("cache", 0, 0, 8)];
    assert_eq!(critical([&others[..], &[migrate]].concat()), "db → migrate");
}

#[test]
fn the_critical_path_crosses_gates_and_phases() {
    let cleanup = Action { phase: "cleanup".into(), ..done("account", 0, 7, 8) };
    let actions = vec![done("db", 0, 0, 2), done("cache", 0, 0, 5), done("web", 1, 2, 7), cleanup];
    assert_eq!(critical(actions), "db → web → account (cleanup)");
}

#[test]
fn a_step_that_is_used_is_critical_only_if_it_held_its_user_up() {
    let web = Action { uses: names(&["certs"]), ..done("web", 0, 0, 6) };
    assert_eq!(critical(vec![web.clone(), done("certs", 0, 0, 6)]), "certs → web");
    assert_eq!(critical(vec![web, done("certs", 0, 0, 2)]), "web");
}

#[test]
fn the_critical_path_runs_through_the_longest_chain_that_a_plan_can_have() {
    let steps = usher_plan::limits::STEPS as u64;
    let link = |at: u64| Action {
        needs: at.checked_sub(1).map(|before| format!("s{before}")).into_iter().collect(),
        ..done(&format!("s{at}"), at as u32 / 100, at, at + 1)
    };
    let run = run((0..steps).map(link).collect());
    assert!(Timeline::new(&run, WallTime(0)).critical.into_iter().eq(0..steps as usize));
}

#[test]
fn the_waterfall_says_what_each_wait_was_for() {
    let wait = |from, message: &str| PastWait { started: at(from), message: message.into() };
    let times = |router: &str, seconds| RouterTimes {
        router: router.into(),
        drained: wire_duration(Duration::from_secs(seconds)),
        ..RouterTimes::default()
    };
    let drain = DrainReport {
        instance: "shop/web/1".into(),
        outcome: "clean".into(),
        started: at(7),
        took: wire_duration(Duration::from_secs(3)),
        routers: vec![times("slow", 3), times("quick", 1)],
        ..DrainReport::default()
    };
    let web = Action {
        stage: "app".into(),
        waited: vec![wait(4, "shop/web/2 to be ready"), wait(7, "routers to let go of shop/web/1")],
        drains: vec![drain],
        ..done("web", 1, 4, 10)
    };
    let data = [done("db", 0, 0, 4), done("cache", 0, 0, 1)]
        .map(|it| Action { stage: "data".into(), ..it });
    let run = run([&data[..], &[web]].concat());
    let text = waterfall(&Timeline::new(&run, WallTime(0)), 60);
    let expected = "\
shop: run 1 (install of revision 1) succeeded in 10s

            |0        |5.0s     |10s
stage data
* db        ████████                   4.0s
  cache     ██                         1.0s
stage app
* web               ████████████       6.0s  after db
                    ──────             3.0s    waiting for shop/web/2 to be ready
                          ──────       3.0s    waiting for routers to let go of shop/web/1
                          ▒▒▒▒▒▒       3.0s    drain of shop/web/1 was clean, last at router slow

* Critical path: db → web
";
    assert_eq!(console::strip_ansi_codes(&text), expected);
}

#[test]
fn each_leg_of_a_release_is_drawn_also_the_one_under_way() {
    let answers = |requests, errors| Some(Answers { requests, errors });
    let canary = Leg {
        canary_step: 1,
        canary_steps: 1,
        instances: 1,
        traffic: "10%".into(),
        started: at(0),
        ended: at(6),
        new: answers(100, 1),
        old: answers(900, 8),
        finding: "passed".into(),
        ..Leg::default()
    };
    let trial = Some(Leg { stage: "rolling".into(), started: at(6), ..Leg::default() });
    let run = run(vec![Action { legs: vec![canary], trial, ..done("web", 0, 0, 10) }]);
    let timeline = Timeline::new(&run, WallTime(0));
    let expected = "
       ░░░░░░░░░░░░               6.0s    canary step 1 of 1 (1 new instance, 10% of the traffic): passed; new failed 1 of 100 requests, old 8 of 900
                   ░░░░░░░░       4.0s    rollout: under way; no router counted a request
";
    let text = waterfall(&timeline, 60);
    assert!(console::strip_ansi_codes(&text).contains(expected), "{text}");
    let page = page(&timeline, &[]);
    assert!(page.contains(r#"<rect class="bar leg" x="0.000%" width="60.000%""#), "{page}");
    assert!(page.contains("passed; new failed 1 of 100 requests"));
}

#[test]
fn a_clock_that_jumped_back_and_a_run_with_no_step_can_still_be_drawn() {
    let jumped = Run { started: at(50), ..run(vec![done("db", 0, 60, 10), done("web", 1, 10, 5)]) };
    for run in [jumped, run(Vec::new())] {
        let timeline = Timeline::new(&run, WallTime(0));
        assert!(waterfall(&timeline, 0).contains("run 1"));
        let page = page(&timeline, &[]);
        assert!(!page.contains("NaN") && !page.contains("inf%"), "{page}");
    }
}

#[test]
fn nobodys_text_becomes_markup() {
    let text = || "\"'><script>".to_owned();
    let waited = vec![PastWait { started: at(0), message: text() }];
    let action =
        Action { state: text(), message: text(), stage: text(), waited, ..done(&text(), 0, 0, 1) };
    let leg =
        Leg { started: at(0), finding: text(), unjudged_routers: vec![text()], ..Leg::default() };
    let action = Action { legs: vec![leg], ..action };
    let failure = Some(Failure { message: text(), ..Failure::default() });
    let run = Run { plan: text(), state: text(), actor: text(), failure, ..run(vec![action]) };
    let step = StepOutline { name: text(), kind: text(), stage: text(), ..StepOutline::default() };
    let page = page(&Timeline::new(&run, WallTime(0)), &[step]);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("\"'"));
}

#[test]
fn a_step_of_another_plan_has_a_box_and_an_arrow() {
    let web =
        StepOutline { name: "web".into(), needs: names(&["data/db"]), ..StepOutline::default() };
    let page = page(&Timeline::new(&run(vec![done("web", 0, 0, 1)]), WallTime(0)), &[web]);
    assert!(page.contains(">data/db</text>") && page.contains("web needs data/db"), "{page}");
}
