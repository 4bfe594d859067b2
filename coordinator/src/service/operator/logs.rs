//! `StreamLogs`: which instances to read, and their chunks as lines.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::stream::{self, SelectAll, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tonic::Status;
use usher_fleet::view::LogSource;
use usher_model::ids::{StepId, UnitId};
use usher_proto::LOG_CHUNK;
use usher_proto::field::{Timestamp, duration, parse, parse_optional, wire_duration};
use usher_proto::v1::stream_logs_response::Content;
use usher_proto::v1::{LogOpen, LogStamp, StreamLogsRequest, StreamLogsResponse, log_chunk};

use super::watch::Watch;
use super::{Stream, kept};
use crate::leader::{Leader, Topic};
use crate::service::relay::{LogError, LogRead};

/// How often a follower looks for an agent that has gone.
const RETURN_CHECK: Duration = Duration::from_millis(500);

pub(super) async fn stream(
    leader: Leader,
    request: StreamLogsRequest,
) -> Result<Stream<StreamLogsResponse>, Status> {
    let step: StepId = parse("step", &request.step)?;
    let instance: Option<UnitId> = parse_optional("instance", &request.instance)?;
    let StreamLogsRequest { follow, previous, tail, since, run, .. } = request;
    let since = since.map(|given| duration("since", Some(given))).transpose()?;
    let since = since.map(|age| (age, Instant::now()));
    let how = LogOpen { follow, previous, tail, ..LogOpen::default() };
    let reader = leader.clone();
    let open = move |source| read(reader.clone(), source, how.clone(), since);
    if run != 0 {
        if follow || instance.is_some() {
            return Err(Status::invalid_argument("run: not with `instance` or `follow`"));
        }
        let sources = kept::of_run(&leader, step, run).await?;
        return Ok(stream::iter(sources).flat_map(open).boxed());
    }

    let mut watch = Watch::begin(leader.clone(), Topic::Plan(step.plan.clone())).await?;
    let (id, named) = (step.clone(), instance.is_some());
    let sources = watch.read(move |fleet| match fleet.log_sources(&id) {
        none if none.is_empty() && !named => fleet.check_step(&id).map(|()| none),
        sources => Ok(sources),
    });
    let sources = sources.await?;
    if let Some(unit) = instance {
        if unit.step != step {
            return Err(Status::not_found(format!("{unit} is not an instance of {step}")));
        }
        return Ok(open(match sources.into_iter().find(|source| source.unit == unit) {
            Some(source) => source,
            None => kept::of_instance(&leader, unit).await?,
        }));
    }
    let known = sources.iter().map(|source| source.unit.clone()).collect();
    let reads: Vec<_> = present(sources).into_iter().map(open).collect();
    if !follow {
        return Ok(stream::iter(reads).flatten().boxed());
    }
    let following = Following { leader, watch, step, known, reads: stream::select_all(reads) };
    let lines = try_unfold(following, async |mut it| Ok(Some((it.next().await?, it))));
    Ok(lines.boxed())
}

/// Those that have not ended, or else the last that has.
fn present(mut sources: Vec<LogSource>) -> Vec<LogSource> {
    if sources.iter().all(|source| source.ended) {
        sources.drain(..sources.len().saturating_sub(1));
    } else {
        sources.retain(|source| !source.ended);
    }
    sources
}

/// All instances of a step, those yet to come included.
struct Following {
    leader: Leader,
    watch: Watch,
    step: StepId,
    known: HashSet<UnitId>,
    reads: SelectAll<Stream<StreamLogsResponse>>,
}

impl Following {
    async fn next(&mut self) -> Result<StreamLogsResponse, Status> {
        loop {
            tokio::select! {
                Some(line) = self.reads.next() => return line,
                changed = self.watch.changed() => changed?,
            }
            let step = self.step.clone();
            let sources = self.watch.read(move |fleet| Ok(fleet.log_sources(&step))).await?;
            for source in sources.iter().filter(|source| !self.known.contains(&source.unit)) {
                let how = LogOpen { follow: true, ..LogOpen::default() };
                self.reads.push(read(self.leader.clone(), source.clone(), how, None));
            }
            self.known = sources.into_iter().map(|source| source.unit).collect();
        }
    }
}

/// How old the oldest line was to be, and when that was asked.
type Age = (Duration, Instant);

/// One instance's lines. Its agent is asked only once they are wanted.
fn read(
    leader: Leader,
    source: LogSource,
    how: LogOpen,
    since: Option<Age>,
) -> Stream<StreamLogsResponse> {
    let (instance, node) = (source.unit.to_string(), source.node.to_string());
    let open = LogOpen { unit: instance.clone(), ..how };
    let reader = Reader { leader, source, open, since, lines: Lines::default(), state: State::Due };
    let batches = try_unfold(reader, async |mut reader| {
        Ok::<_, Status>(reader.next().await?.map(|batch| (stream::iter(batch).map(Ok), reader)))
    });
    let label = move |Piece { content, exact, time }| StreamLogsResponse {
        instance: instance.clone(),
        node: node.clone(),
        content: Some(content),
        exact,
        time,
    };
    batches.try_flatten().map_ok(label).boxed()
}

struct Reader {
    leader: Leader,
    source: LogSource,
    open: LogOpen,
    since: Option<Age>,
    lines: Lines,
    state: State,
}

enum State {
    Due,
    Open(LogRead),
    /// A follower has been told that the agent is not connected, and waits for it to return.
    Away,
    Over,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<Piece>>, Status> {
        let error = loop {
            match &mut self.state {
                State::Over => return Ok(None),
                State::Due => match self.begin().await? {
                    Ok(read) => self.state = State::Open(read),
                    Err(error) => break Some(error),
                },
                State::Away => {
                    tokio::time::sleep(RETURN_CHECK).await;
                    match self.begin().await? {
                        Ok(read) => self.state = State::Open(read),
                        Err(LogError::Disconnected) if self.may_run().await? => {}
                        Err(LogError::Disconnected) => return Ok(None),
                        Err(error) => break Some(error),
                    }
                }
                State::Open(read) => match read.next().await {
                    Ok((log_chunk::Content::Data(chunk), stamps)) => {
                        // A later read must not repeat this.
                        self.open.tail = Some(0);
                        return Ok(Some(self.lines.push(&chunk, &stamps)));
                    }
                    end => break end.err(),
                },
            }
        };
        let away = self.open.follow && matches!(error, Some(LogError::Disconnected));
        self.state = if away { State::Away } else { State::Over };
        let error = error.map(|error| Piece {
            content: Content::Error(error.to_string()),
            exact: None,
            time: None,
        });
        Ok(Some(std::mem::take(&mut self.lines).finish().into_iter().chain(error).collect()))
    }

    async fn begin(&self) -> Result<Result<LogRead, LogError>, Status> {
        let node = self.source.node.clone();
        let relay =
            self.leader.query(move |view| view.outlets.logs(view.fleet.agent_stream(&node)?));
        let relay = relay.await?.ok_or(LogError::Disconnected);
        let since = self.since.and_then(|(age, asked)| wire_duration(age + asked.elapsed()));
        Ok(relay.and_then(|relay| relay.read(LogOpen { since, ..self.open.clone() })))
    }

    async fn may_run(&self) -> Result<bool, Status> {
        let unit = self.source.unit.clone();
        let may_run = self.leader.query(move |view| {
            view.fleet.log_sources(&unit.step).iter().any(|it| it.unit == unit && !it.ended)
        });
        may_run.await
    }
}

/// What a response holds besides its instance.
struct Piece {
    content: Content,
    exact: Option<Vec<u8>>,
    time: Option<Timestamp>,
}

/// Holds the line that has not ended yet, and the time of its first byte.
#[derive(Default)]
struct Lines(Vec<u8>, Option<Timestamp>);

impl Lines {
    fn push(&mut self, chunk: &[u8], stamps: &[LogStamp]) -> Vec<Piece> {
        let mut lines = Vec::new();
        for (index, &byte) in chunk.iter().enumerate() {
            // A long line is split before a character, which has at most four bytes.
            let boundary = byte & 0xc0 != 0x80 || self.0.len() >= LOG_CHUNK;
            if byte != b'\n' && boundary && self.0.len() > LOG_CHUNK - 4 {
                lines.push(self.take());
            }
            if self.0.is_empty() {
                let begun = stamps.partition_point(|stamp| stamp.offset as usize <= index);
                self.1 = stamps[..begun].last().and_then(|stamp| stamp.time);
            }
            self.0.push(byte);
            if byte == b'\n' {
                lines.push(self.take());
            }
        }
        lines
    }

    fn finish(mut self) -> Option<Piece> {
        (!self.0.is_empty()).then(|| self.take())
    }

    fn take(&mut self) -> Piece {
        let bytes = std::mem::take(&mut self.0);
        let whole = bytes.strip_suffix(b"\n");
        let line = String::from_utf8_lossy(whole.unwrap_or(&bytes)).into_owned();
        let differs = whole != Some(line.as_bytes());
        Piece { content: Content::Line(line), exact: differs.then_some(bytes), time: self.1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(bytes: &[u8], chunk: usize) -> Vec<String> {
        let mut lines = Lines::default();
        let mut all: Vec<_> =
            bytes.chunks(chunk).flat_map(|chunk| lines.push(chunk, &[])).collect();
        all.extend(lines.finish());
        let contents = all.into_iter().map(|piece| piece.content);
        contents.map(|(Content::Line(text) | Content::Error(text))| text).collect()
    }

    #[test]
    fn lines_do_not_depend_on_where_chunks_are_cut() {
        for chunk in 1..9 {
            assert_eq!(split(b"a\xc3\xa9\n\n\xff\nend", chunk), ["aé", "", "\u{fffd}", "end"]);
        }
    }

    #[test]
    fn a_long_line_is_split_between_characters() {
        let long = "€".repeat(LOG_CHUNK);
        let lines = split(long.as_bytes(), 1000);
        assert!(lines.iter().all(|line| line.len() <= LOG_CHUNK));
        assert_eq!(lines.concat(), long);
    }
}
