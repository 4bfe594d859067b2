//! The certificates that an operator has revoked.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use usher_model::time::WallTime;

use crate::Certificate;

/// For each holder, the time up to which all that was issued to it is revoked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revocations(pub BTreeMap<String, WallTime>);

impl Revocations {
    pub fn covers(&self, Certificate { identity, issued, .. }: &Certificate) -> bool {
        let until = self.0.get(&identity.to_string());
        until
            .is_some_and(|until| *issued <= SystemTime::UNIX_EPOCH + Duration::from_micros(until.0))
    }
}
