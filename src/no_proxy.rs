//! The Kubernetes client reads `NO_PROXY` by itself, and refuses the empty item that a stray comma makes.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::error::Error;

/// Starts this process over without the empty items, if there are any.
pub fn tidy() -> Result<(), Error> {
    let tidied = ["NO_PROXY", "no_proxy"].into_iter().filter_map(|name| {
        let list = env::var(name).ok()?;
        let items: Vec<_> = list.split(',').filter(|item| !item.trim().is_empty()).collect();
        Some((name, items.join(","))).filter(|(_, tidy)| *tidy != list)
    });
    let tidied: Vec<_> = tidied.collect();
    if tidied.is_empty() {
        return Ok(());
    }
    let mut args = env::args_os();
    let name = args.next().unwrap_or_default();
    let restart = |path| Command::new(path).arg0(name).args(args).envs(tidied).exec();
    let error = env::current_exe().map_or_else(|error| error, restart);
    Err(Error::failed(format!("cannot start again without the empty item in NO_PROXY: {error}")))
}
