//! Headless Chromium, driven through ChromeDriver.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::http::Connection;
use crate::{Process, TempDir, address, pids, temp_dir, tool, tool_path, wait};

/// It looks up no name and asks nothing of its maker.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,800",
];

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
    home: TempDir,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub fn start() -> Self {
        let (address, home) = (address(), temp_dir());
        let mut command = tool("chromedriver");
        command.arg(format!("--port={}", address.port())).current_dir(home.path());
        let driver = Process::spawn(
            "chromedriver",
            command.env("HOME", home.path()).env("TMPDIR", home.path()),
        );
        driver.wait_until("it listens", || Connection::open(address).is_ok());
        let mut args = FLAGS.map(String::from).to_vec();
        args.push(format!("--user-data-dir={}", home.path().join("profile").display()));
        // Its sandbox refuses to start as root.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({"binary": tool_path("chromium"), "args": args});
        let wanted =
            json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { address, session: String::new(), _driver: driver, home };
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", made["sessionId"].as_str().expect("a session"));
        browser
    }

    /// One WebDriver command, by its path within the session.
    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let path = format!("/session{}{path}", self.session);
        let answer = Connection::open(self.address)
            .and_then(|mut it| it.request("POST", &path, &body.to_string()));
        let answer = answer.expect("an answer from chromedriver");
        assert_eq!(answer.status, 200, "{path} {body}: {}", answer.body);
        serde_json::from_str::<Value>(&answer.body).expect("JSON")["value"].take()
    }

    /// A command of the DevTools protocol.
    #[track_caller]
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// The value of an expression, in which `$` is `document.querySelector`. A promise is awaited.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script =
            format!("const $ = (it) => document.querySelector(it); return ({expression});");
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// What the first such element shows, with single spaces. Empty if there is none.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let text = self.eval(&format!(
            "(it => it?.innerText ?? it?.textContent ?? '')($({}))",
            json!(selector)
        ));
        Vec::from_iter(text.as_str().expect("text").split_whitespace()).join(" ")
    }

    /// Waits until the element shows `text`, and gives all that it shows.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, text: &str) -> String {
        wait::matching(
            &format!("{selector} shows {text:?}"),
            || self.text(selector),
            |it| it.contains(text),
        )
    }

    /// Waits for the element, and clicks on it with the pointer.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        let find =
            || self.eval(&format!("$({})", json!(selector))).as_object()?.values().next().cloned();
        let element = wait::some(&format!("there is a {selector}"), find);
        self.post(&format!("/element/{}/click", element.as_str().expect("an id")), json!({}));
    }

    /// Presses each key in turn, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.post("/actions", json!({"actions": [keyboard]}));
    }

    /// Exceptions, and whatever a content security policy has blocked, since the last call.
    #[track_caller]
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({"type": "browser"}));
        let entries = log.as_array().expect("a list").iter();
        entries.filter(|it| it["level"] == "SEVERE" && it["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        pids::kill_users_of(self.home.path());
    }
}
