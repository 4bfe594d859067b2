//! What the agent does for a router that follows one of another user or node.
//!
//! It keeps two kinds of file in the folder of its routers. `ID.key` is a secret by which the
//! processes of one router know each other, whatever their users. `ID.SERIAL.former` has the settings
//! for a unit's [errands](usher_process::deputy), and is emptied once those are done.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, iter};

use serde_json::json;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use usher_model::ids::{RouterId, UnitId};
use usher_model::spec::Former;
use usher_model::text::head;
use usher_node::Scope;
use usher_process::deputy::{self, Answer, Deputy, ERRAND_LIMIT, Request};

use super::Commands;

/// Of one router.
const MOST_KEPT: usize = 8;
const SIDE_BY_SIDE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(1);

type Kept = (Former, BTreeMap<String, String>);

fn stem(router: &RouterId) -> String {
    format!("{}.", router.as_str().replace('/', "+"))
}

/// For its owner alone, whole or not at all, and never over a file that is there.
fn write_once(file: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(contents)?;
    draft.persist_noclobber(file)?;
    Ok(())
}

impl Commands {
    fn file(&self, router: &RouterId, ending: &str) -> PathBuf {
        self.routers.join(stem(router) + ending)
    }

    fn socket(&self) -> io::Result<String> {
        let home = fs::metadata(self.routers.parent().unwrap_or(&self.routers))?;
        Ok(format!("usher/errands/{}/{}", home.dev(), home.ino()))
    }

    pub(super) fn key(&self, router: &RouterId) -> io::Result<String> {
        let file = self.file(router, "key");
        // A crash of the machine may leave it empty.
        if let Some(key) = fs::read_to_string(&file).ok().filter(|key| !key.is_empty()) {
            return Ok(key);
        }
        let mut random = [0; 16];
        fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        let key = format!("{:032x}", u128::from_ne_bytes(random));
        let _ = fs::remove_file(&file);
        write_once(&file, key.as_bytes()).map(|()| key)
    }

    /// `None` if an earlier process of this unit has done its errands.
    pub(super) fn deputy(
        &self,
        router: &RouterId,
        former: &Former,
        scope: &Scope,
    ) -> io::Result<Option<Deputy>> {
        let unit = scope.variables.get("USHER_INSTANCE").and_then(|it| it.parse::<UnitId>().ok());
        let serial = unit.map_or(0, |unit| unit.serial);
        let file = self.file(router, &format!("{serial}.former"));
        if !file.exists() {
            write_once(&file, json!([former, scope.variables]).to_string().as_bytes())?;
            self.prune(router)?;
        }
        if fs::metadata(&file)?.len() == 0 {
            return Ok(None);
        }
        let (socket, key) = (self.socket()?, self.key(router)?);
        Ok(Some(Deputy { socket, router: router.clone(), serial, key }))
    }

    fn prune(&self, router: &RouterId) -> io::Result<()> {
        let serial = |entry: io::Result<fs::DirEntry>| {
            let name = entry.ok()?.file_name().into_string().ok()?;
            name.strip_prefix(&stem(router))?.strip_suffix(".former")?.parse().ok()
        };
        let mut serials: Vec<u64> = fs::read_dir(&self.routers)?.filter_map(serial).collect();
        serials.sort_unstable();
        let mut oldest = serials.iter().rev().skip(MOST_KEPT);
        oldest
            .try_for_each(|serial| fs::remove_file(self.file(router, &format!("{serial}.former"))))
    }

    /// Never returns.
    pub async fn run_errands(self) {
        let listener = loop {
            match self.socket().and_then(|name| UnixListener::bind(format!("\0{name}"))) {
                Ok(listener) => break listener,
                Err(_) => sleep(PATIENCE).await,
            }
        };
        let mut errands = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = errands.join_next() => {}
                accepted = listener.accept(), if errands.len() < SIDE_BY_SIDE => match accepted {
                    Ok((stream, _)) => drop(errands.spawn(self.clone().attend(stream))),
                    Err(_) => sleep(PATIENCE).await,
                },
            }
        }
    }

    async fn attend(self, mut stream: UnixStream) -> io::Result<()> {
        let request: Request = timeout(PATIENCE, deputy::receive(&mut stream)).await??;
        let answer = self.answer(request).await;
        timeout(PATIENCE, deputy::send(&mut stream, &answer)).await?
    }

    async fn answer(&self, (Deputy { router, serial, key, .. }, errand): Request) -> Answer {
        let file = self.file(&router, &format!("{serial}.former"));
        let own = fs::read_to_string(self.file(&router, "key")).unwrap_or_default();
        let kept = fs::read(&file).ok().filter(|_| is_key(&key, &own));
        let kept = kept.and_then(|json| serde_json::from_slice::<Kept>(&json).ok());
        let (former, variables) = kept.ok_or("the agent no longer has those settings")?;
        let Some(errand) = errand else {
            return fs::write(&file, "").map(|()| String::new()).map_err(|it| it.to_string());
        };
        let scope = Scope { context: former.context, variables, ..Scope::default() };
        let launch = self
            .own_role(&["router", "run", "errand"], &scope)
            .env("USHER_ROUTER", json!({"id": router, "router": former.router}))
            .env("USHER_ERRAND", errand);
        let output = launch.run(ERRAND_LIMIT).await;
        let last = |text: &str| text.trim().lines().last().map(|it| head(it, 1000).to_owned());
        match output.succeeded() {
            true => Ok(last(&output.stdout).unwrap_or_default()),
            false => Err(last(&output.stderr).unwrap_or_else(|| format!("it {}", output.exit))),
        }
    }
}

/// Takes as long wherever the two differ.
fn is_key(given: &str, own: &str) -> bool {
    let difference = iter::zip(given.bytes(), own.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b));
    !own.is_empty() && given.len() == own.len() && difference == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn settings_are_used_only_with_the_key_and_offered_only_until_they_are_dismissed() {
        let home = tempfile::tempdir().unwrap();
        let commands = Commands { routers: home.path().join("routers"), ..Commands::default() };
        let router = json!({"service": "shop/web", "port": "", "balancer": {"kubernetes": {}}});
        let router = serde_json::from_value(router).unwrap();
        let former = Former { router, context: Default::default() };
        let offer = |serial: usize| {
            let variables = [("USHER_INSTANCE".into(), format!("shop/front/{serial}"))].into();
            let scope = Scope { variables, ..Scope::default() };
            commands.deputy(&"shop/front@a".parse().unwrap(), &former, &scope).unwrap()
        };
        let deputy = offer(1).unwrap();
        for key in [String::new(), "0".repeat(32)] {
            assert!(commands.answer((Deputy { key, ..deputy.clone() }, None)).await.is_err());
        }
        assert!(offer(1) == Some(deputy.clone()));
        commands.answer((deputy, None)).await.unwrap();
        assert!(offer(1).is_none());

        (2..20).for_each(|serial| assert!(offer(serial).is_some()));
        assert_eq!(fs::read_dir(&commands.routers).unwrap().count(), MOST_KEPT + 1);
    }
}
