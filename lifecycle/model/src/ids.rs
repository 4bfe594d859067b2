//! Names and numbers that identify things. A name that parsed is safe in a path, a command line, a
//! store key and a load balancer's configuration.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::name::Name;
use crate::textual::as_text;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: {rule}")]
pub struct BadName {
    pub what: &'static str,
    pub text: String,
    pub rule: &'static str,
}

impl BadName {
    fn new(what: &'static str, text: &str, rule: &'static str) -> Self {
        Self { what, text: crate::text::head(text, 100).to_owned(), rule }
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $what:literal, $max:literal, $extra:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(Name);

        impl $type {
            pub fn as_str(&self) -> &str {
                self.0.as_str()
            }
        }

        impl FromStr for $type {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                let valid = text.len() <= $max
                    && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && text.chars().all(|c| c.is_ascii_alphanumeric() || $extra.contains(c));
                if valid { Ok(Self(Name::new(text))) } else { Err(BadName::new($what, text, $rule)) }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        as_text!($type);
    };
}

name!(
    PlanName,
    "plan name",
    63,
    "-_",
    "use up to 63 ASCII letters, digits, - and _, the first a letter or digit"
);
name!(
    StepName,
    "step name",
    63,
    "-_",
    "use up to 63 ASCII letters, digits, - and _, the first a letter or digit"
);
name!(
    NodeName,
    "node name",
    100,
    "-_.",
    "use up to 100 ASCII letters, digits, -, _ and ., the first a letter or digit"
);
name!(
    /// With a `/`, a singleton's lease, `PLAN/SERVICE`, which no client can take.
    LeaseName, "lease name", 127, "-_./", "use up to 127 ASCII letters, digits, -, _ and ., the first a letter or digit"
);
name!(
    /// `PLAN/STEP@NODE` for a router that a plan placed; any other has no `@`. A router of several
    /// services is on record for each but the first as `ID+PLAN/SERVICE`.
    RouterId, "router id", 255, "-_./@:+", "use up to 255 ASCII letters, digits, -, _, ., / and :, the first a letter or digit"
);
name!(
    /// Tells one store from another.
    ClusterId, "cluster id", 64, "-", "use up to 64 ASCII letters, digits and -"
);

macro_rules! number {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $type(pub u64);

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// Rises with each leader.
    Epoch
);
number!(
    /// Rises with each change to any service's endpoints.
    Revision
);
number!(
    /// Rises each time a unit's process is started: 0 before the first.
    Incarnation
);
number!(
    /// A fencing token. Rises each time any named lease is granted.
    Token
);
number!(
    /// Tells one version of a step's definition from another.
    Edition
);
number!(
    /// A random number by which a peer is told from another that uses its name.
    Nonce
);

/// `PLAN/STEP`. A service that only `usher exec` registers has one too, with no plan behind it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    pub plan: PlanName,
    pub step: StepName,
}

/// `PLAN/STEP/SERIAL`: one thing that an agent runs, such as an instance or an attempt at a job.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId {
    pub step: StepId,
    pub serial: u64,
}

impl UnitId {
    /// `usher exec` may start with no coordinator to give it a serial, so it draws one from here up.
    pub const FIRST_GUEST: u64 = 1 << 52;
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [self.plan.as_str(), "/", self.step.as_str()].into_iter().try_for_each(|it| f.write_str(it))
    }
}

impl fmt::Display for UnitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.step, self.serial)
    }
}

impl fmt::Debug for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for UnitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for StepId {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let bad =
            || BadName::new("step", text, "write the plan's name and the step's, as in shop/web");
        let (plan, step) = text.split_once('/').ok_or_else(bad)?;
        Ok(Self { plan: plan.parse()?, step: step.parse()? })
    }
}

impl FromStr for UnitId {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let bad = || {
            BadName::new("instance id", text, "write it as `usher status` does, as in shop/web/12")
        };
        let (step, serial) = text.rsplit_once('/').ok_or_else(bad)?;
        Ok(Self {
            step: step.parse().map_err(|_| bad())?,
            serial: serial.parse().map_err(|_| bad())?,
        })
    }
}

as_text!(StepId);
as_text!(UnitId);

impl NodeName {
    /// That of a `usher exec`: `HOST.exec-NUMBER`, or with no host if that would not be a name.
    pub fn of_exec(host: &str, number: u32) -> Self {
        let suffix = format!("exec-{number:08x}");
        format!("{}.{suffix}", crate::text::head(host, 64))
            .parse()
            .unwrap_or(Self(Name::new(&suffix)))
    }

    pub fn is_of_exec(&self) -> bool {
        let number = self.as_str().rsplit('.').next().and_then(|last| last.strip_prefix("exec-"));
        number.is_some_and(|it| it.len() == 8 && it.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }
}

impl RouterId {
    pub fn placed(step: &StepId, node: &NodeName) -> Self {
        Self(Name::new(&[step.plan.as_str(), "/", step.step.as_str(), "@", node.as_str()].concat()))
    }

    /// The step and node of a router that a plan placed.
    pub fn placement(&self) -> Option<(StepId, NodeName)> {
        let (step, node) = self.principal().split_once('@')?;
        Some((step.parse().ok()?, node.parse().ok()?))
    }

    /// The id under which this router is on record for a further service.
    pub fn also_for(&self, service: &StepId) -> Result<Self, BadName> {
        format!("{self}+{service}").parse()
    }

    /// Without what [`Self::also_for`] has added.
    pub fn principal(&self) -> &str {
        self.as_str().split_once('+').map_or(self.as_str(), |(principal, _)| principal)
    }
}

impl LeaseName {
    pub fn of_singleton(service: &StepId) -> Self {
        Self(Name::new(&service.to_string()))
    }

    /// The singleton whose lease this is.
    pub fn singleton(&self) -> Option<StepId> {
        self.as_str().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_carry_a_path_a_command_or_a_line_break() {
        for text in ["", "..", "a/b", "a b", "a;b", "a\nb", "-a", "é", &"a".repeat(101)] {
            assert!(
                text.parse::<StepName>().is_err() && text.parse::<NodeName>().is_err(),
                "{text}"
            );
        }
    }

    #[test]
    fn any_host_name_gives_a_name_for_usher_exec_that_is_known_as_one() {
        assert_eq!(NodeName::of_exec("web1.example", 0xab).as_str(), "web1.example.exec-000000ab");
        for host in ["", "(none)", "größe"] {
            assert_eq!(NodeName::of_exec(host, 0).as_str(), "exec-00000000");
        }
        assert!(["", "web1"].iter().all(|host| NodeName::of_exec(host, 7).is_of_exec()));
        assert!(["web1", "exec-1"].iter().all(|it| !it.parse::<NodeName>().unwrap().is_of_exec()));
    }

    #[test]
    fn the_longest_derived_ids_read_back() {
        let step: StepId = format!("{0}/{0}", "a".repeat(63)).parse().unwrap();
        let node: NodeName = "n".repeat(100).parse().unwrap();
        let router: RouterId = RouterId::placed(&step, &node).as_str().parse().unwrap();
        assert_eq!(router.placement(), Some((step.clone(), node)));
        let lease: LeaseName = LeaseName::of_singleton(&step).as_str().parse().unwrap();
        assert_eq!(lease.singleton(), Some(step));
    }
}
