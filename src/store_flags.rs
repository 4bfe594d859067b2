//! The flags that say where the store is.

use std::path::{Path, PathBuf};

use usher_store::{EtcdConfig, Location, Login, Password};

use crate::error::Error;

const PASSWORD: &str = "USHER_ETCD_PASSWORD";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct StoreFlags {
    /// The client URL of each etcd member [default: the embedded store in the data directory]
    #[arg(long, env = "USHER_ETCD", value_name = "URL[,...]", value_delimiter = ',')]
    etcd: Vec<String>,

    /// Where in etcd this fleet's keys are [default: /usher]
    #[arg(long, env = "USHER_ETCD_PREFIX", value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,

    /// Folder with etcd's ca.crt, and tls.crt and tls.key if etcd wants a client certificate
    #[arg(long, env = "USHER_ETCD_TLS_DIR", value_name = "DIR", requires = "etcd")]
    etcd_tls_dir: Option<PathBuf>,

    /// Log in to etcd as this user, once etcd asks for one; the password is in
    /// --etcd-password-file or $USHER_ETCD_PASSWORD [default: the NAME:PASSWORD in the data
    /// directory's file etcd-login]
    #[arg(
        long,
        env = "USHER_ETCD_USER",
        hide_env_values = true,
        value_name = "NAME",
        requires = "etcd"
    )]
    etcd_user: Option<String>,

    /// File with the password of --etcd-user, read again for each log-in
    #[arg(long, env = "USHER_ETCD_PASSWORD_FILE", value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

impl StoreFlags {
    pub fn location(&self, data_dir: &Path) -> Result<Location, Error> {
        if self.etcd.is_empty() {
            return Ok(Location::Embedded(data_dir.to_owned()));
        }
        Ok(Location::Etcd(EtcdConfig {
            endpoints: self.etcd.clone(),
            prefix: self.etcd_prefix.as_deref().unwrap_or(EtcdConfig::DEFAULT_PREFIX).to_owned(),
            tls_dir: self.etcd_tls_dir.clone(),
            login: self.etcd_user.as_deref().map(|user| self.login(user)).transpose()?,
            login_file: Some(data_dir.join("etcd-login")),
        }))
    }

    fn login(&self, flag: &str) -> Result<Login, Error> {
        let (user, password) = match (flag.split_once(':'), &self.etcd_password_file) {
            (Some((user, password)), _) => {
                tracing::warn!("`ps` shows a password in --etcd-user; use --etcd-password-file");
                (user, Some(Password::Text(password.to_owned())))
            }
            (None, Some(file)) => (flag, Some(Password::File(file.clone()))),
            (None, None) => (flag, std::env::var(PASSWORD).ok().map(Password::Text)),
        };
        let missing = || {
            let hint = format!("give --etcd-password-file, or set {PASSWORD}");
            Error::Input(format!("--etcd-user {user} needs a password: {hint}"))
        };
        Ok(Login { user: user.to_owned(), password: password.ok_or_else(missing)? })
    }
}

impl From<usher_store::Error> for Error {
    fn from(error: usher_store::Error) -> Self {
        use usher_store::Error::*;
        let message = error.to_string();
        match error {
            Config(_) | InUse(_) | NewerFormat(_) | Empty | NotEmpty(_) | Led(_) => {
                Self::Input(message)
            }
            Unavailable(_) | Refused(_) => Self::Unavailable(message),
            Full(_) | Deposed | Damaged(_) => Self::Failed(message),
        }
    }
}
