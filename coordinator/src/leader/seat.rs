//! Whether this coordinator leads, and whom to ask if it does not.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tonic::Status;
use usher_proto::LEADER_METADATA;
use usher_store::Standing;

use super::Leader;
use crate::access::Revoked;

/// How long a call waits for an election that this coordinator may be about to win.
const ELECTION: Duration = Duration::from_secs(1);
/// Once it has won, and is loading its records. Turned away, a whole fleet would shake hands again.
/// Agents and routers give up by themselves soon after.
const LOADING: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Seat {
    address: Arc<str>,
    standing: watch::Receiver<Standing>,
    leader: watch::Sender<Option<Leader>>,
    revoked: Revoked,
}

/// Vacates the seat when dropped, however the term ended.
pub(super) struct Seated<'a>(&'a Seat);

impl Seat {
    pub fn new(address: String, standing: watch::Receiver<Standing>) -> Self {
        let (leader, revoked) = Default::default();
        Self { address: address.into(), standing, leader, revoked }
    }

    /// Complete from the moment that this coordinator leads.
    pub fn revoked(&self) -> &Revoked {
        &self.revoked
    }

    /// The address that this coordinator advertises.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    pub fn occupant(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    /// This coordinator's term, or a standby's answer.
    pub async fn leader(&self) -> Result<Leader, Status> {
        let (mut occupant, mut standing) = (self.occupant(), self.standing());
        let lost = |now: &Standing| !matches!(now, Standing::Campaigning | Standing::Leading);
        let decided = async {
            tokio::select! {
                biased;
                seated = occupant.wait_for(Option::is_some) => seated.ok()?.clone(),
                _ = standing.wait_for(lost) => None,
            }
        };
        let too_long = async {
            sleep(ELECTION).await;
            if *self.standing.borrow() == Standing::Leading {
                sleep(LOADING).await;
            }
        };
        let leader = tokio::select! {
            biased;
            leader = decided => leader,
            () = too_long => None,
        };
        leader.ok_or_else(|| redirect(&self.standing))
    }

    pub(super) fn take(&self, leader: Leader) -> Seated<'_> {
        tracing::info!(epoch = %leader.epoch(), cluster = %leader.cluster(), "leading");
        self.leader.send_replace(Some(leader));
        Seated(self)
    }
}

impl Drop for Seated<'_> {
    fn drop(&mut self) {
        self.0.leader.send_replace(None);
    }
}

/// What a coordinator that does not lead answers.
pub(super) fn redirect(standing: &watch::Receiver<Standing>) -> Status {
    match &*standing.borrow() {
        Standing::Following { leader } => {
            let mut status =
                Status::unavailable(format!("this coordinator stands by; the leader is {leader}"));
            if let Ok(value) = leader.parse() {
                status.metadata_mut().insert(LEADER_METADATA, value);
            }
            status
        }
        Standing::Stuck { reason } => {
            Status::unavailable(format!("this coordinator cannot use its store: {reason}"))
        }
        Standing::Campaigning | Standing::Leading => {
            Status::unavailable("the leader is changing; try again in a moment")
        }
    }
}
