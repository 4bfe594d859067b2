//! Follows the logs that open pages show, and keeps their last lines.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use usher_client::{Client, Link, Patience};
use usher_model::ids::StepId;
use usher_model::text::head;
use usher_model::time::WallTime;
use usher_proto::v1::stream_logs_response::Content;
use usher_proto::v1::{StreamLogsRequest, StreamLogsResponse};

use super::route::Whose;
use crate::output::words::wall;

pub const LINES_KEPT: usize = 500;
/// How far back in each instance's log a filter looks.
pub const LINES_SEARCHED: u32 = 10_000;
const LINE_BYTES: usize = 2048;
const MOST_FOLLOWED: usize = 32;
/// A log that no page has asked about for this long is no longer followed.
const UNWANTED: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub step: StepId,
    pub whose: Whose,
    pub filter: String,
}

/// The end of a log.
pub struct Tail {
    /// By their time, and then by their arrival.
    pub lines: BTreeMap<(Option<WallTime>, u64), StreamLogsResponse>,
    /// Why the leader gives none.
    pub refusal: Option<String>,
    arrivals: u64,
    /// When a page last asked. `None` once its place has been given to another.
    wanted: Option<Instant>,
}

type Followed = Arc<Mutex<Tail>>;

pub struct Logs {
    client: Client,
    followed: Mutex<HashMap<Subject, Followed>>,
}

impl Logs {
    pub fn new(client: Client) -> Self {
        Self { client, followed: Mutex::default() }
    }

    /// Begins to follow the log, if nobody does yet.
    pub fn read<T>(&self, subject: Subject, read: impl FnOnce(&Tail) -> T) -> T {
        let mut followed = lock(&self.followed);
        followed.retain(|_, tail| lock(tail).is_wanted());
        if followed.len() >= MOST_FOLLOWED && !followed.contains_key(&subject) {
            let stalest = followed.values().min_by_key(|tail| lock(tail).wanted);
            stalest.into_iter().for_each(|tail| lock(tail).wanted = None);
        }
        let tail = followed.entry(subject).or_insert_with_key(|subject| {
            let (lines, wanted) = (BTreeMap::new(), Some(Instant::now()));
            let tail = Arc::new(Mutex::new(Tail { lines, refusal: None, arrivals: 0, wanted }));
            tokio::spawn(follow(self.client.clone(), subject.clone(), tail.clone()));
            tail
        });
        let mut tail = lock(tail);
        tail.wanted = Some(Instant::now());
        read(&tail)
    }
}

impl Tail {
    fn is_wanted(&self) -> bool {
        self.wanted.is_some_and(|asked| asked.elapsed() < UNWANTED)
    }

    fn add(&mut self, mut line: StreamLogsResponse) {
        if let Some(Content::Line(text)) = &mut line.content {
            *text = console::strip_ansi_codes(text).into_owned();
            let cut = if text.len() > LINE_BYTES { " [cut]" } else { "" };
            *text = format!("{}{cut}", head(text.trim_end_matches('\r'), LINE_BYTES));
        }
        // What has no time, such as why a log cannot be read, goes where it arrived.
        let time = wall(line.time).or(self.lines.last_key_value().and_then(|((time, _), _)| *time));
        self.arrivals += 1;
        self.lines.insert((time, self.arrivals), StreamLogsResponse { exact: None, ..line });
        if self.lines.len() > LINES_KEPT {
            self.lines.pop_first();
        }
    }
}

async fn follow(client: Client, subject: Subject, tail: Followed) {
    let unwanted = async {
        while lock(&tail).is_wanted() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    let following = async {
        while let Err(error) = stream(&client, &subject, &tail).await {
            lock(&tail).refusal = Some(error.to_string());
            // Each denial costs the connection that all pages share.
            if matches!(error, usher_client::Error::Denied(_)) {
                return;
            }
            sleep(RETRY).await;
        }
    };
    tokio::select! {
        () = unwanted => {}
        () = following => {}
    }
}

async fn stream(
    client: &Client,
    subject: &Subject,
    tail: &Followed,
) -> Result<(), usher_client::Error> {
    let filter = subject.filter.to_lowercase();
    let request = &StreamLogsRequest {
        step: subject.step.to_string(),
        instance: match subject.whose {
            Whose::Instance(serial) => format!("{}/{serial}", subject.step),
            Whose::All | Whose::Run(_) => String::new(),
        },
        run: if let Whose::Run(run) = subject.whose { run } else { 0 },
        follow: !matches!(subject.whose, Whose::Run(_)),
        tail: Some(if filter.is_empty() { LINES_KEPT as u32 } else { LINES_SEARCHED }),
        ..StreamLogsRequest::default()
    };
    let open = |link: Link| async move { link.operator().stream_logs(request.clone()).await };
    let (link, mut lines) = client.redial(Patience::of(Duration::from_secs(1))).open(open).await?;
    {
        // The tail comes again, with whatever was written while there was no leader.
        let mut tail = lock(tail);
        (tail.lines, tail.refusal) = (BTreeMap::new(), None);
    }
    while let Some(line) = lines.message().await.map_err(|status| link.failed(status))? {
        let is_shown = match &line.content {
            Some(Content::Line(text)) => text.to_lowercase().contains(&filter),
            Some(Content::Error(_)) => true,
            None => false,
        };
        if is_shown {
            lock(tail).add(line);
        }
        // A busy log is always ready, and would keep this thread from the pages.
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
