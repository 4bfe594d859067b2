//! `OperatorService`.

mod command;
mod describe;
mod env_files;
mod kept;
mod logs;
mod overview;
mod plans;
mod revisions;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tonic::{Request, Response, Status};
use usher_fleet::{Intent, Request as Ask, RunOptions, State};
use usher_model::ids::{NodeName, PlanName, StepId, UnitId};
use usher_proto::field::{duration, parse, parse_optional};
use usher_proto::v1::operator_service_server::OperatorService;
use usher_proto::v1::*;

pub(super) use self::overview::Overviews;
use self::plans::{apply, begin, number, options};
use super::wire::{self, Output};
use super::{Api, refusal};
use crate::access::revocation;
use crate::leader::Leader;

const NODE_DRAIN_DEADLINE: Duration = Duration::from_secs(600);
const BACKUP_CHUNK: usize = 256 << 10;

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[tonic::async_trait]
impl OperatorService for Api {
    type WatchRunStream = Stream<WatchRunResponse>;
    type StreamEventsStream = Stream<StreamEventsResponse>;
    type StreamLogsStream = Stream<StreamLogsResponse>;
    type RunCommandStream = Stream<RunCommandResponse>;
    type WatchNodeStream = Stream<WatchNodeResponse>;
    type BackupStream = Stream<BackupResponse>;

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let options = options(&request.skip, &request.moves, request.force, request.request_id)?;
        let checked = self
            .check(
                request.yaml,
                request.vars,
                request.manifest_digests,
                &request.inferred,
                request.files,
            )
            .await?;
        let plan = checked.plan.name.to_string();
        let warnings = checked.warnings.iter().map(ToString::to_string).collect();
        let mut notes = revisions::recounts(&leader, &checked.plan).await?;
        notes.extend(env_files::examine(&leader, &caller, &checked.plan).await?);
        let (source, reset_vars) = (Some(Arc::new(checked.source)), request.reset_vars);
        let options = RunOptions { source, reset_vars, ..options };
        let run = apply(
            &leader,
            &caller,
            checked.plan,
            &request.manifest_blobs,
            checked.contents,
            options,
        )
        .await?;
        Ok(Response::new(ApplyResponse { plan, run, warnings, notes }))
    }

    async fn diff(&self, request: Request<DiffRequest>) -> Reply<DiffResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let checked = self
            .check(
                request.yaml,
                request.vars,
                request.manifest_digests,
                &request.inferred,
                request.files,
            )
            .await?;
        // A full store refuses that, and the diff is of use all the same.
        let _ = env_files::examine(&leader, &caller, &checked.plan).await;
        self.compare(&leader, checked).await.map(Response::new)
    }

    async fn restart(&self, request: Request<RestartRequest>) -> Reply<RestartResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let service: StepId = parse("service", &request.service)?;
        let plan = service.plan.to_string();
        let options = options(&[], &[], request.force, request.request_id)?;
        let run = begin(&leader, &caller, Intent::Restart(service), options).await?;
        Ok(Response::new(RestartResponse { plan, run }))
    }

    async fn reload(&self, request: Request<ReloadRequest>) -> Reply<ReloadResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let service: StepId = parse("service", &request.service)?;
        let plan = service.plan.to_string();
        let options = options(&[], &[], false, request.request_id)?;
        let run = begin(&leader, &caller, Intent::Reload(service), options).await?;
        Ok(Response::new(ReloadResponse { plan, run }))
    }

    async fn restart_instance(
        &self,
        request: Request<RestartInstanceRequest>,
    ) -> Reply<RestartInstanceResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let UnitId { step, serial } = parse("instance", &request.instance)?;
        let plan = step.plan.to_string();
        let options = options(&[], &[], request.force, request.request_id)?;
        let options = RunOptions { instance: Some(serial), ..options };
        let run = begin(&leader, &caller, Intent::Restart(step), options).await?;
        Ok(Response::new(RestartInstanceResponse { plan, run }))
    }

    async fn scale(&self, request: Request<ScaleRequest>) -> Reply<ScaleResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let service: StepId = parse("service", &request.service)?;
        let plan = service.plan.to_string();
        let options = options(&[], &request.moves, request.force, request.request_id)?;
        let intent = self.scaling(&leader, service, request.replicas).await?;
        let run = begin(&leader, &caller, intent, options).await?;
        Ok(Response::new(ScaleResponse { plan, run }))
    }

    async fn get_plan(&self, request: Request<GetPlanRequest>) -> Reply<GetPlanResponse> {
        let (leader, _, GetPlanRequest { plan, revision, only_vars }) = self.enter(request).await?;
        let plan = parse("plan", &plan)?;
        self.read_back(&leader, plan, given(revision), only_vars).await.map(Response::new)
    }

    async fn rollback(&self, request: Request<RollbackRequest>) -> Reply<RollbackResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let plan = parse("plan", &request.plan)?;
        let intent = Intent::Rollback { plan, to: given(request.to_revision) };
        let options = options(&request.skip, &request.moves, request.force, request.request_id)?;
        let run = begin(&leader, &caller, intent, options).await?;
        Ok(Response::new(RollbackResponse { plan: request.plan, run }))
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Reply<RemoveResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let intent = Intent::Remove(parse("plan", &request.plan)?);
        let options = options(&request.skip, &[], request.force, request.request_id)?;
        let run = begin(&leader, &caller, intent, options).await?;
        Ok(Response::new(RemoveResponse { plan: request.plan, run }))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<CancelResponse> {
        let (leader, caller, CancelRequest { plan }) = self.enter(request).await?;
        let answer = leader.request(caller.on_record(), Ask::Cancel(parse("plan", &plan)?)).await?;
        Ok(Response::new(CancelResponse { plan, run: number(answer) }))
    }

    async fn promote(&self, request: Request<PromoteRequest>) -> Reply<PromoteResponse> {
        let (leader, caller, PromoteRequest { plan, service, full }) = self.enter(request).await?;
        let service = parse_optional("service", &service)?;
        let ask = Ask::Promote { plan: parse("plan", &plan)?, service, full };
        let answer = leader.request(caller.on_record(), ask).await?;
        Ok(Response::new(PromoteResponse { plan, run: number(answer) }))
    }

    async fn pause(&self, request: Request<PauseRequest>) -> Reply<PauseResponse> {
        let (leader, caller, PauseRequest { plan }) = self.enter(request).await?;
        let answer = leader.request(caller.on_record(), Ask::Pause(parse("plan", &plan)?)).await?;
        Ok(Response::new(PauseResponse { plan, run: number(answer) }))
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<ResumeResponse> {
        let (leader, caller, ResumeRequest { plan }) = self.enter(request).await?;
        let answer = leader.request(caller.on_record(), Ask::Resume(parse("plan", &plan)?)).await?;
        Ok(Response::new(ResumeResponse { plan, run: number(answer) }))
    }

    async fn watch_run(&self, request: Request<WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        let (leader, caller, request) = self.enter(request).await?;
        let plan = parse("plan", &request.plan)?;
        watch::run(leader, plan, given(request.run), Output::from(&caller)).await.map(Response::new)
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Reply<GetRunResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let plan: PlanName = parse("plan", &request.plan)?;
        let output = Output::from(&caller);
        let get = leader.read(move |fleet| {
            let run = fleet.run(&plan, given(request.run))?;
            let revision = fleet.revision(&plan, Some(run.run.revision));
            let steps = revision.map(|it| StepOutline::of(&it.plan)).unwrap_or_default();
            Ok(GetRunResponse { run: Some(wire::run(&run, output)), steps })
        });
        get.await?.map(Response::new).map_err(refusal)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (leader, _, request) = self.enter(request).await?;
        let plan: PlanName = parse("plan", &request.plan)?;
        let list = leader.read(move |fleet| {
            let listed = |run: &usher_fleet::record::Run| {
                wire::listed_run(run, fleet.revision(&plan, Some(run.revision)))
            };
            fleet.runs(&plan).map(|runs| runs.into_iter().map(listed).collect())
        });
        Ok(Response::new(ListRunsResponse { runs: list.await?.map_err(refusal)? }))
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let plan: PlanName = parse("plan", &request.plan)?;
        let output = Output::from(&caller);
        let get =
            leader.read(move |fleet| fleet.status(&plan).map(|status| wire::plan(&status, output)));
        let status = get.await?.map_err(refusal)?;
        Ok(Response::new(GetStatusResponse { warnings: self.warnings(&leader).await?, ..status }))
    }

    async fn get_fleet(&self, request: Request<GetFleetRequest>) -> Reply<GetFleetResponse> {
        let (leader, caller, _) = self.enter(request).await?;
        let output = Output::from(&caller);
        let plans = leader.read(move |fleet| {
            fleet.statuses().iter().map(|status| wire::plan(status, output)).collect()
        });
        Ok(Response::new(GetFleetResponse {
            leader: self.seat.address().into(),
            plans: plans.await?,
            nodes: nodes(&leader, output).await?,
            warnings: self.warnings(&leader).await?,
        }))
    }

    async fn get_overview(
        &self,
        request: Request<GetOverviewRequest>,
    ) -> Reply<GetOverviewResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        self.overview(&leader, request, Output::from(&caller)).await.map(Response::new)
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<DescribeResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let (subject, output) = (describe::Subject::try_from(request)?, Output::from(&caller));
        let described = leader.read(move |fleet| subject.describe(fleet, output)).await?;
        described.map(Response::new).map_err(refusal)
    }

    async fn stream_events(
        &self,
        request: Request<StreamEventsRequest>,
    ) -> Reply<Self::StreamEventsStream> {
        let (leader, _, request) = self.enter(request).await?;
        watch::events(leader, request).await.map(Response::new)
    }

    async fn stream_logs(
        &self,
        request: Request<StreamLogsRequest>,
    ) -> Reply<Self::StreamLogsStream> {
        let (leader, _, request) = self.enter(request).await?;
        logs::stream(leader, request).await.map(Response::new)
    }

    async fn run_command(
        &self,
        request: Request<RunCommandRequest>,
    ) -> Reply<Self::RunCommandStream> {
        let (leader, caller, request) = self.enter(request).await?;
        command::run(leader, caller, request).await.map(Response::new)
    }

    async fn get_leader(&self, request: Request<GetLeaderRequest>) -> Reply<GetLeaderResponse> {
        let (leader, ..) = self.enter(request).await?;
        // Only the loop knows whether the lease still holds.
        leader.query(|_| ()).await?;
        Ok(Response::new(GetLeaderResponse {
            address: self.seat.address().into(),
            epoch: leader.epoch().0,
            cluster: leader.cluster().to_string(),
        }))
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        let (leader, caller, _) = self.enter(request).await?;
        Ok(Response::new(ListNodesResponse { nodes: nodes(&leader, Output::from(&caller)).await? }))
    }

    async fn drain_node(&self, request: Request<DrainNodeRequest>) -> Reply<DrainNodeResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let deadline = match request.deadline {
            None => NODE_DRAIN_DEADLINE,
            given => duration("deadline", given)?,
        };
        let DrainNodeRequest { node, force, allow_outage, .. } = request;
        let ask = Ask::DrainNode { node: parse("node", &node)?, force, allow_outage, deadline };
        leader.request(caller.on_record(), ask).await?;
        Ok(Response::new(DrainNodeResponse {}))
    }

    async fn resume_node(&self, request: Request<ResumeNodeRequest>) -> Reply<ResumeNodeResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        leader.request(caller.on_record(), Ask::ResumeNode(parse("node", &request.node)?)).await?;
        Ok(Response::new(ResumeNodeResponse {}))
    }

    async fn watch_node(&self, request: Request<WatchNodeRequest>) -> Reply<Self::WatchNodeStream> {
        let (leader, caller, request) = self.enter(request).await?;
        let node: NodeName = parse("node", &request.node)?;
        watch::node(leader, node, Output::from(&caller)).await.map(Response::new)
    }

    async fn forget_node(&self, request: Request<ForgetNodeRequest>) -> Reply<ForgetNodeResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        let node: NodeName = parse("node", &request.node)?;
        let name = node.clone();
        let pinned = leader.read(move |fleet| fleet.pinned_to(&name)).await?;
        leader.request(caller.on_record(), Ask::ForgetNode(node)).await?;
        let warning = |(service, ordinals): (_, Vec<u32>)| {
            format!(
                "{service} has lost ordinal {} with its data. If its members form a quorum, take that \
                 one out of their own list or replace it, before any other is stopped",
                usher_model::text::list(&ordinals)
            )
        };
        Ok(Response::new(ForgetNodeResponse {
            warnings: pinned.into_iter().map(warning).collect(),
        }))
    }

    async fn list_routers(
        &self,
        request: Request<ListRoutersRequest>,
    ) -> Reply<ListRoutersResponse> {
        let (leader, ..) = self.enter(request).await?;
        let list = leader.read(|fleet| fleet.routers().iter().map(wire::router).collect());
        Ok(Response::new(ListRoutersResponse { routers: list.await? }))
    }

    async fn forget_router(
        &self,
        request: Request<ForgetRouterRequest>,
    ) -> Reply<ForgetRouterResponse> {
        let (leader, caller, request) = self.enter(request).await?;
        leader.request(caller.on_record(), Ask::ForgetRouter(parse("id", &request.id)?)).await?;
        Ok(Response::new(ForgetRouterResponse {}))
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> Reply<RevokeResponse> {
        let (leader, caller, RevokeRequest { role, name }) = self.enter(request).await?;
        let revocation = revocation(&role, &name)?;
        let connections = self.expiries.connections(&revocation.holder) as u32;
        leader.request(caller.on_record(), Ask::Revoke(revocation)).await?;
        Ok(Response::new(RevokeResponse { connections }))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let (leader, caller, _) = self.enter(request).await?;
        let busy =
            |_| Status::resource_exhausted("other backups are under way; try again after them");
        let permit = self.backups.clone().try_acquire_owned().map_err(busy)?;
        let hold = leader.shelf().hold().await;
        let backup = self.store.backup().await;
        drop(hold);
        let file = backup.map_err(|error| Status::unavailable(error.to_string()))?.encode();
        tracing::info!(actor = %caller, bytes = file.len(), "handing out a backup");
        let chunks = (0..file.len()).step_by(BACKUP_CHUNK).map(move |start| {
            let _held = &permit;
            Ok(BackupResponse { chunk: file[start..file.len().min(start + BACKUP_CHUNK)].to_vec() })
        });
        Ok(Response::new(stream::iter(chunks).boxed()))
    }
}

impl Api {
    async fn warnings(&self, leader: &Leader) -> Result<Vec<String>, Status> {
        Ok([leader.read(State::warnings).await?, self.own_warnings()].concat())
    }

    fn own_warnings(&self) -> Vec<String> {
        [self.expiries.warnings(), Vec::from_iter(self.store.warning())].concat()
    }
}

async fn nodes(leader: &Leader, output: Output) -> Result<Vec<Node>, Status> {
    leader.read(move |fleet| fleet.nodes().iter().map(|it| wire::node(it, output)).collect()).await
}

/// In the API, 0 stands for the default.
fn given(number: u64) -> Option<u64> {
    (number != 0).then_some(number)
}
