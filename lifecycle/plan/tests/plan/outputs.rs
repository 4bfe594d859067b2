//! Diagnostics, graphs and diffs as people see them.

use usher_plan::{Action, diff, graph};

use crate::{EVERY_KEY, accepted, refused, web};

const STAGED: &str = r#"name: shop
stages: [{name: 'the "data"', wait_for: end}, app]
resources: {certs: {stage: 'the "data"', create: a}}
jobs: {end: {stage: 'the "data"', run: a}}
services: {web: {stage: app, run: a, port: 1, needs: end, uses: certs}}
routers: {front: {stage: app, service: web, needs: web, http: {listen: "127.0.0.1:80"}}}"#;

#[test]
fn the_mermaid_graph_keeps_names_out_of_its_syntax() {
    let expected = r#"flowchart TD
  subgraph stage0 ["the #34;data#34;"]
    step0[("resource certs")]
    step1["job end"]
  end
  gate0{"the #34;data#34; passed"}
  subgraph stage1 ["app"]
    step2{{"router front"}}
    step3("service web")
  end
  step1 ==> gate0
  step3 --> step2
  step3 -. routed by .- step2
  gate0 ==> step3
  step1 --> step3
  step0 -. used by .-> step3
"#;
    assert_eq!(graph::mermaid(&accepted(STAGED)), expected);
}

#[test]
fn the_dot_graph_has_the_same_arrows() {
    let dot = graph::dot(&accepted(STAGED));
    assert_eq!(dot.matches(" -> ").count(), 6);
    for line in
        [r#"label="the \"data\"";"#, r#""end" -> "web";"#, r#""end" -> "gate 0" [style=bold];"#]
    {
        assert!(dot.contains(line), "{dot}");
    }
}

#[test]
fn a_diagnostic_points_at_the_right_cell_and_escapes_what_a_terminal_would_obey() {
    let error = refused(web("env: {名: 世界, \"\\e[2J\": a}"));
    let text = error.to_string();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!((error.labels[0].column, lines[3].find('^')), (18, Some(4 + 20)), "{text}");
    let error = refused(web("\"\\e[2J\": a"));
    assert!(!error.to_string().contains('\x1b') && error.render(true).contains("\x1b[31m"));
}

fn actions(old: &str, new: &str) -> Vec<(String, Action)> {
    let changed = diff(Some(&accepted(EVERY_KEY)), &accepted(EVERY_KEY.replacen(old, new, 1)));
    changed.steps.into_iter().map(|step| (step.step.to_string(), step.action)).collect()
}

#[test]
fn the_diff_says_which_steps_would_roll() {
    for (old, new, step, action) in [
        ("1.4.2", "1.5.0", "web", Action::Roll),
        ("user: www", "user: web", "web", Action::Roll),
        ("replicas: 3", "replicas: 4", "web", Action::Scale),
        ("grace: 10s", "grace: 20s", "web", Action::Update),
        ("./seed", "./sow", "migrate", Action::Update),
        ("account add", "account new", "account", Action::Recreate),
        ("account del", "account drop", "account", Action::Update),
        (":8080", ":8081", "front", Action::Roll),
    ] {
        assert_eq!(actions(old, new), [(step.to_owned(), action)], "{new}");
    }
    assert_eq!(
        actions("  api:", "  rpc:"),
        [("api".into(), Action::Remove), ("rpc".into(), Action::Add)]
    );
    assert_eq!(actions("1m30s", "90s"), []);
}

#[test]
fn the_diff_names_changed_variables_and_never_shows_their_values() {
    let old = accepted(web("env: {A: secret1, B: secret2, shell: secret3}"));
    let new = accepted(web("env: {A: secret4, C: secret5, shell: secret3}\nport: 80"));
    let changes = diff(Some(&old), &new);
    let expected = "\
~ service web rolls
    env.A: changed
    env.B: (hidden) -> (not set)
    env.C: (not set) -> (hidden)
    port: (not set) -> 80
    ready.stable_for: 1s -> 0s
    ready.tcp: (not set) -> true
";
    assert_eq!(changes.to_string(), expected);
    assert!(
        !format!("{changes:?}{}", serde_json::json!([changes, diff(None, &new)]))
            .contains("secret")
    );
}
