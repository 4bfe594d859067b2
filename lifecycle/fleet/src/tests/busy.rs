//! Instances whose probes only time out.

use usher_model::agent::BUSY;

use super::*;

impl Stage {
    fn probed(&mut self, unit: &UnitId, state: State, note: &str) {
        let status = self.units.get_mut("a").unwrap().get_mut(unit).unwrap();
        (status.state, status.note) = (state, note.to_owned());
        let (stream, report) =
            (*self.agents.keys().next().unwrap(), Report::Status(status.clone()));
        self.send(Input::AgentReport(stream, report));
    }

    fn routed_units(&self) -> Vec<UnitId> {
        self.serving().into_iter().map(|endpoint| endpoint.unit).collect()
    }
}

#[test]
fn the_last_instance_stays_routed_until_another_is_ready_or_it_fails_in_another_way() {
    let mut stage = Stage::new(&["a"]);
    stage.run(Intent::Apply(shop(2, |_| ())));
    let [first, last] = stage.routed_units().try_into().unwrap();
    stage.probed(&first, State::Running, BUSY);
    stage.probed(&last, State::Running, BUSY);
    assert_eq!(stage.routed_units(), std::slice::from_ref(&last));
    assert_eq!(stage.conditions(), [false, false, true]);

    stage.probed(&first, State::Ready, "");
    assert_eq!(stage.routed_units(), std::slice::from_ref(&first));
    stage.probed(&first, State::Running, BUSY);
    stage.probed(&first, State::Running, "GET / answered 503");
    assert_eq!(stage.routed_units(), []);
}
