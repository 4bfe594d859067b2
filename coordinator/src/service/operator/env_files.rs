//! An apply or a diff that comes right after an edit to an `env_file` must know of it.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::Status;
use usher_fleet::Request;
use usher_model::spec::Plan;
use usher_model::text::list;

use crate::access::Caller;
use crate::leader::Leader;

const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// Has the agents look now. Returns what to tell the caller if some have not answered.
pub(super) async fn examine(
    leader: &Leader,
    caller: &Caller,
    plan: &Plan,
) -> Result<Option<String>, Status> {
    if plan.steps.values().all(|step| step.context.env_files.is_empty()) {
        return Ok(None);
    }
    leader.request(caller.on_record(), Request::Examine(plan.name.clone())).await?;
    let (give_up, mut pause) = (Instant::now() + PATIENCE, POLL);
    loop {
        let name = plan.name.clone();
        let nodes = leader.read(move |fleet| fleet.unexamined(&name)).await?;
        if nodes.is_empty() || Instant::now() > give_up {
            let note = || {
                format!("{} did not say whether an env_file has been edited there", list(&nodes))
            };
            return Ok((!nodes.is_empty()).then(note));
        }
        sleep(pause).await;
        pause += POLL;
    }
}
