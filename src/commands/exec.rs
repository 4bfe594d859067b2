//! `usher exec`.

use std::ffi::OsString;
use std::net::IpAddr;
use std::time::Duration;

use usher_agent::Guest;
use usher_model::agent::Exit;
use usher_model::ids::StepId;
use usher_model::spec::{Check, Drain, Probe, Signal, Statuses, Stop, check_header};
use usher_model::text::printable;
use usher_process::exit_code;

use super::agent::parse_address;
use crate::error::Error;
use crate::globals::Globals;
use crate::observe::MetricsFlags;
use crate::output;

/// Run a server as an instance of a service, and drain it before it is stopped
///
/// For a systemd unit (with KillMode=mixed) or a container. Starts the command even with no
/// coordinator, registers it once it is ready, holds SIGTERM and SIGINT back until every router has
/// let go of it, forwards other signals, and exits with the command's status.
#[derive(clap::Args)]
pub struct Args {
    /// The service that it is an instance of
    #[arg(long, value_name = "NAME/SERVICE")]
    service: StepId,
    /// The port that it listens on; it gets this as $PORT
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where routers reach it [default: the address that reaches the coordinator]
    #[arg(long, env = "USHER_ADDRESS", value_name = "IP", value_parser = parse_address)]
    address: Option<IpAddr>,
    /// Ready when a GET of this path answers 2xx [default: when the port takes connections]
    #[arg(long, value_name = "PATH", value_parser = parse_path)]
    ready_http: Option<String>,
    /// A header for that GET, such as "Host: shop.example.com"; repeat it for more
    #[arg(long, alias = "ready-headers", value_name = "NAME:VALUE", requires = "ready_http", value_parser = parse_header)]
    ready_header: Vec<(String, String)>,
    /// The codes or ranges that pass, joined by commas [default: 200-299]
    #[arg(long, value_name = "CODES", requires = "ready_http", value_delimiter = ',')]
    ready_status: Vec<Statuses>,
    /// Send that GET over HTTPS, without verifying the certificate
    #[arg(long, requires = "ready_http")]
    ready_tls: bool,
    /// How long one probe may take
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_timeout)]
    ready_timeout: Duration,
    /// When several instances get SIGTERM together, the last so many serve on until another is ready
    #[arg(long, value_name = "N", default_value = "1")]
    min_available: u32,
    /// The longest that SIGTERM is held back
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = usher_plan::duration)]
    drain_deadline: Duration,
    /// How long to wait after a router that cannot see requests in flight has let go
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = usher_plan::duration)]
    drain_settle: Duration,
    /// How long it has after its stop signal before it is killed
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = usher_plan::duration)]
    grace: Duration,
    /// The signal that it gets once it is drained
    #[arg(long, value_name = "SIGNAL", default_value = "TERM", value_parser = parse_signal)]
    stop_signal: Signal,
    /// Send that to its whole process group, its workers too
    #[arg(long)]
    stop_group: bool,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,

    #[command(flatten)]
    metrics: MetricsFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let _metrics = args.metrics.serve(globals).await?;
    let check = args.ready_http.map_or(Check::Tcp, Check::Http);
    let usual = Probe::new(check);
    let ready = Probe {
        timeout: args.ready_timeout,
        headers: args.ready_header.into_iter().collect(),
        status: if args.ready_status.is_empty() { usual.status } else { args.ready_status },
        tls: args.ready_tls,
        ..usual
    };
    let guest = Guest {
        service: args.service,
        port: args.port,
        address: args.address,
        ready,
        min_available: args.min_available,
        drain: Drain { deadline: args.drain_deadline, settle: args.drain_settle },
        stop: Stop {
            signal: args.stop_signal,
            grace: args.grace,
            group: args.stop_group,
            ..Stop::default()
        },
        command: args.command,
        coordinator: globals.config()?,
    };
    match guest.run().await? {
        Exit::Code(0) => Ok(()),
        exit => {
            if let Exit::NotStarted(why) = &exit {
                output::note(format_args!("error: {}", printable(why)));
            }
            Err(Error::Exit(exit_code(&exit)))
        }
    }
}

fn parse_path(text: &str) -> Result<String, &'static str> {
    if text.starts_with('/') && text.chars().all(|c| c.is_ascii_graphic()) {
        Ok(text.to_owned())
    } else {
        Err("give a path that begins with /, in ASCII with no spaces, as in /healthz")
    }
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once([':', '=']).ok_or("write it as \"Name: value\"")?;
    let (name, value) = (name.trim(), value.trim());
    check_header(name, value).map(|()| (name.to_owned(), value.to_owned()))
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(usher_plan::duration(text)?)
        .filter(|timeout| !timeout.is_zero())
        .ok_or_else(|| "no probe could pass in no time".to_owned())
}

fn parse_signal(text: &str) -> Result<Signal, &'static str> {
    Signal::from_name(text).ok_or("give a signal's name, as in TERM or SIGQUIT")
}
