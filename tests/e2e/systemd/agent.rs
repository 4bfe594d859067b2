//! `usher-agent.service`.

use super::host::Host;
use crate::harness::Output;

#[test]
fn steps_get_home_and_user_although_the_unit_has_neither() {
    let host = Host::boot();
    host.systemd.ctl(&["start", "usher-agent"]);
    host.fleet.apply("name: shop\njobs:\n  who: {run: [printenv, USER, HOME]}");
    let entry = Output::of(host.systemd.command("getent").args(["passwd", "0"])).stdout;
    let fields: Vec<_> = entry.split(':').collect();
    let expected = format!("{}\n{}\n", fields[0], fields[5]);
    assert_eq!(host.fleet.ok(&["logs", "shop/who"]).stdout, expected);
}
