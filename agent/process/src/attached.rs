//! A command that dies with this process, or when it is dropped.

use std::io;
use std::os::fd::BorrowedFd;
use std::process::Stdio;

use rustix::net::{SendFlags, send};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::sync::{Mutex, OnceCell};
use usher_model::agent::Exit;

use crate::procfs::Identity;
use crate::remains::{Died, Remains};
use crate::wire::{self, Folders, Report, Request};
use crate::{Launch, cgroup};

#[derive(Debug)]
pub(crate) struct Attached {
    pub pid: Option<u32>,
    pub remains: Remains,
    orders: OwnedWriteHalf,
    watched: Mutex<(Child, Reports)>,
    exit: OnceCell<Exit>,
}

impl Attached {
    pub async fn start(
        launch: &Launch,
        input: BorrowedFd<'_>,
        [stdout, stderr]: [Stdio; 2],
    ) -> io::Result<Self> {
        let (command, socket) = wire::shim_command(launch, input)?;
        // Tokio reaps a child that is dropped.
        let child = tokio::process::Command::from(command).stdout(stdout).stderr(stderr).spawn()?;
        let shim = Identity::of(child.id().unwrap_or_default())?;
        let remains = Remains { shim, cgroups: cgroup::home() };
        let (mut reports, orders) = request(socket, launch, None, &remains).await?;
        let (pid, exit) = match reports.next().await {
            Some(Report::Started(pid)) => (Some(pid), None),
            Some(Report::Ended(exit)) => (None, Some(exit)),
            None => (None, None),
        };
        let watched = Mutex::new((child, reports));
        Ok(Self { pid, remains, orders, watched, exit: OnceCell::new_with(exit) })
    }

    pub fn take_output(&mut self) -> Option<(ChildStdout, ChildStderr)> {
        let (child, _) = self.watched.get_mut();
        child.stdout.take().zip(child.stderr.take())
    }

    pub fn send(&self, line: &[u8]) -> io::Result<()> {
        send(self.orders.as_ref(), line, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Safe to cancel.
    pub async fn wait(&self) -> Exit {
        let (child, reports) = &mut *self.watched.lock().await;
        let _ = child.wait().await;
        let read_exit = async {
            if let Some(Report::Ended(exit)) = reports.next().await {
                return exit;
            }
            let remains = self.remains.clone();
            let _ = tokio::task::spawn_blocking(move || remains.clear(Died::JustNow)).await;
            Exit::Unknown
        };
        self.exit.get_or_init(|| read_exit).await.clone()
    }
}

/// Tells a new shim what to run.
pub(crate) async fn request(
    socket: UnixStream,
    launch: &Launch,
    folders: Option<Folders>,
    remains: &Remains,
) -> io::Result<(Reports, OwnedWriteHalf)> {
    let (reports, mut orders) = socket.into_split();
    let request = Request { launch: launch.clone(), folders, cgroups: remains.cgroups.clone() };
    orders.write_all(&wire::line(&request)?).await?;
    Ok((Reports(BufReader::new(reports).lines()), orders))
}

#[derive(Debug)]
pub(crate) struct Reports(Lines<BufReader<OwnedReadHalf>>);

impl Reports {
    /// `None` once the shim is gone.
    pub async fn next(&mut self) -> Option<Report> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}
