//! Helm's hooks, and Argo CD's hooks and waves.

use usher_model::agent::Verb::{Apply, Delete, Prune};

use super::harness::Operation;
use super::*;

fn hook(name: &str, events: &str, more: &str) -> String {
    job(&format!("{name}, annotations: {{helm.sh/hook: '{events}', {more}}}"))
}

/// Lets the hook that is due succeed, and returns whether the release's ConfigMap had this value.
#[track_caller]
fn finish(step: &Step, operation: &mut Operation, name: &str) -> serde_json::Value {
    operation.says(&format!("Job {name}: it is not complete"));
    let value = step.get("v1", "configmaps/app")["data"]["key"].clone();
    step.end_pod(name, "Succeeded");
    value
}

fn jobs(operation: Operation) -> Vec<String> {
    let applied = operation.succeeds().did("applied");
    applied.iter().filter_map(|it| Some(it.strip_prefix("Job ")?.to_owned())).collect()
}

#[test]
fn each_helm_hook_runs_at_its_time_and_by_its_weight() {
    let mut step = Step::new("helm-hooks");
    let hooks = [
        hook("wipe", "pre-delete", ""),
        hook("farewell", "post-delete", ""),
        hook("migrate", "pre-install,pre-upgrade", "helm.sh/hook-weight: '10'"),
        hook("schema", "pre-install", "helm.sh/hook-weight: '9'"),
        hook("seed", "post-install", "helm.sh/hook-delete-policy: hook-succeeded"),
        hook("undo", "pre-rollback", ""),
        hook("smoke", "test", ""),
    ]
    .join("\n---\n");
    let write =
        |step: &Step, value| step.write(&[&hooks, &config_map("app").replace("first", value)]);

    write(&step, "first");
    let mut install = step.start(Apply);
    assert!(finish(&step, &mut install, "schema").is_null());
    assert!(finish(&step, &mut install, "migrate").is_null());
    assert_eq!(finish(&step, &mut install, "seed"), "first");
    assert_eq!(jobs(install), ["schema", "migrate", "seed"]);
    assert_eq!(step.ok(Prune).did("deleted"), [""; 0]);
    assert!(step.has("batch/v1", "jobs/migrate") && !step.has("batch/v1", "jobs/seed"));

    write(&step, "second");
    let mut upgrade = step.start(Apply);
    assert_eq!(finish(&step, &mut upgrade, "migrate"), "first");
    assert_eq!(jobs(upgrade), ["migrate"]);

    write(&step, "first");
    step.run.restores = Some(1);
    let mut rollback = step.start(Apply);
    assert_eq!(finish(&step, &mut rollback, "undo"), "second");
    assert_eq!(jobs(rollback), ["undo"]);

    let mut removal = step.start(Delete);
    assert_eq!(finish(&step, &mut removal, "wipe"), "first");
    removal.says("Job farewell");
    // A removal that is tried again does not wipe again.
    drop(removal);
    let mut removal = step.start(Delete);
    assert!(finish(&step, &mut removal, "farewell").is_null());
    assert_eq!(jobs(removal), ["farewell"]);
    assert!(step.cluster.list(&step.path("batch/v1", "jobs")).is_empty());
    assert_eq!(jobs(step.start(Delete)), [""; 0]);
}

#[test]
fn nothing_is_cleaned_up_from_under_a_failed_hook_and_the_next_apply_is_still_an_install() {
    let mut step = Step::new("failed-hook");
    let policy = "helm.sh/hook-delete-policy: 'hook-succeeded,hook-failed'";
    let account = ACCOUNT.replace(
        "name: hook",
        &format!("name: hook, annotations: {{helm.sh/hook: pre-install, {policy}}}"),
    );
    let check = with_no_ttl(&with_account(&hook("check", "pre-install", policy)));
    step.write(&[&check, &account, &config_map("app")]);
    let left =
        |step: &Step| [step.has("batch/v1", "jobs/check"), step.has("v1", "serviceaccounts/hook")];

    let mut apply = step.start(Apply);
    step.end_pod("check", "Failed");
    apply.fails("BackoffLimitExceeded");
    assert!(step.get("batch/v1", "jobs/check")["spec"]["ttlSecondsAfterFinished"].is_null());
    assert!(step.diagnose().contains("the test says Failed"));
    assert_eq!((left(&step), step.has("v1", "configmaps/app")), ([true, true], false));

    step.run.is_upgrade = true;
    let mut apply = step.start(Apply);
    finish(&step, &mut apply, "check");
    apply.succeeds();
    assert_eq!((left(&step), step.has("v1", "configmaps/app")), ([false, false], true));
}

#[test]
fn a_wave_begins_once_the_one_before_is_ready_and_is_deleted_before_it() {
    let step = Step::new("waves");
    let argo = |name: &str, key: &str, value: &str| {
        format!("{name}, annotations: {{argocd.argoproj.io/{key}: '{value}'}}")
    };
    step.write(&[
        &config_map(&argo("app", "sync-wave", "1")),
        &job(&argo("after", "hook", "PostSync")),
        &job(&argo("skipped", "hook", "Skip")),
        &job(&argo("early", "sync-wave", "-1")),
        &job(&argo("before", "hook", "PreSync")),
    ]);
    let mut apply = step.start(Apply);
    assert!(finish(&step, &mut apply, "before").is_null());
    assert!(finish(&step, &mut apply, "early").is_null());
    assert_eq!(finish(&step, &mut apply, "after"), "first");
    assert_eq!(jobs(apply), ["before", "early", "after"]);
    let mut deleted = step.ok(Delete).did("deleted");
    deleted.retain(|it| it == "ConfigMap app" || it == "Job early");
    assert_eq!(deleted, ["ConfigMap app", "Job early"]);
}

#[test]
fn a_renamed_step_is_upgraded_and_runs_only_the_delete_hooks_that_its_heir_lacks() {
    let old = Step::new("renamed");
    let key = SECRET.replace("name: s}", "name: s, annotations: {helm.sh/hook: pre-install}}");
    let release = [
        config_map("app"),
        key,
        hook("seed", "post-install", "helm.sh/hook-delete-policy: hook-succeeded"),
        hook("migrate", "pre-upgrade", ""),
        hook("wipe", "pre-delete", ""),
        hook("farewell", "post-delete", ""),
    ]
    .join("\n---\n");
    old.write(&[&release, &hook("own", "pre-delete", "")]);
    let mut install = old.start(Apply);
    finish(&old, &mut install, "seed");
    install.succeeds();
    let uids = || ["secrets/s", "configmaps/app"].map(|it| old.uid("v1", it));
    let before = uids();

    let new = old.sibling("shop/new");
    new.write(&[&release]);
    let mut upgrade = new.start(Apply);
    finish(&new, &mut upgrade, "migrate");
    assert_eq!(jobs(upgrade), ["migrate"]);
    let mut removal = old.start(Delete);
    finish(&old, &mut removal, "own");
    assert_eq!(jobs(removal), ["own"]);
    assert_eq!(uids(), before);

    // To share an object does not make a step another's heir.
    let other = old.sibling("shop/other");
    other.write(&[&config_map("app"), &hook("setup", "pre-install", "")]);
    let mut install = other.start(Apply);
    finish(&other, &mut install, "setup");
    install.succeeds();

    let mut removal = new.start(Delete);
    finish(&new, &mut removal, "wipe");
    finish(&new, &mut removal, "farewell");
    assert_eq!(jobs(removal), ["wipe", "farewell"]);
    assert!(!new.has("v1", "secrets/s"));
}
