//! Following a run to its end. Nothing here handles a signal: drop the future to stop following.

mod board;
mod story;

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use usher_client::Client;
use usher_proto::v1::{ListRoutersRequest, Run, WatchRunRequest};

pub use self::board::{Board, Row};
pub use self::story::MOMENT;
use self::story::Story;
use crate::error::Error;
use crate::globals::Globals;
use crate::operator::Resumable;
use crate::output;
use crate::output::words::safe;
use crate::show::release::{doubt, waits_for_a_person};
use crate::show::run::{Detail, evidence, purpose, verdict};

const WARNING_PATIENCE: Duration = Duration::from_secs(2);

/// Follows a run, and the rollback that its failure may begin. Fails unless the run succeeds.
pub async fn run(client: &Client, globals: &Globals, plan: &str, number: u64) -> Result<(), Error> {
    conclude(client, globals, &watch(client, globals, plan, number).await?).await
}

/// As [`run`], but it also ends, and well, once the run waits for a person.
pub async fn stretch(
    client: &Client,
    globals: &Globals,
    plan: &str,
    number: u64,
) -> Result<(), Error> {
    let run = watch_until(client, globals, plan, number, waits_for_a_person).await?;
    if run.ended.is_none() { Ok(()) } else { conclude(client, globals, &run).await }
}

async fn conclude(client: &Client, globals: &Globals, run: &Run) -> Result<(), Error> {
    let Some(error) = outcome(client, globals, run).await? else { return Ok(()) };
    Err(Error::Failed(format!("{error}\nSee `usher describe {} --run {}`.", run.plan, run.number)))
}

/// Why a run that has ended did not succeed, once any rollback of it has been followed too.
pub async fn outcome(
    client: &Client,
    globals: &Globals,
    run: &Run,
) -> Result<Option<String>, Error> {
    let Some(mut error) = failure(run) else {
        run.actions.iter().filter_map(doubt).for_each(output::warning);
        warn_of_routers(client, &run.plan).await;
        return Ok(None);
    };
    if run.rolled_back_by != 0 {
        let rollback = watch(client, globals, &run.plan, run.rolled_back_by).await?;
        error += &match failure(&rollback) {
            None => format!("\nIt was rolled back to revision {}.", rollback.to_revision),
            Some(error) => format!("\nSo did its rollback: {error}"),
        };
    }
    Ok(Some(error))
}

/// A run starts instances without waiting for a router that is silent or faulty.
async fn warn_of_routers(client: &Client, plan: &str) {
    // The run has succeeded, whatever becomes of this.
    let list = async {
        client.link().await.ok()?.operator().list_routers(ListRoutersRequest {}).await.ok()
    };
    let Ok(Some(list)) = timeout(WARNING_PATIENCE, list).await else { return };
    for router in list.into_inner().routers {
        let ours = router.service.split_once('/').is_some_and(|(of, _)| of == plan);
        if ours && !router.transient && matches!(router.state.as_str(), "silent" | "faulty") {
            let (id, state) = (safe(&router.id), router.state);
            output::warning(format_args!(
                "router {id} is {state}, and may not route {}; see `usher router list`",
                safe(&router.service)
            ));
        }
    }
}

fn failure(run: &Run) -> Option<String> {
    let why = &run.failure.as_ref()?.message;
    // A cancelled run's message is "cancelled by …".
    let how = if run.state == "cancelled" { "was" } else { "failed:" };
    Some(format!("run {} of {} {how} {why}", run.number, run.plan))
}

/// Shows a run's progress, through any change of leader, and then the evidence of what failed.
pub async fn watch(
    client: &Client,
    globals: &Globals,
    plan: &str,
    number: u64,
) -> Result<Run, Error> {
    watch_until(client, globals, plan, number, |_| false).await
}

async fn watch_until(
    client: &Client,
    globals: &Globals,
    plan: &str,
    number: u64,
    enough: fn(&Run) -> bool,
) -> Result<Run, Error> {
    let request = &WatchRunRequest { plan: plan.into(), run: number };
    let open =
        |link: usher_client::Link| async move { link.operator().watch_run(request.clone()).await };
    let mut stream = Resumable::new(client);
    let mut board = Board::new(globals);
    let mut story = Story::default();
    let run = loop {
        let mut next = pin!(stream.next(open));
        let next = loop {
            let Some(due) = story.due() else { break board.during(&mut next).await };
            story.lasting(Instant::now()).iter().for_each(|line| board.say(line));
            if let Ok(next) = timeout_at(due, &mut next).await {
                break next;
            }
        };
        let update = match next {
            Ok(update) => {
                update.ok_or_else(|| Error::failed("the leader ended the stream early"))?
            }
            Err(Error::Unavailable(why)) if story.has_begun() => {
                let hint = format!("The run is not cancelled; follow it with `usher wait {plan}`.");
                return Err(Error::Unavailable(format!("{why}\n{hint}")));
            }
            Err(error) => return Err(error),
        };
        board.message(&update);
        let run = update.run.ok_or_else(|| usher_proto::Invalid::missing("run"))?;
        if !story.has_begun() {
            board.say(&format!("{}: run {} ({})", safe(plan), run.number, purpose(&run)));
        }
        for line in story.update(run, (!board.is_live()).then(Instant::now)) {
            board.say(&line);
        }
        if story.run().ended.is_some() {
            break story.into_run();
        } else if enough(story.run()) {
            return Ok(story.into_run());
        }
        board.show(|| story.present());
    };

    board.say(&format!("{}: run {} {}", safe(plan), run.number, verdict(&run)));
    drop(board);
    let evidence = evidence(&run, Detail::Brief);
    if !evidence.is_empty() && run.state != "cancelled" {
        // Standard error may be a file when standard output is a terminal.
        let plain = !console::colors_enabled_stderr();
        let evidence = if plain { console::strip_ansi_codes(&evidence) } else { evidence.into() };
        output::note(format_args!("\n{evidence}"));
    }
    Ok(run)
}
