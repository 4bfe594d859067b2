//! The standard `OTEL_*` variables, read as OpenTelemetry's specification says: an empty one is not
//! set, words have no case, and one that cannot be used is reported and then ignored.

use std::path::{Path, PathBuf};
use std::time::Duration;

use opentelemetry_sdk::trace::Sampler;

use super::Error;

/// Stands for the timeout 0, which means that there is none.
const FOREVER: Duration = Duration::from_millis(i32::MAX as u64);
const BATCH_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// For a batch, with its retries.
    pub timeout: Duration,
    /// For one request.
    pub request_timeout: Duration,
    /// The headers for all signals, where those for traces are set but empty. The exporter crate would
    /// then send none.
    pub hidden_headers: Option<String>,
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
    pub(super) fn read(env: &Env<'_>) -> Result<Option<Self>, Error> {
        if env.flag(env.get("OTEL_SDK_DISABLED")) {
            return Ok(None);
        }
        if !env.wants_otlp().unwrap_or(env.otlp("ENDPOINT").is_some()) {
            return Ok(None);
        }
        let protocols = [("grpc", Protocol::Grpc), ("http/protobuf", Protocol::Http)];
        let protocol = env
            .otlp_forms("PROTOCOL")
            .find_map(|set| env.word(set, protocols, "use `grpc` or `http/protobuf`"))
            .unwrap_or(Protocol::Http);
        let millis = |set| Some(Duration::from_millis(env.number(set, 0)?.into()));
        let timeout = |set| millis(set).map(|time| if time.is_zero() { FOREVER } else { time });
        let count = |name, default| {
            env.get(name).and_then(|set| env.number(set, 1)).unwrap_or(default) as usize
        };
        let queue = count("OTEL_BSP_MAX_QUEUE_SIZE", 8192);
        let batch_timeout = env.get("OTEL_BSP_EXPORT_TIMEOUT").and_then(timeout);
        let delay = env.get("OTEL_BSP_SCHEDULE_DELAY").and_then(millis);
        let request_timeout = env.otlp_forms("TIMEOUT").find_map(timeout);
        let hidden =
            (env.lookup)("OTEL_EXPORTER_OTLP_TRACES_HEADERS").is_some_and(|it| it.is_empty());
        Ok(Some(Self {
            protocol,
            tls: env.tls(protocol)?,
            queue,
            batch: count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512).min(queue),
            delay: delay.unwrap_or(Duration::from_millis(200)),
            timeout: batch_timeout.unwrap_or(BATCH_TIMEOUT),
            request_timeout: request_timeout.unwrap_or(Duration::from_secs(10)),
            hidden_headers: env.otlp("HEADERS").filter(|_| hidden).map(|set| set.value),
            exit_wait: match batch_timeout {
                None => Duration::from_millis(250),
                Some(FOREVER) => BATCH_TIMEOUT,
                Some(time) => time,
            },
        }))
    }
}

/// The SDK would read these two variables itself, but only in lower case and with no warning.
pub(super) fn sampler(env: &Env<'_>) -> Sampler {
    let ratio = || {
        let given = env.get("OTEL_TRACES_SAMPLER_ARG").and_then(|set| {
            let ratio = set.value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.or_else(|| env.ignore(set, "use a number from 0 to 1"))
        });
        Sampler::TraceIdRatioBased(given.unwrap_or(1.0))
    };
    let chosen = env.get("OTEL_TRACES_SAMPLER").and_then(|set| {
        let word = set.value.to_ascii_lowercase();
        let root = word.strip_prefix("parentbased_");
        let sampler = match root.unwrap_or(&word) {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            "traceidratio" => ratio(),
            _ => return env.ignore(
                set,
                "use `always_on`, `always_off` or `traceidratio`, alone or after `parentbased_`",
            ),
        };
        Some(if root.is_some() { Sampler::ParentBased(Box::new(sampler)) } else { sampler })
    });
    chosen.unwrap_or_else(|| Sampler::ParentBased(Box::new(Sampler::AlwaysOn)))
}

pub(super) struct Env<'a> {
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
    /// Is told of each setting that is ignored.
    pub warn: &'a dyn Fn(Error),
}

/// A variable that is set, and not empty.
struct Variable {
    name: String,
    value: String,
}

impl Env<'_> {
    fn get(&self, name: &str) -> Option<Variable> {
        let value = (self.lookup)(name)?.trim().to_owned();
        (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
    }

    /// An exporter's setting for traces, and then the one for all signals.
    fn otlp_forms(&self, setting: &str) -> impl Iterator<Item = Variable> {
        let form = move |signal| self.get(&format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
        ["TRACES_", ""].into_iter().filter_map(form)
    }

    fn otlp(&self, setting: &str) -> Option<Variable> {
        self.otlp_forms(setting).next()
    }

    /// What the list of exporters says, if anything.
    fn wants_otlp(&self) -> Option<bool> {
        let Variable { name, value } = self.get("OTEL_TRACES_EXPORTER")?;
        let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
        let wishes = items.filter_map(|item| {
            let item = Variable { name: name.clone(), value: item.to_owned() };
            self.word(item, [("otlp", true), ("none", false)], "use `otlp` or `none`")
        });
        wishes.min()
    }

    fn tls(&self, protocol: Protocol) -> Result<Option<TlsFiles>, Error> {
        let secure = |endpoint: &Variable| match endpoint.value.split_once("://") {
            Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
            None => protocol == Protocol::Grpc && !self.flag(self.otlp("INSECURE")),
        };
        let Some(endpoint) = self.otlp("ENDPOINT").filter(secure) else { return Ok(None) };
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

    fn number(&self, set: Variable, least: u32) -> Option<u32> {
        let advice = if least == 0 { "use a whole number" } else { "use a whole number above 0" };
        set.value
            .parse()
            .ok()
            .filter(|number| *number >= least)
            .or_else(|| self.ignore(set, advice))
    }

    fn flag(&self, set: Option<Variable>) -> bool {
        let words = [("true", true), ("false", false)];
        set.and_then(|set| self.word(set, words, "use `true` or `false`")).unwrap_or(false)
    }

    fn word<T>(&self, set: Variable, words: [(&str, T); 2], advice: &'static str) -> Option<T> {
        let found = words.into_iter().find(|(word, _)| set.value.eq_ignore_ascii_case(word));
        found.map(|(_, meaning)| meaning).or_else(|| self.ignore(set, advice))
    }

    fn ignore<T>(&self, set: Variable, advice: &'static str) -> Option<T> {
        (self.warn)(set.refuse(advice));
        None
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

    /// What is read, and the warnings.
    fn with<T>(variables: &[&str], read: impl Fn(&Env<'_>) -> T) -> (T, Vec<String>) {
        let value = |name: &str, set: &str| Some(set.strip_prefix(name)?.strip_prefix('=')?.into());
        let warnings = std::cell::RefCell::new(Vec::new());
        let read = read(&Env {
            lookup: &|name| variables.iter().find_map(|set| value(name, set)),
            warn: &|error| warnings.borrow_mut().push(error.to_string()),
        });
        (read, warnings.take())
    }

    fn read(variables: &[&str]) -> Result<Option<Settings>, Error> {
        with(variables, Settings::read).0
    }

    #[test]
    fn export_is_off_unless_it_is_asked_for() {
        for off in [
            &[][..],
            &["OTEL_EXPORTER_OTLP_ENDPOINT="],
            &["OTEL_SERVICE_NAME=x"],
            &[ENDPOINT, "OTEL_SDK_DISABLED=TRUE"],
            &[ENDPOINT, "OTEL_TRACES_EXPORTER=None"],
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
    fn a_mistake_is_named_and_changes_nothing() {
        for bad in [
            "OTEL_EXPORTER_OTLP_PROTOCOL=http/json",
            "OTEL_TRACES_EXPORTER=zipkin",
            "OTEL_SDK_DISABLED=1",
            "OTEL_BSP_SCHEDULE_DELAY=1s",
            "OTEL_BSP_MAX_QUEUE_SIZE=0",
            "OTEL_EXPORTER_OTLP_TIMEOUT=-1",
        ] {
            let (settings, warnings) = with(&[ENDPOINT, bad], Settings::read);
            assert_eq!(settings.unwrap(), read(&[ENDPOINT]).unwrap());
            let name = bad.split_once('=').unwrap().0;
            assert!(matches!(&warnings[..], [only] if only.starts_with(name)), "{warnings:?}");
        }
    }

    #[test]
    fn a_grpc_endpoint_with_no_scheme_has_tls_unless_it_is_insecure() {
        let tls = |insecure| {
            let endpoint =
                ["OTEL_EXPORTER_OTLP_ENDPOINT=c:4317", "OTEL_EXPORTER_OTLP_PROTOCOL=GRPC"];
            let all = [&endpoint[..], &["SSL_CERT_FILE=ca", insecure]].concat();
            read(&all).unwrap().unwrap().tls.is_some()
        };
        assert!(tls("") && !tls("OTEL_EXPORTER_OTLP_INSECURE=True"));
    }

    #[test]
    fn a_sampler_is_read_in_any_case() {
        let set = ["OTEL_TRACES_SAMPLER=ParentBased_TraceIdRatio", "OTEL_TRACES_SAMPLER_ARG=0.25"];
        assert_eq!(format!("{:?}", with(&set, sampler).0), "ParentBased(TraceIdRatioBased(0.25))");
    }
}
