//! The list of services, and who may connect.

use super::*;

fn on_record(fleet: &Fleet) -> Vec<String> {
    let routers =
        fleet.json(&["router", "list"])["routers"].as_array().cloned().unwrap_or_default();
    let line = |it: &serde_json::Value| {
        ["id", "service", "state"].map(|key| it[key].as_str().unwrap()).join(" ")
    };
    routers.iter().map(line).collect()
}

#[test]
fn a_list_of_services_changes_without_a_loss_and_leaves_the_record_with_its_router() {
    let services = echo("echo", 1, "") + &echo("other", 1, "");
    let (fleet, listen) = installed(&services, "echo");
    let python = Caller::python(&fleet, "xds.json", &[("quick", ECHO)]);
    fleet.apply(&plan(&services, "other, echo", listen));
    assert_eq!(
        on_record(&fleet),
        ["shop/mesh@a shop/other live", "shop/mesh@a+shop/echo shop/echo live"]
    );
    fleet.apply(&plan(&services, "echo", listen));
    wait::equal("one is on record", ["shop/mesh@a shop/echo live"], || on_record(&fleet));
    fleet.apply(&plan(&services, "echo, other", listen));
    assert_eq!(on_record(&fleet).len(), 2);
    let refusal = fleet.run(&["node", "drain", "a"]).expect_code(2);
    refusal.expect_text("the last router of shop/echo and shop/other");
    python.assert_no_loss(1);
    python.process.kill();

    let client = Scripted::start(listen, "other", Manner::Sound);
    fleet.apply(&format!("name: shop\nvars: {{version: 1}}\nservices:\n{services}"));
    assert_eq!((on_record(&fleet), *client.listed.borrow()), (vec![], Some(0)));
    assert!(fleet.events("shop").iter().rev().take(8).all(|it| it["kind"] != "router_forgotten"));

    for (router, words) in [
        ("{service: [echo, other], http: {listen: '127.0.0.1:1'}}", "only an `xds` router"),
        ("{service: [echo, shop/echo], xds: {listen: '127.0.0.1:1'}}", "listed twice"),
        ("{service: [], xds: {listen: '127.0.0.1:1'}}", "an empty list"),
        ("{service: [x/y, echo], xds: {listen: '127.0.0.1:1'}}", "`echo` has no `port`"),
    ] {
        let plan = format!(
            "name: shop\nvars: {{version: 1}}\nservices:\n{services}routers:\n  r: {router}"
        );
        fleet.try_apply(&plan, &[]).expect_code(2).expect_text(words);
    }
}

#[test]
fn beyond_loopback_it_takes_mutual_tls() {
    let fleet = equipped(Fleet::empty());
    let services = echo("echo", 1, "");
    fleet.write("plan.yaml", &format!("name: shop\nvars: {{version: 1}}\nservices:\n{services}"));
    let up = fleet.spawn(&["up", "plan.yaml"]);
    up.wait_for_log("shop is up");
    fleet.ok(&["tls", "init", "--tls-dir=ca"]);
    for holder in
        ["router --name=edge --san=127.0.0.1", "router --name=bare", "service --name=shop/app"]
    {
        let command = format!(
            "tls issue --tls-dir=ca --role={holder} --out={}",
            holder.split([' ', '=', '/']).nth(2).unwrap()
        );
        fleet.ok(&Vec::from_iter(command.split(' ')));
    }
    let port = usher_testkit::port();
    let run = |more: &str| {
        let usual =
            "router run xds --service=shop/echo,shop/none --port=grpc --bootstrap-file=xds.json";
        fleet.command(&Vec::from_iter(
            format!("{usual} --listen=0.0.0.0:{port} {more}").split_whitespace(),
        ))
    };
    for (flags, words) in [
        ("", "needs mutual TLS"),
        ("--tls-dir=bare", "lists no host"),
        ("--tls-dir=edge", "client_tls_dir"),
    ] {
        crate::harness::Output::of(&mut run(flags)).expect_code(2).expect_text(words);
    }
    let router = fleet.spawn_as("router", &mut run("--tls-dir=edge --client-tls-dir=shop"));
    router.wait_for_log("routing shop/echo");
    let second =
        crate::harness::Output::of(&mut run("--tls-dir=edge --client-tls-dir=shop --id=second"));
    second.expect_code(2).expect_text("the port is in use; stop what uses it");
    Caller::python(&fleet, "xds.json", &[("quick", ECHO)]).assert_no_loss(1);

    let address = SocketAddr::from(([127, 0, 0, 1], port));
    let (sender, listed) = watch::channel(None);
    let plain = scripted::follow(address, ("x".into(), "shop/echo".into()), Manner::Sound, sender);
    assert!(Runtime::new().unwrap().block_on(wait::within("it is refused", plain)).is_err());
    assert_eq!(*listed.borrow(), None);

    fleet.write("bare.json", &fleet.read("xds.json").replace("/shop/", "/bare/"));
    let mut command = fleet.program("python3");
    command.args(["client.py", &format!("quick={ECHO}")]).env("GRPC_XDS_BOOTSTRAP", "bare.json");
    let stranger = fleet.spawn_as("client with a router's certificate", &mut command);
    router.wait_for_log("router bare may not list endpoints");
    assert!(!stranger.stdout().contains("quick ok"));
    stranger.kill();

    let client = |name| {
        let mut command = fleet.program("python3");
        command.args(["client.py", &format!("quick={ECHO}")]).env("GRPC_XDS_BOOTSTRAP", "xds.json");
        fleet.spawn_as(name, &mut command)
    };
    let refused = "the certificate of service shop/app has been revoked";
    let connected = client("client that is connected");
    connected.wait_for_log("quick ok");
    fleet.ok(&["tls", "revoke", "--role=service", "--name=shop/app"]);
    router.wait_for_log(refused);
    connected.kill();

    // It remembers, with no leader to tell it.
    router.terminate();
    up.freeze();
    let router = fleet.spawn_as("router", &mut run("--tls-dir=edge --client-tls-dir=shop"));
    let revoked = client("client with a revoked certificate");
    router.wait_for_log(refused);
    assert!(!revoked.stdout().contains("quick ok"));
    up.thaw();
    fleet.ok(&["tls", "issue", "--tls-dir=ca", "--role=service", "--name=shop/app", "--out=shop"]);
    client("client with a new certificate").wait_for_log("quick ok");
}

#[test]
fn a_router_that_is_passed_over_leaves_the_record_for_all_its_services() {
    let services = echo("echo", 1, "") + &echo("other", 1, "");
    let (fleet, _) = installed(&services, "echo, other");
    let router = pids_of(&fleet, "mesh")[0];
    pids::signal(router, Signal::STOP);
    let without = format!("name: shop\nvars: {{version: 1}}\nservices:\n{services}");
    fleet.try_apply(&without, &["--force"]).expect_code(0);
    assert_eq!(on_record(&fleet), [""; 0]);
}

#[test]
fn a_change_of_port_loses_no_call_and_one_at_the_old_port_holds_its_drain() {
    let (fleet, _) = installed(&echo("echo", 1, "watch: 0s"), "echo");
    let change = |edits: &[(&str, &str)]| {
        let plan = fleet.read("plan.yaml");
        fleet.apply(&edits.iter().fold(plan, |plan, (old, new)| plan.replace(old, new)));
    };
    let python = Caller::python(&fleet, "xds.json", &[("quick", ECHO), ("stream", ECHO)]);
    // First the router is replaced before the service, and then after it.
    change(&[("PORT_GRPC", "PORT_RPC"), ("grpc", "rpc")]);
    change(&[
        ("${PORT_RPC}", "${PORT_ONE},${PORT_TWO}"),
        ("{rpc: auto}", "{one: auto, two: auto}"),
        ("port: rpc", "port: one, needs: [echo]"),
        // A signal that it ignores.
        ("{tcp: true}", "{tcp: true, port: 'two'}\n    stop: {signal: WINCH, grace: 100ms}"),
    ]);

    let script = "import grpc, queue
requests = queue.Queue()
requests.put(b'')
channel = grpc.insecure_channel('xds:///shop/echo')
for _ in channel.stream_stream('/Echo/Stream')(iter(requests.get, None), timeout=600):
    print('answered', flush=True)";
    let mut endless = fleet.program("python3");
    endless.args(["-c", script]).env("GRPC_XDS_BOOTSTRAP", "xds.json");
    fleet.spawn_as("endless call", &mut endless).wait_for_log("answered");
    change(&[("port: one", "port: two"), ("deadline: 50s", "deadline: 7s")]);
    python.assert_no_loss(3);
    python.process.kill();
    fleet.ok(&["restart", "shop/echo"]).expect_text("the end of its grace period, and was killed");
    assert_eq!(fleet.drain_outcomes("shop"), ["clean", "clean", "forced"]);
}
