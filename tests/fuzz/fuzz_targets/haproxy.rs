//! Any bytes as an answer from HAProxy, and as its configuration file.

#![no_main]

// These are private to their crate, and need only `std`: the rest of it would bring in gRPC and TLS.
#[path = "../../../routers/src/haproxy/backend.rs"]
#[allow(dead_code)]
mod backend;
#[path = "../../../routers/src/haproxy/layout.rs"]
#[allow(dead_code)]
mod layout;
#[path = "../../../routers/src/haproxy/section.rs"]
mod section;

use self::backend::{Backend, Sessions, server_name, worker_pid, worker_pids};
use self::section::Section;

const BACKEND: &str = "web";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_answer(&String::from_utf8_lossy(bytes));
    check_server_file(bytes);
});

fn check_answer(answer: &str) {
    assert!(worker_pid(answer).is_none() || answer.contains("Pid: "));
    assert!(worker_pids(answer).is_none_or(|pids| !pids.is_empty() && answer.ends_with("\n\n")));
    let (backend, sessions) = (Backend::parse(answer), Sessions::parse(answer, BACKEND));

    // A server that is missing from half an answer would pass for drained.
    for (end, _) in answer.rmatch_indices('\n').take(4) {
        let part = &answer[..=end];
        assert!(Backend::parse(part).is_none_or(|part| Some(part) == backend));
        assert!(Sessions::parse(part, BACKEND).is_none_or(|part| Some(part) == sessions));
    }

    let Some(backend) = backend else { return };
    for (address, server) in backend.ours() {
        // Commands name a server by its address, so no other text goes back to the socket.
        assert_eq!(server.name, server_name(address));
        assert!(!(server.is_ready() && server.is_withdrawn()));
        if let Some(sessions) =
            sessions.as_ref().filter(|it| !backend.sight(address, it).may_reach())
        {
            assert!(server.is_withdrawn() && sessions.is_idle(&server.name));
        }
    }
}

fn check_server_file(old: &[u8]) {
    let spared = layout::spare_idle_clients(old, BACKEND);
    assert_eq!(layout::spare_idle_clients(&spared, BACKEND), spared, "a needless rewrite");
    assert_eq!(users_lines(&spared), users_lines(old));

    let section = Section { backend: BACKEND.into(), options: " check".into() };
    let servers = [("127.0.0.1:80", None), ("[::1]:8080", Some(7))];
    let servers = servers.map(|(text, weight)| (text.parse().unwrap(), weight)).into();
    let Some(filled) = section.edit(old, &servers) else { return };
    assert_eq!(section.edit(&filled, &servers).as_ref(), Some(&filled), "a needless rewrite");

    let none = section::Lines::new();
    let emptied = section.edit(&filled, &none);
    assert_ne!(emptied.as_ref(), Some(&filled), "no server was added");
    assert_eq!(emptied, section.edit(old, &none), "a server was left behind");
    assert_eq!(users_lines(&filled), users_lines(old));
}

fn users_lines(file: &[u8]) -> Vec<&[u8]> {
    let may_be_ours = |line: &[u8]| line.windows(6).any(|word| word == b"usher-");
    file.split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty() && !may_be_ours(line))
        .collect()
}
