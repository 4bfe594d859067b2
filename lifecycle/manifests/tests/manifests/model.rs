//! Installs random releases into a model of a cluster, in the inferred order and with the worst
//! timing that chance finds. The model knows the releases from how they were made, and not from
//! anything that the crate has read.

use std::collections::BTreeMap;

use fastrand::Rng;
use usher_manifests::{Bundle, Inferred, Occasion, State, Topic, infer};
use usher_model::ids::StepName;

use crate::{definition, doc, plan, service, webhook, workload};

const STEPS: [&str; 3] = ["a", "b", "c"];

/// Things refer to one another by index, and a thing's name is `o` and its index.
#[derive(Clone, Debug, PartialEq)]
enum Thing {
    Definition,
    Widget { definition: usize },
    Secret,
    Certificate,
    Deployment { mounts: Vec<usize> },
    Service { deployment: usize },
    Webhook { service: usize, deployment: usize, guards: &'static str },
}

#[derive(Debug)]
struct Release {
    /// Each with its step and its wave.
    things: Vec<(Thing, usize, i32)>,
    stages: [usize; 3],
    gate_is_open: bool,
}

impl Release {
    fn random(rng: &mut Rng) -> Self {
        let mut things = vec![Thing::Definition];
        for _ in 0..rng.usize(3..10) {
            let secrets = (0..things.len())
                .filter(|&at| matches!(things[at], Thing::Secret | Thing::Certificate));
            let mounts: Vec<usize> = secrets.filter(|_| rng.u8(..3) == 0).collect();
            let deployment = things.len();
            match rng.u8(..6) {
                0 => things.push(Thing::Widget { definition: 0 }),
                1 => things.push(Thing::Secret),
                2 => things.push(Thing::Certificate),
                3 => things.push(Thing::Deployment { mounts }),
                _ => {
                    let guards = rng
                        .choice(["pods", "secrets", "widgets", "certificates", "services", "'*'"])
                        .unwrap();
                    let webhook = Thing::Webhook { service: deployment + 1, deployment, guards };
                    things.extend([
                        Thing::Deployment { mounts },
                        Thing::Service { deployment },
                        webhook,
                    ]);
                }
            }
        }
        let (steps, waves) = (rng.choice([1, 1, 2, 3]).unwrap(), rng.choice([1, 1, 2]).unwrap());
        let things =
            things.into_iter().map(|it| (it, rng.usize(..steps), rng.i32(0..waves))).collect();
        Self { things, stages: [0, rng.usize(..2), rng.usize(..2)], gate_is_open: rng.u8(..4) == 0 }
    }

    fn text(&self, step: usize, rng: &mut Rng) -> String {
        let mut documents = Vec::new();
        for (at, (thing, _, wave)) in self.things.iter().enumerate().filter(|(_, it)| it.1 == step)
        {
            let meta = format!("o{at}, annotations: {{argocd.argoproj.io/sync-wave: '{wave}'}}");
            documents.push(match thing {
                Thing::Definition => definition(&meta, "Widget"),
                Thing::Widget { .. } => doc("Widget", &meta, ""),
                Thing::Secret => doc("Secret", &meta, ""),
                Thing::Certificate => {
                    doc("Certificate", &meta, &format!("spec: {{secretName: o{at}}}"))
                }
                Thing::Deployment { mounts } => {
                    let volumes: String = mounts
                        .iter()
                        .map(|it| format!("{{secret: {{secretName: o{it}}}}}, "))
                        .collect();
                    workload("Deployment", &meta, &format!("volumes: [{volumes}]"))
                }
                Thing::Service { deployment } => {
                    let name = format!("o{deployment}");
                    service(&name).replacen(&name, &meta, 1)
                }
                Thing::Webhook { service, guards, .. } => {
                    webhook(&meta, &format!("o{service}"), guards, "")
                }
            });
        }
        rng.shuffle(&mut documents);
        documents.concat()
    }
}

struct Cluster<'a> {
    release: &'a Release,
    states: Vec<Option<State>>,
}

impl Cluster<'_> {
    fn is(&self, at: usize, state: State) -> bool {
        self.states[at] >= Some(state)
    }

    fn admits(&self, resource: &str) -> bool {
        self.release.things.iter().enumerate().all(|(at, (thing, ..))| match *thing {
            Thing::Webhook { service, deployment, guards }
                if guards == resource || guards == "'*'" =>
            {
                !self.is(at, State::Applied)
                    || self.is(service, State::Applied) && self.is(deployment, State::Ready)
            }
            _ => true,
        })
    }

    fn accepts(&self, at: usize) -> bool {
        match self.release.things[at].0 {
            Thing::Definition => self.admits("customresourcedefinitions"),
            Thing::Widget { definition } => {
                self.is(definition, State::Ready) && self.admits("widgets")
            }
            Thing::Secret => self.admits("secrets"),
            Thing::Certificate => self.admits("certificates"),
            Thing::Deployment { .. } => self.admits("deployments"),
            Thing::Service { .. } => self.admits("services"),
            Thing::Webhook { .. } => true,
        }
    }

    fn can_ripen(&self, at: usize) -> bool {
        let Thing::Deployment { mounts } = &self.release.things[at].0 else { return true };
        let exists = |&it: &usize| {
            self.is(
                it,
                if self.release.things[it].0 == Thing::Secret {
                    State::Applied
                } else {
                    State::Ready
                },
            )
        };
        self.admits("pods") && mounts.iter().all(exists)
    }

    fn is_done(&self, step: usize, inferred: &Inferred) -> bool {
        let mut own = self.release.things.iter().enumerate().filter(|(_, it)| it.1 == step);
        let mut links = inferred.links.iter().filter(|it| number(&it.step) == step);
        own.all(|(at, _)| self.is(at, State::Ready))
            && links.all(|it| self.is_done(number(&it.on), inferred))
    }

    fn has_started(&self, step: usize, inferred: &Inferred) -> bool {
        let Release { stages, gate_is_open, .. } = self.release;
        let mut needs = inferred.links.iter().filter(|it| it.needs && number(&it.step) == step);
        (stages[step] == 0
            || *gate_is_open
            || (0..3).all(|it| stages[it] == 1 || self.is_done(it, inferred)))
            && needs.all(|it| self.is_done(number(&it.on), inferred))
    }
}

fn number(step: &StepName) -> usize {
    STEPS.iter().position(|it| *it == step.as_str()).unwrap()
}

/// Whether everything becomes ready.
fn installs(
    release: &Release,
    bundles: &BTreeMap<StepName, Bundle>,
    inferred: &Inferred,
    rng: &mut Rng,
) -> bool {
    let mut cluster = Cluster { release, states: vec![None; release.things.len()] };
    let schedules: Vec<_> =
        bundles.values().map(|it| (it, it.schedule(Occasion::Install))).collect();
    loop {
        let mut possible = Vec::new();
        for (_, (bundle, schedule)) in
            schedules.iter().enumerate().filter(|(step, _)| cluster.has_started(*step, inferred))
        {
            let thing = |index: usize| {
                bundle.objects()[index].reference.name[1..].parse::<usize>().unwrap()
            };
            let wave = schedule
                .waves()
                .find(|wave| wave.iter().any(|it| !cluster.is(thing(it.index), State::Ready)));
            for task in wave.into_iter().flatten() {
                let at = thing(task.index);
                let is_due = task.after.iter().all(|it| cluster.is(thing(it.object), it.state));
                match cluster.states[at] {
                    None if is_due && cluster.accepts(at) => possible.push((at, State::Applied)),
                    Some(State::Applied) if cluster.can_ripen(at) => {
                        possible.push((at, State::Ready))
                    }
                    _ => {}
                }
            }
        }
        // The worst that can happen is a webhook that comes into force as early as it may.
        let webhook =
            possible.iter().find(|(at, _)| matches!(release.things[*at].0, Thing::Webhook { .. }));
        let Some((at, state)) =
            webhook.copied().filter(|_| rng.u8(..4) > 0).or_else(|| rng.choice(possible.clone()))
        else {
            return cluster.states.iter().all(|state| *state == Some(State::Ready));
        };
        cluster.states[at] = Some(state);
    }
}

#[test]
fn the_inferred_order_never_stalls_and_every_deadlock_does() {
    let (mut clean, mut deadlocked) = (0, 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let release = Release::random(&mut rng);
        let steps =
            [0, 1, 2].map(|step| (STEPS[step], release.stages[step], release.text(step, &mut rng)));
        let (mut plan, mut bundles) = plan(&steps);
        plan.stages[0].wait_for = release.gate_is_open.then(Default::default);
        let inferred = infer(&plan, &mut bundles);
        let is_deadlock = inferred.cycles.iter().any(|cycle| cycle.certain);
        let is_warned = !inferred.cycles.is_empty()
            || inferred.remarks.iter().any(|it| it.topic == Topic::Unordered);
        let is_plain = release.things.iter().all(|&(_, step, wave)| (step, wave) == (0, 0));
        assert!(
            !(is_plain && is_warned),
            "seed {seed}: one step can always be ordered\n{release:?}\n{inferred:?}"
        );
        if is_warned && !is_deadlock {
            continue;
        }
        for _ in 0..4 {
            let outcome = installs(&release, &bundles, &inferred, &mut rng);
            assert_eq!(outcome, !is_deadlock, "seed {seed}\n{release:?}\n{inferred:?}");
        }
        *if is_deadlock { &mut deadlocked } else { &mut clean } += 1;
    }
    assert!(clean > 750 && deadlocked > 150, "{clean} clean, {deadlocked} deadlocked");
}
