//! Reaching an API server, and telling why a request to it failed.

mod oidc;

use std::env;
use std::error::Error as _;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::{Request, Response};
use kube::client::{Body, ClientBuilder, DynBody};
use kube::config::{Context, KubeConfigOptions, Kubeconfig};
use kube::core::Status;
use kube::{Client, Config};
use tower::BoxError;
use tower::buffer::BufferLayer;
use tower::filter::AsyncFilterLayer;
use tower::util::BoxService;

use self::oidc::Oidc;

type Service = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// An admission webhook may take 30 s, and its refusal says more than our timeout would.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const QUEUED_REQUESTS: usize = 1024;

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
    let files = kubeconfig.map_or_else(default_files, |path| vec![path.into()]);
    let client = match kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) if file.current_context.is_some() || kubeconfig.or(context).is_some() => {
            by_kubeconfig(file, context, files).await
        }
        unusable => match Config::incluster().ok().filter(|_| kubeconfig.or(context).is_none()) {
            Some(config) => client(config).map_err(BoxError::from),
            None => Err(unusable.err().map_or("it has no current context".into(), BoxError::from)),
        },
    };
    client.map_err(|error| ConfigError {
        what: kubeconfig
            .map_or("the default kubeconfig".to_owned(), |path| format!("the kubeconfig {path}")),
        // Further lines quote the file, and so its credentials.
        why: error.to_string().lines().next().unwrap_or_default().to_owned(),
    })
}

fn default_files() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().iter().map(|home| home.join(".kube/config")).collect(),
    }
}

/// `files` are where the kubeconfig came from, and where renewed tokens go.
pub(crate) async fn by_kubeconfig(
    file: Kubeconfig,
    context: Option<&str>,
    files: Vec<PathBuf>,
) -> Result<Client, BoxError> {
    let user = chosen(&file, context).and_then(|it| it.user.clone()).unwrap_or_default();
    let mut config = configure(file, context).await?;
    let Some(oidc) = Oidc::take(&mut config.auth_info, user, files) else {
        return Ok(client(config)?);
    };
    let authorize = move |request: Request<Body>| oidc.clone().authorize(request);
    // The filter needs a service that it can clone.
    let cloneable = builder(config)?.with_layer(&BufferLayer::new(QUEUED_REQUESTS));
    Ok(cloneable.with_layer(&AsyncFilterLayer::new(authorize)).build())
}

fn chosen<'a>(file: &'a Kubeconfig, context: Option<&str>) -> Option<&'a Context> {
    let name = context.or(file.current_context.as_deref())?;
    file.contexts.iter().find(|it| it.name == name)?.context.as_ref()
}

/// Chooses the proxy as kubectl does: `proxy-url` whatever the environment says, and otherwise
/// `HTTPS_PROXY`, but not for this machine or for a host in `NO_PROXY`.
async fn configure(file: Kubeconfig, context: Option<&str>) -> Result<Config, BoxError> {
    let name = chosen(&file, context).map(|it| &it.cluster);
    let cluster = file.clusters.iter().find(|it| Some(&it.name) == name);
    let stated = cluster.and_then(|it| it.cluster.as_ref()?.proxy_url.clone());
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let from_environment = config.proxy_url.take().filter(|_| !is_local).map(|it| it.to_string());
    if let Some(url) = stated.filter(|url| !url.is_empty()).or(from_environment) {
        // The address is not quoted, as it may hold a password.
        config.proxy_url = Some(match url.split_once("://") {
            None => format!("http://{url}").parse()?,
            Some(("http" | "https" | "socks5" | "socks5h", _)) => url.parse()?,
            Some(_) => return Err("the proxy's scheme must be http, https or socks5".into()),
        });
    }
    Ok(config)
}

pub(crate) fn client(config: Config) -> kube::Result<Client> {
    Ok(builder(config)?.build())
}

fn builder(mut config: Config) -> kube::Result<ClientBuilder<Service>> {
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Our callers retry, and say meanwhile what they wait for.
    config.default_retry = false;
    ClientBuilder::try_from(config)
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
