//! What a shim promises, whatever becomes of the agent.

use std::time::Duration;

use usher_model::agent::Exit;
use usher_model::spec::Signal;
use usher_process::logs;
use usher_telemetry::clock;

use super::*;

async fn adopt(fleet: &Fleet) -> Option<Process> {
    Process::adopt(&fleet.path("records")).await.unwrap()
}

#[tokio::test]
async fn an_exit_that_nobody_watched_is_found_with_its_output() {
    let fleet = Fleet::empty();
    assert!(adopt(&fleet).await.is_none());
    let script = "trap 'echo bye >&2; exit 7' USR1; echo hello; echo $$ > pid; sleep 600 & wait";
    let pid = spawn(&fleet, &shell(&fleet, script)).await.pid().unwrap();
    assert_eq!(pids_in(&fleet, "pid"), [pid]);
    let shim = parent_of(pid);

    let adopted = adopt(&fleet).await.unwrap();
    assert_eq!(adopted.pid(), Some(pid));
    adopted.signal(Signal::from_name("USR1").unwrap(), false);
    drop(adopted);
    wait::until("the shim has ended", || !pids::is_running(shim));

    let ending = end_of(&adopt(&fleet).await.unwrap()).await;
    assert_eq!(ending, Ending { exit: Exit::Code(7), output: "hello\nbye\n".into() });
    assert_eq!(logs::tail(&fleet.path("logs"), 100), "hello\nbye\n");
    assert!(!pids::children(std::process::id()).contains(&shim), "the shim is a zombie");
}

#[tokio::test]
async fn a_folder_starts_its_command_once_however_spawns_race_or_are_cut_short() {
    let fleet = Fleet::empty();
    let launch = shell(&fleet, "echo started >> starts");
    // Polled once and dropped, as by an agent that dies with the shim forked.
    tokio::select! {
        biased;
        _ = spawn(&fleet, &launch) => {}
        () = std::future::ready(()) => {}
    }
    let (first, second) = tokio::join!(spawn(&fleet, &launch), spawn(&fleet, &launch));
    for process in [first, second, spawn(&fleet, &launch).await] {
        assert_eq!(end_of(&process).await.exit, Exit::Code(0));
    }
    assert_eq!(end_of(&spawn(&fleet, &launch).await).await.exit, Exit::Code(0));
    assert_eq!(fleet.read("starts"), "started\n");
}

#[tokio::test]
async fn no_descendant_outlives_a_command_that_exits_or_is_killed() {
    for (ending, exit) in [("exit 3", Exit::Code(3)), ("wait", Exit::Signal(Signal::KILL))] {
        let fleet = Fleet::empty();
        let process = spawn(&fleet, &shell(&fleet, &format!("{STRAYS}; {ending}"))).await;
        let strays = pids_in(&fleet, "strays");
        if ending == "wait" {
            assert_eq!(unreaped(&fleet, &strays).len(), 3);
            pids::freeze(parent_of(process.pid().unwrap()));
            process.kill();
        }
        assert_eq!(end_of(&process).await.exit, exit);
        assert_eq!(unreaped(&fleet, &strays), [0; 0]);
    }
}

#[tokio::test]
async fn a_killed_shim_leaves_no_process_whether_or_not_it_was_watched() {
    for watched in [true, false] {
        let fleet = Fleet::empty();
        let script = "sleep 600 & a=$!; setsid sleep 600 & echo $$ $a $! > all; wait";
        let mut process = spawn(&fleet, &shell(&fleet, script)).await;
        let all = pids_in(&fleet, "all");
        let sleeps = |pid: &u32| fleet.read(&format!("/proc/{pid}/stat")).contains("(sleep) S");
        wait::until("the children have settled", || all[1..].iter().all(sleeps));
        pids::signal(parent_of(all[0]), usher_testkit::Signal::KILL);
        wait::until("the main process has died with its shim", || !pids::is_running(all[0]));
        if !watched {
            process = adopt(&fleet).await.unwrap();
        }
        assert_eq!(end_of(&process).await.exit, Exit::Unknown);
        assert!(!all.into_iter().any(pids::is_running));
    }
}

#[tokio::test]
async fn a_record_from_before_a_reboot_touches_no_process_of_this_boot() {
    let fleet = Fleet::empty();
    let process = spawn(&fleet, &shell(&fleet, "sleep 600")).await;
    let claim = fleet.read("records/claim.json");
    fleet.write("old/claim.json", &claim.replace(&usher_process::boot_id().unwrap(), "earlier"));
    let old = Process::adopt(&fleet.path("old")).await.unwrap().unwrap();
    old.kill();
    assert_eq!(end_of(&old).await.exit, Exit::Unknown);
    process.signal(Signal::TERM, false);
    assert_eq!(end_of(&process).await.exit, Exit::Signal(Signal::TERM));
}

#[tokio::test]
async fn a_claim_that_a_loss_of_power_left_empty_still_counts_as_a_start() {
    let fleet = Fleet::empty();
    fleet.write("records/claim.json", "");
    let process = spawn(&fleet, &shell(&fleet, "echo again > started")).await;
    assert_eq!(end_of(&process).await.exit, Exit::Unknown);
    assert_eq!(fleet.read("started"), "");
}

#[tokio::test]
async fn a_shim_survives_the_signals_that_end_a_session() {
    use usher_testkit::Signal as Native;
    let fleet = Fleet::empty();
    let process = spawn(&fleet, &shell(&fleet, "exec sleep 600")).await;
    for signal in [Native::HUP, Native::INT, Native::TERM] {
        pids::signal(parent_of(process.pid().unwrap()), signal);
    }
    process.forward(Signal::TERM);
    assert_eq!(end_of(&process).await.exit, Exit::Signal(Signal::TERM));
}

#[tokio::test]
async fn a_holder_is_killed_at_its_latest_deadline_with_nobody_watching() {
    let fleet = Fleet::empty();
    let first = clock::now().time + Duration::from_secs(6);
    let last = first + Duration::from_secs(1);
    let script = format!("trap '' TERM; {STRAYS}; wait");
    let process = spawn(&fleet, &shell(&fleet, &script).lease(first)).await;
    process.extend_lease(last);
    process.extend_lease(first);
    drop(process);
    let strays = pids_in(&fleet, "strays");
    wait::until("the holder is dead", || unreaped(&fleet, &strays).is_empty());
    assert!(clock::now().time >= last);
    assert_eq!(end_of(&adopt(&fleet).await.unwrap()).await.exit, Exit::LeaseLost);
}

#[tokio::test]
async fn a_command_whose_lease_is_over_never_starts() {
    let fleet = Fleet::empty();
    let process = spawn(&fleet, &shell(&fleet, "true").lease(clock::now().time)).await;
    assert_eq!((process.pid(), end_of(&process).await.exit), (None, Exit::LeaseLost));
}

#[tokio::test]
async fn a_log_keeps_its_newest_files_and_its_last_words() {
    let fleet = Fleet::empty();
    let bytes = (logs::FILES + 1) * logs::FILE_SIZE;
    let script = format!("yes 123456789 | head -c {bytes}; echo last words");
    let ending = end_of(&spawn(&fleet, &shell(&fleet, &script)).await).await;
    assert!(ending.output.ends_with("123456789\nlast words\n"));
    assert_eq!(ending.output, logs::tail(&fleet.path("logs"), usher_model::agent::OUTPUT_LIMIT));
    let files = fs::read_dir(fleet.path("logs")).unwrap();
    let (output, times): (Vec<_>, Vec<_>) =
        files.map(|file| file.unwrap().path()).partition(|it| it.extension().unwrap() == "log");
    let size = |path: &std::path::PathBuf| path.metadata().unwrap().len();
    let sizes: Vec<u64> = output.iter().map(size).collect();
    assert_eq!([sizes.len() as u64, times.len() as u64], [logs::FILES; 2]);
    assert!(times.iter().all(|path| size(path) <= logs::TIMES_SIZE));
    assert!(sizes.iter().all(|size| *size < logs::FILE_SIZE + 1024 * 1024), "{sizes:?}");
}

#[tokio::test]
async fn a_log_that_cannot_be_written_does_not_stop_the_command() {
    let fleet = Fleet::empty();
    let script = "rmdir logs && touch logs && yes | head -c 1000000 && echo done";
    let ending = end_of(&spawn(&fleet, &shell(&fleet, script)).await).await;
    assert!(ending.exit == Exit::Code(0) && ending.output.ends_with("done\n"), "{:?}", ending.exit);
}

#[tokio::test]
async fn an_order_that_finds_the_fifo_full_is_sent_later() {
    let fleet = Fleet::empty();
    let process = spawn(&fleet, &shell(&fleet, "exec sleep 600")).await;
    let shim = parent_of(process.pid().unwrap());
    pids::freeze(shim);
    (0..5000).for_each(|_| process.forward(Signal::from_name("WINCH").unwrap()));
    process.signal(Signal::TERM, false);
    pids::signal(shim, usher_testkit::Signal::CONT);
    assert_eq!(end_of(&process).await.exit, Exit::Signal(Signal::TERM));
}

#[tokio::test]
async fn a_shim_shares_the_binarys_constants_with_other_processes() {
    let fleet = Fleet::empty();
    let process = spawn(&fleet, &shell(&fleet, "exec sleep 600")).await;
    let memory = fleet.read(&format!("/proc/{}/smaps_rollup", parent_of(process.pid().unwrap())));
    let own = memory.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    let kibibytes: u32 = own.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(kibibytes < 1024, "{memory}");
}

#[test]
fn the_shim_run_by_hand_says_that_it_is_not_for_people() {
    Fleet::empty().run(&["shim"]).expect_code(2).expect_text("usher exec");
}
