//! The machine, and its side of the stream. [`calls`] has its side of the balancer.

mod calls;

use std::mem;
use std::time::Duration;

use usher_model::agent::Refusal;
use usher_model::ids::Revision;
use usher_model::route::{Confirmation, Hello, Pending, Update};
use usher_model::time::{Now, Time};

use self::calls::Schedule;
use crate::drains::Drains;
use crate::link::Link;
use crate::looks::Looks;
use crate::routes::Routes;
use crate::set::{Lineage, Set};
use crate::{Effect, Fault, Hangup, Input, Notice, Outcome, Profile};

/// How long a new router asks for an id that is taken. The holder may be its own last process, whose
/// end the leader has yet to notice.
const TAKEN_PATIENCE: Duration = Duration::from_secs(5);

/// One router of one service.
#[derive(Clone, Debug)]
pub struct Router {
    hello: Hello,
    profile: Profile,
    phase: Phase,
    link: Option<Link>,
    /// When it was first told that its id is taken.
    taken_since: Option<Time>,
    lineage: Lineage,
    /// `None` until the first snapshot, and the balancer is left alone till then.
    routes: Option<Routes>,
    /// What the balancer has been seen to hold since the last snapshot.
    applied: Option<Revision>,
    /// The exceptions to that.
    pending: Pending,
    /// No endpoint had its port at the last apply.
    portless: bool,
    drains: Drains,
    /// Stands until the balancer has been both driven and read again.
    fault: Option<Fault>,
    doubt: String,
    schedule: Schedule,
    looks: Looks,
    effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Routing,
    /// Retiring: it withdraws every endpoint, and waits for requests in flight.
    Emptying,
    /// Retiring: all that is left is to release the balancer.
    Emptied,
    /// Retiring: it waits for the leader to take it off the record.
    Released,
    Finished,
}

impl Router {
    /// `hello.cluster` is the store that an earlier process of this router followed, if known.
    pub fn new(hello: Hello, profile: Profile) -> Self {
        Self {
            drains: Drains::new(hello.id.clone(), hello.port.clone()),
            lineage: Lineage { cluster: hello.cluster.clone(), ..Lineage::default() },
            hello,
            profile,
            phase: Phase::Routing,
            link: None,
            taken_since: None,
            routes: None,
            applied: None,
            pending: Pending::new(),
            portless: false,
            fault: None,
            doubt: String::new(),
            schedule: Schedule::default(),
            looks: Looks::default(),
            effects: Vec::new(),
        }
    }

    /// The first message of its next stream.
    pub fn hello(&self) -> Hello {
        Hello { cluster: self.lineage.cluster.clone(), ..self.hello.clone() }
    }

    /// The effects are to be carried out in order.
    pub fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        if self.phase == Phase::Finished {
            return Vec::new();
        }
        match input {
            Input::Connected => self.link = Some(Link::new(now.time)),
            Input::Update(update) => {
                if let Err(why) = self.update(now.time, update) {
                    self.hang_up(why);
                }
            }
            Input::Disconnected => self.link = None,
            Input::Applied(result) => self.on_applied(now, result),
            Input::Inspected(result) => self.on_inspected(now, result),
            Input::Released(result) => self.on_released(now.time, result),
            Input::Counted(reading) => {
                let targets = self.routes.as_ref().map(Routes::targets);
                let report = targets.and_then(|targets| self.looks.end(reading.ok(), targets));
                self.effects.extend(report.map(Effect::Confirm));
            }
            Input::Doubt(doubt) => self.doubt = doubt,
            Input::Changed => self.on_changed(now.time),
            Input::Leave => self.retire(),
            Input::Tick => {}
        }
        match self.link.as_mut().map(|link| link.beat(now.time)).transpose() {
            Ok(beat) => self.effects.extend(beat.flatten()),
            Err(why) => self.hang_up(why),
        }
        self.confirm();
        self.call(now);
        self.count(now.time);
        self.effects.extend(self.drains.spans.drain(..).map(Effect::Span));
        mem::take(&mut self.effects)
    }

    /// When it next needs an [`Input::Tick`].
    pub fn wake_at(&self) -> Option<Time> {
        let beat = self.link.as_ref().map(|link| link.next_beat);
        let call = self.schedule.wake_at().filter(|_| self.drives());
        beat.into_iter().chain(call).chain(self.looks.wake_at()).min()
    }

    fn update(&mut self, now: Time, update: Update) -> Result<(), Hangup> {
        let Some(link) = &mut self.link else { return Ok(()) };
        link.heard();
        match (update, link.following) {
            (Update::Alive, _) => {}
            (Update::Refused(refusal), _) => {
                let hopeless = match refusal {
                    Refusal::NameTaken => {
                        now - *self.taken_since.get_or_insert(now) >= TAKEN_PATIENCE
                    }
                    Refusal::Invalid(_) => true,
                    Refusal::NameHeld | Refusal::OtherCluster(_) => false,
                };
                if !hopeless || self.routes.is_some() {
                    return Err(Hangup::Refused(refusal));
                }
                self.finish(Outcome::Refused(refusal));
            }
            (Update::Snapshot { cluster, epoch, revision, endpoints }, false) => {
                self.lineage.follow(&cluster, epoch)?;
                link.following = true;
                self.effects.push(Effect::Notice(Notice::Following { cluster, epoch }));
                let set = Set::new(revision, endpoints);
                self.routes = Some(Routes::new(set, self.hello.port.clone()));
                self.applied = None;
                self.drains.reset();
                self.schedule.start_afresh();
            }
            (Update::Delta(delta), true) => {
                self.routes.as_mut().ok_or(Hangup::OutOfOrder)?.change(delta)?;
                self.schedule.outdated = true;
            }
            (Update::Count(true), true) if self.hello.abilities.counts => self.looks.start(now),
            (Update::Count(_), true) => self.looks.stop(),
            (Update::Retire, true) => self.retire(),
            (Update::Unregistered, true) if self.phase == Phase::Released => {
                self.finish(Outcome::Unregistered);
            }
            _ => return Err(Hangup::OutOfOrder),
        }
        Ok(())
    }

    fn retire(&mut self) {
        if self.phase == Phase::Routing {
            self.phase = if self.routes.is_some() { Phase::Emptying } else { Phase::Released };
            self.schedule.outdated = true;
            self.effects.push(Effect::Notice(Notice::Retiring));
        }
    }

    /// Tells the leader whatever it has not yet heard on this stream.
    fn confirm(&mut self) {
        let Some(link) = self.link.as_mut().filter(|link| link.following) else { return };
        self.effects.extend(link.doubt(&self.doubt));
        let standing = match (&self.fault, self.phase, self.applied) {
            (_, Phase::Released, _) => Some(Confirmation::Unregister),
            (Some(fault), ..) => Some(Confirmation::Fault(fault.0.clone())),
            (None, _, Some(revision)) => {
                // `blind` speaks for every drain, so it waits for those that can be seen.
                let unseen = self.drains.any_unseen() && self.drains.all_settled();
                let (blind, pending) = (self.profile.blind || unseen, self.pending.clone());
                Some(Confirmation::Applied { revision, blind, pending })
            }
            (None, _, None) => None,
        };
        self.effects.extend(standing.and_then(|standing| link.report(standing)));
        if self.fault.is_none() && self.phase != Phase::Released {
            self.effects.extend(self.drains.take_drained().into_iter().map(Effect::Confirm));
        }
    }

    /// The leader's wish for counts ends with its stream.
    fn count(&mut self, now: Time) {
        if !self.drives() || !self.link.as_ref().is_some_and(|link| link.following) {
            self.looks.stop();
        }
        self.effects.extend(self.looks.begin(now).then_some(Effect::Count));
    }

    fn hang_up(&mut self, why: Hangup) {
        self.link = None;
        self.effects.push(Effect::Hangup(why));
    }

    fn finish(&mut self, outcome: Outcome) {
        self.link = None;
        self.phase = Phase::Finished;
        self.effects.push(Effect::Finish(outcome));
    }
}
