//! Clients that place orders through each node's HAProxy in turn, on connections that they keep.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use usher_testkit::Load;
use usher_testkit::http::{Connection, Response};

/// Each order costs a new PostgreSQL session, so this leaves some CPU to other tests.
const PAUSE: Duration = Duration::from_millis(50);

/// A client holds this for the whole of a request, so a change waits for those in flight.
#[derive(Default)]
struct Notice {
    /// The node that has been taken out of DNS, as it were.
    avoided: Option<usize>,
    /// Set while the database may be down: whether the application has said that it is.
    outage: Option<AtomicBool>,
}

impl Notice {
    /// HAProxy's own 503 is excused only after the application's, as its instances then turn unready.
    fn excuses(&self, answer: &Response) -> bool {
        let blames_it = answer.body.contains("The database is not available");
        let is_down = |said: &AtomicBool| said.fetch_or(blames_it, Relaxed) || blames_it;
        answer.status == 503 && self.outage.as_ref().is_some_and(is_down)
    }
}

pub struct Customers {
    load: Load,
    notice: Arc<RwLock<Notice>>,
    acknowledged: Arc<Mutex<BTreeSet<u64>>>,
}

impl Customers {
    pub fn start(fronts: [SocketAddr; 3]) -> Self {
        let notice = Arc::<RwLock<Notice>>::default();
        let acknowledged = Arc::<Mutex<BTreeSet<u64>>>::default();
        let load = Load::of(|| {
            let (notice, acknowledged) = (notice.clone(), acknowledged.clone());
            let (mut kept, mut turns) = ([None, None, None], (0..fronts.len()).cycle());
            move || {
                thread::sleep(PAUSE);
                let notice = notice.read().unwrap();
                notice.avoided.inspect(|node| kept[*node] = None);
                let node = turns.find(|node| Some(*node) != notice.avoided).unwrap();
                let answer = order(fronts[node], &mut kept[node]);
                let answer = answer.map_err(|error| format!("{}: {error}", fronts[node]))?;
                let id = serde_json::from_str::<Value>(&answer.body).unwrap_or_default();
                match id["id"].as_u64().filter(|_| answer.status == 200) {
                    Some(id) if acknowledged.lock().unwrap().insert(id) => Ok("taken".into()),
                    Some(id) => Err(format!("the number {id} was given out twice")),
                    None if notice.excuses(&answer) => Ok("the database is down".into()),
                    None => Err(format!("{}: {} {}", fronts[node], answer.status, answer.body)),
                }
            }
        });
        Self { load, notice, acknowledged }
    }

    /// Sends nothing to this node's HAProxy meanwhile.
    pub fn avoid(&self, node: usize, meanwhile: impl FnOnce()) {
        self.notice.write().unwrap().avoided = Some(node);
        meanwhile();
        self.notice.write().unwrap().avoided = None;
    }

    /// The database must be seen to be down meanwhile, which also shows that a failure is noticed.
    #[track_caller]
    pub fn excuse_the_database(&self, meanwhile: impl FnOnce()) {
        self.notice.write().unwrap().outage = Some(AtomicBool::new(false));
        meanwhile();
        let outage = self.notice.write().unwrap().outage.take();
        assert!(outage.unwrap().into_inner(), "no order was refused");
    }

    #[track_caller]
    pub fn wait_for_more(&self) {
        self.load.wait_for_more();
    }

    #[track_caller]
    pub fn assert_served(&self) {
        self.wait_for_more();
        self.load.report().assert_no_loss();
    }

    /// Returns the numbers of the orders that were acknowledged.
    #[track_caller]
    pub fn stop(self) -> BTreeSet<u64> {
        let report = self.load.stop();
        report.assert_no_loss();
        println!("{:?}", report.answers);
        self.acknowledged.lock().unwrap().clone()
    }
}

fn order(front: SocketAddr, kept: &mut Option<Connection>) -> io::Result<Response> {
    let mut connection = kept.take().map_or_else(|| Connection::open(front), Ok)?;
    let answer = connection.request("POST", "/orders", "teapot")?;
    *kept = (!answer.closes()).then_some(connection);
    Ok(answer)
}
