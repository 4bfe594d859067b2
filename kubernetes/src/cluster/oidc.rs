//! The `oidc` auth provider of a kubeconfig. As kubectl does, it writes renewed tokens back to the
//! file: many issuers honour a refresh token only once, and each task is a new process.

use std::collections::HashMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Uri};
use kube::config::{AuthInfo, Cluster, Context, Kubeconfig, NamedCluster, NamedContext};
use serde_json::Value;
use tokio::sync::Mutex;

use super::REQUEST_TIMEOUT;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(10);

type Settings = HashMap<String, String>;

#[derive(Debug, thiserror::Error)]
#[error("cannot renew the OIDC token: {0}")]
pub(super) struct OidcError(String);

fn failed(why: impl ToString) -> OidcError {
    OidcError(why.to_string())
}

#[derive(Clone)]
pub(super) struct Oidc {
    user: String,
    /// The kubeconfigs that may have the user, in the order in which they are merged.
    files: Vec<PathBuf>,
    settings: Arc<Mutex<Settings>>,
}

fn settings_of(user: &AuthInfo) -> Option<&Settings> {
    user.auth_provider.as_ref().filter(|it| it.name == "oidc").map(|it| &it.config)
}

impl Oidc {
    /// Takes the provider out of `auth`, if it has one.
    pub fn take(auth: &mut AuthInfo, user: String, files: Vec<PathBuf>) -> Option<Self> {
        let settings = Arc::new(Mutex::new(settings_of(auth)?.clone()));
        auth.auth_provider = None;
        Some(Self { user, files, settings })
    }

    pub async fn authorize<B>(self, mut request: Request<B>) -> Result<Request<B>, OidcError> {
        // A request that is dropped must not lose the tokens that the issuer has just replaced.
        let token = tokio::spawn(tokio::time::timeout(REQUEST_TIMEOUT, self.token())).await;
        let token = token.map_err(failed)?.map_err(|_| failed("the issuer does not answer"))??;
        let mut value = HeaderValue::try_from(format!("Bearer {token}")).map_err(failed)?;
        value.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, value);
        Ok(request)
    }

    async fn token(self) -> Result<String, OidcError> {
        let mut settings = self.settings.lock().await;
        if let Some(token) = unexpired(&settings) {
            return Ok(token);
        }
        let path = self.files.iter().find(|path| self.stored(path).is_some());
        let file = match path {
            Some(path) => lock(path).await,
            None => Err(io::ErrorKind::NotFound.into()),
        };
        // Another process may have renewed it. A file that cannot be written has older tokens.
        if let Some(stored) = path.and_then(|path| self.stored(path))
            && (file.is_ok() || unexpired(&stored).is_some())
        {
            *settings = stored;
        }
        if let Some(token) = unexpired(&settings) {
            return Ok(token);
        }
        let answer = refresh(&settings).await?;
        let token = answer["id_token"].as_str().ok_or(failed("the issuer sent no id_token"))?;
        let mut changes = Vec::new();
        for (key, new) in
            [(ID_TOKEN, Some(token)), (REFRESH_TOKEN, answer["refresh_token"].as_str())]
        {
            if let Some(new) = new.filter(|new| !new.is_empty()) {
                changes
                    .extend(settings.insert(key.to_owned(), new.to_owned()).map(|old| (old, new)));
            }
        }
        if let Err(error) = file.and_then(|file| store(&file, &changes)) {
            tracing::warn!("cannot write the renewed OIDC tokens to the kubeconfig: {error}");
        }
        Ok(token.to_owned())
    }

    fn stored(&self, path: &Path) -> Option<Settings> {
        let users = Kubeconfig::read_from(path).ok()?.auth_infos;
        let user = users.into_iter().find(|user| user.name == self.user)?.auth_info?;
        settings_of(&user).cloned()
    }
}

fn unexpired(settings: &Settings) -> Option<String> {
    let token = settings.get(ID_TOKEN)?;
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    let soon = SystemTime::now().duration_since(UNIX_EPOCH).ok()? + MARGIN;
    (soon.as_secs_f64() < expiry).then(|| token.clone())
}

async fn lock(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// Replaces only the tokens, and in place, so that the file keeps its comments, owner and links.
fn store(file: &File, changes: &[(String, &str)]) -> io::Result<()> {
    let mut text = io::read_to_string(file)?;
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    for (old, new) in changes.iter().filter(|(old, _)| !old.is_empty()) {
        if !new.chars().all(is_part) {
            return Err(io::Error::other("a token has characters that would need quoting"));
        }
        let words = text.split_inclusive(|c| !is_part(c));
        let replaced = words.map(|word| match word.strip_prefix(old.as_str()) {
            Some(end) if !end.starts_with(is_part) => format!("{new}{end}"),
            _ => word.to_owned(),
        });
        text = replaced.collect();
    }
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

async fn refresh(settings: &Settings) -> Result<Value, OidcError> {
    let setting =
        |key: &str| settings.get(key).ok_or(failed(format!("the kubeconfig has no {key}")));
    let (issuer, id, token) =
        (setting("idp-issuer-url")?, setting("client-id")?, setting(REFRESH_TOKEN)?);
    let discovery = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let metadata = call(settings, Request::get(discovery).body(Vec::new())).await?;
    let endpoint =
        metadata["token_endpoint"].as_str().ok_or(failed("the issuer names no token_endpoint"))?;

    let secret = settings.get("client-secret").filter(|secret| !secret.is_empty());
    let methods = metadata["token_endpoint_auth_methods_supported"].as_array();
    let in_header = methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"));
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let mut form = format!("grant_type=refresh_token&refresh_token={}", encode(token));
    let mut request =
        Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    match secret {
        Some(secret) if in_header => {
            let pair = BASE64_STANDARD.encode(format!("{}:{}", encode(id), encode(secret)));
            request = request.header(AUTHORIZATION, format!("Basic {pair}"));
        }
        Some(secret) => {
            form += &format!("&client_id={}&client_secret={}", encode(id), encode(secret))
        }
        None => form += &format!("&client_id={}", encode(id)),
    }
    call(settings, request.body(form.into_bytes())).await
}

/// By the client for a cluster, which knows about authorities and proxies.
async fn call(
    settings: &Settings,
    request: http::Result<Request<Vec<u8>>>,
) -> Result<Value, OidcError> {
    let mut request = request.map_err(failed)?;
    let url = std::mem::take(request.uri_mut()).into_parts();
    let (Some("https"), Some(host)) = (url.scheme.as_ref().map(|it| it.as_str()), url.authority)
    else {
        return Err(failed("the issuer's addresses must begin with https://"));
    };
    *request.uri_mut() = url.path_and_query.map(Uri::from).unwrap_or_default();
    let cluster = Some(Cluster {
        server: Some(format!("https://{host}")),
        certificate_authority: settings.get("idp-certificate-authority").cloned(),
        certificate_authority_data: settings.get("idp-certificate-authority-data").cloned(),
        ..Cluster::default()
    });
    let issuer = Kubeconfig {
        clusters: vec![NamedCluster { cluster, ..NamedCluster::default() }],
        contexts: vec![NamedContext {
            context: Some(Context::default()),
            ..NamedContext::default()
        }],
        current_context: Some(String::new()),
        ..Kubeconfig::default()
    };
    let config = super::configure(issuer, None).await.map_err(failed)?;
    let client = kube::Client::try_from(config).map_err(failed)?;
    // Neither an answer nor the error of reading one is quoted, as it may hold a token.
    match super::ask(client.request_text(request)).await {
        Ok(text) => {
            serde_json::from_str(&text).map_err(|_| failed("the issuer's answer is not JSON"))
        }
        Err(super::RequestError::Unreachable(why)) => Err(failed(format!("{host}: {why}"))),
        Err(_) => Err(failed(format!(
            "{host} refused; log in again, and put the new tokens in the kubeconfig"
        ))),
    }
}
