//! A backend and the workers, as HAProxy describes them. `fuzz/` compiles this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

/// Bits of `srv_admin_state`: what `set server … state` has asked for.
const FORCED_MAINTENANCE: u32 = 0x01;
const FORCED_DRAIN: u32 = 0x08;

/// Every server of ours is named for its address. That is how a new router knows them.
pub(super) fn server_name(address: SocketAddr) -> String {
    format!("usher-{}-{}", address.ip(), address.port())
}

/// The inverse of [`server_name`]: `None` for anyone else's server.
pub(super) fn named_address(name: &str) -> Option<SocketAddr> {
    let (ip, port) = name.strip_prefix("usher-")?.rsplit_once('-')?;
    let address = SocketAddr::new(ip.parse().ok()?, port.parse().ok()?);
    (server_name(address) == name).then_some(address)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Server {
    pub name: String,
    /// Where it really connects. `None` for a name that has not resolved, or a Unix socket.
    pub address: Option<SocketAddr>,
    admin_state: u32,
}

impl Server {
    /// Only maintenance keeps out requests with a cookie or a stick-table entry; `drain` does not.
    pub fn is_withdrawn(&self) -> bool {
        self.admin_state & FORCED_MAINTENANCE != 0
    }

    pub fn is_ready(&self) -> bool {
        self.admin_state & (FORCED_MAINTENANCE | FORCED_DRAIN) == 0
    }

    pub fn leads_to(&self, address: SocketAddr) -> bool {
        self.address == Some(address) || named_address(&self.name) == Some(address)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Backend {
    pub servers: Vec<Server>,
}

impl Backend {
    /// Finds the answer to `show servers state BACKEND` in `answer`.
    pub fn parse(answer: &str) -> Option<Self> {
        let columns = ["srv_name", "srv_addr", "srv_port", "srv_admin_state"];
        let server = |[name, ip, port, admin_state]: [&str; 4]| {
            let address = ip.parse().ok().zip(port.parse().ok());
            let address = address.map(|(ip, port)| SocketAddr::new(ip, port));
            Some(Server { name: name.into(), address, admin_state: admin_state.parse().ok()? })
        };
        let rows = table(answer, "be_id", ' ', columns)?;
        Some(Self { servers: rows.into_iter().map(server).collect::<Option<_>>()? })
    }

    /// Our servers, by the address that each is named for.
    pub fn ours(&self) -> BTreeMap<SocketAddr, &Server> {
        self.servers.iter().filter_map(|one| Some((named_address(&one.name)?, one))).collect()
    }

    /// The addresses of all servers, withdrawn or not, ours or not.
    pub fn addresses(&self) -> BTreeSet<SocketAddr> {
        self.servers.iter().filter_map(|server| server.address).collect()
    }

    /// Whether a request to `address` is under way, or a new one could be sent there.
    pub fn may_reach(&self, address: SocketAddr, sessions: &Sessions) -> bool {
        let mut servers = self.servers.iter().filter(|server| server.leads_to(address));
        servers.any(|server| !server.is_withdrawn() || !sessions.is_idle(&server.name))
    }
}

/// Which servers of a backend have nothing in flight and nothing queued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Sessions {
    idle: BTreeSet<String>,
}

impl Sessions {
    /// Asks for the servers of all backends: a name would select a frontend that has the same one.
    pub const COMMAND: &str = "show stat -1 4 -1";

    pub fn parse(answer: &str, backend: &str) -> Option<Self> {
        let rows = table(answer, "pxname", ',', ["pxname", "svname", "scur", "qcur"])?;
        let idle = rows
            .into_iter()
            .filter(|[of, _, scur, qcur]| (*of, *scur, *qcur) == (backend, "0", "0"));
        Some(Self { idle: idle.map(|[_, name, ..]| name.to_owned()).collect() })
    }

    pub fn is_idle(&self, server: &str) -> bool {
        self.idle.contains(server)
    }
}

/// Finds the answer to `show info` in `answer`.
pub(super) fn worker_pid(answer: &str) -> Option<u32> {
    answer.lines().find_map(|line| line.strip_prefix("Pid: ")?.parse().ok())
}

/// The workers in a master's answer to `show proc`. `None` unless there are some, and it is whole.
pub(super) fn worker_pids(answer: &str) -> Option<Vec<u32>> {
    let worker = |line: &str| {
        let mut words = line.split_whitespace();
        words.next()?.parse().ok().filter(|_| words.next() == Some("worker"))
    };
    let pids: Vec<u32> = answer.lines().filter_map(worker).collect();
    (!pids.is_empty() && answer.ends_with("\n\n")).then_some(pids)
}

/// Some columns of the table whose heading starts with `# FIRST`. `None` unless the blank line that
/// ends it is there: a server missing from half a table would pass for drained.
fn table<'a, const N: usize>(
    answer: &'a str,
    first: &str,
    separator: char,
    columns: [&str; N],
) -> Option<Vec<[&'a str; N]>> {
    let mut lines = answer.lines();
    let heading =
        lines.find_map(|line| line.strip_prefix("# ").filter(|it| it.starts_with(first)))?;
    let places = columns.map(|column| heading.split(separator).position(|name| name == column));
    let mut rows = Vec::new();
    loop {
        let line = lines.next()?;
        if line.is_empty() {
            return Some(rows);
        }
        let cells: Vec<&str> = line.split(separator).collect();
        let row: Option<Vec<&str>> =
            places.iter().map(|&place| cells.get(place?).copied()).collect();
        rows.push(row?.try_into().ok()?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATE: &str =
        "1\n# be_id srv_name srv_addr srv_admin_state srv_port\n3 usher-::1-80 ::1 1 80\n";

    #[test]
    fn only_the_names_that_we_give_are_ours() {
        for address in ["10.0.0.1:80", "[fe80::1]:8080"].map(|text| text.parse().unwrap()) {
            assert_eq!(named_address(&server_name(address)), Some(address));
        }
        for name in ["web1", "usher-backup", "usher-10.0.0.1-080", "usher-10.0.0.1"] {
            assert_eq!(named_address(name), None);
        }
    }

    #[test]
    fn half_a_table_is_no_answer() {
        assert_eq!(Backend::parse(STATE), None);
        assert_eq!(Backend::parse(&format!("{STATE}\n")).unwrap().ours().len(), 1);
    }

    #[test]
    fn a_withdrawn_server_is_idle_only_if_its_own_row_says_so() {
        let backend = Backend::parse(&format!("{STATE}\n")).unwrap();
        let may_reach = |row: &str| {
            let sessions = Sessions::parse(&format!("# pxname,svname,qcur,scur\n{row}\n\n"), "web");
            backend.may_reach("[::1]:80".parse().unwrap(), &sessions.unwrap())
        };
        assert!(!may_reach("web,usher-::1-80,0,0"));
        assert!(may_reach("web,usher-::1-80,0,1"), "in flight");
        assert!(may_reach("web,usher-::1-80,1,0"), "queued");
        assert!(may_reach("api,usher-::1-80,0,0"), "another backend");
    }
}
