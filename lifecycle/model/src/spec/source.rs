//! What a plan was made from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Two sources may make the same plan, so it has no part in telling whether a plan has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The plan's file.
    pub text: String,
    /// What `--var` gave.
    pub vars: BTreeMap<String, String>,
    /// The file's own `vars` that have a value, as written; see also [`Self::after`].
    pub defaults: BTreeMap<String, String>,
}

impl Source {
    /// A file that has a given value written in as its default, as `usher get` prints it, keeps that
    /// variable on record. The file that it overrode must still not put it back unasked.
    pub fn after(&self, earlier: &Self) -> Self {
        let mut next = self.clone();
        for (name, value) in &earlier.vars {
            if let Some(overridden) = earlier.defaults.get(name)
                && self.defaults.get(name) == Some(value)
                && self.vars.get(name).is_none_or(|given| given == value)
            {
                next.vars.insert(name.clone(), value.clone());
                next.defaults.insert(name.clone(), overridden.clone());
            }
        }
        next
    }

    /// The variables that were given here, and that `next` leaves to the very default that they overrode.
    pub fn reverted_by(&self, next: &Self) -> Vec<String> {
        let is_reverted = |(name, value): &(&String, &String)| {
            let default = next.defaults.get(*name).filter(|default| default != value);
            !next.vars.contains_key(*name)
                && default.is_some()
                && default == self.defaults.get(*name)
        };
        self.vars.iter().filter(is_reverted).map(|(name, _)| name.clone()).collect()
    }
}
