//! Who a certificate says that its holder is.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use usher_model::ids::{BadName, NodeName, RouterId, StepId};
use x509_parser::der_parser::Oid;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Operator,
    Viewer,
    Coordinator,
    Agent,
    Router,
    Service,
}

impl Role {
    pub const ALL: [Self; 6] =
        [Self::Operator, Self::Viewer, Self::Coordinator, Self::Agent, Self::Router, Self::Service];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Viewer => "viewer",
            Self::Coordinator => "coordinator",
            Self::Agent => "agent",
            Self::Router => "router",
            Self::Service => "service",
        }
    }
}

impl FromStr for Role {
    type Err = BadIdentity;

    fn from_str(text: &str) -> Result<Self, BadIdentity> {
        Self::ALL.into_iter().find(|role| role.as_str() == text).ok_or(BadIdentity::Role)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadIdentity {
    #[error("it is not an X.509 certificate")]
    Malformed,
    #[error(
        "it needs exactly one role (the subject's OU): operator, viewer, coordinator, agent, router or service"
    )]
    Role,
    #[error("it needs exactly one name (the subject's CN), of 1 to 255 printable characters")]
    Name,
    #[error("{0}")]
    NameForRole(#[from] BadName),
    #[error(
        "a router's name has no @: the routers that a plan places use their agent's certificate"
    )]
    PlacedRouter,
}

/// A role, and a name that suits it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    role: Role,
    name: String,
}

impl Identity {
    /// An agent is named after its node, a router after its id, and a service `PLAN/SERVICE`.
    pub fn new(role: Role, name: &str) -> Result<Self, BadIdentity> {
        let printable = usher_model::text::printable(name) == name && !name.contains(['\n', '\t']);
        if !printable || !(1..=255).contains(&name.len()) {
            return Err(BadIdentity::Name);
        }
        match role {
            Role::Agent => drop(name.parse::<NodeName>()?),
            Role::Router if name.contains('@') => return Err(BadIdentity::PlacedRouter),
            Role::Router => drop(name.parse::<RouterId>()?),
            Role::Service => drop(name.parse::<StepId>()?),
            Role::Operator | Role::Viewer | Role::Coordinator => {}
        }
        Ok(Self { role, name: name.into() })
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.name)
    }
}

/// What usher reads from a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub identity: Identity,
    /// No later than it really was.
    pub issued: SystemTime,
    pub expires: SystemTime,
}

/// The subject's `serialNumber`. usher backdates what it issues, and so writes the true time there:
/// [`ISSUED`], and then microseconds since 1970.
pub(crate) const SERIAL_NUMBER: [u64; 4] = [2, 5, 4, 5];
pub(crate) const ISSUED: &str = "usher-issued-";

impl Certificate {
    /// Checks no signature.
    pub(crate) fn parse(der: &[u8]) -> Result<Self, BadIdentity> {
        let (_, x509) = X509Certificate::from_der(der).map_err(|_| BadIdentity::Malformed)?;
        let subject = x509.subject();
        let units = subject.iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
        let role = only(units.filter_map(|unit| unit.parse().ok())).ok_or(BadIdentity::Role)?;
        let name = only(subject.iter_common_name()).and_then(|name| name.as_str().ok());
        let identity = Identity::new(role, name.ok_or(BadIdentity::Name)?)?;
        let oid = Oid::from(&SERIAL_NUMBER).map_err(|_| BadIdentity::Malformed)?;
        let mut fields = subject.iter_by_oid(&oid).filter_map(|field| field.as_str().ok());
        let stated = fields.find_map(|field| field.strip_prefix(ISSUED)?.parse().ok());
        let stated = stated.map(|micros| SystemTime::UNIX_EPOCH + Duration::from_micros(micros));
        let issued = stated.unwrap_or(time(x509.validity().not_before));
        Ok(Self { identity, issued, expires: end(&x509) })
    }
}

/// When any certificate expires, an authority's too.
pub(crate) fn expiry(der: &[u8]) -> Result<SystemTime, BadIdentity> {
    X509Certificate::from_der(der).map(|(_, x509)| end(&x509)).map_err(|_| BadIdentity::Malformed)
}

/// The host names and IP addresses that a certificate lists.
pub(crate) fn hosts(der: &[u8]) -> Vec<String> {
    let Ok((_, x509)) = X509Certificate::from_der(der) else { return Vec::new() };
    let Ok(Some(names)) = x509.subject_alternative_name() else { return Vec::new() };
    let host = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    };
    names.value.general_names.iter().filter_map(host).collect()
}

fn end(x509: &X509Certificate<'_>) -> SystemTime {
    time(x509.validity().not_after)
}

fn time(time: ASN1Time) -> SystemTime {
    let seconds = u64::try_from(time.timestamp()).unwrap_or(0);
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
