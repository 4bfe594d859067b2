//! The page in someone's hands: scrolling, selecting, the keyboard, the back button, a telephone.

use serde_json::json;
use usher_testkit::wait;

use super::*;
use crate::harness::shop;
use crate::routing::installed;

#[test]
fn updates_keep_the_scroll_and_the_selection_and_links_lead_back() {
    let fleet = installed(&shop(6));
    let ui = Ui::start(&fleet, &["http://127.0.0.1:1/plans/shop#token=another"]);
    let browser = ui.browse();
    let path = || browser.eval("location.pathname + location.search + location.hash");
    assert_eq!(path(), "/plans/shop");

    let row = "$('#instances [data-key=\"shop/web/6\"]')";
    browser.eval(&format!("(scrollTo(0, 300), getSelection().selectAllChildren({row}.querySelector('[data-key=Address]')))"));
    let held = || browser.eval("[getSelection().toString(), scrollY > 0]");
    let before = held();
    assert!(before[0].as_str().unwrap().contains("127.0.0.1:"), "{before}");
    fleet.ok(&["restart", "shop/web", "--instance=2"]);
    browser.wait_for("#latest", "Run 2 (restart of shop/web/2) succeeded");
    assert_eq!(held(), before);

    browser.eval(&format!("{row}.scrollIntoView({{block: 'center'}})"));
    let scroll = browser.eval("scrollY");
    browser.click("#instances [data-key='shop/web/6'] a[href='/nodes/a']");
    browser.wait_for("h1", "Node a");
    browser.post("/back", json!({}));
    browser.wait_for("h1", "shop");
    wait::equal("it is where it was", scroll, || browser.eval("scrollY"));

    browser.press("/");
    wait::equal("the search has the focus", "INPUT", || {
        browser.eval("document.activeElement.tagName")
    });
    browser.press("web/7");
    wait::equal("the link has the search", "/search?q=web%2F7", path);
    browser.wait_for("#instances .heading", "1 ready");
    browser.press(&[Browser::TAB, Browser::ENTER].concat());
    browser.wait_for("h1", "Instances");
    assert_eq!(path(), "/instances?q=web%2F7");

    let screen = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    browser.devtools("Emulation.setDeviceMetricsOverride", screen);
    for page in
        ["/", "/plans/shop", "/plans/shop/runs/2", "/plans/shop/logs/web", "/events", "/nodes/a"]
    {
        browser.open(&format!("http://{}{page}", ui.address));
        browser.wait_for("#leader", "The leader is");
        assert_eq!(
            browser.eval("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{page}"
        );
    }
    let background = |scheme| {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.devtools("Emulation.setEmulatedMedia", features);
        browser.eval("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("light"), background("dark"));

    browser.eval("localStorage.clear()");
    browser.wait_for("h1", "This page needs its token");
    assert_sound(&browser);
}

#[test]
fn a_log_is_followed_and_filtered_and_holds_still_while_it_is_read() {
    let fleet = Fleet::start();
    fleet.agent("a");
    fleet.write("said", "");
    let say = |lines: std::ops::Range<u32>| {
        use std::io::Write;
        let mut file = std::fs::File::options().append(true).open(fleet.path("said")).unwrap();
        lines.for_each(|line| writeln!(file, "line {line}.").unwrap());
    };
    fleet.apply("name: app\nservices: {talk: {run: [tail, -n, '+1', -f, said]}}");
    let ui = Ui::start(&fleet, &["/plans/app/logs/talk"]);
    let browser = ui.browse();
    say(0..400);
    browser.wait_for("#log li:last-child", "line 399.");
    assert_eq!(browser.eval("$('#log').scrollTop > 0"), true);

    browser.eval(
        "($('#log').scrollTop = 0, getSelection().selectAllChildren($('#log li').lastChild))",
    );
    say(400..1000);
    browser.wait_for("#held", "held back while you read");
    assert_eq!(
        browser.eval("[getSelection().toString(), $('#log').scrollTop]"),
        json!(["line 0.", 0])
    );
    browser.eval("(getSelection().empty(), $('#log').scrollTop = 1e9)");
    browser.wait_for("#log li:last-child", "line 999.");
    assert_eq!(browser.eval("$('#log').children.length"), 500);

    browser.press("/LINE 12");
    let count = || browser.eval("$('#log').children.length");
    wait::equal("lines 12 and 120 to 129 are shown", 11, count);
    say(1199..1201);
    browser.wait_for("#log li:last-child", "line 1200.");
    assert_eq!(count(), 12);
    assert_sound(&browser);
}
