//! Kubernetes manifests: text in, the objects and the order in which to apply them out.
//!
//! [`parse`] reads a file as kubectl does. A step's objects make a [`Bundle`], which is what a
//! revision keeps. [`infer`] finds what waits for what, within steps and between them, and
//! [`Bundle::schedule`] is the result that a node carries out. No message quotes a manifest's
//! values, which may be a Secret's.

// A new variant must stop the build wherever it matters.
#![cfg_attr(not(test), warn(clippy::wildcard_enum_match_arm))]

mod bundle;
mod diff;
mod generated;
mod hook;
mod kinds;
mod object;
mod order;
mod pod;
mod read;
mod remark;
mod schedule;
mod secrets;

pub use self::bundle::{Bundle, BundleError};
pub use self::diff::{Fate, FieldChange, ObjectChange, Side, diff};
pub use self::generated::{Certificate, Lost, ReadCertificate, Settled, mark_generated};
pub use self::hook::{Cleanup, Hook, Occasion, Role};
pub use self::object::{Object, Phase, Place, Reference, hash, keep_mark};
pub use self::order::{Cycle, Inferred, Party, Reason, StepLink, Wait, infer};
pub use self::read::{Invalid, OBJECTS, parse};
pub use self::remark::{Remark, Topic};
pub use self::schedule::{After, Schedule, State, Task, Wave};
pub use self::secrets::Secrets;
