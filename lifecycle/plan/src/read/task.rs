//! Jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use usher_model::spec::{Job, When};

use super::fields::Fields;
use super::value::Value;
use crate::{language, limits};

pub(super) fn job(fields: Fields<'_>, deadline: Option<Duration>) -> Option<Job> {
    let timeout = fields.read("timeout", Value::positive_duration);
    if let (Some(value), Some(timeout), Some(deadline)) = (fields.get("timeout"), timeout, deadline)
        && timeout > deadline
    {
        value.has_no_effect(
            "the step's `deadline` passes first",
            "raise `deadline`, or leave it out",
        );
    }
    Some(Job {
        timeout,
        when: fields.read("when", when).unwrap_or_else(|| [When::Install, When::Upgrade].into()),
        retries: fields.read("retries", |value| value.count(0..=limits::RETRIES)).unwrap_or(0),
        run: fields.read("run", Value::command)?,
    })
}

fn when(value: Value<'_>) -> Option<BTreeSet<When>> {
    use When::{Failure, Install, Remove, Rollback, Upgrade};
    if value.items().is_empty() {
        let warning = "with no kind of run in the list, the job never runs";
        value.has_no_effect(warning, "name one, or remove the job");
    }
    value.each(|item| item.word(language::WHEN, [Install, Upgrade, Rollback, Remove, Failure]))
}
