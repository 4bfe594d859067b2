//! `usher node`.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use usher_client::{Client, Link};
use usher_model::ids::NodeName;
use usher_model::text::list;
use usher_proto::field::wire_duration;
use usher_proto::v1::{
    DrainNodeRequest, ForgetNodeRequest, ListNodesRequest, Node, ResumeNodeRequest,
    WatchNodeRequest,
};

use crate::error::Error;
use crate::follow::{Board, MOMENT, Row};
use crate::globals::Globals;
use crate::operator::{Resumable, call, interruptible};
use crate::output::words::{now, safe};
use crate::{output, show};

/// List nodes, and take them out of service or back in
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the nodes
    List,
    /// Move everything off a node, within each service's budget, and keep it empty until `resume`
    Drain {
        #[command(flatten)]
        target: Target,
        /// Stop instances even where a router is silent
        #[arg(long)]
        force: bool,
        /// Go on even if that takes down a service's last router, or its only pinned instance
        #[arg(long)]
        allow_outage: bool,
    },
    /// Let a drained node take work again, and wait until what it runs is ready
    Resume(Target),
    /// Declare a node gone for good, so that nothing waits for it
    Forget { node: NodeName },
}

#[derive(clap::Args)]
struct Target {
    node: NodeName,

    /// Fail if it is not done after this long
    #[arg(long, value_name = "D", default_value = "10m", value_parser = usher_plan::duration)]
    deadline: Duration,

    /// Return once it has begun
    #[arg(long, short)]
    detach: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let client = globals.client()?;
    match args.command {
        Command::List => {
            let response = call!(client, list_nodes, ListNodesRequest {})?;
            output::either(globals.json, &response, |response| show::peers::nodes(&response.nodes))
        }
        Command::Drain { target, force, allow_outage } => {
            drain(&client, globals, &target, force, allow_outage).await
        }
        Command::Resume(target) => resume(&client, globals, &target).await,
        Command::Forget { node } => {
            let response =
                call!(client, forget_node, ForgetNodeRequest { node: node.to_string() })?;
            output::either(globals.json, &response, |response| {
                let warnings =
                    response.warnings.iter().map(|it| format!("warning: {}\n", safe(it)));
                format!("node {node} is forgotten\n{}", String::from_iter(warnings))
            })
        }
    }
}

async fn drain(
    client: &Client,
    globals: &Globals,
    target: &Target,
    force: bool,
    allow_outage: bool,
) -> Result<(), Error> {
    let name = &target.node;
    let request = DrainNodeRequest {
        node: name.to_string(),
        force,
        allow_outage,
        deadline: wire_duration(target.deadline),
    };
    let response = call!(client, drain_node, request)?;
    if target.detach {
        return output::either(globals.json, &response, |_| format!("node {name} is draining\n"));
    }

    let mut node = Node::default();
    interruptible(watch(client, globals, name, &mut node)).await.inspect_err(|error| {
        if matches!(error, Error::Interrupted) {
            let undo = format!("`usher node resume {name}` ends it");
            output::note(format_args!("\nDetached. The drain goes on; {undo}."));
        }
    })?;
    match node.drain.as_str() {
        "drained" => {
            Board::new(globals).say(&format!("node {name} is drained"));
            Ok(())
        }
        "failed" => Err(Error::Failed(format!(
            "the drain of node {name} failed: {}\nIt takes no new work. Drain it again, or undo \
             that with `usher node resume {name}`.",
            node.drain_failure
        ))),
        _ => Err(Error::Failed(format!("node {name} was resumed before it was drained"))),
    }
}

async fn resume(client: &Client, globals: &Globals, target: &Target) -> Result<(), Error> {
    let name = &target.node;
    let response = call!(client, resume_node, ResumeNodeRequest { node: name.to_string() })?;
    if target.detach {
        return output::either(globals.json, &response, |_| {
            format!("node {name} takes work again\n")
        });
    }

    let mut node = Node::default();
    let watched =
        tokio::time::timeout(target.deadline, watch(client, globals, name, &mut node)).await;
    watched.unwrap_or_else(|_| {
        let waits: Vec<_> = node.waits.iter().map(|wait| &wait.message).collect();
        let late = format!("node {name} takes work again, but at the deadline it still waited for");
        Err(Error::Failed(format!("{late} {}", list(&waits))))
    })?;
    if !node.drain.is_empty() {
        return Err(Error::Failed(format!("node {name} was drained again before it was ready")));
    }
    Board::new(globals).say(&format!("node {name} is back in service"));
    Ok(())
}

/// Shows what a node waits for until it has settled, and keeps the last word on it in `node`.
async fn watch(
    client: &Client,
    globals: &Globals,
    name: &NodeName,
    node: &mut Node,
) -> Result<(), Error> {
    let request = &WatchNodeRequest { node: name.to_string() };
    let open = |link: Link| async move { link.operator().watch_node(request.clone()).await };
    let (mut stream, mut board, since) = (Resumable::new(client), Board::new(globals), Some(now()));
    // The lines of the waits that are told if they last, soonest first.
    let mut untold: VecDeque<(Instant, String)> = VecDeque::new();
    loop {
        let mut next = pin!(stream.next(open));
        let next = loop {
            let Some((due, line)) = untold.front() else { break board.during(&mut next).await };
            if let Ok(next) = timeout_at(*due, &mut next).await {
                break next;
            }
            board.say(line);
            untold.pop_front();
        };
        let Some(update) = next? else { return Ok(()) };
        board.message(&update);
        let before = std::mem::replace(node, update.node.unwrap_or_default());
        let line = |wait: &usher_proto::v1::Wait| format!("waiting for {}", safe(&wait.message));
        board.show(|| node.waits.iter().map(|wait| Row { text: line(wait), since }).collect());
        if !board.is_live() {
            untold.retain(|(_, told)| node.waits.iter().any(|wait| line(wait) == *told));
            let fresh = node.waits.iter().filter(|wait| !before.waits.contains(wait));
            untold.extend(fresh.map(|wait| (Instant::now() + MOMENT, line(wait))));
        }
        for gone in
            before.instances.iter().filter(|old| node.instances.iter().all(|it| it.id != old.id))
        {
            board.say(&format!("{} has stopped", safe(&gone.id)));
        }
    }
}
