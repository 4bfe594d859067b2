//! The `usher` command: coordinator, agent, routers and the operator's tools in one binary.

mod commands;
mod error;
mod follow;
mod globals;
mod heap;
mod html;
mod no_proxy;
mod observe;
mod operator;
mod output;
mod plan_file;
mod reexec;
mod show;
mod signals;
mod steering;
mod store_flags;
mod timeline;
mod ui;

use std::borrow::Cow;
use std::process::ExitCode;

use clap::builder::Styles;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tokio::runtime;
use tracing::Instrument;
use usher_model::text::printable;

use crate::commands::Command;
use crate::error::Error;
use crate::globals::Globals;

/// Starts a fleet's services in the right order and stops them without dropping a request.
#[derive(Parser)]
#[command(name = "usher", version, max_term_width = 100, after_long_help = error::EXIT_STATUSES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

fn main() -> ExitCode {
    if let Some(status) = usher_process::shim::intercept().or_else(usher_process::init::intercept) {
        return status;
    }
    match arguments().and_then(|matches| run(&matches)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

/// clap quotes a bad argument as it is, and a terminal would obey the control characters in it.
#[inline(never)]
fn arguments() -> Result<ArgMatches, Error> {
    let error = match Cli::command().try_get_matches() {
        Ok(matches) => return Ok(matches),
        Err(error) => error,
    };
    // Without styles, every escape sequence in the message is the user's.
    let plain = Cli::command().styles(Styles::plain()).try_get_matches().err();
    let plain = plain.map(|error| error.render().ansi().to_string()).unwrap_or_default();
    match printable(plain.trim_end()) {
        Cow::Owned(escaped) if error.use_stderr() => {
            output::note(escaped);
            Err(Error::Exit(2))
        }
        _ => error.exit(),
    }
}

// Inlined, its 45 KiB of locals would be on the stack of every shim.
#[inline(never)]
fn run(matches: &ArgMatches) -> Result<(), Error> {
    if matches!(matches.subcommand_name(), Some("kubernetes" | "router")) {
        no_proxy::tidy()?;
    }
    let Cli { command, globals } = Cli::from_arg_matches(matches).map_err(Error::input)?;
    if command.is_parallel() {
        heap::keep_small();
    }
    if command.reloads() {
        steering::block().map_err(Error::failed)?;
    }
    let (telemetry, span) = observe::start(matches, globals.log_format)?;
    let mut builder = if command.is_parallel() {
        runtime::Builder::new_multi_thread()
    } else {
        runtime::Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build();
    let runtime = runtime.map_err(|error| Error::failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(command.run(&globals).instrument(span));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    telemetry.shutdown();
    result
}
