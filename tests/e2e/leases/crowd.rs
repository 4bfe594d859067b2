//! One caller that holds a lease and has reached its limits.

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use tonic::Code;
use usher_proto::v1::lease_service_client::LeaseServiceClient;
use usher_proto::v1::{AcquireRequest, ListLeasesRequest, ReleaseRequest, RenewRequest};
use usher_testkit::wait;

use crate::harness::Fleet;

#[tokio::test]
async fn no_limit_on_calls_refuses_a_renewal_or_a_release() {
    let fleet = Fleet::start();
    // Without TLS, a caller is a connection.
    let endpoint = tonic::transport::Endpoint::try_from(format!("http://{}", fleet.addresses()[0]));
    let client = LeaseServiceClient::new(endpoint.unwrap().connect().await.unwrap());
    let (name, ttl) = (|| "billing".to_owned(), usher_proto::field::wire_duration(wait::BOUND * 5));
    let acquire = async |claim| {
        let request = AcquireRequest { name: name(), claim, ttl, ..Default::default() };
        client.clone().acquire(request).await
    };
    let token = acquire(1).await.unwrap().into_inner().token;
    let mut waiters: FuturesUnordered<_> = (2..2 + 513).map(acquire).collect();
    let refused = wait::within("one waiter is too many", waiters.next()).await.unwrap();
    assert_eq!(refused.unwrap_err().code(), Code::ResourceExhausted);

    // More than a caller may have open, and more than its burst.
    let renew =
        async |_| client.clone().renew(RenewRequest { name: name(), token, claim: 1 }).await;
    let mut renewals = stream::iter(0..4000).map(renew).buffer_unordered(600);
    while let Some(renewal) = wait::within("a renewal is answered", renewals.next()).await {
        renewal.unwrap();
    }
    client.clone().list_leases(ListLeasesRequest {}).await.unwrap();
    client.clone().release(ReleaseRequest { name: name(), token, claim: 1 }).await.unwrap();
    let next = wait::within("the lease passes on", waiters.next()).await.unwrap();
    assert!(next.unwrap().into_inner().token > token);
}
