//! The operator's part of `usher up`. It uses only the public API.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Code;
use usher_client::{Client, Link};
use usher_model::ids::PlanName;
use usher_model::spec::Plan;
use usher_proto::v1::{CancelRequest, GetStatusRequest, StreamEventsRequest};

use super::comeback;
use crate::commands::apply::tell_notes;
use crate::commands::draft::Draft;
use crate::error::Error;
use crate::follow::{self, Board};
use crate::globals::Globals;
use crate::operator::{Resumable, call};
use crate::{output, show};

/// How long the last events may take, should the coordinator have failed.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Session<'a> {
    client: Client,
    globals: &'a Globals,
    plan: PlanName,
    stay: bool,
    state: State,
    /// The last event that needs no printing. `None` while a run's own progress is shown instead.
    told: Option<u64>,
}

enum State {
    Starting,
    Up,
    /// With `--stay`.
    Failed,
}

impl<'a> Session<'a> {
    pub fn new(client: Client, globals: &'a Globals, plan: PlanName, stay: bool) -> Self {
        Self { client, globals, plan, stay, state: State::Starting, told: None }
    }

    /// Brings the plan up, and then tells what happens. Returns only on a failure.
    pub async fn serve(&mut self, draft: Draft, skip: Vec<String>) -> Result<(), Error> {
        let plan = self.plan.clone();
        match self.bring_up(draft, skip).await {
            Ok(()) => {
                self.state = State::Up;
                self.skip_events().await?;
                usher_telemetry::notify::ready();
                Board::new(self.globals).say(&format!(
                    "{plan} is up. Try `usher status {plan}` in another terminal; Ctrl-C stops it."
                ));
            }
            Err(Error::Failed(why)) if self.stay => {
                self.state = State::Failed;
                Error::Failed(why).report();
            }
            Err(Error::Failed(why)) => {
                let hint = "To look around after a failure, run `usher up` with --stay.";
                return Err(Error::Failed(format!("{why}\n{hint}")));
            }
            Err(error) => return Err(error),
        }
        self.narrate(true).await
    }

    /// What an interruption makes of the command.
    pub fn verdict(&self) -> Result<(), Error> {
        match self.state {
            State::Starting => Err(Error::Interrupted),
            State::Up => Ok(()),
            State::Failed => Err(Error::Exit(1)),
        }
    }

    /// Halts any run of the plan and waits for its clean-up, so that nothing more starts.
    pub async fn cancel_run(&self) {
        let request = CancelRequest { plan: self.plan.to_string() };
        if let Ok(halted) = call!(self.client, cancel, request)
            && halted.run != 0
        {
            // However it ends, everything is stopped next.
            let _ = follow::watch(&self.client, self.globals, &halted.plan, halted.run).await;
        }
    }

    /// Tells of the stop. Nothing that goes wrong with the telling may cut the stop short.
    pub async fn narrate_until(&mut self, over: &CancellationToken) {
        over.run_until_cancelled(self.narrate(true)).await;
        over.cancelled().await;
        let _ = timeout(LAST_WORDS, self.narrate(false)).await;
    }

    async fn bring_up(&self, draft: Draft, skip: Vec<String>) -> Result<(), Error> {
        let (loaded, mut apply) = draft.complete(&self.client).await?;
        apply.request.skip = skip;
        comeback::node(&self.client).await?;
        let plan = self.plan.as_str();
        let response = loop {
            match apply.send(&self.client).await {
                // The last `usher up` was killed in the middle of a run, which has now resumed.
                Err(busy) if busy.code() == Code::Aborted => {
                    follow::watch(&self.client, self.globals, plan, 0).await?;
                }
                response => break response?,
            }
        };
        Board::new(self.globals).message(&response);
        tell_notes(&response, self.globals);
        self.suggest_labels().await?;
        self.suggest_plans(&loaded.checked.plan).await?;
        if response.run != 0 && self.stay {
            return follow::run(&self.client, self.globals, plan, response.run).await;
        } else if response.run != 0 {
            // No coordinator will be left for the `usher describe` that `follow::run` suggests.
            let run = follow::watch(&self.client, self.globals, plan, response.run).await?;
            let failure = follow::outcome(&self.client, self.globals, &run).await?;
            return failure.map_or(Ok(()), |why| Err(Error::Failed(why)));
        }
        Board::new(self.globals).say(&format!("{plan}: installed already; starting its services"));
        comeback::services(&self.client, self.globals, &loaded.checked.plan).await
    }

    async fn suggest_labels(&self) -> Result<(), Error> {
        let request = GetStatusRequest { plan: self.plan.to_string() };
        let steps = call!(self.client, get_status, request)?.steps;
        if steps.iter().flat_map(|step| &step.waits).any(|wait| wait.kind == "no_node") {
            output::note(
                "note: `usher up` has one node, and only the labels that --label gives it",
            );
        }
        Ok(())
    }

    async fn suggest_plans(&self, plan: &Plan) -> Result<(), Error> {
        let needs = plan.steps.values().flat_map(|step| &step.foreign_needs);
        for other in needs.map(|need| &need.plan).collect::<BTreeSet<_>>() {
            let request = GetStatusRequest { plan: other.to_string() };
            match call!(self.client, get_status, request) {
                Err(missing) if missing.code() == Code::NotFound => output::note(format_args!(
                    "note: `usher up` applies one plan; `usher apply` {other} from another terminal"
                )),
                status => drop(status?),
            }
        }
        Ok(())
    }

    async fn skip_events(&mut self) -> Result<(), Error> {
        self.events(false, false).await
    }

    async fn narrate(&mut self, follow: bool) -> Result<(), Error> {
        if self.told.is_none() {
            self.skip_events().await?;
        }
        self.events(follow, true).await
    }

    async fn events(&mut self, follow: bool, print: bool) -> Result<(), Error> {
        let mut stream = Resumable::new(&self.client);
        loop {
            let after = self.told.unwrap_or(0);
            let request = &StreamEventsRequest { plan: String::new(), after, follow };
            let open =
                |link: Link| async move { link.operator().stream_events(request.clone()).await };
            let Some(response) = stream.next(open).await? else { return Ok(()) };
            let Some(event) = response.event else { continue };
            self.told = Some(event.id);
            if print {
                let line = match self.globals.json {
                    true => output::json_line(&event)?,
                    false => show::event::event(&event, true),
                };
                // Services do not stop because nobody reads.
                let _ = output::paced(line).await;
            }
        }
    }
}
