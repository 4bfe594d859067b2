//! `usher ui` on a large fleet: how soon a page is up to date, and what open pages cost a drain.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use usher_testkit::Process;
use usher_testkit::http::Connection;
use usher_tls::Role;

use crate::crowd::Crowd;
use crate::drain::Drains;
use crate::figures::{Bound, Samples, Targets};
use crate::site::Site;

const AGENTS: usize = 5000;
const OPEN: usize = 20;
/// As in the page's script.
const PAUSE: Duration = Duration::from_millis(250);
const USUAL: [&str; 4] = ["/", "/plans/fleet", "/plans/fleet/runs/latest", "/nodes"];

pub fn run(targets: &mut Targets) {
    let site = Site::start(1);
    let crowd = Crowd::join(&site, AGENTS);
    crowd.start(&site, &[[AGENTS].as_slice(), &[100; 50]].concat());
    crowd.set_ready(true);
    site.ok(&["wait", "fleet"]);
    let ui = Ui::start(&site);
    for page in USUAL.into_iter().chain(["/search?q=node-4321"]) {
        let mut connection = Connection::open(ui.address).unwrap();
        let times = (0..20).map(|_| (thread::sleep(PAUSE), ui.ask(&mut connection, page)).1);
        Samples::millis(times).show(&format!("the content of {page}"));
    }

    let mut drains = Drains::new(&site, "fleet/s0");
    drains.route_by(1);
    let mut measure = || Vec::from_iter((0..40).map(|_| drains.one()));
    let usual = Vec::from_iter(USUAL.into_iter().cycle().take(OPEN).map(String::from));
    let searches = Vec::from_iter((0..OPEN).map(|number| format!("/search?q=node-{number}")));
    let (mut alone, mut beside) = (measure(), Vec::new());
    for (pages, what) in [(usual, "20 pages at 4 addresses"), (searches, "20 different searches")] {
        let (times, gaps) = ui.while_open(&pages, &mut measure);
        let gaps = Samples::millis(gaps).show(&format!("from one update to the next, {what}"));
        targets.judge(&format!("updates, {what}"), gaps.median(), "ms", Bound::Under(1000.0));
        beside.push((what, Samples::millis(times).show(&format!("drain, {what}"))));
        alone.extend(measure());
    }
    let alone = Samples::millis(alone).show("drain, no page");
    for (what, times) in beside {
        targets.compare(
            &format!("drain with {what}, against none"),
            &times,
            &alone,
            Bound::AtMost(1.2),
        );
    }
    drains.assert_all_clean();
}

struct Ui {
    address: SocketAddr,
    token: String,
    _process: Process,
}

impl Ui {
    fn start(site: &Site) -> Self {
        let process = Process::spawn("usher ui", &mut site.command(Role::Viewer, "bench", &["ui"]));
        process.wait_for_log("Open that link");
        let link = process.stdout();
        let (address, token) =
            link.trim().trim_start_matches("http://").split_once("/#token=").unwrap();
        Self { address: address.parse().unwrap(), token: token.into(), _process: process }
    }

    fn ask(&self, connection: &mut Connection, page: &str) -> Duration {
        let (began, head) =
            (Instant::now(), format!("Host: localhost\r\nAuthorization: Bearer {}", self.token));
        connection.write(&format!("GET /content{page} HTTP/1.1\r\n{head}\r\n\r\n")).unwrap();
        let answer = connection.receive().unwrap();
        if answer.status == 503 {
            return began.elapsed() + self.ask(connection, page);
        }
        assert!(answer.body.contains("The leader is"), "{answer:?}");
        began.elapsed()
    }

    /// Also gives the times between the updates of each page.
    fn while_open<T>(&self, pages: &[String], work: impl FnOnce() -> T) -> (T, Vec<Duration>) {
        const LONGEST: usize = 400;
        let open = AtomicBool::new(true);
        let watch = |page: &String| {
            let mut connection = Connection::open(self.address).unwrap();
            let turns = (0..LONGEST).take_while(|_| open.load(Ordering::Relaxed));
            Vec::from_iter(
                turns.map(|_| (thread::sleep(PAUSE), PAUSE + self.ask(&mut connection, page)).1),
            )
        };
        thread::scope(|scope| {
            let watchers = Vec::from_iter(pages.iter().map(|page| scope.spawn(|| watch(page))));
            let result = work();
            open.store(false, Ordering::Relaxed);
            (result, watchers.into_iter().flat_map(|it| it.join().unwrap()).collect())
        })
    }
}
