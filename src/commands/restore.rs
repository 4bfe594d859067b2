//! `usher restore`

use std::io::Read;
use std::path::{Path, PathBuf};

use usher_store::{Backup, Existing, Location, Store};

use crate::error::Error;
use crate::globals::Globals;
use crate::store_flags::StoreFlags;

/// Put a backup into a store that no coordinator is using
///
/// It writes to the embedded store in the data directory, or with --etcd to etcd, whichever the
/// backup came from. Agents, routers and their services can keep running.
#[derive(clap::Args)]
pub struct Args {
    /// A file that `usher backup` wrote, or - for standard input
    file: PathBuf,

    /// Discard what the store holds now
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    store: StoreFlags,
}

pub async fn run(args: Args, globals: &Globals) -> Result<(), Error> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::Input(format!("cannot restore {}: {why}", args.file.display()))
    };
    let file = read(&args.file).map_err(|error| unusable(&error))?;
    let mut backup = Backup::decode(&file).map_err(|error| unusable(&error))?;
    let now = usher_telemetry::clock::now().wall;
    usher_fleet::restored(&mut backup.records, now).map_err(|error| unusable(&error))?;

    let location = args.store.location(&globals.data_dir())?;
    let place = match &location {
        Location::Embedded(dir) => format!("into the embedded store in {}", dir.display()),
        Location::Etcd(etcd) => format!("into etcd, below {}", etcd.prefix),
    };
    let existing = if args.replace { Existing::Replace } else { Existing::Refuse };
    match Store::open(location).await?.restore(&backup, existing, now).await {
        Err(error @ usher_store::Error::NotEmpty(_)) => {
            Err(Error::Input(format!("{error}; to discard them, add --replace")))
        }
        Err(error) => Err(error.into()),
        Ok(()) => super::backup::report(&backup, globals, "Restored", place),
    }
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    if path != Path::new("-") {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}
