//! `StreamLogs`: which instances to read, and their chunks as lines.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::stream::{self, SelectAll, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use tonic::Status;
use usher_fleet::Rejection;
use usher_fleet::view::LogSource;
use usher_model::ids::{StepId, UnitId};
use usher_proto::LOG_CHUNK;
use usher_proto::field::{parse, parse_optional};
use usher_proto::v1::stream_logs_response::Content;
use usher_proto::v1::{LogOpen, StreamLogsRequest, StreamLogsResponse};

use super::Stream;
use super::watch::Watch;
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
    let StreamLogsRequest { follow, previous, tail, .. } = request;
    let how = LogOpen { follow, previous, tail, ..LogOpen::default() };

    let mut watch = Watch::begin(leader.clone(), Topic::Plan(step.plan.clone())).await?;
    let id = step.clone();
    let sources = watch.read(move |fleet| match fleet.log_sources(&id) {
        none if none.is_empty() => fleet.check_step(&id).map(|()| none),
        sources => Ok(sources),
    });
    let sources = sources.await?;
    let known = sources.iter().map(|source| source.unit.clone()).collect();
    let chosen = choose(sources, &step, instance.as_ref()).map_err(crate::service::refusal)?;
    let reads: Vec<_> =
        chosen.into_iter().map(|it| read(leader.clone(), it, how.clone())).collect();
    if !follow || instance.is_some() {
        return Ok(stream::iter(reads).flatten().boxed());
    }
    let following = Following { leader, watch, step, known, reads: stream::select_all(reads) };
    let lines = try_unfold(following, async |mut it| Ok(Some((it.next().await?, it))));
    Ok(lines.boxed())
}

fn choose(
    mut sources: Vec<LogSource>,
    step: &StepId,
    instance: Option<&UnitId>,
) -> Result<Vec<LogSource>, Rejection> {
    if let Some(instance) = instance {
        sources.retain(|source| source.unit == *instance);
        if sources.is_empty() {
            return Err(Rejection::NotFound(format!(
                "{step} has no instance {instance} on record; `usher describe {step}` lists them"
            )));
        }
    } else if sources.iter().all(|source| source.ended) {
        sources.drain(..sources.len().saturating_sub(1));
    } else {
        sources.retain(|source| !source.ended);
    }
    Ok(sources)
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
                self.reads.push(read(self.leader.clone(), source.clone(), how));
            }
            self.known = sources.into_iter().map(|source| source.unit).collect();
        }
    }
}

/// One instance's lines. Its agent is asked only once they are wanted.
fn read(leader: Leader, source: LogSource, how: LogOpen) -> Stream<StreamLogsResponse> {
    let (instance, node) = (source.unit.to_string(), source.node.to_string());
    let open = LogOpen { unit: instance.clone(), ..how };
    let reader = Reader { leader, source, open, lines: Lines::default(), state: State::Due };
    let batches = try_unfold(reader, async |mut reader| {
        Ok::<_, Status>(reader.next().await?.map(|batch| (stream::iter(batch).map(Ok), reader)))
    });
    let label = move |Piece { content, exact }| StreamLogsResponse {
        instance: instance.clone(),
        node: node.clone(),
        content: Some(content),
        exact,
    };
    batches.try_flatten().map_ok(label).boxed()
}

struct Reader {
    leader: Leader,
    source: LogSource,
    open: LogOpen,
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
                    Ok(Some(chunk)) => {
                        // A later read must not repeat this.
                        self.open.tail = Some(0);
                        return Ok(Some(self.lines.push(&chunk)));
                    }
                    end => break end.err(),
                },
            }
        };
        let away = self.open.follow && matches!(error, Some(LogError::Disconnected));
        self.state = if away { State::Away } else { State::Over };
        let error =
            error.map(|error| Piece { content: Content::Error(error.to_string()), exact: None });
        Ok(Some(std::mem::take(&mut self.lines).finish().into_iter().chain(error).collect()))
    }

    async fn begin(&self) -> Result<Result<LogRead, LogError>, Status> {
        let node = self.source.node.clone();
        let relay =
            self.leader.query(move |view| view.outlets.logs(view.fleet.agent_stream(&node)?));
        Ok(relay
            .await?
            .ok_or(LogError::Disconnected)
            .and_then(|relay| relay.read(self.open.clone())))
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
}

/// Holds the line that has not ended yet.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Lines {
    fn push(&mut self, chunk: &[u8]) -> Vec<Piece> {
        let mut lines = Vec::new();
        for &byte in chunk {
            // A long line is split before a character, which has at most four bytes.
            let boundary = byte & 0xc0 != 0x80 || self.0.len() >= LOG_CHUNK;
            if byte != b'\n' && boundary && self.0.len() > LOG_CHUNK - 4 {
                lines.push(self.take());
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
        Piece { content: Content::Line(line), exact: differs.then_some(bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(bytes: &[u8], chunk: usize) -> Vec<String> {
        let mut lines = Lines::default();
        let mut all: Vec<_> = bytes.chunks(chunk).flat_map(|chunk| lines.push(chunk)).collect();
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
