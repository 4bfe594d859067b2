//! Plans of several steps, and what a test does to their tasks and nodes.

use usher_model::agent::{Ending, Exit};
use usher_model::spec::{
    Balancer, Cleanup, Job, Labels, Provider, Resource, Router, When, balancers,
};

use super::*;
use crate::record::{ActionState, Phase, Role, TaskKind};

pub fn shell(text: &str) -> Command {
    Command::Shell(text.to_owned())
}

pub fn service(change: impl FnOnce(&mut Service)) -> Step {
    Step::clone(&shop(1, change).steps[&web().step])
}

pub fn version(version: &str) -> Step {
    service(|service| service.version = Some(version.to_owned()))
}

pub fn job(when: &[When], retries: u32) -> Step {
    Step::new(Kind::Job(Job {
        prepare: None,
        run: shell("job"),
        when: when.iter().copied().collect(),
        timeout: None,
        retries,
    }))
}

pub fn resource(create: &str, cleanup: &[Cleanup]) -> Step {
    let provider = Provider::Commands { create: shell(create), delete: Some(shell("delete")) };
    let cleanup = cleanup.iter().copied().collect();
    Step::new(Kind::Resource(Resource { cleanup, ..Resource::new(provider) }))
}

pub fn haproxy() -> Balancer {
    let (socket, backend) = ("admin.sock".to_owned(), "web".to_owned());
    Balancer::Haproxy(balancers::Haproxy {
        socket,
        backend,
        master_socket: None,
        server_options: None,
        server_file: None,
    })
}

pub fn router_of(balancer: Balancer, change: impl FnOnce(&mut Router)) -> Step {
    let mut router = Router {
        service: web(),
        port: String::new(),
        balancer,
        forget_with_node: false,
        metrics_listen: None,
    };
    change(&mut router);
    Step::new(Kind::Router(router))
}

pub fn needing(step: Step, needs: &[&str]) -> Step {
    Step { needs: needs.iter().map(|name| name.parse().unwrap()).collect(), ..step }
}

pub fn on(step: Step, zone: &str) -> Step {
    Step { nodes: in_zone(zone), ..step }
}

pub fn in_zone(zone: &str) -> Labels {
    [("zone".to_owned(), zone.to_owned())].into()
}

pub fn plan<const N: usize>(steps: [(&str, Step); N]) -> Plan {
    let steps = steps.map(|(name, step)| (name.parse().unwrap(), Arc::new(step)));
    Plan { steps: steps.into(), ..shop(1, |_| ()) }
}

impl Stage {
    /// Each node is in the zone of its own name.
    pub fn zoned(nodes: &[&str]) -> Self {
        let mut stage = Self::new(&[]);
        nodes.iter().for_each(|node| stage.connect_in(node, node));
        stage
    }

    pub fn connect_in(&mut self, node: &str, zone: &str) {
        let (stream, hello) = (StreamId(self.next()), self.hello(node));
        self.cut(node);
        self.agents.insert(stream, node.to_owned());
        self.send(Input::AgentHello(stream, Hello { labels: in_zone(zone), ..hello }));
        self.send(Input::AgentReport(stream, Report::Heartbeat { beat: 0 }));
    }

    /// The nodes on which this step has a process.
    pub fn running(&self, step: &str) -> Vec<String> {
        let runs = |status: &&Status| {
            status.unit.step.step.as_str() == step && status.state == State::Ready
        };
        let nodes = self
            .units
            .iter()
            .flat_map(|(node, units)| units.values().filter(runs).map(move |_| node));
        nodes.cloned().collect()
    }

    /// The steps that have a task running, with its kind.
    pub fn tasks(&self) -> Vec<(String, TaskKind)> {
        let units = self.fleet.state().units.all().filter(|unit| unit.is_wanted());
        let task = |unit: &crate::record::Unit| {
            let Role::Task(kind, _) = unit.role else { return None };
            Some((unit.id.step.step.to_string(), kind))
        };
        units.filter_map(task).collect()
    }

    /// Has the step's process report this change.
    #[track_caller]
    pub fn report(&mut self, step: &str, change: impl FnOnce(&mut Status)) {
        let mut all = self
            .units
            .iter_mut()
            .flat_map(|(node, units)| units.values_mut().map(move |it| (node, it)));
        let runs = |it: &Status| !matches!(it.state, State::Prepared | State::Ended(_));
        let (node, status) =
            all.find(|(_, it)| it.unit.step.step.as_str() == step && runs(it)).expect("it runs");
        change(status);
        let stream = self.agents.iter().rfind(|(_, name)| *name == node).map(|(stream, _)| *stream);
        let report = Report::Status(status.clone());
        self.send(Input::AgentReport(stream.unwrap(), report));
    }

    /// The step's task exits with this status.
    #[track_caller]
    pub fn exit(&mut self, step: &str, code: i32) {
        self.report(step, |status| {
            status.state = State::Ended(End { succeeded: code == 0, ..End::default() });
            status.last_exit =
                Some(Ending { exit: Exit::Code(code), output: "its last words".to_owned() });
        });
    }

    pub fn outcome(&self) -> Option<RunOutcome> {
        self.last_run().outcome()
    }

    #[track_caller]
    pub fn action(&self, phase: Phase, step: &str) -> (ActionState, String) {
        let run = self.fleet.state().run(&web().plan, None).unwrap();
        let mut actions = run.actions.iter().map(|view| view.action);
        let action = actions
            .find(|it| (it.id.phase, it.id.step.as_str()) == (phase, step))
            .expect("an action");
        (action.state, action.message.clone())
    }

    /// Available, Progressing and Degraded.
    pub fn conditions(&self) -> Vec<bool> {
        let status = self.fleet.state().status(&web().plan).unwrap();
        status.conditions.iter().map(|condition| condition.status).collect()
    }

    pub fn drain_node(&mut self, node: &str, allow_outage: bool) -> Result<Answer, Rejection> {
        self.ask(Request::DrainNode {
            node: node.parse().unwrap(),
            force: false,
            allow_outage,
            deadline: secs(60),
        })
    }

    pub fn node_state(&self, node: &str) -> &'static str {
        self.fleet.state().node(&node.parse().unwrap()).unwrap().node.state().name()
    }

    /// Lets the router confirm all that there is, until nothing more follows.
    pub fn follow(&mut self, router: StreamId) {
        let mut applied = None;
        loop {
            let (revision, endpoints) = self.fleet.state().endpoints(&web());
            if applied.replace(revision) == Some(revision) {
                return;
            }
            self.apply(router, false);
            for Endpoint { unit, incarnation, draining, .. } in endpoints {
                let drained = draining.map(|it| Confirmation::Drained {
                    unit,
                    incarnation,
                    revision: it.revision,
                    cut: None,
                });
                drained.into_iter().for_each(|it| self.send(Input::RouterConfirmation(router, it)));
            }
        }
    }
}
