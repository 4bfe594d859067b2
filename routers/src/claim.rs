//! Keeps the routers of two services off one HAProxy backend or nginx upstream, where each would
//! take the other's servers out.
//!
//! The claim is an abstract Unix socket: it needs no folder to write to, and ends with its process.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use usher_client::route::{Fault, Router};
use usher_model::spec::{Balancer, Place};
use usher_model::text::printable;

/// How long the holder may take to stop, or to answer.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
const ANSWER_LIMIT: u64 = 1024;

pub(crate) struct Claim {
    _holding: AbortOnDropHandle<()>,
}

impl Claim {
    /// Routers of the same service and port want the same servers, so one may relieve another.
    pub async fn take(router: &Router, balancer: &Balancer) -> Result<Option<Self>, Fault> {
        let place = balancer.place();
        let Place::File { what, path, part } = place else { return Ok(None) };
        let (path, give_up) = (Path::new(path), Instant::now() + PATIENCE);
        let name = name_of(path, part.unwrap_or_default());
        let routed = match router.port.as_str() {
            "" => router.service.to_string(),
            port => format!("port {port} of {}", router.service),
        };
        let listener = loop {
            match UnixListener::bind(&name) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                bound => break bound.ok(),
            }
            let answer = timeout(PATIENCE, ask(&name, path)).await;
            let holder = match answer {
                Ok(Ok(None)) => break None,
                Ok(Ok(Some(said))) => match said.split_once('\n') {
                    Some((_, theirs)) if theirs == routed => break None,
                    Some((id, theirs)) => format!("router {id}, for {theirs}"),
                    None => "another router".to_owned(),
                },
                Ok(Err(_)) | Err(_) => "a router that does not answer".to_owned(),
            };
            if Instant::now() >= give_up {
                return Err(Fault(format!(
                    "the {what} {place} is driven by {}; each would take the other's servers out, so stop that \
                     router or give this one a place of its own",
                    printable(&holder)
                )));
            }
            sleep(PAUSE).await;
        };
        let holding = hold(listener, name, format!("{}\n{routed}", router.id));
        Ok(Some(Self { _holding: AbortOnDropHandle::new(tokio::spawn(holding)) }))
    }
}

/// The same for every spelling of a path, whether or not its file is there yet.
fn name_of(path: &Path, part: &str) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|start| {
        let rest = path.strip_prefix(start).ok()?;
        Some(fs::canonicalize(start).ok()?.components().chain(rest.components()).collect())
    });
    let real: PathBuf = real.unwrap_or_else(|| path.clone());
    // Containers may share a network and mean different files by one path.
    let root = fs::metadata("/").map(|root| (root.dev(), root.ino())).unwrap_or_default();
    let digest = Sha256::new()
        .chain_update(format!("{root:?} {part} "))
        .chain_update(real.as_os_str().as_bytes())
        .finalize();
    let hex: String = digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
    format!("\0usher/balancer/{hex}").into()
}

/// `None` for a user who has no part in the balancer: anyone can bind the name.
async fn ask(name: &Path, balancer: &Path) -> io::Result<Option<String>> {
    let stream = UnixStream::connect(name).await?;
    let peer = stream.peer_cred()?;
    let owns = |file: fs::Metadata| file.uid() == peer.uid() || file.gid() == peer.gid();
    if ![0, rustix::process::geteuid().as_raw()].contains(&peer.uid())
        && !fs::metadata(balancer).is_ok_and(owns)
    {
        return Ok(None);
    }
    let mut said = String::new();
    stream.take(ANSWER_LIMIT).read_to_string(&mut said).await?;
    Ok(Some(said))
}

/// Takes the name once it is free, and tells whoever asks who has it.
async fn hold(mut listener: Option<UnixListener>, name: PathBuf, answer: String) {
    loop {
        match &listener {
            Some(listener) => {
                if let Ok((mut stream, _)) = listener.accept().await {
                    let _ = timeout(PAUSE, stream.write_all(answer.as_bytes())).await;
                }
            }
            None => listener = UnixListener::bind(&name).ok(),
        }
        sleep(PAUSE).await;
    }
}
