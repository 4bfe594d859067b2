//! What can happen to the store as a whole: it fills up, or is lost and restored from a backup.

use std::time::Duration;

use usher_model::ids::UnitId;

use crate::world::{Needs, World, secs};

impl World {
    pub fn fill_store(&mut self, time: Duration) {
        self.say(format_args!("FAULT the store is full for {time:?}"));
        self.store.full_until = self.store.full_until.max(self.time + time);
    }

    /// Takes a backup, and a while later loses the store and restores that.
    pub fn plan_restore(&mut self) {
        let (mut backup, delay) = (self.store.records.clone(), self.millis(500..20_000));
        self.after(delay, Needs::Nothing, move |world| {
            if !world.stormy {
                return;
            }
            world.say(format_args!("FAULT the store is lost, and restored from a backup"));
            // Leases outlast a quick one.
            let takes = if delay.as_millis() % 2 == 0 { secs(1) } else { secs(25) };
            for index in 0..world.coordinators.len() {
                world.coordinators[index].down_until = world.time + takes;
                world.step_down(index, true);
            }
            world.restores += 1;
            // The wall clock of the machine that restores is right, whatever the leader's says.
            let wall = usher_model::time::WallTime((1 << 52) + (world.restores << 40));
            usher_fleet::restored(&mut backup, wall).expect("the fleet reads what it writes");
            let known = world.store.units.values().map(|unit| unit.id.clone());
            world.ledger.before_restore.extend(known);
            world.store.replace(backup);
            world.excuse_what_the_backup_lacks();
        });
    }

    /// The restored store does not know what has started, stopped or registered since its backup.
    fn excuse_what_the_backup_lacks(&mut self) {
        let known: Vec<UnitId> = self.store.units.values().map(|unit| unit.id.clone()).collect();
        for host in &mut self.hosts {
            let units = host.units().chain(known.iter().cloned()).collect::<Vec<_>>();
            self.ledger.before_restore.extend(units);
        }
        self.ledger.before_restore.extend(self.ledger.published.clone());
        self.balancers.values_mut().for_each(|balancer| balancer.disowned = true);
    }
}
