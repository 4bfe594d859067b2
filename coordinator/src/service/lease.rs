//! `LeaseService`.

use std::time::Duration;

use tonic::{Request, Response, Status};
use usher_client::lease::DEFAULT_TTL;
use usher_fleet::{Answer, Request as Ask};
use usher_model::ids::{Nonce, Token};
use usher_model::text::{head, printable};
use usher_proto::Invalid;
use usher_proto::field::{duration, parse, wire_duration};
use usher_proto::v1::lease_service_server::LeaseService;
use usher_proto::v1::{
    AcquireRequest, AcquireResponse, ListLeasesRequest, ListLeasesResponse, ReleaseRequest,
    ReleaseResponse, RenewRequest, RenewResponse,
};

use super::{Api, wire};
use crate::limits;

#[tonic::async_trait]
impl LeaseService for Api {
    async fn acquire(
        &self,
        request: Request<AcquireRequest>,
    ) -> Result<Response<AcquireResponse>, Status> {
        let (leader, caller, request) = self.enter(request).await?;
        let holder = match head(&request.holder, limits::LABEL) {
            "" => caller.to_string(),
            holder => printable(holder).into_owned(),
        };
        let ask = Ask::Acquire {
            name: parse("name", &request.name)?,
            holder,
            claim: claim(request.claim)?,
            ttl: request.ttl.map_or(Ok(DEFAULT_TTL), |ttl| duration("ttl", Some(ttl)))?,
            wait: !request.no_wait,
        };
        let (token, ttl) = granted(leader.request(caller.on_record(), ask).await?)?;
        Ok(Response::new(AcquireResponse { token: token.0, ttl: wire_duration(ttl) }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let (leader, caller, request) = self.enter(request).await?;
        let name = parse("name", &request.name)?;
        let ask = Ask::Renew(name, Token(request.token), claim(request.claim)?);
        let (_, ttl) = granted(leader.request(caller.on_record(), ask).await?)?;
        Ok(Response::new(RenewResponse { ttl: wire_duration(ttl) }))
    }

    async fn release(
        &self,
        request: Request<ReleaseRequest>,
    ) -> Result<Response<ReleaseResponse>, Status> {
        let (leader, caller, request) = self.enter(request).await?;
        let name = parse("name", &request.name)?;
        let ask = Ask::Release(name, Token(request.token), claim(request.claim)?);
        leader.request(caller.on_record(), ask).await?;
        Ok(Response::new(ReleaseResponse {}))
    }

    async fn list_leases(
        &self,
        request: Request<ListLeasesRequest>,
    ) -> Result<Response<ListLeasesResponse>, Status> {
        let (leader, ..) = self.enter(request).await?;
        let list = leader.read(|fleet| fleet.leases().iter().map(wire::lease).collect());
        Ok(Response::new(ListLeasesResponse { leases: list.await? }))
    }
}

fn claim(number: u64) -> Result<Nonce, Invalid> {
    match number {
        0 => Err(Invalid::new(
            "claim",
            "give a random number other than 0, the same in each call for one lease",
        )),
        _ => Ok(Nonce(number)),
    }
}

fn granted(answer: Answer) -> Result<(Token, Duration), Status> {
    match answer {
        Answer::Lease { token, ttl } => Ok((token, ttl)),
        other => Err(Status::internal(format!("the fleet answered {other:?} for a lease"))),
    }
}
