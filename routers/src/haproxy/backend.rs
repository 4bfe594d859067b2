//! A backend and the workers, as HAProxy describes them. `fuzz/` compiles this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

/// Bits of `srv_admin_state`: what `set server … state` has asked for.
const FORCED_MAINTENANCE: u32 = 0x01;
const FORCED_DRAIN: u32 = 0x08;
/// The same two states, taken over from a tracked server.
const INHERITED: u32 = 0x02 | 0x10;

/// Values of `srv_op_state`.
const STOPPED: u32 = 0;
const STOPPING: u32 = 3;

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
    pub health: Check,
    pub agent: Check,
    admin_state: u32,
    op_state: u32,
    pub weight: u32,
    /// The weight that it was added or loaded with.
    pub first_weight: u32,
}

/// The bits of `srv_check_state` or `srv_agent_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Check(u32);

impl Check {
    pub fn is_under_way(self) -> bool {
        self.0 & 0x01 != 0
    }

    pub fn is_configured(self) -> bool {
        self.0 & 0x02 != 0
    }

    pub fn is_enabled(self) -> bool {
        self.0 & 0x04 != 0
    }
}

impl Server {
    /// Only maintenance keeps out requests with a cookie or a stick-table entry; `drain` does not.
    pub fn is_withdrawn(&self) -> bool {
        self.admin_state & FORCED_MAINTENANCE != 0
    }

    pub fn is_ready(&self) -> bool {
        self.admin_state & (FORCED_MAINTENANCE | FORCED_DRAIN) == 0
    }

    pub fn is_down(&self) -> bool {
        self.op_state == STOPPED
    }

    /// Why HAProxy gives it no share of the requests.
    pub fn obstacle(&self) -> Option<&'static str> {
        Some(match self {
            _ if self.admin_state & INHERITED != 0 => "the server that it tracks is out of service",
            _ if !self.is_ready() => {
                "it is in the state `drain` or `maint`, which its agent may set"
            }
            _ if self.is_down() => "it is down by its `check`, `agent-check` or `track`",
            Self { op_state: STOPPING, .. } => "its check says that it is stopping",
            Self { weight: 0, .. } => "its weight is 0",
            _ => return None,
        })
    }

    /// Whether it may yet get a request. An agent's `ready` ends maintenance, even if it answers a
    /// check that began before the agent was disabled.
    fn is_open(&self) -> bool {
        !self.is_withdrawn() || self.agent.is_enabled() || self.agent.is_under_way()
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
        let columns = [
            "srv_name",
            "srv_addr",
            "srv_port",
            "srv_admin_state",
            "srv_op_state",
            "srv_uweight",
            "srv_iweight",
            "srv_check_state",
            "srv_agent_state",
        ];
        let server = |[name, ip, port, numbers @ ..]: [&str; 9]| {
            let address = ip.parse().ok().zip(port.parse().ok());
            let [admin_state, op_state, weight, first_weight, health, agent] =
                numbers.map(|it| it.parse().ok());
            Some(Server {
                name: name.into(),
                address: address.map(|(ip, port)| SocketAddr::new(ip, port)),
                health: Check(health?),
                agent: Check(agent?),
                admin_state: admin_state?,
                op_state: op_state?,
                weight: weight?,
                first_weight: first_weight?,
            })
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

    /// What this worker does with `address`.
    pub fn sight(&self, address: SocketAddr, sessions: &Sessions) -> Sight {
        let mut sight = Sight::NONE;
        for server in self.servers.iter().filter(|server| server.leads_to(address)) {
            let counts = sessions.counts(&server.name);
            if named_address(&server.name) == Some(address) {
                sight.is_open |= server.is_open();
                sight.is_hidden |= counts.is_none();
                sight.counts = counts;
            } else {
                sight.is_open |= !server.is_withdrawn();
                sight.is_hidden |= !sessions.is_idle(&server.name);
            }
        }
        sight
    }
}

/// What one worker does with one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sight {
    /// It could send a new request there.
    pub is_open: bool,
    /// Those of our server for the address.
    pub counts: Option<Counts>,
    /// It may have requests there that `counts` leaves out.
    pub is_hidden: bool,
}

impl Sight {
    /// It has no such server.
    pub const NONE: Self = Self { is_open: false, counts: None, is_hidden: false };

    pub fn is_in_use(self) -> bool {
        self.is_hidden || self.counts.is_some_and(|counts| !counts.is_idle())
    }

    pub fn may_reach(self) -> bool {
        self.is_open || self.is_in_use()
    }
}

/// A server's sessions in one worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub active: u64,
    pub queued: u64,
    pub total: u64,
    /// Those that failed or timed out on the server's side.
    pub errors: u64,
    /// Those that failed or timed out on the client's side, or in a tunnel.
    pub aborts: u64,
}

impl Counts {
    pub fn is_idle(self) -> bool {
        self.active == 0 && self.queued == 0
    }

    pub fn idle(self) -> Self {
        Self { active: 0, queued: 0, ..self }
    }
}

/// The statistics of a backend's servers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Sessions {
    servers: BTreeMap<String, Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    counts: Counts,
    /// The last result of the health check and of the agent, such as `L4CON`.
    results: [String; 2],
    retries: u64,
    /// A connection or a stream points at it.
    is_held: bool,
}

impl Sessions {
    /// Asks for the servers of all backends: a name would select a frontend that has the same one.
    pub const COMMAND: &str = "show stat -1 4 -1";

    pub fn parse(answer: &str, backend: &str) -> Option<Self> {
        let columns = [
            "pxname",
            "svname",
            "check_status",
            "agent_status",
            "scur",
            "qcur",
            "stot",
            "econ",
            "eresp",
            "srv_abrt",
            "cli_abrt",
            "wretr",
            "used_conn_cur",
        ];
        let server = |[_, name, health, agent, numbers @ ..]: [&str; 13]| {
            let [active, queued, total, connect, response, reset, aborts, retries, used] =
                numbers.map(|number| number.parse::<u64>().ok());
            let errors = connect?.saturating_add(response?).saturating_add(reset?);
            let counts =
                Counts { active: active?, queued: queued?, total: total?, errors, aborts: aborts? };
            // A star marks a check that is under way.
            let results = [health, agent].map(|result| result.trim_start_matches("* ").to_owned());
            Some((name.to_owned(), Row { counts, results, retries: retries?, is_held: used? > 0 }))
        };
        let rows = table(answer, "pxname", ',', columns)?.into_iter();
        Some(Self {
            servers: rows.filter(|row| row[0] == backend).map(server).collect::<Option<_>>()?,
        })
    }

    pub fn counts(&self, server: &str) -> Option<Counts> {
        Some(self.servers.get(server)?.counts)
    }

    /// Takes in a stream that the statistics may leave out. One that may yet connect counts as queued.
    pub fn add_stream(&mut self, server: &str, may_connect: bool) {
        let Some(row) = self.servers.get_mut(server) else { return };
        row.is_held = true;
        row.counts.queued += u64::from(may_connect && row.counts.is_idle());
    }

    /// How often a request has set out to try this server again.
    pub fn retries(&self, server: &str) -> u64 {
        self.servers.get(server).map_or(0, |row| row.retries)
    }

    pub fn is_unused(&self, server: &str) -> bool {
        self.servers.get(server).is_some_and(|row| row.counts.is_idle() && !row.is_held)
    }

    pub fn is_idle(&self, server: &str) -> bool {
        self.counts(server).is_some_and(Counts::is_idle)
    }

    /// The last result of each check that it has. `INI` stands for none yet.
    pub fn results(&self, server: &str) -> Vec<&str> {
        let results = self.servers.get(server).into_iter().flat_map(|row| &row.results);
        results.map(String::as_str).filter(|result| !result.is_empty()).collect()
    }
}

/// Finds the answer to `show info` in `answer`.
pub(super) fn worker_pid(answer: &str) -> Option<u32> {
    answer.lines().find_map(|line| line.strip_prefix("Pid: ")?.parse().ok())
}

/// Finds when the worker started, in the answer to `show info`.
pub(super) fn worker_start(answer: &str) -> Option<u64> {
    answer.lines().find_map(|line| line.strip_prefix("Start_time_sec: ")?.parse().ok())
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
pub(super) fn table<'a, const N: usize>(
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

    const STATE: &str = "1\n# be_id srv_name srv_addr srv_admin_state srv_port srv_op_state \
        srv_uweight srv_iweight srv_check_state srv_agent_state\n3 usher-::1-80 ::1 1 80 0 1 1 0 0\n";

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
            let heading = "pxname,svname,qcur,scur,stot,econ,eresp,srv_abrt,cli_abrt,wretr,used_conn_cur,check_status,agent_status";
            let sessions =
                Sessions::parse(&format!("# {heading}\n{row},0,0,0,0,0,0,0,,\n\n"), "web");
            backend.sight("[::1]:80".parse().unwrap(), &sessions.unwrap()).may_reach()
        };
        assert!(!may_reach("web,usher-::1-80,0,0"));
        assert!(may_reach("web,usher-::1-80,0,1"), "in flight");
        assert!(may_reach("web,usher-::1-80,1,0"), "queued");
        assert!(may_reach("api,usher-::1-80,0,0"), "another backend");
    }
}
