//! `files`, `reload` and `follows`.

use usher_model::spec::OnChange::{self, Reload, Restart};
use usher_plan::{Action, Beside, Checked, Diagnostics, Problem, Vars, diff, limits};

const HUP: &str = "reload: {signal: HUP}";
const TEMPLATE: &str = "files: {app.ini: {template: app.j2}}";

/// `web` has these keys, and every file beside the plan has these bytes.
fn check(keys: &[&str], file: impl AsRef<[u8]>, version: &str) -> Result<Checked, Diagnostics> {
    let text = format!(
        "name: shop
vars: {{version: 1, workers: 2}}
jobs: {{migrate: {{run: a}}}}
services:
  my-db: {{run: a, port: auto, replicas: 2}}
  web:
    run: b
    port: auto
    needs: [my-db, migrate, infra/cache]
    {}",
        keys.join("\n    ")
    );
    let read =
        |path: &str| (path != "missing").then(|| file.as_ref().to_vec()).ok_or("gone".into());
    let vars = Vars::from([("version".into(), version.into())]);
    let beside = Some(Beside { read: &read, try_templates: true });
    usher_plan::check_with_files("plan.yaml", text.as_bytes(), &vars, beside)
}

#[test]
fn a_mistake_in_a_template_is_found_with_its_line() {
    for (mistake, words) in [
        ("{% if %}", "syntax error"),
        ("{{ workers }}", "write `vars.workers`"),
        ("{% if false %}{{ vars.wokers }}{% endif %}", "did you mean `workers`"),
        ("{{ addrs.web }}", "list it under `needs`"),
        ("{{ addrs.my-db }}", "has no"),
        ("{{ addrs.migrate }}", "not a service"),
        ("{{ addrs.cache[0].hots }}", "no `hots`"),
        ("{{ env.PROT }}", "`env.PROT` is not set"),
        ("{{ env.PROT | tojson }}", "`env.PROT` is not set"),
        ("{{ peers[0] }}", "no `peers`"),
        ("{{ env.PORT | itn }}", "unknown filter"),
        ("{{ vars.workers + 1 }}", "invalid operation"),
    ] {
        let errors = check(&[TEMPLATE], format!("workers\n\n{mistake}\n"), "1").unwrap_err();
        let first = errors.iter().next().unwrap();
        assert_eq!(
            (first.problem, &*first.file, first.labels[0].line),
            (Problem::Template, "app.j2", 3)
        );
        assert!(errors.to_string().contains(words), "{mistake}: {errors}");
    }
}

#[test]
fn a_path_that_is_not_among_the_files_is_pointed_out() {
    let warnings = |command: &str| {
        let keys = ["files: {conf.d/app.ini: {text: a}}", &format!("prepare: {command}")];
        check(&keys, "", "1").unwrap().warnings
    };
    for typo in ["[a, '--config=${USHER_FILES}/conf.d/app.inni']", "a $USHER_FILES/conf.d/ap.ini b"]
    {
        assert!(warnings(typo).to_string().contains("did you mean `conf.d/app.ini`"), "{typo}");
    }
    for path in ["conf.d/app.ini; b", "conf.d", "conf.d/*.ini", "$NAME", "./conf.d", ""] {
        assert!(warnings(&format!("a $USHER_FILES/{path}")).is_empty(), "{path}");
    }
}

#[test]
fn what_only_a_node_knows_is_never_an_error() {
    let by_node = "{{ {'a': 1}[env.USHER_NODE] }}";
    assert_eq!(check(&[TEMPLATE], by_node, "1").unwrap().warnings.iter().count(), 1);
    for fine in ["{{ env.SECRET }}", "{{ addrs['my-db'][1].port }}{{ addrs['infra/cache'][0] }}"] {
        assert!(check(&[TEMPLATE, "env_file: .env"], fine, "1").unwrap().warnings.is_empty());
    }
}

#[test]
fn a_template_is_the_same_however_it_was_saved_and_a_copy_keeps_its_bytes() {
    let utf16: Vec<u8> = "\u{feff}a\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = check(&[TEMPLATE], "a\n", "1").unwrap().plan;
    for saved in ["\u{feff}a\r\n".as_bytes(), &utf16] {
        assert_eq!(check(&[TEMPLATE], saved, "1").unwrap().plan, clean);
        let copy = check(&["files: {a: {from: b}}"], saved, "1").unwrap();
        assert_eq!(copy.contents.blobs.values().map(|it| &**it).collect::<Vec<_>>(), [saved]);
    }
}

#[test]
fn bad_files_and_reloads_are_refused() {
    for (keys, problem) in [
        ("files: {../a: {text: b}}", Problem::BadValue),
        ("files: {/etc/a: {text: b}}", Problem::BadValue),
        ("files: {a: {text: b}, a/c: {text: b}}", Problem::BadValue),
        ("files: {a: {text: b, mode: '4755'}}", Problem::BadValue),
        ("files: {a: {text: b, from: c}}", Problem::Conflict),
        ("files: {a: {text: b, on_change: reload}}", Problem::Conflict),
        ("files: {a: {mode: 0640}}", Problem::MissingKey),
        ("files: {a: {from: missing}}", Problem::Unreadable),
        ("reload: {check: a}", Problem::MissingKey),
        ("reload: {signal: HUP, run: a}", Problem::Conflict),
        ("reload: {signal: KILL}", Problem::BadValue),
        ("follows: migrate", Problem::UnknownStep),
        ("pre_stop: {run: rm -r $USHER_FILES/a}", Problem::UnknownVariable),
    ] {
        let errors = check(&[keys], "", "1").unwrap_err();
        assert_eq!(errors.iter().map(|it| it.problem).collect::<Vec<_>>(), [problem], "{keys}");
    }
    let large = vec![b'a'; limits::FILE_BYTES];
    assert!(check(&["files: {a: {from: a}}"], &large, "1").is_ok());
    assert!(check(&["files: {a: {from: a}}"], [&large[..], b"a"].concat(), "1").is_err());
    let four = "files: {a: {from: a}, b: {from: b}, c: {from: c}, d: {from: d}}";
    assert!(check(&[four], &large, "1").unwrap_err().to_string().contains("3 MiB"));
}

#[test]
fn a_step_follows_what_it_names_and_reloads_only_where_that_is_enough() {
    let follows = |keys: &[&str], template| -> Vec<(String, OnChange)> {
        let plan = check(keys, template, "1").unwrap().plan;
        let follows = &plan.steps.values().next_back().unwrap().follows;
        follows.iter().map(|(id, how)| (id.to_string(), *how)).collect()
    };
    let (db, by_command) = ("{{ addrs['my-db'] }}", "pre_stop: {run: a $USHER_MY_DB_ADDRS}");
    let only = |how| vec![("shop/my-db".to_owned(), how)];
    assert_eq!(follows(&[TEMPLATE, HUP], "a"), []);
    assert_eq!(follows(&[TEMPLATE, HUP], db), only(Reload));
    assert_eq!(follows(&[TEMPLATE, HUP], "{{ env.USHER_MY_DB_ADDRS }}"), only(Reload));
    assert_eq!(follows(&[TEMPLATE], db), only(Restart));
    assert_eq!(follows(&[TEMPLATE, HUP, by_command], db), only(Restart));
    assert_eq!(follows(&[HUP, "follows: my-db"], ""), only(Restart));
    assert_eq!(follows(&[TEMPLATE, HUP, "follows: []"], db), []);
    assert_eq!(follows(&[TEMPLATE, HUP], "{{ addrs.cache }}"), [("infra/cache".into(), Reload)]);
    assert_eq!(follows(&[TEMPLATE, HUP], "{% for it in addrs %}{% endfor %}").len(), 2);
}

#[test]
fn a_diff_names_the_files_that_change_and_what_that_takes_but_shows_no_content() {
    let change = |keys: &[&str], old: &str, new: &str, version| {
        let (old, new) = (check(keys, old, "1").unwrap(), check(keys, new, version).unwrap());
        let diff = diff(Some(&old.plan), &new.plan);
        assert!(!diff.to_string().contains("hunter"), "{diff}");
        diff.steps.first().map(|step| (step.action, step.fields[0].to_string()))
    };
    let changed = |action| Some((action, "files.app.ini: changed".to_owned()));
    assert_eq!(change(&[TEMPLATE, HUP], "hunter1", "hunter2", "1"), changed(Action::Reload));
    assert_eq!(change(&[TEMPLATE], "hunter1", "hunter2", "1"), changed(Action::Roll));
    let (named, other) = ("{{ vars.version }}", "{{ vars.workers }}");
    assert_eq!(change(&[TEMPLATE, HUP], named, named, "hunter2"), changed(Action::Reload));
    assert_eq!(change(&[TEMPLATE, HUP], other, other, "hunter2"), None);
}

#[test]
fn a_diff_says_that_a_step_which_begins_to_follow_is_reloaded_or_rolled() {
    let action = |reload: &[&str], old: &str, new: &str| {
        let [old, new] = [old, new].map(|follows| {
            let keys = [&[TEMPLATE, follows], reload].concat();
            check(&keys, "{{ addrs['my-db'] }}", "1").unwrap().plan
        });
        diff(Some(&old), &new).steps[0].action
    };
    assert_eq!(action(&[HUP], "follows: []", "follows: my-db"), Action::Reload);
    assert_eq!(action(&[], "follows: []", "follows: my-db"), Action::Roll);
    assert_eq!(action(&[], "follows: my-db", "follows: []"), Action::Update);
}

#[test]
fn nginx_and_haproxy_check_their_own_files_unless_the_plan_has_a_check() {
    use usher_model::spec::Command::{Exec, Shell};

    let exec = |line: &str| Some(Exec(line.split(' ').map(str::to_owned).collect()));
    let shell = |script: &str| Some(Shell(script.to_owned()));
    for (run, own, wanted) in [
        ("[/usr/sbin/haproxy, -W, -f, a]", "", exec("/usr/sbin/haproxy -c -W -f a")),
        ("exec nginx -g 'daemon off;'", "", shell("exec nginx -t -g 'daemon off;'")),
        ("[env, TZ=UTC, haproxy, -f, a]", "", exec("env TZ=UTC haproxy -c -f a")),
        ("mkdir -p a && nginx", "", None),
        ("nginx", "", shell("exec nginx -t")),
        ("[nginx]", ", check: [lint]", exec("lint")),
        ("[not-nginx]", "", None),
    ] {
        let text =
            format!("name: a\nservices:\n  web:\n    run: {run}\n    reload: {{signal: HUP{own}}}");
        let checked =
            usher_plan::check_with_files("plan.yaml", text.as_bytes(), &Vars::new(), None);
        let Checked { plan, warnings, .. } = checked.unwrap();
        assert_eq!(
            warnings.to_string().contains("reload.check"),
            run.starts_with("mkdir"),
            "{run}"
        );
        assert_eq!(plan.steps.values().next().unwrap().reload().unwrap().check, wanted, "{run}");
    }
}
