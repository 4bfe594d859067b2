//! `usher tls`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use usher_proto::v1::RevokeRequest;
use usher_tls::{Authority, Identity, Role};

use crate::error::Error;
use crate::globals::Globals;
use crate::operator::call;
use crate::output;

const DAY: u64 = 86_400;

/// Make a certificate authority, and certificates for mutual TLS
///
/// The authority is kept in --tls-dir, by default the folder `ca` in the data directory. Whoever can
/// read its ca.key can run commands on every node.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make the fleet's certificate authority
    Init {
        /// How long it lasts
        #[arg(long, value_name = "D", default_value = "3650d", value_parser = lifetime)]
        valid_for: Duration,
    },
    /// Make a folder to give to one holder as its --tls-dir, or renew the certificate in it
    Issue(Issue),
    /// Refuse the certificates that one holder has been issued so far, and end its connections
    ///
    /// This asks the leader, so --tls-dir is an operator's folder and not the authority's.
    Revoke {
        /// As it was issued
        #[arg(long, value_parser = role())]
        role: Role,

        /// As it was issued
        #[arg(long)]
        name: String,
    },
}

#[derive(clap::Args)]
struct Issue {
    /// What the holder may do
    #[arg(long, value_parser = role())]
    role: Role,

    /// An agent's node, a router's id, a service's PLAN/SERVICE, or any name for the other roles
    #[arg(long)]
    name: String,

    /// A host name or IP address at which a coordinator or an xds router is reached. A coordinator
    /// also has its name and loopback
    #[arg(long, value_name = "HOST", value_delimiter = ',', num_args = 1..)]
    san: Vec<String>,

    /// The folder to fill [default: ROLE-NAME in the authority's folder]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// How long it lasts, if the authority does
    #[arg(long, value_name = "D", default_value = "365d", value_parser = lifetime)]
    valid_for: Duration,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let home = globals.tls_dir().unwrap_or_else(|| globals.data_dir().join("ca"));
    match args.command {
        Command::Init { valid_for } => {
            let authority = Authority::init(&home, SystemTime::now() + valid_for)?;
            let next = "Keep its ca.key secret. Make certificates with `usher tls issue`.";
            report(globals, "a certificate authority", &home, authority.expires(), next)
        }
        Command::Issue(Issue { role, name, san, out, valid_for }) => {
            let identity = holder(role, &name)?;
            let out =
                out.unwrap_or_else(|| home.join(format!("{role}-{}", name.replace('/', "_"))));
            let authority = Authority::open(&home)?;
            let issued = authority.issue(&identity, &san, SystemTime::now() + valid_for, &out)?;
            let next = "Copy that folder to its holder, who gives it as --tls-dir.";
            report(globals, &format!("the certificate of {identity}"), &out, issued.expires, next)
        }
        Command::Revoke { role, name } => {
            let identity = holder(role, &name)?;
            let request = RevokeRequest { role: role.to_string(), name };
            let response = call!(globals.client()?, revoke, request)?;
            output::either(globals.json, &response, |response| {
                let ended = match response.connections {
                    0 => {
                        "Nobody of that role and name was connected, so check their spelling".into()
                    }
                    count => format!("Connections ended: {count}"),
                };
                format!("The certificates issued to {identity} so far are revoked. {ended}.\n")
            })
        }
    }
}

fn holder(role: Role, name: &str) -> Result<Identity, Error> {
    Identity::new(role, name)
        .map_err(|why| Error::Input(format!("--name does not suit --role {role}: {why}")))
}

fn report(
    globals: &Globals,
    what: &str,
    dir: &Path,
    expires: SystemTime,
    next: &str,
) -> Result<(), Error> {
    let (dir, expires) = (dir.display(), humantime::format_rfc3339_seconds(expires));
    if globals.json {
        return output::json(&json!({"dir": dir.to_string(), "expires": expires.to_string()}));
    }
    output::line(format_args!("Wrote {what} to {dir}, valid until {expires}.\n{next}"))
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.map(Role::as_str)).try_map(|word| word.parse::<Role>())
}

/// Not a plan's duration, which is never years long.
fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let valid = |it: &Duration| (1..=36_525 * DAY).contains(&it.as_secs());
    let lifetime = humantime::parse_duration(text).ok().filter(valid);
    lifetime.ok_or("write a time of up to 100 years with its unit, as in 90d or 12h")
}

impl From<usher_tls::Error> for Error {
    fn from(error: usher_tls::Error) -> Self {
        Self::input(error)
    }
}
