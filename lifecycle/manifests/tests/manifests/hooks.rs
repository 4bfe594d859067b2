use usher_manifests::Occasion::{self, Install, Remove, Rollback, Upgrade};
use usher_manifests::{Bundle, Cleanup, Role, Topic, Wave};

use crate::{account, bundle, definition, doc, inferred, objects, workload};

fn helm(name: &str, events: &str, more: &str) -> String {
    format!("{name}, annotations: {{helm.sh/hook: '{events}', {more}}}")
}

/// `before | main | after`, with a comma between waves.
fn story(bundle: &Bundle, occasion: Occasion) -> String {
    let wave = |wave: &Wave| {
        wave.iter().map(|it| it.object.reference.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    let schedule = bundle.schedule(occasion);
    let parts = [schedule.before, schedule.main, schedule.after];
    parts.map(|part| part.iter().map(wave).collect::<Vec<_>>().join(", ")).join(" | ")
}

#[test]
fn helms_hooks_run_on_their_occasions_one_by_one_by_weight_and_name() {
    let job = |name, events, more| workload("Job", &helm(name, events, more), "");
    let bundle = bundle(&[
        job("wipe", "pre-delete", ""),
        job("migrate", "pre-install, Pre-Upgrade", ""),
        job("backup", "pre-upgrade,pre-rollback", ""),
        job("warn", "pre-upgrade", "helm.sh/hook-weight: '-1'"),
        doc("ConfigMap", &helm("sql", "pre-install", ""), ""),
        job("tell", "post-install,post-delete", ""),
        job("smoke", "test", ""),
        job("typo", "pre-install,preupgrade", ""),
        workload("Deployment", "app", ""),
    ]);
    assert_eq!(story(&bundle, Install), "sql, migrate | app | tell");
    assert_eq!(story(&bundle, Upgrade), "warn, backup, migrate | app | ");
    assert_eq!(story(&bundle, Rollback), "backup | app | ");
    assert_eq!(story(&bundle, Remove), "wipe |  | tell");
    assert_eq!(bundle.lasting().len(), 1);
}

#[test]
fn argos_waves_run_in_order_and_each_together() {
    let argo = |name: &str, hook: &str, wave: i32| {
        let hook = if hook.is_empty() {
            String::new()
        } else {
            format!("argocd.argoproj.io/hook: {hook}")
        };
        workload(
            "Job",
            &format!("{name}, annotations: {{argocd.argoproj.io/sync-wave: '{wave}', {hook}}}"),
            "",
        )
    };
    let bundle = bundle(&[
        argo("web", "", 2),
        argo("seed", "Sync", 2),
        argo("db", "", -1),
        argo("b", "PreSync", 0),
        argo("a", "PreSync", 0),
        argo("check", "PostSync", 0),
        argo("bye", "PostDelete", 0),
        argo("page", "SyncFail", 0),
        workload("Job", &helm("never", "pre-install", "argocd.argoproj.io/hook: Skip"), ""),
    ]);
    for occasion in [Install, Upgrade, Rollback] {
        assert_eq!(story(&bundle, occasion), "a b | db, web seed | check");
    }
    assert_eq!(story(&bundle, Remove), " |  | bye");
}

#[test]
fn a_hooks_namespace_and_kind_come_before_it() {
    let hook = doc("Widget", &helm("hook", "pre-install", ""), "");
    let text = [
        hook,
        definition("widgets", "Widget"),
        doc("Namespace", "shop", ""),
        doc("Namespace", "other", ""),
    ];
    assert_eq!(story(&bundle(&text), Install), "shop widgets, hook | other | ");
    assert_eq!(inferred(&[("app", 0, text.concat())]).cycles, []);
}

#[test]
fn a_delete_policy_replaces_the_default_and_never_takes_a_crd() {
    let policy = |kind, policy: &str| {
        let meta = helm("x", "pre-install", &format!("helm.sh/hook-delete-policy: '{policy}'"));
        let Role::Hook(hook) = objects(&doc(kind, &meta, ""))[0].role() else { panic!() };
        (hook.delete_before, hook.on_success, hook.delete_on_failure)
    };
    assert_eq!(policy("Job", ""), (true, Cleanup::Never, false));
    assert_eq!(policy("Job", "hook-succeeded, hook-failed"), (false, Cleanup::AfterPart, true));
    assert_eq!(
        policy("CustomResourceDefinition", "hook-succeeded,before-hook-creation"),
        (false, Cleanup::Never, false)
    );
}

#[test]
fn hooks_that_are_not_run_are_named() {
    let jobs = ["test", "post-install,test", "preinstall", "post-install"];
    let text = jobs
        .iter()
        .zip(0..)
        .map(|(events, n)| workload("Job", &helm(&format!("j{n}"), events, ""), ""));
    let remarks = inferred(&[("app", 0, text.collect())]).remarks;
    let named: Vec<_> =
        remarks.iter().map(|it| (it.topic, it.objects[0].0.name.as_str())).collect();
    assert_eq!(named, ["j0", "j1", "j2"].map(|name| (Topic::HookNotRun, name)));
}

#[test]
fn a_job_is_stranded_if_helm_deletes_its_account_and_not_the_job() {
    let stranded = |event, of_account: &str, of_job: &str| {
        let meta = |name, event, policy: &str| {
            helm(name, event, &format!("helm.sh/hook-delete-policy: '{policy}'"))
        };
        let text = account(&meta("hook", event, of_account), "")
            + &workload("Job", &meta("job", "post-upgrade", of_job), "serviceAccountName: hook");
        let remarks = inferred(&[("app", 0, text)]).remarks;
        remarks
            .iter()
            .filter(|it| it.topic == Topic::StrandedHook)
            .map(|it| it.objects.len())
            .sum::<usize>()
    };
    assert_eq!(stranded("post-upgrade", "hook-succeeded", "hook-succeeded"), 4);
    assert_eq!(stranded("post-upgrade", "hook-succeeded", "hook-succeeded,hook-failed"), 0);
    assert_eq!(stranded("post-upgrade", "before-hook-creation", "hook-succeeded"), 0);
    assert_eq!(stranded("pre-delete", "hook-succeeded", "hook-succeeded"), 0);
}
