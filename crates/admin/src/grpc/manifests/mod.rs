//! `ManifestService`. The rights that a manifest needs depend on how it differs from the cluster, so they are checked here
//! and not in `guard`.

mod acls;
mod configs;
mod export;
mod plan;
mod quotas;
mod topics;

use raftsman_host::task;
use raftsman_metadata::Image;
use raftsman_metadata::settings::Configs;
use raftsman_peer::settings::DescribeSettings;
use raftsman_rpc::admin::manifest_service_server::ManifestService;
use raftsman_rpc::admin::{
    ApplyManifestRequest, ApplyManifestResponse, ExportManifestRequest, ExportManifestResponse, Manifest,
};
use tonic::{Request, Response, Status};

use self::plan::{Plan, Planner};
use crate::admin::Admin;
use crate::caller::Caller;
use crate::grpc::Reply;
use crate::status::failed;

#[tonic::async_trait]
impl ManifestService for Admin {
    async fn export_manifest(&self, request: Request<ExportManifestRequest>) -> Reply<ExportManifestResponse> {
        let (caller, image) = (Caller::of(request.extensions())?, self.fresh_image().await?);
        Ok(Response::new(task::blocking(move || export::export(&caller, &image)).await))
    }

    async fn apply_manifest(&self, request: Request<ApplyManifestRequest>) -> Reply<ApplyManifestResponse> {
        let caller = Caller::of(request.extensions())?;
        let ApplyManifestRequest { manifest, prune, validate_only, plan_id } = request.into_inner();
        let manifest = manifest.ok_or_else(|| Status::invalid_argument("the request holds no manifest"))?;
        let (image, settings) = (self.fresh_image().await?, self.raft_leader_settings().await?);
        let plan = task::blocking(move || plan(caller, image, settings, &manifest, prune)).await;

        let mut response = plan.describe();
        if validate_only || !response.problems.is_empty() {
            return Ok(Response::new(response));
        }
        if !plan_id.is_empty() && plan_id != response.plan_id {
            let message =
                "the cluster has changed since the differences were listed, so nothing was applied; try again";
            return Err(Status::failed_precondition(message));
        }
        for step in plan.steps {
            if let Err(status) = (step.submit)(self.clone()).await {
                response.failure = status.message().to_owned();
                break;
            }
            response.applied += step.changes.len() as i32;
        }
        Ok(Response::new(response))
    }
}

/// Defaults come before the topics that inherit them. Topics are deleted last, so a failure on the way deletes none.
fn plan(caller: Caller, image: Image, settings: Configs, manifest: &Manifest, prune: bool) -> Plan {
    let mut planner = Planner::new(caller, image.clone(), settings, manifest.sections().collect(), prune);
    planner.cluster(&manifest.cluster);
    planner.nodes(&manifest.nodes);
    manifest.topics.iter().for_each(|(name, topic)| planner.topic(name, topic));
    planner.groups(&manifest.groups);
    planner.quotas(&manifest.quotas);
    planner.acls(&manifest.acls);
    planner.other_topics(&manifest.topics);
    planner.finish(&image)
}

impl Admin {
    /// The settings that decisions go by. They may differ from this node's, above all where controllers run apart.
    async fn raft_leader_settings(&self) -> Result<Configs, Status> {
        let leader = self.controller.raft_leader().ok_or_else(|| Status::unavailable("there is no Raft leader"))?;
        Ok(self.controller.peers().call(leader, DescribeSettings).await.map_err(failed)?.values)
    }
}
