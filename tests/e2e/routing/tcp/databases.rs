//! Redis and PostgreSQL with their own clients, neither of which retries here.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use usher_testkit::{Signal, pids, postgres_path, postgres_user, temp_dir, tool_path};

use super::*;

fn client(program: PathBuf, flags: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").args(flags.split(' ')).args(args);
    command
}

fn redis_cli(at: SocketAddr, args: &[&str]) -> Command {
    client(tool_path("redis-cli"), &format!("-e -h {} -p {}", at.ip(), at.port()), args)
}

/// Runs the statements in one session, and stops at the first error.
fn psql(at: SocketAddr, statements: &[&str]) -> Command {
    let flags = format!("-XAt -v ON_ERROR_STOP=1 postgresql://usher@{at}/postgres");
    let args: Vec<_> = statements.iter().flat_map(|statement| ["-c", statement]).collect();
    client(postgres_path("psql"), &flags, &args)
}

/// Clients that each run the command over and over.
fn running(command: impl Fn() -> Command + Copy + Send + 'static) -> Load {
    Load::of(|| {
        move || match Output::of(&mut command()) {
            output if output.succeeded() => Ok(output.stdout),
            output => Err(output.text()),
        }
    })
}

#[test]
fn redis_cli_loses_nothing_in_a_roll_and_some_to_the_same_signal_without_a_drain() {
    let (listen, redis) = (usher_testkit::address(), tool_path("redis-server"));
    let plan = format!(
        "name: shop
services:
  web:
    run: [{redis:?}, --bind, 127.0.0.1, --port, '${{PORT}}', --save, '']
    replicas: 2
    port: auto
    drain: {{deadline: 2m}}
"
    );
    let fleet = installed(&(plan + &tcp_front(listen, "")));
    let ask = |at, args| Output::of(&mut redis_cli(at, args)).expect_code(0).stdout;
    assert_eq!(ask(listen, &["ECHO", "hello"]), "hello\n");
    let load = running(move || redis_cli(listen, &["BLPOP", "nothing", "0.2"]));
    for _ in 0..2 {
        fleet.ok(&["restart", "shop/web"]);
    }
    load.stop().assert_no_loss();
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"; 4]);

    let waiting = Process::spawn("redis-cli", &mut redis_cli(listen, &["BLPOP", "nothing", "0"]));
    let info = wait::some("an instance has the client", || {
        let mut all = fleet.endpoints("shop/web").into_iter().map(|at| ask(at, &["INFO"]));
        all.find(|info| info.contains("blocked_clients:1"))
    });
    let pid = info.lines().find_map(|line| line.strip_prefix("process_id:")).unwrap();
    pids::signal(pid.parse().unwrap(), Signal::TERM);
    assert!(!waiting.wait().success());
}

#[test]
fn an_open_transaction_holds_its_instances_stop_back_unless_idle_closes_it() {
    let (listen, dir) = (usher_testkit::address(), temp_dir());
    fs::set_permissions(&dir, Permissions::from_mode(0o777)).unwrap();
    let [initdb, postgres, pg_isready] = ["initdb", "postgres", "pg_isready"].map(postgres_path);
    let context = format!("user: {}\n    dir: {:?}", postgres_user().unwrap_or("null"), dir.path());
    // At SIGINT the server ends its sessions. At SIGTERM it would wait for them by itself.
    let plan = format!(
        "name: shop
jobs:
  init:
    run: [sh, -c, 'test -e empty || $$0 -N -A trust -U usher --wal-segsize=1 empty', {initdb:?}]
    {context}
services:
  web:
    needs: init
    prepare: mktemp -d data.XXXXXX >name && cp -a empty/. $(cat name) && ln -sfn $(cat name) $PORT
    run: [{postgres:?}, -D, '${{PORT}}', -p, '${{PORT}}', -h, 127.0.0.1, -k, '', -F, -B, 1MB]
    port: auto
    ready: {{run: [{pg_isready:?}, -h, 127.0.0.1, -p, '${{PORT}}', -U, usher, -t, '30'], timeout: 30s}}
    stop: {{signal: INT}}
    drain: {{deadline: 2m, settle: 100ms}}
    {context}
"
    );
    let fleet = installed(&(plan.clone() + &tcp_front(listen, "")));
    let begin = |name: &str| {
        let pause = format!(r"\! touch {name}.open; until [ -e {name}.end ]; do sleep 0.1; done");
        let mut command = psql(listen, &["BEGIN", "CREATE TABLE orders ()", &pause, "COMMIT"]);
        let session = fleet.spawn_as("psql", command.current_dir(fleet.dir()));
        session
            .wait_until("its transaction is open", || fleet.path(&format!("{name}.open")).exists());
        session
    };

    let (old, session) = (fleet.endpoints("shop/web")[0], begin("first"));
    let load = running(move || psql(listen, &["SELECT pg_sleep(0.3)"]));
    fleet.ok(&["restart", "shop/front"]);
    let restart = fleet.spawn(&["restart", "shop/web"]);
    fleet.wait_for_text(&["status", "shop"], "finish its requests to");
    load.stop().assert_no_loss();
    let open = "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'";
    assert_eq!(Output::of(&mut psql(old, &[open])).stdout, "1\n");
    assert!(restart.is_running());
    fleet.write("first.end", "");
    assert!(session.wait().success() && session.stdout().contains("COMMIT"));
    assert!(restart.wait().success());
    assert_eq!(fleet.drain_outcomes("shop"), ["clean"]);

    let session = begin("second");
    fleet.apply(&(plan + &tcp_front(listen, "idle: 200ms")));
    fleet.ok(&["restart", "shop/web"]).expect_text("`idle` closed a silent connection");
    fleet.write("second.end", "");
    assert!(!session.wait().success() && !session.stdout().contains("COMMIT"));
    assert_eq!(fleet.drain_outcomes("shop"), ["clean", "assumed"]);
    // A server that is killed leaves its shared memory behind.
    fleet.ok(&["remove", "shop"]);
}
