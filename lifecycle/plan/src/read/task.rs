//! Jobs.

use std::time::Duration;

use usher_model::spec::Job;

use super::fields::Fields;

pub(super) fn job(fields: Fields<'_>, deadline: Option<Duration>) -> Option<Job> {
    let job: Job = fields.build(Job::KEYS, [])?;
    if let (Some(value), Some(timeout), Some(deadline)) =
        (fields.get("timeout"), job.timeout, deadline)
        && timeout > deadline
    {
        value.has_no_effect(
            "the step's `deadline` passes first",
            "raise `deadline`, or leave it out",
        );
    }
    if let Some(value) = fields.get("when").filter(|_| job.when.is_empty()) {
        let warning = "with no kind of run in the list, the job never runs";
        value.has_no_effect(warning, "name one, or remove the job");
    }
    Some(job)
}
