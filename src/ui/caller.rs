//! Who started the page, and what the commands that it offers need to reach the same fleet from any shell.

use std::path::{Path, absolute};

use usher_client::Config;
use usher_tls::{Credentials, Role};

use crate::error::Error;

pub struct Caller {
    /// Flags, each with a space before it.
    fleet: String,
    credentials: String,
    viewer: bool,
}

impl Caller {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let flag = |name: &str, value: &str| {
            shlex::try_quote(value).map(|value| format!(" {name} {value}")).map_err(Error::input)
        };
        let whole =
            |path: &Path| absolute(path).map(|it| it.display().to_string()).map_err(Error::input);
        let addresses = config.coordinators.iter().map(|address| match address {
            usher_client::Address::Unix(path) => Ok(format!("unix:{}", whole(path)?)),
            other => Ok(other.to_string()),
        });
        let addresses = addresses.collect::<Result<Vec<_>, Error>>()?.join(",");
        let fleet =
            flag("--coordinator", &addresses)? + if config.insecure { " --insecure" } else { "" };
        let Some(dir) = &config.tls_dir else {
            return Ok(Self { fleet, credentials: String::new(), viewer: false });
        };
        let role = Credentials::open(dir).map_err(Error::input)?.certificate().identity.role();
        Ok(Self {
            fleet,
            credentials: flag("--tls-dir", &whole(dir)?)?,
            viewer: role == Role::Viewer,
        })
    }

    pub fn is_viewer(&self) -> bool {
        self.viewer
    }

    pub fn may(&self, command: &str) -> bool {
        !self.viewer || command.starts_with("usher describe ")
    }

    pub fn complete(&self, command: &str) -> String {
        format!("{command}{}{}", self.fleet, if self.may(command) { &self.credentials } else { "" })
    }
}
