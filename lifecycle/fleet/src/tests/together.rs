//! `usher exec --min-available`.

use usher_model::spec::Drain;

use super::*;

pub(super) struct Guest(StreamId, UnitId);

impl Stage {
    /// A `usher exec` whose command is in this state.
    pub(super) fn guest(&mut self, state: State) -> Guest {
        self.pass(secs(1));
        let serial = self.next();
        let (node, stream) = (format!("exec{serial}"), StreamId(serial));
        let unit = UnitId { step: web(), serial: UnitId::FIRST_GUEST + serial };
        let status = Status {
            unit: unit.clone(),
            edition: Edition::default(),
            incarnation: Incarnation(1),
            state,
            pid: None,
            ports: [(String::new(), 8000 + serial as u16)].into(),
            failures: 0,
            last_exit: None,
            note: String::new(),
            hung: None,
            reloaded: None,
            env_edited: false,
        };
        self.units.insert(node.clone(), [(unit.clone(), status)].into());
        let hello = Hello { guest: Some(Drain::default()), ..self.hello(&node) };
        self.agents.insert(stream, node);
        self.send(Input::AgentHello(stream, hello));
        self.send(Input::AgentReport(stream, Report::Heartbeat { beat: 0 }));
        Guest(stream, unit)
    }

    fn guests<const N: usize>(&mut self) -> [Guest; N] {
        let guests = [(); N].map(|()| self.guest(State::Ready));
        self.pass(secs(1));
        guests
    }

    pub(super) fn terminate(&mut self, Guest(stream, unit): &Guest, min_available: u32) {
        let pre_stop =
            Report::PreStop { unit: unit.clone(), within: secs(30), min_available, trace: None };
        self.send(Input::AgentReport(*stream, pre_stop));
    }
}

#[test]
fn the_last_of_those_stopped_together_serves_until_another_is_ready() {
    let mut stage = Stage::new(&[]);
    stage.guests::<3>().iter().for_each(|guest| stage.terminate(guest, 1));
    stage.guest(State::Running);
    stage.pass(secs(20));
    assert_eq!((stage.stops(), stage.serving().len()), (2, 1));
    stage.guest(State::Ready);
    assert_eq!((stage.stops(), stage.serving().len()), (3, 1));
}

#[test]
fn two_are_kept_if_two_are_asked_for_and_each_successor_frees_one() {
    let mut stage = Stage::new(&[]);
    stage.guests::<3>().iter().for_each(|guest| stage.terminate(guest, 2));
    for stops in 1..=3 {
        assert_eq!((stage.stops(), stage.serving().len()), (stops, 2));
        stage.guest(State::Ready);
    }
}

#[test]
fn with_no_successor_the_last_still_drains_within_its_deadline() {
    let mut stage = Stage::new(&[]);
    stage.guests::<2>().iter().for_each(|guest| stage.terminate(guest, 1));
    stage.pass(secs(26));
    assert_eq!(stage.stops(), 1);
    stage.pass(secs(1));
    assert_eq!(stage.outcomes(), [DrainOutcome::Unrouted; 2]);
}

#[test]
fn an_only_instance_never_waits_however_often_it_is_restarted() {
    let mut stage = Stage::new(&[]);
    for stops in 1..=3 {
        let only = stage.guest(State::Ready);
        stage.terminate(&only, 1);
        assert_eq!(stage.stops(), stops);
    }
}

#[test]
fn one_that_is_stopped_alone_does_not_wait_for_more_instances_than_there_are() {
    let mut stage = Stage::new(&[]);
    let [first, _] = stage.guests();
    stage.terminate(&first, 2);
    assert_eq!(stage.stops(), 1);
}

#[test]
fn zero_turns_it_off() {
    let mut stage = Stage::new(&[]);
    stage.guests::<3>().iter().for_each(|guest| stage.terminate(guest, 0));
    assert_eq!(stage.stops(), 3);
}

#[test]
fn a_replica_that_is_drained_as_soon_as_it_is_ready_relieves_nobody() {
    let release = |version: &str| {
        Intent::Apply(shop(1, |it| (it.singleton, it.version) = (true, Some(version.into()))))
    };
    let mut stage = Stage::new(&["a"]);
    stage.run(release("1"));
    stage.report("web", |status| status.state = State::Running);
    stage.slow.push("web");
    stage.fail_over();
    stage.connect("b");
    stage.run(release("2"));
    let [first, last] = stage.guests();
    [&first, &last].iter().for_each(|guest| stage.terminate(guest, 1));
    assert_eq!(stage.stops(), 1);

    stage.units.get_mut("a").unwrap().values_mut().for_each(|status| status.state = State::Ready);
    stage.connect("a");
    let serving: Vec<_> = stage.serving().into_iter().map(|endpoint| endpoint.unit).collect();
    assert_eq!((stage.stops(), serving), (2, vec![last.1]));
}
