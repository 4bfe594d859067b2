//! How to reach etcd.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};

use crate::Error;

const DEFAULT_PORT: u16 = 2379;

#[derive(Clone, Debug)]
pub struct EtcdConfig {
    /// One for each member: `[http[s]://]host[:2379]`.
    pub endpoints: Vec<String>,
    /// Every key is below this.
    pub prefix: String,
    /// Holds `ca.crt`, and `tls.crt` and `tls.key` if etcd asks for a client certificate.
    pub tls_dir: Option<PathBuf>,
    pub login: Option<Login>,
    /// Stands in for a `login` that is not given, from whenever it exists. Holds `NAME:PASSWORD`.
    pub login_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: Password,
}

#[derive(Clone)]
pub enum Password {
    Text(String),
    /// Read for each new connection, so it can be changed while usher runs.
    File(PathBuf),
}

impl Password {
    fn read(&self) -> Result<String, Error> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => match std::fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).to_owned()),
                Err(error) => {
                    Err(Error::Config(format!("--etcd-password-file {}: {error}", path.display())))
                }
            },
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

impl EtcdConfig {
    pub const DEFAULT_PREFIX: &str = "/usher";

    /// With the default prefix, and neither TLS nor a password.
    pub fn new(endpoints: Vec<String>) -> Self {
        let prefix = Self::DEFAULT_PREFIX.to_owned();
        Self { endpoints, prefix, tls_dir: None, login: None, login_file: None }
    }

    pub(super) fn urls(&self) -> Result<Vec<String>, Error> {
        if self.endpoints.is_empty() {
            return Err(Error::Config("--etcd names no member".to_owned()));
        }
        self.endpoints.iter().map(|endpoint| self.url(endpoint)).collect()
    }

    fn url(&self, endpoint: &str) -> Result<String, Error> {
        let bad = |why| Error::Config(format!("--etcd {endpoint:?}: {why}"));
        let malformed = || bad("write a member's client URL, as in http://10.0.0.1:2379");
        if endpoint.contains('@') {
            return Err(Error::Config("--etcd takes no user or password: use --etcd-user".into()));
        }
        let uri: http::Uri = endpoint.trim().parse().map_err(|_| malformed())?;
        let scheme = match (uri.scheme_str(), self.tls_dir.is_some()) {
            (None | Some("http"), false) => "http",
            (None | Some("https"), true) => "https",
            (Some("http"), true) => return Err(bad("with --etcd-tls-dir, use https")),
            (Some("https"), false) => return Err(bad("https needs --etcd-tls-dir")),
            (Some(_), _) => return Err(malformed()),
        };
        let authority = uri.authority().filter(|_| matches!(uri.path(), "" | "/"));
        let authority = authority.filter(|it| !it.host().is_empty()).ok_or_else(malformed)?;
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str() == authority.host() => DEFAULT_PORT,
            None => return Err(malformed()),
        };
        Ok(format!("{scheme}://{}:{port}", authority.host()))
    }

    /// An etcd that wants one may hang up without saying so.
    pub(super) fn lacks_certificate(&self) -> bool {
        self.tls_dir.as_ref().is_some_and(|dir| !dir.join("tls.crt").exists())
    }

    /// Reads the certificates afresh, so a new connection uses renewed ones.
    pub(super) fn options(&self) -> Result<ConnectOptions, Error> {
        // etcd closes a connection that is pinged more often than every 5 s.
        let mut options = ConnectOptions::new()
            .with_keep_alive(Duration::from_secs(10), Duration::from_secs(10))
            .with_connect_timeout(Duration::from_secs(5))
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some(dir) = &self.tls_dir {
            options = options.with_tls(tls(dir)?);
        }
        Ok(options)
    }

    pub(super) fn with_login(&self, options: ConnectOptions) -> Result<ConnectOptions, Error> {
        let login = match (&self.login, &self.login_file) {
            (Some(login), _) => Some((login.user.clone(), login.password.read()?)),
            (None, Some(path)) => read_login(path)?,
            (None, None) => None,
        };
        let Some((user, password)) = login else { return Ok(options) };
        Ok(options.with_user(user, password))
    }

    /// What to do when etcd does not know who asks.
    pub(super) fn login_advice(&self) -> String {
        match (&self.login, &self.login_file) {
            (None, Some(path)) => format!(
                "write an etcd user's NAME:PASSWORD to {}, which a running coordinator takes up at once",
                path.display()
            ),
            _ => "check --etcd-user and its password".to_owned(),
        }
    }
}

/// `None` if the file is missing, or is empty as while it is being written.
fn read_login(path: &Path) -> Result<Option<(String, String)>, Error> {
    let bad = |why: &dyn fmt::Display| Error::Config(format!("{}: {why}", path.display()));
    let text = match std::fs::read_to_string(path) {
        Ok(text) => text,
        // A command that only needs etcd may have no way into the data directory.
        Err(_) if !path.exists() => return Ok(None),
        Err(error) => return Err(bad(&error)),
    };
    let line = text.trim_end_matches(['\r', '\n']);
    match line.split_once(':') {
        Some((user, password)) if !user.is_empty() && !line.contains('\n') => {
            Ok(Some((user.to_owned(), password.to_owned())))
        }
        _ if line.is_empty() => Ok(None),
        _ => Err(bad(&"it must hold one line, an etcd user's NAME:PASSWORD")),
    }
}

fn tls(dir: &Path) -> Result<TlsOptions, Error> {
    let bad = |why: String| Error::Config(format!("--etcd-tls-dir {}: {why}", dir.display()));
    let read = |name: &str| match std::fs::read_to_string(dir.join(name)) {
        Ok(pem) if pem.contains("-----BEGIN") => Ok(Some(pem)),
        Ok(_) => Err(bad(format!("{name} is not in PEM form"))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(bad(format!("cannot read {name}: {error}"))),
    };
    let ca = read("ca.crt")?.ok_or_else(|| bad("put etcd's CA there as ca.crt".to_owned()))?;
    let options = TlsOptions::new().ca_certificate(Certificate::from_pem(ca));
    match (read("tls.crt")?, read("tls.key")?) {
        (Some(certificate), Some(key)) => {
            Ok(options.identity(Identity::from_pem(certificate, key)))
        }
        (None, None) => Ok(options),
        _ => Err(bad("a client certificate needs both tls.crt and tls.key".to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(endpoint: &str, tls: bool) -> Result<String, Error> {
        EtcdConfig { tls_dir: tls.then(PathBuf::new), ..EtcdConfig::new(vec![]) }.url(endpoint)
    }

    #[test]
    fn a_members_scheme_and_port_have_defaults() {
        assert_eq!(url("etcd-1", false).unwrap(), "http://etcd-1:2379");
        assert_eq!(url("[::1]:12", true).unwrap(), "https://[::1]:12");
        assert_eq!(url("http://a:1/", false).unwrap(), "http://a:1");
    }

    #[test]
    fn a_url_that_would_not_mean_what_it_says_is_refused() {
        for endpoint in ["", "a b", "ftp://a", "https://a", "http://a/x", "a:99999", "u:p@a", ":1"]
        {
            assert!(matches!(url(endpoint, false), Err(Error::Config(_))), "{endpoint}");
        }
        assert!(url("http://a", true).is_err());
    }
}
