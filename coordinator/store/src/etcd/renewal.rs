//! Keeping the leader's lease alive.

use std::time::Duration;

use etcd_client::GetResponse;
use usher_model::time::Time;
use usher_telemetry::clock;

use super::Etcd;
use crate::Lease;

/// A lease's time to live, as etcd grants it: whole seconds, and at least two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ttl(Duration);

impl Ttl {
    pub(super) fn new(wanted: Duration) -> Self {
        Self(Duration::from_secs(wanted.as_secs_f64().ceil().clamp(2.0, 1e9) as u64))
    }

    pub(super) fn seconds(self) -> i64 {
        self.0.as_secs().cast_signed()
    }

    /// When to stop leading if a request sent at `sent` is the last one answered. The margin covers
    /// clocks' drift. A larger one would leave etcd too little time to repeat an election that tied.
    pub(super) fn deadline(self, sent: Time) -> Time {
        sent + (self.0 - (self.0 / 10).min(Duration::from_secs(2)))
    }

    /// Short, so that nearly all the time until the deadline is left for an election in etcd.
    fn interval(self) -> Duration {
        (self.0 / 20).min(Duration::from_secs(1))
    }
}

/// Renews `lease` until it is lost.
pub(super) async fn keep(etcd: Etcd, id: i64, ttl: Ttl, lease: Lease) {
    let mut problem = None;
    let renew = async {
        loop {
            tokio::time::sleep(ttl.interval()).await;
            if !lease.is_wanted() {
                problem = Some("the leader's loop made no progress".to_owned());
                continue;
            }
            problem = Some("etcd did not answer in time".to_owned());
            match etcd.members.ask_urgently(|client| renew(client, etcd.leader_key(), id)).await {
                Ok(Some(sent)) => {
                    lease.extend(ttl.deadline(sent));
                    problem = None;
                }
                Ok(None) => return,
                Err(error) => problem = Some(error.to_string()),
            }
        }
    };
    let problem = tokio::select! {
        () = renew => "it expired or was taken away".to_owned(),
        () = lease.lost() => problem.unwrap_or_else(|| "this process was held up".to_owned()),
    };
    // A lease that was ended on purpose has no deadline left to miss.
    if lease.deadline() != Some(Time::default()) {
        tracing::warn!(%problem, "lost the leader's lease");
    }
    lease.end();
}

/// When the renewal was sent, or `None` if the lease or the leader's key is no longer ours.
async fn renew(
    mut client: etcd_client::Client,
    leader_key: String,
    id: i64,
) -> super::members::Answer<Option<Time>> {
    let term = |read: &GetResponse| read.header().map(|header| header.raft_term());
    let mut before = client.get(leader_key.as_str(), None).await?;
    loop {
        let sent = clock::now().time;
        // Opening the stream renews once. etcd reports a lease that has gone as a success with
        // TTL 0, which the client turns into this error.
        match client.lease_keep_alive(id).await {
            Err(etcd_client::Error::LeaseKeepAliveError(_)) => return Ok(None),
            renewed => drop(renewed?),
        }
        let after = client.get(leader_key.as_str(), None).await?;
        if after.kvs().first().is_none_or(|entry| entry.lease() != id) {
            return Ok(None);
        }
        // A leader of etcd that has been replaced answers renewals until it finds out. Reads need a
        // quorum, so two in one term show that it was the true leader that answered between them.
        if term(&before) == term(&after) {
            return Ok(Some(sent));
        }
        before = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_steps_down_before_etcd_would_let_another_lead() {
        let lead = |millis| Ttl::new(Duration::from_millis(millis)).deadline(Time::default()).0;
        assert_eq!(lead(1), Duration::from_millis(1800));
        assert_eq!(lead(4200), Duration::from_millis(4500));
        assert_eq!(lead(60_000), Duration::from_secs(58));
    }
}
