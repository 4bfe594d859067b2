//! The standard `OTEL_*` variables that the exporter crate does not read by itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Error;

/// Where Debian, Red Hat and SUSE keep the authorities that the system trusts.
const SYSTEM_AUTHORITIES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Grpc,
    Http,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Settings {
    pub protocol: Protocol,
    /// For an `https` endpoint.
    pub tls: Option<TlsFiles>,
    /// How many spans may wait.
    pub queue: usize,
    /// How many go in one request.
    pub batch: usize,
    /// How long a span waits for others to join it.
    pub delay: Duration,
    pub timeout: Duration,
    /// How long an exiting process waits for the last request.
    pub exit_wait: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TlsFiles {
    pub authorities: PathBuf,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Settings {
    /// `None` if export is off.
    pub(super) fn read(env: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>, Error> {
        let env = Env(env);
        if env.get("OTEL_SDK_DISABLED").is_some_and(|set| set.value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        match env.get("OTEL_TRACES_EXPORTER") {
            Some(set) if set.value == "none" => return Ok(None),
            Some(set) if set.value != "otlp" => return Err(set.refuse("use `otlp` or `none`")),
            None if env.otlp("ENDPOINT").is_none() => return Ok(None),
            _ => {}
        }
        let protocol = match env.otlp("PROTOCOL") {
            Some(set) if set.value == "grpc" => Protocol::Grpc,
            Some(set) if set.value != "http/protobuf" => {
                return Err(set.refuse("use `grpc` or `http/protobuf`"));
            }
            _ => Protocol::Http,
        };
        let millis =
            |name| Ok::<_, Error>(env.number(name)?.map(|n| Duration::from_millis(n.into())));
        let count =
            |name, default| Ok::<_, Error>(env.number(name)?.unwrap_or(default).max(1) as usize);
        let timeout = millis("OTEL_BSP_EXPORT_TIMEOUT")?;
        Ok(Some(Self {
            protocol,
            tls: env.tls()?,
            queue: count("OTEL_BSP_MAX_QUEUE_SIZE", 8192)?,
            batch: count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)?,
            delay: millis("OTEL_BSP_SCHEDULE_DELAY")?.unwrap_or(Duration::from_millis(200)),
            timeout: timeout.unwrap_or(Duration::from_secs(30)),
            exit_wait: timeout.unwrap_or(Duration::from_millis(250)),
        }))
    }
}

struct Env<'a>(&'a dyn Fn(&str) -> Option<String>);

/// A variable that is set, and not empty.
struct Variable {
    name: String,
    value: String,
}

impl Env<'_> {
    fn get(&self, name: &str) -> Option<Variable> {
        let value = (self.0)(name).filter(|value| !value.is_empty())?;
        Some(Variable { name: name.to_owned(), value })
    }

    /// An exporter's setting for traces, or else the one for all signals.
    fn otlp(&self, setting: &str) -> Option<Variable> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    }

    fn tls(&self) -> Result<Option<TlsFiles>, Error> {
        let endpoint = match self.otlp("ENDPOINT") {
            Some(set) if set.value.starts_with("https://") => set,
            _ => return Ok(None),
        };
        let named = self.otlp("CERTIFICATE").or_else(|| self.get("SSL_CERT_FILE"));
        let system = || SYSTEM_AUTHORITIES.map(Path::new).into_iter().find(|path| path.exists());
        let authorities =
            named.map(|set| set.value.into()).or_else(|| system().map(Path::to_owned));
        let authorities = authorities.ok_or_else(|| {
            endpoint.refuse("set OTEL_EXPORTER_OTLP_CERTIFICATE to its CA's file")
        })?;
        let identity = match (self.otlp("CLIENT_CERTIFICATE"), self.otlp("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => Some((certificate.value.into(), key.value.into())),
            (Some(half), None) | (None, Some(half)) => {
                return Err(half.refuse("set both the client's certificate and its key"));
            }
            (None, None) => None,
        };
        Ok(Some(TlsFiles { authorities, identity }))
    }

    fn number(&self, name: &str) -> Result<Option<u32>, Error> {
        let parse = |set: Variable| set.value.parse().map_err(|_| set.refuse("use a whole number"));
        self.get(name).map(parse).transpose()
    }
}

impl Variable {
    fn refuse(self, advice: &'static str) -> Error {
        Error::Variable { name: self.name, value: self.value, advice }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT=http://collector";

    fn read(variables: &[&str]) -> Result<Option<Settings>, Error> {
        let value = |name: &str, set: &str| Some(set.strip_prefix(name)?.strip_prefix('=')?.into());
        Settings::read(&|name| variables.iter().find_map(|set| value(name, set)))
    }

    #[test]
    fn export_is_off_unless_it_is_asked_for() {
        for off in [
            &[][..],
            &["OTEL_EXPORTER_OTLP_ENDPOINT="],
            &["OTEL_SERVICE_NAME=x"],
            &[ENDPOINT, "OTEL_SDK_DISABLED=TRUE"],
            &[ENDPOINT, "OTEL_TRACES_EXPORTER=none"],
        ] {
            assert_eq!(read(off).unwrap(), None, "{off:?}");
        }
        for on in [ENDPOINT, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=x", "OTEL_TRACES_EXPORTER=otlp"] {
            assert_eq!(read(&[on]).unwrap().unwrap().protocol, Protocol::Http);
        }
    }

    #[test]
    fn a_setting_for_traces_overrides_the_one_for_all_signals() {
        let both =
            [ENDPOINT, "OTEL_EXPORTER_OTLP_PROTOCOL=x", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc"];
        assert_eq!(read(&both).unwrap().unwrap().protocol, Protocol::Grpc);
    }

    #[test]
    fn a_mistake_names_its_variable() {
        for bad in [
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/json",
            "OTEL_TRACES_EXPORTER=zipkin",
            "OTEL_BSP_SCHEDULE_DELAY=1s",
        ] {
            let error = read(&[ENDPOINT, bad]).unwrap_err();
            assert!(matches!(error, Error::Variable { name, .. } if bad.starts_with(&name)));
        }
    }
}
