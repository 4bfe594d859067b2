//! `usher run`.

use std::io::{self, IsTerminal, Write};

use usher_model::agent::{Ending, Exit};
use usher_model::ids::{NodeName, StepId};
use usher_model::text::printable;
use usher_proto::field::or_empty;
use usher_proto::v1::RunCommandRequest;
use usher_proto::v1::run_command_response::Content;

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::once;
use crate::output;
use crate::output::words::safe;

/// What a shell reports for a program that SIGPIPE ended.
const READER_GONE: u8 = 141;

/// Run one command on a node, with a step's environment, folder and user
///
/// It prints the command's output and exits with its status. The command has no input and no terminal,
/// and is killed if this one ends first.
#[derive(clap::Args)]
pub struct Args {
    /// A service or a job
    #[arg(value_name = "NAME/STEP")]
    step: StepId,

    /// Where to run it [default: a node that the step runs on]
    #[arg(long)]
    node: Option<NodeName>,

    /// The program and its arguments, taken as they are. To use the step's variables, give `sh -c '…'`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let client = globals.client()?;
    let request = RunCommandRequest {
        step: args.step.into(),
        node: or_empty(args.node),
        command: args.command,
    };
    let mut stream = once(&client, async |link| link.operator().run_command(request).await).await?;
    let mut stdout = Shown::new(io::stdout().is_terminal());
    let mut stderr = Shown::new(io::stderr().is_terminal());
    loop {
        let response = match stream.message().await {
            Ok(Some(response)) => response,
            Ok(None) => return Err(broken("the leader ended the stream")),
            Err(status) if status.code() == tonic::Code::FailedPrecondition => {
                return Err(Error::input(status.message()));
            }
            Err(status) => return Err(broken(status.message())),
        };
        if globals.json {
            print(output::json_line(&response)?.into_bytes(), Vec::new()).await?;
        }
        match response.content {
            Some(Content::Ended(ending)) => {
                print(stdout.rest(), stderr.rest()).await?;
                return conclude(&Ending::try_from(ending)?.exit, &response.node);
            }
            Some(Content::Stdout(bytes)) if !globals.json => {
                print(stdout.pass(bytes), Vec::new()).await?;
            }
            Some(Content::Stderr(bytes)) if !globals.json => {
                print(Vec::new(), stderr.pass(bytes)).await?;
            }
            Some(Content::Stdout(_) | Content::Stderr(_)) | None => {}
        }
    }
}

fn broken(why: &str) -> Error {
    Error::Unavailable(format!(
        "the command's result is unknown: {why}\nIts node kills it, and it may have done part of its work."
    ))
}

fn conclude(exit: &Exit, node: &str) -> Result<(), Error> {
    if !matches!(exit, Exit::Code(_)) {
        output::note(safe(&format!("On {node} the command {exit}")));
    }
    match usher_process::exit_code(exit) {
        0 => Ok(()),
        status => Err(Error::Exit(status)),
    }
}

/// On another thread, as a pager that has stopped reading must not stop the connection's pings.
async fn print(stdout: Vec<u8>, stderr: Vec<u8>) -> Result<(), Error> {
    let write = move || {
        let _ = io::stderr().write_all(&stderr);
        output::bytes(&stdout)
    };
    match tokio::task::spawn_blocking(write).await.map_err(Error::failed)? {
        // The command is cut short, which is no success.
        Err(Error::Exit(0)) => Err(Error::Exit(READER_GONE)),
        other => other,
    }
}

/// One stream of output. A file or a pipe gets it as it is, and a terminal nothing that it would obey.
struct Shown {
    terminal: bool,
    /// The beginning of a character.
    held: Vec<u8>,
}

impl Shown {
    fn new(terminal: bool) -> Self {
        Self { terminal, held: Vec::new() }
    }

    fn pass(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        if !self.terminal {
            return bytes;
        }
        self.held.extend(bytes);
        let unfinished = self.held.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        let next = self.held.split_off(self.held.len() - unfinished);
        let shown = self.rest();
        self.held = next;
        shown
    }

    fn rest(&mut self) -> Vec<u8> {
        let text = String::from_utf8_lossy(&std::mem::take(&mut self.held)).replace("\r\n", "\n");
        printable(&text).into_owned().into_bytes()
    }
}
