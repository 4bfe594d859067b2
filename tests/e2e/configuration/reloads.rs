use usher_testkit::{Load, wait};

use super::{answers, fleet, front, web};

const RELOAD: &str = "    reload:
      signal: HUP
      settle: 500ms
      check: '! grep refused $USHER_FILES/app.conf'
";

#[test]
fn new_files_reach_each_instance_in_turn_and_bad_ones_only_one_with_no_request_lost() {
    let (fleet, address) = (fleet(), usher_testkit::address());
    // A shell stands between the shim and the program, and must not get the signal.
    let through_shell = web(3).replace(
        "[python3, app.py, '${USHER_FILES}/app.conf']",
        "python3 app.py $USHER_FILES/app.conf; true",
    );
    let plan = format!("name: shop\nservices:\n{through_shell}{RELOAD}{}", front(address));
    let apply = |configuration| {
        fleet.write("app.j2", configuration);
        fleet.try_apply(&plan, &[])
    };
    let seen = |word| fleet.read("seen").lines().filter(|line| *line == word).count();
    let all_have = |word| {
        fleet.wait_for_endpoints("shop/web", 3);
        let (pids, words): (Vec<u32>, Vec<String>) = answers(&fleet).into_iter().unzip();
        assert_eq!(words, [word; 3]);
        pids
    };
    apply("one").expect_code(0);
    let (pids, load) = (all_have("one"), Load::start(address));

    fleet.write("app.j2", "two");
    fleet
        .ok(&["plan", "diff", "plan.yaml"])
        .expect_text("web reloads")
        .expect_text("files.app.conf");
    apply("two").expect_code(0);
    fleet.ok(&["reload", "shop/web"]);
    assert_eq!((all_have("two"), seen("two")), (pids.clone(), 6));

    let refusal = apply("refused").expect_code(1);
    let refusal = refusal.expect_text("`reload.check` exited with status 1").text();
    // It was the check that exited, and the instances are as they were.
    assert!(refusal.contains("\n  a reload command of shop/web/"), "{refusal}");
    fleet.ok(&["plan", "diff", "plan.yaml"]).expect_text("web reloads");
    fleet.write("app.j2", "two");
    assert!(!fleet.ok(&["plan", "diff", "plan.yaml"]).stdout.contains("web reloads"));
    apply("sick").expect_code(1).expect_text("has its old files");
    assert_eq!((all_have("two"), seen("refused"), seen("sick")), (pids.clone(), 0, 1));
    let death = apply("fatal").expect_code(1).expect_text("cannot use this configuration").text();
    assert!(death.contains("\n  shop/web/"), "{death}");
    assert_eq!(
        (all_have("two").iter().filter(|it| pids.contains(it)).count(), seen("fatal")),
        (2, 1)
    );

    fleet.ok(&["rollback", "shop", "--to", "1"]);
    all_have("one");
    load.wait_for_more();
    load.stop().assert_no_loss();
    fleet.run(&["reload", "shop/front"]).expect_code(2).expect_text("only services reload");
}

#[test]
fn files_that_pass_the_probe_and_fail_requests_reach_one_instance_unless_the_judge_is_off() {
    for (judge, code, readers, kept) in [(true, 1, 1, "one"), (false, 0, 3, "erring")] {
        let (fleet, address) = (fleet(), usher_testkit::address());
        let rollout = if judge { "{watch: 5m}" } else { "{judge: false}" };
        let keys = format!("{RELOAD}    rollout: {rollout}\n");
        let plan = format!("name: shop\nservices:\n{}{keys}{}", web(3), front(address));
        fleet.write("app.j2", "one");
        fleet.apply(&plan);
        let (before, _load) = (answers(&fleet), Load::start(address));

        fleet.write("app.j2", "erring");
        let output = fleet.try_apply(&plan, &[]).expect_code(code);
        assert_eq!(output.text().contains("is withdrawn"), judge, "{}", output.text());
        assert_eq!(fleet.read("seen").matches("erring").count(), readers);
        let wanted: Vec<_> = before.iter().map(|(pid, _)| (*pid, kept.to_owned())).collect();
        assert_eq!(answers(&fleet), wanted);
    }
}

#[test]
fn an_instance_that_is_set_aside_is_said_to_reload_and_not_to_be_unready() {
    let (fleet, address) = (fleet(), usher_testkit::address());
    let reload =
        "    reload: {run: 'touch told; until test -e go; do sleep 0.1; done', timeout: 2m}\n";
    let plan = format!("name: shop\nservices:\n{}{reload}{}", web(2), front(address));
    fleet.write("app.j2", "one");
    fleet.apply(&plan);
    fleet.write("app.j2", "two");
    fleet.try_apply(&plan, &["--detach"]).expect_code(0);
    wait::until("an instance is told", || fleet.path("told").exists());
    let status = fleet.ok(&["status", "shop"]).expect_text(" reloading ").expect_text("to reload");
    assert!(!status.stdout.contains("to be ready"), "{}", status.stdout);
    fleet.write("go", "");
    fleet.ok(&["wait", "shop"]);
}

#[test]
fn an_instance_that_must_stay_in_service_loses_requests_to_bad_files() {
    let (fleet, address) = (fleet(), usher_testkit::address());
    let budget = "    rollout: {max_unavailable: 0}\n";
    let plan = format!("name: shop\nservices:\n{}{RELOAD}{budget}{}", web(2), front(address));
    // It stays ready long enough to be sent some.
    let plan = plan.replace("interval: 100ms", "interval: 100ms, failures: 15");
    fleet.write("app.j2", "one");
    fleet.apply(&plan);
    let load = Load::start(address);
    load.wait_for_more();
    fleet.write("app.j2", "sick");
    fleet.try_apply(&plan, &[]).expect_code(1);
    assert!(load.stop().failed > 0);
}

#[test]
fn files_that_nginx_or_haproxy_would_reject_fail_their_reload_with_no_check_in_the_plan() {
    let nginx = "daemon off; pid {{ env.HOME }}/nginx.pid; error_log stderr; events {}
        http { {% for kind in ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'] %}
        {{ kind }}_temp_path {{ env.HOME }}/temp; {% endfor %}
        access_log off; server { listen 127.0.0.1:{{ env.PORT }}; return 200; } }\n";
    let haproxy = "global\n maxconn 10\nfrontend f\n mode http\n bind 127.0.0.1:{{ env.PORT }}
        timeout client 5s\n http-request return status 200\n";
    for (program, flags, signal, good) in [
        ("nginx", "-e stderr -c", "HUP", nginx),
        ("haproxy", "-W -db -S $HOME/master.sock -f", "USR2", haproxy),
    ] {
        let fleet = fleet();
        fleet.write("conf.j2", good);
        fleet.apply(&format!(
            "name: shop
services:
  web:
    run: {} {flags} $USHER_FILES/conf
    env: {{HOME: {}}}
    port: auto
    ready: {{http: /, timeout: 30s}}
    files: {{conf: {{template: conf.j2}}}}
    reload: {{signal: {signal}, settle: 100ms}}",
            usher_testkit::tool_path(program).display(),
            fleet.dir().display()
        ));
        fleet.write("conf.j2", &format!("{good}# sound\n"));
        fleet.ok(&["apply", "plan.yaml"]);
        fleet.write("conf.j2", &format!("{good}typo;\n"));
        let refusal = fleet.run(&["apply", "plan.yaml"]).expect_code(1);
        refusal.expect_text("`reload.check`").expect_text("typo");
    }
}
