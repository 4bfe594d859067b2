//! The requests that HAProxy's counters leave out, and only `show sess` lists.
//!
//! A request that waits to retry its connection, or whose answer is still on its way to a slow client,
//! is no session of its server. Yet it points at the server, and `del server` may free the server under
//! it, which crashes HAProxy. The list has a line for every request in HAProxy, so it is seldom asked for.

use std::collections::BTreeSet;

use super::backend::{Backend, Sessions};

pub(super) const COMMAND: &str = "show sess";

/// The state of a stream's server side (`SC_ST_DIS`) from which it makes no more connections.
const DISCONNECTED: u32 = 9;

/// Whether a line of an answer is anything but a stream of another server than these.
pub(super) fn concerns(line: &str, servers: &BTreeSet<String>) -> bool {
    !line.starts_with("0x") || field(line, "srv=").is_some_and(|name| servers.contains(name))
}

/// Our servers that are out of service and look idle, but that some request has retried.
pub(super) fn retried(backend: &Backend, sessions: &Sessions) -> BTreeSet<String> {
    let out = backend.ours().into_values().filter(|server| !server.is_ready());
    let names = out.map(|server| &server.name);
    names.filter(|name| sessions.is_idle(name) && sessions.retries(name) > 0).cloned().collect()
}

/// Adds the streams in `answer` to statistics that were read after them.
pub(super) fn note(answer: &str, backend: &str, sessions: &mut Sessions) {
    let streams = answer.lines().filter(|line| line.starts_with("0x"));
    for line in streams.filter(|line| field(line, "be=") == Some(backend)) {
        let Some(server) = field(line, "srv=") else { continue };
        let state = field(line, "scb=[").and_then(|it| it.split(',').next()?.parse::<u32>().ok());
        sessions.add_stream(server, state.is_none_or(|state| state < DISCONNECTED));
    }
}

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stream_keeps_its_server_and_one_that_may_connect_holds_its_drain() {
        let table = "# pxname,svname,qcur,scur,stot,econ,eresp,srv_abrt,cli_abrt,wretr,used_conn_cur,\
            check_status,agent_status\nweb,s,0,0,1,0,0,0,0,1,0,,\n\n";
        for (stream, is_idle, is_unused) in [
            ("be=web srv=s scf=[8,280h,fd=8] scb=[3,1h,fd=-1]", false, false),
            ("be=web srv=s scf=[8,0h,fd=8] scb=[10,19h,fd=9]", true, false),
            ("be=web srv=s in-a-later-format", false, false),
            ("be=api srv=s scb=[3,1h,fd=-1]", true, true),
            ("be=web srv=s2 scb=[3,1h,fd=-1]", true, true),
        ] {
            let mut sessions = Sessions::parse(table, "web").unwrap();
            note(&format!("0x55e0: proto=tcpv4 fe=web {stream}\n"), "web", &mut sessions);
            let found = (sessions.is_idle("s"), sessions.is_unused("s"));
            assert_eq!(found, (is_idle, is_unused), "{stream}");
        }
    }
}
