use usher_model::route::{Count, LOOK};

use super::*;
use crate::{Reading, Tally};

impl Rig {
    /// Whether it has asked for a reading since this was last called.
    fn reads(&mut self) -> bool {
        mem::take(&mut self.other).contains(&Effect::Count)
    }

    /// Answers the reading under way, with the requests and errors of these serials.
    fn read(&mut self, tallies: &[(u16, u64, u64)]) {
        let tally = |&(n, requests, errors)| {
            (at(n), Tally { requests, errors, silent: false, unanswered: 0 })
        };
        let tallies = tallies.iter().map(tally).collect();
        self.input(Input::Counted(Ok(Reading { idle: false, tallies })));
    }

    #[track_caller]
    fn next_look(&mut self) {
        let last = self.now.time;
        self.tick();
        assert_eq!((self.now.time - last, self.reads()), (LOOK, true));
    }
}

fn report(counts: &[(u16, u64, u64)]) -> Confirmation {
    let count = |&(n, requests, errors)| Count {
        unit: serving(n).unit,
        requests,
        errors,
        silent: false,
        unanswered: 0,
    };
    Confirmation::Counts { idle: false, counts: counts.iter().map(count).collect() }
}

fn counting() -> Rig {
    let mut rig = Rig::routing(POLLED);
    assert!(!rig.reads());
    rig.update(Update::Count(true));
    assert!(rig.reads());
    rig.read(&[(1, 900, 900)]);
    assert_eq!(rig.said(), [report(&[])], "the first reading is only a baseline");
    rig
}

#[test]
fn each_look_reports_the_endpoints_that_have_news() {
    let mut rig = counting();
    rig.next_look();
    rig.read(&[(1, 5, 1), (2, 0, 0), (9, 4, 4)]);
    rig.next_look();
    rig.read(&[(1, 0, 0)]);
    rig.next_look();
    rig.input(Input::Counted(Err(Fault("broken".into()))));
    rig.next_look();
    rig.read(&[(2, 0, 1)]);
    assert_eq!(rig.said(), [report(&[(1, 5, 1)]), report(&[(2, 1, 1)])]);
}

#[test]
fn a_reading_that_does_not_end_holds_up_no_drain() {
    let mut rig = counting();
    rig.next_look();
    rig.change(2, draining(1, 2));
    rig.apply();
    rig.inspect(&[(1, Traffic::Idle)]);
    assert_eq!(rig.said(), [applied(2), drained(1, 2)]);
    rig.tick();
    assert!(!rig.reads());
}

#[test]
fn counting_ends_when_the_leader_says_so_and_with_the_stream() {
    let ends: [fn(&mut Rig); 2] = [
        |rig| rig.update(Update::Count(false)),
        |rig| rig.connect(1, vec![serving(1), serving(2)]),
    ];
    for end in ends {
        let mut rig = counting();
        rig.next_look();
        end(&mut rig);
        rig.read(&[(1, 5, 1)]);
        rig.tick();
        assert_eq!((rig.said(), rig.reads()), (Vec::new(), false));
    }
}

#[test]
fn a_reading_from_before_the_leader_asked_again_is_no_baseline() {
    let mut rig = counting();
    rig.next_look();
    rig.update(Update::Count(true));
    assert!(!rig.reads());
    rig.read(&[(1, 5, 1)]);
    assert_eq!((rig.said(), rig.reads()), (Vec::new(), true));
    rig.read(&[(1, 5, 1)]);
    assert_eq!(rig.said(), [report(&[])]);
}

#[test]
fn traffic_that_begins_and_cannot_be_counted_is_reported_once() {
    let mut rig = counting();
    for idle in [true, false, false] {
        rig.next_look();
        rig.input(Input::Counted(Ok(Reading { idle, ..Reading::default() })));
    }
    assert_eq!(rig.said(), [report(&[])]);
}
