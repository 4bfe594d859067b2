//! Who is calling, and for whom they may speak.

use std::fmt;
use std::net::IpAddr;

use tonic::{Request, Status};
use usher_model::ids::{NodeName, UnitId};
use usher_model::{agent, route};
use usher_tls::{Certificate, Role};

#[derive(Clone, Debug)]
pub(crate) enum Caller {
    /// On the Unix socket: the coordinator's own user, or root. May do everything.
    Owner {
        uid: u32,
    },
    /// On TCP with `--insecure`. May do everything.
    Anyone(IpAddr),
    Certified(Certificate),
}

impl Caller {
    /// Fails for a request that has not passed the access layer.
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let caller = request.extensions().get::<Self>().cloned();
        caller.ok_or_else(|| Status::unauthenticated("the caller is unknown"))
    }

    /// For the fleet's records, with the span of the call.
    pub fn on_record(&self) -> usher_fleet::Caller {
        usher_fleet::Caller { actor: self.to_string(), trace: usher_telemetry::trace::current() }
    }

    /// Whether it may see what commands wrote.
    pub fn sees_output(&self) -> bool {
        self.certified().is_none_or(|(role, _)| role == Role::Operator)
    }

    /// The node whose agent it is certified as.
    pub fn node(&self) -> Option<&str> {
        self.certified().filter(|(role, _)| *role == Role::Agent).map(|(_, name)| name)
    }

    /// An agent speaks for its own node. A service speaks only for a `usher exec` of that service,
    /// under a name that is no node's.
    pub fn may_attach(&self, hello: &agent::Hello) -> Result<(), Status> {
        match self.certified() {
            None => {}
            Some((Role::Agent, name)) if hello.guest.is_none() && name == hello.node.as_str() => {}
            Some((Role::Service, _)) if hello.guest.is_some() && hello.node.is_of_exec() => {}
            Some((Role::Service, _)) => {
                return Err(self.denied(format_args!("speak for node {}", hello.node)));
            }
            Some(_) if hello.guest.is_some() => return Err(self.denied("run `usher exec`")),
            Some(_) => return Err(self.denied(format_args!("speak for node {}", hello.node))),
        }
        hello.units.iter().try_for_each(|status| self.may_speak_of(&status.unit))
    }

    pub fn may_report(&self, report: &agent::Report) -> Result<(), Status> {
        match report {
            agent::Report::Status(agent::Status { unit, .. })
            | agent::Report::Answer { unit, .. }
            | agent::Report::PreStop { unit, .. } => self.may_speak_of(unit),
            agent::Report::Heartbeat { .. }
            | agent::Report::Examined { .. }
            | agent::Report::Leaving
            | agent::Report::Left => Ok(()),
        }
    }

    /// The fleet itself ignores what an agent says of another node's units.
    fn may_speak_of(&self, unit: &UnitId) -> Result<(), Status> {
        match self.certified() {
            Some((Role::Service, name)) if name != unit.step.to_string() => {
                Err(self.denied(format_args!("register {}", unit.step)))
            }
            _ => Ok(()),
        }
    }

    /// The hello under which it may route. A service's in-process clients choose their own ids, so
    /// these get the service's name in front and cannot be anyone else's.
    pub fn as_router(&self, hello: route::Hello) -> Result<route::Hello, Status> {
        let placed = hello.id.placement().map(|(_, node)| node);
        match self.certified() {
            None => Ok(hello),
            Some((Role::Router, name)) if name == hello.id.principal() => Ok(hello),
            Some((Role::Agent, name)) if placed.as_ref().map(NodeName::as_str) == Some(name) => {
                Ok(hello)
            }
            Some((Role::Service, name)) if hello.transient && placed.is_none() => {
                let id = usher_proto::field::parse("id", &format!("{name}:{}", hello.id))?;
                Ok(route::Hello { id, ..hello })
            }
            Some(_) => Err(self.denied(format_args!("route as {}", hello.id))),
        }
    }

    pub(super) fn denied(&self, what: impl fmt::Display) -> Status {
        Status::permission_denied(format!("the certificate of {self} may not {what}"))
    }

    fn certified(&self) -> Option<(Role, &str)> {
        let Self::Certified(Certificate { identity, .. }) = self else { return None };
        Some((identity.role(), identity.name()))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner { uid } => write!(f, "local user {uid}"),
            Self::Anyone(address) => write!(f, "anonymous at {address}"),
            Self::Certified(certificate) => certificate.identity.fmt(f),
        }
    }
}
