//! Finding the logs that nodes keep of units which the leader no longer lists.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tonic::Status;
use usher_fleet::view::LogSource;
use usher_model::ids::{NodeName, StepId, UnitId};
use usher_model::text;
use usher_proto::v1::LogOpen;
use usher_proto::v1::log_chunk::Content;

use crate::leader::Leader;
use crate::service::refusal;
use crate::service::relay::LogError;

const NODES_AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
/// The most that is read of one node's answer.
const ANSWER_LIMIT: usize = 1 << 20;

pub(super) async fn of_instance(leader: &Leader, unit: UnitId) -> Result<LogSource, Status> {
    // An agent of any release ends this read at once, well if it has the log.
    let probe = LogOpen { unit: unit.to_string(), tail: Some(0), ..LogOpen::default() };
    let mut away = Vec::new();
    for (node, answer) in ask_all(leader, probe).await? {
        match answer {
            Ok(_) => return Ok(LogSource { unit, node, ended: true }),
            Err(LogError::Agent(_)) => {}
            Err(LogError::Busy | LogError::Disconnected) => away.push(node),
        }
    }
    let step = unit.step.clone();
    leader.read(move |fleet| fleet.check_step(&step)).await?.map_err(refusal)?;
    Err(Status::not_found(match away.is_empty() {
        true => format!("no node keeps a log of {unit}; `usher events` names past instances"),
        false => format!("no log of {unit} was found, but {} did not answer", text::list(&away)),
    }))
}

/// Oldest first.
pub(super) async fn of_run(
    leader: &Leader,
    step: StepId,
    number: u64,
) -> Result<Vec<LogSource>, Status> {
    let id = step.clone();
    let known = leader.read(move |fleet| fleet.logs_of_run(&id, number)).await?;
    let (mut sources, serials) = known.map_err(refusal)?;
    if let Some(serials) = serials {
        let list = LogOpen { list: step.to_string(), ..LogOpen::default() };
        for (node, answer) in ask_all(leader, list).await? {
            let answer = answer.unwrap_or_default();
            let units = answer.lines().filter_map(|line| line.parse::<UnitId>().ok());
            let units = units.filter(|unit| unit.step == step && serials.contains(&unit.serial));
            sources.extend(units.map(|unit| LogSource { unit, node: node.clone(), ended: true }));
        }
    }
    sources.sort_by_key(|source| source.unit.serial);
    sources.dedup_by_key(|source| source.unit.serial);
    if sources.is_empty() {
        return Err(Status::not_found(format!(
            "run {number} started no instance of {step}, or no node that answers keeps its log"
        )));
    }
    Ok(sources)
}

/// By the nodes' names.
async fn ask_all(
    leader: &Leader,
    open: LogOpen,
) -> Result<Vec<(NodeName, Result<String, LogError>)>, Status> {
    let nodes = leader.read(|fleet| fleet.log_keepers()).await?;
    let relays = leader.query(move |view| {
        let relays = nodes
            .into_iter()
            .map(|(node, stream)| (node, stream.and_then(|stream| view.outlets.logs(stream))));
        relays.collect::<Vec<_>>()
    });
    let mut asks = Vec::new();
    for (node, relay) in relays.await? {
        let open = open.clone();
        let ask = async move {
            let (mut read, mut all) =
                (relay.ok_or(LogError::Disconnected)?.read(open)?, Vec::new());
            while all.len() < ANSWER_LIMIT
                && let (Content::Data(data), _) = read.next().await?
            {
                all.extend(data);
            }
            Ok(String::from_utf8_lossy(&all).into_owned())
        };
        asks.push(async move {
            (node, tokio::time::timeout(PATIENCE, ask).await.unwrap_or(Err(LogError::Disconnected)))
        });
    }
    Ok(stream::iter(asks).buffered(NODES_AT_ONCE).collect().await)
}
