//! `usher logs`.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::time::Duration;

use console::style;
use futures_util::StreamExt;
use tonic::{Status, Streaming};
use usher_client::{Client, Link, Patience};
use usher_model::ids::{StepId, UnitId};
use usher_model::text::printable;
use usher_proto::field::{or_empty, wire_duration};
use usher_proto::v1::stream_logs_response::Content;
use usher_proto::v1::{GetStatusRequest, StreamLogsRequest, StreamLogsResponse};

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::{OUTAGE, call};
use crate::output;
use crate::output::words::{date, safe};

/// The most lines in one write.
const BATCH: usize = 256;
/// As wide as a time.
const NO_TIME: &str = "(no time)              ";

/// Print what a step's processes wrote
///
/// Where several instances may be read, each line begins with its instance's id.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME/STEP")]
    step: StepId,

    /// Go on with what they write
    #[arg(long, short)]
    follow: bool,

    /// Only this instance: its id as `usher status` shows it, or the number at its end. It may be long gone
    #[arg(long, value_name = "ID")]
    instance: Option<String>,

    /// The instances and attempts that this run made, as of a release that was withdrawn
    #[arg(long, value_name = "N", conflicts_with_all = ["instance", "follow"])]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    run: Option<u64>,

    /// Only what was written within this time, such as 10m
    #[arg(long, value_name = "D", value_parser = usher_plan::duration)]
    since: Option<Duration>,

    /// Begin each line with the time at which it was written
    #[arg(long, short)]
    timestamps: bool,

    /// Only what the process before the last restart wrote
    #[arg(long, short, conflicts_with = "follow")]
    previous: bool,

    /// Only the last so many lines of each instance
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<u32>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let instance = args.instance.map(|text| instance(&args.step, &text)).transpose()?;
    let client = globals.client()?;
    let mut printer = Printer {
        json: globals.json,
        labelled: instance.is_none()
            && (args.follow || args.run.is_some() || has_several(&client, &args.step).await?),
        terminal: io::stdout().is_terminal(),
        timestamps: args.timestamps,
        since: args.since.is_some(),
        timeless: HashSet::new(),
        unfinished: None,
        lines: 0,
        unreadable: 0,
    };
    let mut request = StreamLogsRequest {
        step: args.step.into(),
        instance: or_empty(instance),
        follow: args.follow,
        previous: args.previous,
        tail: args.tail,
        since: args.since.and_then(wire_duration),
        run: args.run.unwrap_or_default(),
    };

    let mut redial = client.redial(Patience::COMMAND);
    loop {
        let asked = &request;
        let open = |link: Link| async move { link.operator().stream_logs(asked.clone()).await };
        let (link, stream) = redial.open(open).await?;
        let Some(status) = printer.print(stream).await? else { break };
        let error = link.failed(status);
        if !args.follow || !error.is_transient() {
            return Err(error.into());
        }
        output::note("The leader has gone. Lines written until another is found are left out.");
        request.tail = Some(0);
        redial.set_patience(Patience::of(OUTAGE));
    }
    if printer.unfinished.is_some() && (printer.terminal || printer.labelled) {
        output::bytes(b"\n")?;
    }
    if printer.unreadable > 0 && printer.lines == 0 { Err(Error::Exit(1)) } else { Ok(()) }
}

async fn has_several(client: &Client, id: &StepId) -> Result<bool, Error> {
    match call!(client, get_status, GetStatusRequest { plan: id.plan.to_string() }) {
        Ok(status) => Ok(status
            .steps
            .iter()
            .any(|step| step.name == id.step.as_str() && step.instances.len() > 1)),
        // Logs outlive their plan for a while.
        Err(usher_client::Error::Refused(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn instance(step: &StepId, text: &str) -> Result<UnitId, Error> {
    let unit = match text.parse() {
        Ok(serial) => UnitId { step: step.clone(), serial },
        Err(_) => text.parse().map_err(Error::input)?,
    };
    if unit.step != *step {
        return Err(Error::Input(format!("{unit} is not an instance of {step}")));
    }
    Ok(unit)
}

struct Printer {
    json: bool,
    labelled: bool,
    terminal: bool,
    timestamps: bool,
    since: bool,
    /// The instances of which it has said that they have lines with no time.
    timeless: HashSet<String>,
    /// The instance whose line has been printed only in part.
    unfinished: Option<String>,
    lines: u64,
    unreadable: u64,
}

impl Printer {
    /// Returns what broke the stream, if anything did.
    async fn print(
        &mut self,
        stream: Streaming<StreamLogsResponse>,
    ) -> Result<Option<Status>, Error> {
        let mut batches = stream.ready_chunks(BATCH);
        while let Some(batch) = batches.next().await {
            let lines = batch.iter().flatten().map(|response| self.line(response));
            output::paced(lines.collect::<Result<Vec<_>, _>>()?.concat()).await?;
            if let Some(status) = batch.into_iter().find_map(Result::err) {
                return Ok(Some(status));
            }
        }
        Ok(None)
    }

    fn line(&mut self, response: &StreamLogsResponse) -> Result<Vec<u8>, Error> {
        let instance = safe(&response.instance);
        let line = match &response.content {
            Some(Content::Line(line)) => {
                self.lines += 1;
                Some(line)
            }
            Some(Content::Error(why)) => {
                self.unreadable += 1;
                let node = safe(&response.node);
                output::note(format_args!("no log of {instance} from {node}: {}", safe(why)));
                None
            }
            None => None,
        };
        if line.is_some()
            && response.time.is_none()
            && (self.timestamps || self.since)
            && self.timeless.insert(instance.clone())
        {
            let kept = if self.since { " They may be older than --since." } else { "" };
            output::note(format_args!(
                "{instance} has lines with no times, as usher 0.1 notes none.{kept}"
            ));
        }
        if self.json {
            return output::json_line(response).map(String::into_bytes);
        }
        let Some(line) = line else { return Ok(Vec::new()) };

        let mut out = Vec::new();
        let unfinished = self.unfinished.take();
        if unfinished.as_ref() != Some(&response.instance) {
            out.extend(unfinished.map(|_| b'\n'));
            if self.labelled {
                out.extend(format!("{} ", style(format!("{instance} |")).cyan()).bytes());
            }
            if self.timestamps {
                let time = response.time.map_or(NO_TIME.to_owned(), |time| date(Some(time)));
                out.extend(format!("{} ", style(time).dim()).bytes());
            }
        }
        let ends = response.exact.as_ref().is_none_or(|exact| exact.ends_with(b"\n"));
        match &response.exact {
            _ if self.terminal => out.extend(printable(line.trim_end_matches('\r')).bytes()),
            // A file or a pipe gets the log as it was written.
            Some(exact) => out.extend(exact.strip_suffix(b"\n").unwrap_or(exact)),
            None => out.extend(line.bytes()),
        }
        if ends {
            out.push(b'\n');
        } else {
            self.unfinished = Some(response.instance.clone());
        }
        Ok(out)
    }
}
