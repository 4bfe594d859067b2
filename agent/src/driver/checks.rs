//! Probes and asked commands under way. Each is a task, so that none is timed out by a slow disk.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinSet};
use usher_model::agent::{BUSY, Ending, Exit};
use usher_model::ids::UnitId;
use usher_model::spec::{Context, Probe};
use usher_model::text::{head, printable};
use usher_node::{CheckId, Event, Scope};
use usher_process::{Launch, probe};

/// How much of a failed command's last line is logged.
const LINE_BYTES: usize = 300;
/// The least time between two such lines of a unit, for output that differs each time.
const LINE_PAUSE: Duration = Duration::from_secs(5);
/// A timer may be this late on a machine that is well.
const JITTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Checks {
    /// Each gives its answer, and how its command ended if that failed.
    tasks: JoinSet<(Event, Option<Ending>)>,
    handles: BTreeMap<CheckId, AbortHandle>,
    /// The reason last logged, empty once the command has worked again, and when.
    logged: BTreeMap<UnitId, (String, Instant)>,
    /// When a probe that could not be made was last logged. Such trouble hits every unit at once.
    shortage_logged: Option<Instant>,
    listeners: probe::Listeners,
}

impl Checks {
    pub fn probe(
        &mut self,
        check: CheckId,
        probe: Probe,
        at: IpAddr,
        context: Context,
        mut scope: Scope,
        (pid, starting): (Option<u32>, bool),
    ) {
        usher_model::variables::cut_addresses(&mut scope.variables);
        let listeners = self.listeners.clone();
        self.start(check.clone(), async move {
            let attempt =
                probe::check(&probe, at, &scope.ports, &context, &scope.variables, starting);
            let (result, paused) = noticing_pauses(attempt, probe.timeout).await;
            let failed = match &result {
                Err(failure) if paused && failure.to_string().starts_with(BUSY) => {
                    let why = "its agent stood still during a probe".to_owned();
                    return (Event::NotProbed { check, why }, None);
                }
                Err(lack @ probe::Failure::Shortage(_)) => {
                    return (Event::NotProbed { check, why: lack.to_string() }, None);
                }
                Err(probe::Failure::Command(ending)) => Some(ending.clone()),
                _ => None,
            };
            let result = match result {
                Ok(()) => Ok(()),
                Err(failure) => Err(listeners.explain(&failure, pid).await),
            };
            (Event::Probed { check, result }, failed)
        });
    }

    /// `launch` may have to wait for the command's files.
    pub fn ask(
        &mut self,
        check: CheckId,
        launch: impl Future<Output = Result<Launch, String>> + Send + 'static,
        timeout: Duration,
        log: bool,
    ) {
        self.start(check.clone(), async move {
            let late = |_| Err("the coordinator did not send its files in time".to_owned());
            let ending = match tokio::time::timeout(timeout, launch).await.unwrap_or_else(late) {
                Ok(launch) => launch.run(timeout).await.into_ending(),
                Err(why) => Ending { exit: Exit::NotStarted(why), output: String::new() },
            };
            let failed = (log && !matches!(ending.exit, Exit::Code(0 | 1))).then(|| ending.clone());
            (Event::Answered { check, ending }, failed)
        });
    }

    fn start(
        &mut self,
        check: CheckId,
        task: impl Future<Output = (Event, Option<Ending>)> + Send + 'static,
    ) {
        self.handles.insert(check, self.tasks.spawn(task));
    }

    pub fn abandon(&mut self, check: &CheckId) {
        if let Some(task) = self.handles.remove(check) {
            task.abort();
        }
    }

    pub fn forget(&mut self, unit: &UnitId) {
        self.logged.remove(unit);
    }

    /// A failed command's exit and last line, if they are news. They are for the agent's log alone:
    /// viewers see a unit's note, and may see no output.
    fn news(&mut self, unit: &UnitId, failed: Option<&Ending>, now: Instant) -> Option<String> {
        let Some(Ending { exit, output }) = failed else {
            self.logged.get_mut(unit)?.0.clear();
            return None;
        };
        let line = output.trim_end().lines().next_back()?;
        let reason = printable(&format!("{exit}: {}", head(line, LINE_BYTES))).into_owned();
        if self.logged.get(unit).is_some_and(|(last, at)| *last == reason || now - *at < LINE_PAUSE)
        {
            return None;
        }
        self.logged.insert(unit.clone(), (reason.clone(), now));
        Some(reason)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Event {
        while let Some(joined) = self.tasks.join_next().await {
            match joined {
                Ok((Event::NotProbed { check, why }, _)) => {
                    self.handles.remove(&check);
                    if self.shortage_logged.is_none_or(|at| at.elapsed() >= LINE_PAUSE) {
                        self.shortage_logged = Some(Instant::now());
                        tracing::warn!("{}: {why}; its readiness stays as it was", check.unit);
                    }
                    return Event::NotProbed { check, why };
                }
                Ok((event, failed)) => {
                    if let Event::Probed { check, .. } | Event::Answered { check, .. } = &event {
                        self.handles.remove(check);
                        let unit = &check.unit;
                        match (&event, self.news(unit, failed.as_ref(), Instant::now())) {
                            (_, None) => {}
                            // No warning: most probes fail at first.
                            (Event::Probed { .. }, Some(why)) => {
                                tracing::info!("{unit}: the probe {why}")
                            }
                            (_, Some(why)) => tracing::warn!("{unit}: remove_when {why}"),
                        }
                    }
                    return event;
                }
                // Its unit would never be probed again; a new agent adopts it and starts afresh.
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => {}
            }
        }
        std::future::pending().await
    }
}

/// Also says whether this process was kept from running for much of `timeout`, as by SIGSTOP or swapping.
async fn noticing_pauses<T>(attempt: impl Future<Output = T>, timeout: Duration) -> (T, bool) {
    let (mut attempt, mut lost) = (pin!(attempt), Duration::ZERO);
    loop {
        let due = Instant::now() + (timeout / 8).max(JITTER / 2);
        let done = tokio::time::timeout_at(due.into(), &mut attempt).await;
        lost += due.elapsed();
        if let Ok(result) = done {
            return (result, lost > JITTER.max(timeout / 2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_probe_that_timed_out_while_the_agent_stood_still_says_nothing() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (at, timeout) = (silent.local_addr().unwrap(), Duration::from_millis(100));
        let http = Probe::new(usher_model::spec::Check::Http("/".into()));
        let probe = Probe { timeout, port: at.port().to_string(), ..http };
        let check = CheckId { unit: "shop/web/1".parse().unwrap(), number: 1 };
        let mut checks = Checks::default();
        checks.probe(check, probe, at.ip(), Context::default(), Scope::default(), (None, false));
        tokio::task::yield_now().await;
        // The runtime has only this thread.
        std::thread::sleep(2 * timeout);
        assert!(matches!(checks.next().await, Event::NotProbed { .. }));
    }

    #[test]
    fn a_last_line_is_logged_when_it_changes_but_not_too_often_nor_too_long() {
        let (mut checks, start) = (Checks::default(), Instant::now());
        let mut news = |seconds, output: Option<&str>| {
            let failed = output.map(|it| Ending { exit: Exit::Code(2), output: it.into() });
            let now = start + Duration::from_secs(seconds);
            checks.news(&"shop/web/1".parse().unwrap(), failed.as_ref(), now)
        };
        assert_eq!(news(0, Some("a\n\x1bb\n\n")).unwrap(), "exited with status 2: \\u{1b}b");
        assert_eq!(news(1, Some("c")), None);
        assert!(news(10, Some("c")).is_some());
        assert_eq!(news(20, Some("c")), None);
        assert_eq!(news(30, None), None);
        assert!(news(40, Some("c")).is_some());
        assert!(news(50, Some(&"é".repeat(9000))).unwrap().len() < 2 * LINE_BYTES);
    }
}
