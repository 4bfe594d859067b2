//! `RunCommand`.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use futures_util::stream::{self, try_unfold};
use tonic::Status;
use usher_fleet::Request;
use usher_fleet::view::OneOff;
use usher_model::ids::{NodeName, StepId};
use usher_model::text;
use usher_proto::field::{parse, parse_optional};
use usher_proto::v1::log_chunk::Content as Chunk;
use usher_proto::v1::run_command_response::Content;
use usher_proto::v1::{CommandOpen, RunCommandRequest, RunCommandResponse};
use usher_proto::wire_files;

use super::Stream;
use crate::access::Caller;
use crate::leader::Leader;
use crate::limits;
use crate::service::refusal;
use crate::service::relay::LogError;

pub(super) async fn run(
    leader: Leader,
    caller: Caller,
    request: RunCommandRequest,
) -> Result<Stream<RunCommandResponse>, Status> {
    let step: StepId = parse("step", &request.step)?;
    let node: Option<NodeName> = parse_optional("node", &request.node)?;
    let words = request.command;
    let first = words.first().filter(|word| !word.is_empty());
    let program = program(first.ok_or_else(|| Status::invalid_argument("command: it is empty"))?);
    if words.iter().map(|word| word.len() + 1).sum::<usize>() > limits::COMMAND_LINE {
        let most = limits::COMMAND_LINE >> 10;
        return Err(Status::invalid_argument(format!("command: it is longer than {most} KiB")));
    }

    let id = step.clone();
    let found = leader.read(move |fleet| fleet.one_off(&id, node.as_ref())).await?;
    let OneOff { node, stream, context, variables, ordinal, files, stand_ins } =
        found.map_err(refusal)?;
    let relay = leader.query(move |view| view.outlets.logs(stream)).await?;
    let relay = relay.ok_or_else(|| not_run(&node, LogError::Disconnected))?;
    let turn = relay.command_turn().ok_or_else(|| {
        let most = limits::COMMANDS;
        Status::resource_exhausted(format!("{most} commands are running on {node} already"))
    })?;

    let mut contents = Vec::new();
    for digest in BTreeSet::from_iter(files.values().filter_map(|file| file.content)) {
        contents.push(leader.shelf().get(&digest).await?);
    }
    let open = CommandOpen {
        files: wire_files(files),
        contents,
        stand_ins,
        step: step.to_string(),
        words,
        context: Some(context.into()),
        variables,
        ordinal,
    };
    // Stored first, so that nothing runs off the record, or for a leader that has been deposed.
    let note = Request::NoteCommand { step, node: node.clone(), program };
    leader.request(caller.on_record(), note).await?;
    let read = relay.run(open).map_err(|error| not_run(&node, error))?;

    let name = node.to_string();
    let rest = try_unfold(Some((read, turn, node)), async |running| {
        let Some((mut read, turn, node)) = running else { return Ok(None) };
        let content = match read.next().await.map(|(chunk, _)| chunk) {
            Ok(Chunk::Data(bytes)) => Content::Stdout(bytes),
            Ok(Chunk::Stderr(bytes)) => Content::Stderr(bytes),
            Ok(Chunk::Ended(ending)) => return Ok(Some((Some(Content::Ended(ending)), None))),
            Err(error @ LogError::Agent(_)) => return Err(not_run(&node, error)),
            Ok(Chunk::End(_) | Chunk::Error(_)) | Err(LogError::Disconnected | LogError::Busy) => {
                return Err(Status::unavailable(format!("the leader lost the agent of {node}")));
            }
        };
        Ok(Some((Some(content), Some((read, turn, node)))))
    });
    let label = move |content: Result<Option<Content>, Status>| {
        content.map(|content| RunCommandResponse { node: name.clone(), content })
    };
    Ok(stream::iter([Ok(None)]).chain(rest).map(label).boxed())
}

fn not_run(node: &NodeName, why: LogError) -> Status {
    Status::failed_precondition(format!("nothing was run on {node}: {why}"))
}

/// All that viewers may know of a command. Its first word may be a whole script, or set a variable.
fn program(word: &str) -> String {
    let ends_name = |c: char| !c.is_alphanumeric() && !"/._-+".contains(c);
    let name = word.split(ends_name).next().unwrap_or_default();
    text::head(name.rsplit('/').next().unwrap_or_default(), limits::LABEL).to_owned()
}
