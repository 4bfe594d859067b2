//! Reaching an API server, and telling why a request to it failed.

use std::error::Error as _;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use kube::{Client, Config};

/// An admission webhook may take 30 s, and its refusal says more than our timeout would.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot use {what}: {why}; check `kubeconfig` and `context`")]
pub struct ConfigError {
    what: String,
    why: String,
}

/// Makes no request. A kubeconfig or a context that is named never falls back to another cluster.
pub(crate) async fn connect(
    kubeconfig: Option<&str>,
    context: Option<&str>,
) -> Result<Client, ConfigError> {
    let failed = |error: &dyn std::error::Error| ConfigError {
        what: kubeconfig
            .map_or("the default kubeconfig".to_owned(), |path| format!("the kubeconfig {path}")),
        // Further lines quote the file, and so its credentials.
        why: error.to_string().lines().next().unwrap_or_default().to_owned(),
    };
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let config = match (kubeconfig, context) {
        (Some(path), _) => {
            let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
            Config::from_custom_kubeconfig(file, &options).await.map_err(|error| failed(&error))?
        }
        (None, Some(_)) => {
            Config::from_kubeconfig(&options).await.map_err(|error| failed(&error))?
        }
        (None, None) => Config::infer().await.map_err(|error| failed(&error))?,
    };
    client(config).map_err(|error| failed(&error))
}

pub(crate) fn client(mut config: Config) -> kube::Result<Client> {
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Our callers retry, and say meanwhile what they wait for.
    config.default_retry = false;
    Client::try_from(config)
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(
        "the API server refused the credentials (401 Unauthorized); renew them in the kubeconfig"
    )]
    Unauthorized,
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl RequestError {
    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 401 => Self::Unauthorized,
            kube::Error::Api(status) => Self::Refused(status),
            // The layers above the root cause only name themselves.
            error => {
                let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
                Self::Unreachable(root.unwrap_or(&error).to_string())
            }
        }
    }
}

/// Makes a request within a bound.
pub(crate) async fn ask<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(RequestError::Unreachable(format!("no answer in {REQUEST_TIMEOUT:?}"))),
    }
}
