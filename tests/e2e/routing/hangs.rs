//! An instance that is frozen, and whose default probe still passes: the kernel accepts for it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use usher_testkit::{Load, Signal, pids};

use super::*;
use crate::client::{call, channel};

const HUNG: &str = "answers nothing while its peers do";

/// After this a client counts its request as lost, and goes on.
const PATIENCE: Duration = Duration::from_secs(2);

fn unprobed_shop() -> String {
    impatient_shop(3, "1s").replace("ready: {http: /healthz, timeout: 30s}", "stop: {grace: 1s}")
}

fn get(address: SocketAddr) -> Result<String, String> {
    let exchange = || {
        let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = exchange().map_err(|error| error.to_string())?;
    let body = answer.split_once("\r\n\r\n").filter(|_| answer.starts_with("HTTP/1.1 200"));
    body.map(|(_, body)| body.trim().to_owned()).ok_or_else(|| answer.clone())
}

/// Why the plan is degraded.
fn degraded(fleet: &Fleet) -> Option<String> {
    let status = fleet.json(&["status", "shop"]);
    let conditions = status["conditions"].as_array().unwrap();
    let degraded = conditions.iter().find(|it| it["type"] == "Degraded").unwrap();
    (degraded["status"] == true).then(|| degraded["message"].as_str().unwrap().to_owned())
}

/// Freezes it, and waits until the plan shows that it is withdrawn.
fn hang(fleet: &Fleet, instance: &Instance) {
    pids::freeze(instance.pid);
    let frozen = Instant::now();
    let why = wait::some("the plan is degraded", || degraded(fleet));
    println!("withdrawn after {:?}: {why}", frozen.elapsed());
    assert!(why.contains(HUNG) && why.contains(&instance.id), "{why}");
}

/// Checks that few requests are lost while it is frozen, and that it is back once it answers.
fn hang_and_thaw(fleet: &Fleet, load: &Load, instance: &Instance) {
    let answered = || {
        let answers = load.report().answers.into_iter();
        answers.filter(|(by, _)| Instance::parse(by) == *instance).map(|it| it.1).sum::<u64>()
    };
    hang(fleet, instance);
    let enough = load.report().sent + 600;
    let report = wait::matching("requests go on", || load.report(), |now| now.sent >= enough);
    println!("lost {} of {}", report.failed, report.sent);
    assert!((1..=15).contains(&report.failed), "{report:#?}");
    assert_eq!(fleet.endpoints("shop/web").len(), 3, "others may still reach it");

    let before = answered();
    pids::signal(instance.pid, Signal::CONT);
    wait::equal("the plan is whole", None::<String>, || degraded(fleet));
    wait::until("it gets its share", || answered() > before + 20);
}

#[test]
fn the_proxy_withdraws_a_frozen_instance_until_it_answers_and_a_run_replaces_one() {
    let listen = usher_testkit::address();
    let plan = unprobed_shop() + &front(listen);
    let fleet = installed(&plan);
    let (all, addresses) = (instances(&fleet), fleet.endpoints("shop/web"));
    let load = Load::of(|| move || get(listen));
    hang_and_thaw(&fleet, &load, &all[0]);

    hang(&fleet, &all[1]);
    // The control: clients that take the instances in turn lose every third request.
    let turn = AtomicUsize::new(0);
    let lost = std::thread::scope(|scope| {
        let send = || get(addresses[turn.fetch_add(1, Ordering::Relaxed) % 3]).is_err();
        let clients = [(); 30].map(|()| scope.spawn(send));
        clients.map(|client| client.join().unwrap()).into_iter().filter(|lost| *lost).count()
    });
    assert!(lost >= 10, "{lost}");

    fleet.ok(&["restart", "shop/web"]);
    assert!(!all[1].is_running());
    assert_eq!(degraded(&fleet), None);

    hang(&fleet, &instances(&fleet)[0]);
    fleet.try_apply(&plan, &["--var", "version=2"]).expect_code(0);
    assert_eq!(degraded(&fleet), None);
}

#[test]
fn the_node_of_a_withdrawn_instance_can_be_drained() {
    let (fleet, listen) = (installed(&unprobed_shop()), usher_testkit::address());
    start_router(&fleet, "front", listen);
    fleet.agent("b");
    let (frozen, _load) = (instances(&fleet).remove(0), Load::of(|| move || get(listen)));
    hang(&fleet, &frozen);
    fleet.ok(&["node", "drain", "a"]);
    assert!(!frozen.is_running());
    wait::equal("the plan is whole", None::<String>, || degraded(&fleet));
}

#[test]
fn the_channel_withdraws_a_frozen_instance_for_itself_until_it_answers() {
    let fleet = installed(&unprobed_shop());
    let (runtime, channel) = channel(&fleet);
    let load = Load::of(|| {
        let (runtime, channel) = (runtime.handle().clone(), channel.clone());
        move || {
            let answer = async { tokio::time::timeout(PATIENCE, call(channel.clone(), "")).await };
            let answer = runtime.block_on(answer).map_err(|why| why.to_string())?;
            answer.map_err(|why| why.to_string())
        }
    });
    hang_and_thaw(&fleet, &load, &instances(&fleet)[0]);
}
