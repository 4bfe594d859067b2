//! The flags that every command takes.

use std::ffi::OsString;
use std::path::PathBuf;

use usher_client::{Address, Client, Config, default_data_dir, parse_switch};

use crate::error::Error;

// The paths are `OsString`s because clap refuses an empty `PathBuf`, and an empty variable is unset.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Coordinators to ask, as host[:7480] or unix:PATH [default: the socket in the data directory]
    #[arg(
        long,
        global = true,
        env = "USHER_COORDINATOR",
        hide_env_values = true,
        value_name = "ADDR[,...]"
    )]
    coordinator: Vec<String>,

    /// Where state, logs and the coordinator's socket are kept [default: /var/lib/usher for root,
    /// else ~/.local/state/usher]
    #[arg(long, global = true, env = "USHER_DATA_DIR", hide_env_values = true, value_name = "DIR")]
    data_dir: Option<OsString>,

    /// Folder with ca.crt, tls.crt and tls.key, for mutual TLS
    #[arg(long, global = true, env = "USHER_TLS_DIR", hide_env_values = true, value_name = "DIR")]
    tls_dir: Option<OsString>,

    /// Allow TCP without TLS
    #[arg(long, global = true, env = "USHER_INSECURE", hide_env_values = true, value_parser = parse_switch)]
    pub insecure: bool,

    /// Print the API's messages as JSON; a stream as one object a line
    #[arg(long, global = true, env = "USHER_JSON", hide_env_values = true, value_parser = parse_switch)]
    pub json: bool,

    /// Write logs as `text` or `json`; USHER_LOG sets their level
    #[arg(
        long,
        global = true,
        env = "USHER_LOG_FORMAT",
        hide_env_values = true,
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub log_format: usher_telemetry::LogFormat,
}

impl Globals {
    pub fn data_dir(&self) -> PathBuf {
        path(&self.data_dir).unwrap_or_else(default_data_dir)
    }

    pub fn tls_dir(&self) -> Option<PathBuf> {
        path(&self.tls_dir)
    }

    pub fn config(&self) -> Result<Config, Error> {
        let mut coordinators = Address::list(&self.coordinator.join(",")).map_err(Error::input)?;
        if coordinators.is_empty() {
            coordinators.push(Address::in_data_dir(&self.data_dir()));
        }
        Ok(Config { coordinators, tls_dir: self.tls_dir(), insecure: self.insecure })
    }

    pub fn client(&self) -> Result<Client, Error> {
        Ok(Client::new(self.config()?)?)
    }
}

fn path(flag: &Option<OsString>) -> Option<PathBuf> {
    flag.as_ref().filter(|value| !value.is_empty()).map(PathBuf::from)
}
