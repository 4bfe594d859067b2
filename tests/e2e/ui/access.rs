//! Who gets what, without a browser.

use usher_testkit::wait;

use super::*;
use crate::harness::shop;
use crate::routing::installed;

#[test]
fn no_data_is_served_without_the_token_or_under_a_foreign_name() {
    let fleet = installed(&shop(1).replace("name: shop", "name: classified"));
    let (ui, other) = (Ui::start(&fleet, &[]), Ui::start(&fleet, &[]));
    assert!(ui.address.ip().is_loopback() && ui.token.len() == 32);
    for host in ["localhost:9", "127.0.0.1", "[::1]:80"] {
        let answer = ui.ask("GET", "/content/", host, &ui.token);
        assert!(answer.status == 200 && answer.body.contains("classified"), "{answer:?}");
    }
    for (method, path, host, token, status) in [
        ("GET", "/", "localhost", "", 200),
        ("GET", "/plans", "localhost", &*ui.token, 200),
        ("GET", "/content/", "localhost", "", 401),
        ("GET", "/content/", "localhost", &ui.token[1..], 401),
        ("GET", "/content/", "localhost", &other.token, 401),
        ("GET", "/content/", "example.test", &ui.token, 403),
        ("GET", "/content/", "localhost.example.test", &ui.token, 403),
        ("GET", "/", "", &ui.token, 403),
        ("POST", "/content/", "localhost", &ui.token, 405),
        ("GET", "/content/plans/a/b/c", "localhost", &ui.token, 404),
    ] {
        let answer = ui.ask(method, path, host, token);
        assert_eq!(answer.status, status, "{method} {path} at {host}");
        assert!(!answer.body.contains("classified") && !answer.body.contains(&ui.token));
        let policy = answer.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }
    assert!(ui.process.terminate().success());
}

#[test]
fn a_bad_address_or_link_is_refused_with_its_cause() {
    let fleet = Fleet::empty();
    fleet.run(&["ui", "--listen", "0.0.0.0:7490"]).expect_code(2).expect_text("ssh -L 7490:");
    fleet.run(&["ui", "--listen", "7490"]).expect_code(2).expect_text("such as 127.0.0.1:7490");
    fleet.run(&["ui", "shop"]).expect_code(2).expect_text("/plans/NAME");
    fleet.run(&["ui"]).expect_code(3).expect_text("--coordinator");
}

#[test]
fn long_lists_are_paged_and_searched_and_a_large_service_has_its_logs_read_one_by_one() {
    let fleet = installed("name: big\nservices: {idle: {run: [sleep, '600'], replicas: 55}}");
    let ui = Ui::start(&fleet, &[]);
    let rows = |page: &str| ui.content(page).matches("<tr data-key=\"big/idle/").count();
    let pages = [
        "",
        "/instances",
        "/instances?page=2",
        "/instances?page=3",
        "/instances?q=IDLE%2F55+ready",
    ];
    assert_eq!(pages.map(|page| rows(&format!("/plans/big{page}"))), [20, 50, 5, 0, 1]);
    assert!(ui.content("/plans/big").contains("All 55"));
    assert!(ui.content("/plans/big/logs/idle").contains("Choose one of its 55 instances"));
    assert!(ui.content("/plans/big/logs/idle/1").contains("id=\"log\""));
    for page in ["/plans/ghost", "/nodes/ghost", "/plans/ghost/runs/1"] {
        assert!(ui.content(page).contains("there is no"), "{page}");
    }

    fleet.ok(&["remove", "big"]);
    wait::matching("it is gone", || ui.content("/plans/big"), |it| it.contains("was removed"));
    assert!(ui.content("/plans/big/runs/2").contains("succeeded"));
}
