//! Where an instance does listen, when it refuses a probe's connection.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use usher_model::text::list;

use super::Failure;
use crate::procfs;

/// Reading every process and socket is slow, so all probes share one reading for this long.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Listeners(Arc<Mutex<Option<Survey>>>);

impl Listeners {
    /// The failure's text. After a refused connection it adds where `pid` and its descendants listen.
    pub async fn explain(&self, failure: &Failure, pid: Option<u32>) -> String {
        let (&Failure::Connect(target, ErrorKind::ConnectionRefused), Some(pid)) = (failure, pid)
        else {
            return failure.to_string();
        };
        let this = self.clone();
        let found = tokio::task::spawn_blocking(move || this.of(pid)).await.unwrap_or_default();
        format!("{failure}{}", advice(target, &found))
    }

    fn of(&self, pid: u32) -> Vec<SocketAddr> {
        let mut survey = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        survey.take_if(|survey| survey.taken.elapsed() > FRESH);
        let survey = survey.get_or_insert_with(Survey::take);
        let (mut due, mut seen, mut found) = (vec![pid], BTreeSet::new(), BTreeSet::new());
        while let Some(pid) = due.pop() {
            // Pids that are reused during a survey can make a circle.
            if seen.insert(pid) {
                due.extend(survey.children.get(&pid).into_iter().flatten());
                found.extend(sockets(pid).filter_map(|inode| survey.listening.get(&inode)));
            }
        }
        found.into_iter().copied().collect()
    }
}

fn advice(target: SocketAddr, found: &[SocketAddr]) -> String {
    let same_port: Vec<_> = found.iter().filter(|it| it.port() == target.port()).collect();
    let covers = |it: &&SocketAddr| {
        it.ip() == target.ip() || (it.ip().is_unspecified() && it.is_ipv4() == target.is_ipv4())
    };
    if found.is_empty() || same_port.iter().any(covers) {
        // It has yet to listen, or has only just begun to.
        String::new()
    } else if same_port.is_empty() {
        format!("; it listens on {}, but not on port {}", list(found), target.port())
    } else {
        format!("; it listens on {}, but must on {}", list(&same_port), target.ip())
    }
}

struct Survey {
    taken: Instant,
    children: BTreeMap<u32, Vec<u32>>,
    /// By inode.
    listening: BTreeMap<u64, SocketAddr>,
}

impl Survey {
    fn take() -> Self {
        let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for stat in procfs::living() {
            children.entry(stat.parent).or_default().push(stat.identity.pid);
        }
        let listening = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(listening_in);
        Self { listening: listening.collect(), children, taken: Instant::now() }
    }
}

/// Linux lists the listening sockets first, so a busy host's connections are not read.
fn listening_in(table: &str) -> impl Iterator<Item = (u64, SocketAddr)> {
    let rows = fs::File::open(table).into_iter().flat_map(|file| BufReader::new(file).lines());
    rows.skip(1).map_while(|row| listener(&row.ok()?))
}

fn listener(row: &str) -> Option<(u64, SocketAddr)> {
    let fields: Vec<&str> = row.split_ascii_whitespace().collect();
    let [_, local, _, "0A", _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let (ip, port) = local.split_once(':')?;
    // The address is printed in words of 32 bits, each in the machine's byte order.
    let word = |at| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match ip.len() {
        8 => IpAddr::from(word(0)?),
        _ => <[u8; 16]>::try_from([word(0)?, word(8)?, word(16)?, word(24)?].concat()).ok()?.into(),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    Some((inode.parse().ok()?, SocketAddr::new(ip.to_canonical(), port)))
}

/// The inodes of a process's sockets.
fn sockets(pid: u32) -> impl Iterator<Item = u64> {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.filter_map(|file| {
        let target = fs::read_link(file.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_names_the_wrong_address_or_the_wrong_port_and_never_the_right_one() {
        let advise = |found: &[&str]| {
            let found: Vec<_> = found.iter().map(|it| it.parse().unwrap()).collect();
            advice("10.0.0.1:80".parse().unwrap(), &found)
        };
        assert_eq!(
            advise(&["[::1]:80", "[::]:9"]),
            "; it listens on [::1]:80, but must on 10.0.0.1"
        );
        assert_eq!(advise(&["0.0.0.0:81"]), "; it listens on 0.0.0.0:81, but not on port 80");
        for found in [&[][..], &["0.0.0.0:80"], &["10.0.0.1:80", "[::1]:80"]] {
            assert_eq!(advise(found), "");
        }
    }
}
