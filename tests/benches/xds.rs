//! What 2,000 clients cost the `xds` router.

#[path = "../e2e/xds/scripted.rs"]
mod scripted;

use std::thread::sleep;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::sync::watch;
use usher_testkit::wait;

use self::scripted::Manner;
use crate::figures::{Bound, Samples, Targets};
use crate::harness::{Fleet, shop};
use crate::usage;

const CLIENTS: usize = 2000;
const INSTANCES: usize = 20;

/// Longer than the router watches its clients after a change.
const SETTLE: Duration = Duration::from_secs(15);
const IDLE: Duration = Duration::from_secs(10);

pub fn run(targets: &mut Targets) {
    let (fleet, listen) = (Fleet::start(), usher_testkit::address());
    fleet.agent("a");
    fleet.apply(&format!("{}    rollout: {{surge: 100%}}\n", shop(INSTANCES)));
    let router =
        fleet.spawn(&["router", "run", "xds", "--service=shop/web", &format!("--listen={listen}")]);
    router.wait_for_log("routing shop/web");
    let idle_share = || {
        sleep(SETTLE);
        let before = usage::cpu(router.pid());
        sleep(IDLE);
        100.0 * (usage::cpu(router.pid()) - before).as_secs_f64() / IDLE.as_secs_f64()
    };
    Samples::new("%", [idle_share()]).show("with no client, share of a core");
    Samples::new("MiB", [usage::resident(router.pid())]).show("with no client, resident");

    let runtime = Runtime::new().unwrap();
    let start = |index| {
        let (sender, listed) = watch::channel(None);
        let names = (format!("client-{index}"), "shop/web".into());
        runtime.spawn(scripted::follow(listen, names, Manner::Sound, sender));
        listed
    };
    let clients: Vec<_> = (0..CLIENTS).map(start).collect();
    wait::until("all have the endpoints", || {
        clients.iter().all(|it| *it.borrow() == Some(INSTANCES))
    });

    let began = Instant::now();
    fleet.ok(&["restart", "shop/web"]);
    Samples::new("s", [began.elapsed().as_secs_f64()]).show("replacing all 20 instances");
    let clean = fleet.drain_outcomes("shop").iter().filter(|it| *it == "clean").count();
    Samples::new("", [clean as f64]).show("their drains that were clean");
    Samples::new("%", [idle_share()]).show("with 2,000 idle clients, share of a core");
    assert!(clients.iter().all(|it| it.has_changed().is_ok()), "a client has been dropped");
    targets.judge(
        "2,000 clients, peak memory",
        usage::peak(router.pid()),
        "MiB",
        Bound::Under(200.0),
    );
}
