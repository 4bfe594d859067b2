//! The rolling restart of `rollout`, by Nomad with a range of `shutdown_delay`, and by usher.

use std::thread;

use usher_testkit::{http, tool_path, wait};

use super::cluster::Nomad;
use crate::harness::{Fleet, Store};
use crate::rollout::{Lane, REPLICAS, SERVER, by_usher, show, under_load};

/// The first is Nomad's default.
const DELAYS: [&str; 5] = ["0s", "4s", "8s", "12s", "16s"];
/// For jobs that turn off the other waits: `min_healthy_time`, and the template's `wait` and `splay`.
const TUNED_DELAYS: [&str; 4] = ["500ms", "1s", "1500ms", "2s"];

pub fn run() {
    let (nomad, fleet) = (&Nomad::start(), &Fleet::on(Store::Embedded));
    let lanes = DELAYS.map(|it| (it, false)).into_iter().chain(TUNED_DELAYS.map(|it| (it, true)));
    thread::scope(|scope| {
        let start = |(seed, (delay, tuned))| {
            let name = format!("Nomad{}, {delay}", if tuned { ", tuned" } else { "" });
            (name, scope.spawn(move || by_nomad(nomad, seed, delay, tuned)))
        };
        let mut running: Vec<_> = (0..).zip(lanes).map(start).collect();
        running.push(("usher restart".to_owned(), scope.spawn(|| by_usher(fleet, 0))));
        for (name, lane) in running {
            show(&name, &[lane.join().unwrap()]);
        }
    });
}

fn by_nomad(nomad: &Nomad, seed: u64, delay: &str, tuned: bool) -> Lane {
    let run = |job: &str, text: &str, mut variables: Vec<String>| {
        variables.push(format!("tuned={tuned}"));
        let text = text.replace("LANE", &seed.to_string());
        nomad.run_job(&format!("{job}-{seed}"), &text, false, &variables);
    };
    let mut version = 0;
    let mut deploy = || {
        version += 1;
        let variables = vec![
            format!("run={SERVER}"),
            format!("replicas={REPLICAS}"),
            format!("version={version}"),
            format!("shutdown_delay={delay}"),
        ];
        run("web", include_str!("web.hcl"), variables);
    };
    deploy();
    let (listen, haproxy) = (usher_testkit::address(), tool_path("haproxy"));
    let variables = vec![format!("listen={listen}"), format!("haproxy={}", haproxy.display())];
    run("haproxy", include_str!("haproxy.hcl"), variables);
    wait::until("it answers", || http::get(listen, "/healthz").is_ok_and(|it| it.status == 200));
    under_load(listen, seed, deploy)
}
