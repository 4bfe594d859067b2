//! `usher ui`, in a real browser and on a real fleet.

mod access;
mod following;
mod handling;

use std::net::SocketAddr;
use std::sync::Arc;

use usher_testkit::http::{Connection, Response};
use usher_testkit::{Browser, Process};

use crate::harness::Fleet;

/// Runs if it is ever taken for markup.
const MARKUP: &str = "<img src=x onerror=alert(1)><b id=pwned>&amp;";

pub struct Ui {
    process: Arc<Process>,
    address: SocketAddr,
    link: String,
    token: String,
}

impl Ui {
    pub fn start(fleet: &Fleet, args: &[&str]) -> Self {
        let process = fleet.spawn(&[&["ui"], args].concat());
        process.wait_for_log("Open that link");
        let link = process.stdout().trim().to_owned();
        let address = link.split('/').nth(2).unwrap().parse().unwrap();
        let token = link.split_once("#token=").unwrap().1.to_owned();
        Self { process, address, link, token }
    }

    fn browse(&self) -> Browser {
        let browser = Browser::start();
        browser.open(&self.link);
        browser.wait_for("#leader", "The leader is");
        browser
    }

    fn ask(&self, method: &str, path: &str, host: &str, token: &str) -> Response {
        let mut connection = Connection::open(self.address).unwrap();
        let head =
            format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}");
        connection.write(&format!("{head}\r\n\r\n")).unwrap();
        connection.receive().unwrap()
    }

    /// What the script would get for this page.
    pub fn content(&self, page: &str) -> String {
        self.ask("GET", &format!("/content{page}"), "localhost", &self.token).body
    }
}

#[track_caller]
fn assert_sound(browser: &Browser) {
    assert_eq!(browser.eval("document.querySelectorAll('main img, #pwned').length"), 0);
    assert_eq!(browser.complaints(), [(); 0].map(|()| serde_json::Value::Null));
}
