//! Where a router keeps its files.

use std::fs::{self, DirBuilder};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use usher_client::Client;
use usher_model::ids::UnitId;
use usher_process::deputy::Deputy;
use usher_routers::Seat;

use crate::globals::Globals;

/// What an agent says of the router that it runs.
#[derive(serde::Deserialize)]
pub struct Placed {
    unit: UnitId,
    folder: PathBuf,
    /// The step has a `user`, who may not enter `folder`.
    other_user: bool,
    key: Option<String>,
    port_from: Option<SocketAddr>,
    deputy: Option<Deputy>,
}

pub fn of(placed: Option<Placed>, globals: &Globals, client: &Client) -> Seat {
    let coordinators = client.config().coordinators.iter().map(ToString::to_string).collect();
    let (tls_dir, insecure) = (globals.tls_dir(), globals.insecure);
    let Some(Placed { unit, folder, other_user, key, port_from, deputy }) = placed else {
        let folder = globals.data_dir().join("routers");
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        // Services' users may pass through the data directory, on the way to their state folders.
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        return Seat { folder, coordinators, tls_dir, insecure, ..Seat::default() };
    };
    let folder = other_user.then(|| in_temporary_folder(&folder)).flatten().unwrap_or(folder);
    let unit = Some(unit);
    Seat {
        unit,
        folder,
        coordinators,
        key,
        port_from,
        deputy,
        tls_dir,
        insecure,
        ..Seat::default()
    }
}

/// A last set need not outlive a reboot. `None` if someone else has made the folder first.
fn in_temporary_folder(instead_of: &Path) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let name = format!("usher-{user}-{}", fingerprint(instead_of.as_os_str().as_bytes()));
    let folder = std::env::temp_dir().join(name);
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = fs::symlink_metadata(&folder).ok()?;
    (found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0).then_some(folder)
}

/// Stands for something that is too long to be part of a name.
pub fn fingerprint(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
