//! Units' logs: where each restart begins, serving them to the leader, and deleting old ones. A
//! one-off command is served like a log, and so ends with its reader or the stream.

mod retention;
mod serve;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use usher_model::ids::UnitId;
use usher_model::time::WallTime;
use usher_node::Record;
use usher_process::logs::{self, Position};
use usher_proto::LOG_WINDOW;
use usher_proto::field::duration;
use usher_proto::v1::log_chunk::Content;
use usher_proto::v1::{LogControl, LogOpen, log_control};
use usher_telemetry::clock;

use self::retention::Live;
use self::serve::{Sink, Source};
use crate::driver::{Commands, Outbox};
use crate::folder::{Folder, create_private, write_private};

/// With their credit, they fill at most a quarter of the stream's queue.
const MOST_READS: usize = 256;
const RESTARTS: &str = "restarts.json";

/// Notes that what follows in the log in `dir` is from a new incarnation.
pub(crate) fn mark_restart(dir: &Path) -> io::Result<()> {
    let from = last_incarnation(dir).map(|(_, until)| until).unwrap_or_default();
    let span = serde_json::to_vec(&(from, logs::end(dir)))?;
    create_private(dir)?;
    write_private(&dir.join(RESTARTS))?.write_all(&span)
}

/// Where the incarnation before the present one begins and ends.
fn last_incarnation(dir: &Path) -> Option<(Position, Position)> {
    serde_json::from_slice(&std::fs::read(dir.join(RESTARTS)).ok()?).ok()
}

pub(crate) struct Logs {
    /// `None` for `usher exec`, which keeps none.
    folder: Option<Folder>,
    /// Only the loss of a unit is announced.
    units: watch::Sender<Live>,
    reads: BTreeMap<u64, (AbortHandle, Arc<Semaphore>)>,
    tasks: JoinSet<()>,
}

impl Logs {
    /// `records` are those of the journal.
    pub fn new(folder: Option<Folder>, records: &[Record]) -> Self {
        let (units, reads, tasks) = Default::default();
        let mut logs = Self { folder, units, reads, tasks };
        records.iter().for_each(|record| logs.track(record.unit(), record.has_ended()));
        if let Some(folder) = &logs.folder {
            logs.tasks.spawn(retention::keep_pruned(folder.all_logs(), logs.units.subscribe()));
        }
        logs
    }

    pub fn track(&mut self, unit: &UnitId, ended: bool) {
        self.units.send_if_modified(|units| {
            let token = units.entry(unit.clone()).or_default();
            if ended {
                token.cancel();
            }
            false
        });
    }

    pub fn forget(&mut self, unit: &UnitId) {
        self.units
            .send_if_modified(|units| units.remove(unit).map(|token| token.cancel()).is_some());
    }

    pub fn stream_ended(&mut self) {
        std::mem::take(&mut self.reads).into_values().for_each(|(task, _)| task.abort());
    }

    /// Without `commands` it runs none: this agent does not obey that leader.
    pub fn control(&mut self, control: LogControl, outbox: &Outbox, commands: Option<&Commands>) {
        self.reap();
        let LogControl { read, action } = control;
        match action {
            Some(log_control::Action::Open(open)) => {
                self.begin(read, self.source(&open), open.credit, outbox);
            }
            Some(log_control::Action::Run(open)) => {
                let launch = match commands.filter(|_| self.folder.is_some()) {
                    None => Err("its agent takes no commands from this coordinator".to_owned()),
                    Some(_) if self.reads.len() >= MOST_READS => {
                        Err("its agent is busy".to_owned())
                    }
                    Some(commands) => commands.one_off(open).map_err(|error| error.to_string()),
                };
                self.begin(
                    read,
                    launch.map(|(launch, files)| Source::Command(Box::new(launch), files)),
                    LOG_WINDOW,
                    outbox,
                );
            }
            Some(log_control::Action::Credit(more)) => {
                if let Some((_, credit)) = self.reads.get(&read) {
                    let room = (LOG_WINDOW as usize).saturating_sub(credit.available_permits());
                    credit.add_permits(room.min(more as usize));
                }
            }
            Some(log_control::Action::Cancel(_)) | None => {
                if let Some((task, _)) = self.reads.remove(&read) {
                    task.abort();
                }
            }
        }
    }

    fn begin(&mut self, read: u64, source: Result<Source, String>, credit: u32, outbox: &Outbox) {
        match source {
            Ok(source) => {
                let credit = Arc::new(Semaphore::new(credit.min(LOG_WINDOW) as usize));
                let sink = Sink { read, credit: credit.clone(), outbox: outbox.clone() };
                let task = self.tasks.spawn(source.serve(sink));
                if let Some((replaced, _)) = self.reads.insert(read, (task, credit)) {
                    replaced.abort();
                }
            }
            Err(why) => drop(outbox.try_send(serve::chunk(read, Content::Error(why), Vec::new()))),
        }
    }

    fn source(&self, open: &LogOpen) -> Result<Source, String> {
        let has_room = self.reads.len() < MOST_READS;
        if let (Some(folder), Ok(step), true) = (&self.folder, open.list.parse(), has_room) {
            return Ok(Source::List(folder.all_logs(), step));
        }
        let unit: UnitId = open.unit.parse().map_err(|error| format!("{error}"))?;
        let Some(folder) = &self.folder else {
            return Err(format!("{unit} runs under `usher exec`, which passes its output through"));
        };
        if !has_room {
            return Err(format!("its node is already serving {MOST_READS} logs; try again later"));
        }
        let (dir, ended) = (folder.logs(&unit), self.units.borrow().get(&unit).cloned());
        if ended.is_none() && !dir.exists() {
            return Err(format!("its node keeps no log of {unit}"));
        }
        let (from, until) = if open.previous {
            let span = last_incarnation(&dir).ok_or(format!("{unit} has not been restarted"))?;
            (span.0, Some(span.1))
        } else {
            // With no end, a reader might never catch up.
            (Position::default(), (!open.follow).then(|| logs::end(&dir)))
        };
        let reader = logs::Reader::open(&dir, from, until, open.tail.map(|lines| lines as usize));
        let age = duration("since", open.since).ok();
        let now = clock::now().wall.0;
        let since = age.map(|age| WallTime(now.saturating_sub(age.as_micros() as u64)));
        Ok(Source::Log {
            reader: reader.since(since),
            follow_until: ended.filter(|_| until.is_none()),
        })
    }

    fn reap(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        self.reads.retain(|_, (task, _)| !task.is_finished());
    }
}
