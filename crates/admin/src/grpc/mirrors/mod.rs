//! `MirrorService`.

mod create;
mod promote;

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use raftsman_decisions::{AlterMirror, DeleteMirror, MirrorEdit, Refusal};
use raftsman_ids::{PartitionId, TopicPartition};
use raftsman_metadata::{Image, Mirror};
use raftsman_peer::mirror::{ComparePartition, Comparison, SurveySource, coordinator_of};
use raftsman_peer::{Failure, PeerRequest};
use raftsman_rpc::admin::mirror_service_server::MirrorService;
use raftsman_rpc::admin::{
    AlterMirrorRequest, AlterMirrorResponse, CreateMirrorRequest, CreateMirrorResponse, DeleteMirrorRequest,
    DeleteMirrorResponse, DescribeMirrorRequest, DescribeMirrorResponse, ListMirrorsRequest, ListMirrorsResponse,
    PromoteMirrorRequest, PromoteMirrorResponse, VerifyMirrorRequest, VerifyMirrorResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::{Admin, RetryDeadline};
use crate::grpc::{Reply, throttle};
use crate::status::{failed, refused};
use crate::views;

/// How many partitions are being compared at once. Each broker takes two at a time.
const PARTITIONS_AT_ONCE: usize = 16;

pub(crate) type Verifications = BoxStream<'static, Result<VerifyMirrorResponse, Status>>;

#[tonic::async_trait]
impl MirrorService for Admin {
    type VerifyMirrorStream = Verifications;

    async fn create_mirror(&self, request: Request<CreateMirrorRequest>) -> Reply<CreateMirrorResponse> {
        create::create(self, request.into_inner()).await.map(Response::new)
    }

    async fn list_mirrors(&self, _: Request<ListMirrorsRequest>) -> Reply<ListMirrorsResponse> {
        let mut mirrors = views::mirrors::list(self, &self.latest_image().await?).await;
        mirrors.iter_mut().for_each(|mirror| mirror.topics.clear());
        Ok(Response::new(ListMirrorsResponse { mirrors }))
    }

    async fn describe_mirror(&self, request: Request<DescribeMirrorRequest>) -> Reply<DescribeMirrorResponse> {
        let (image, mirror) = self.mirror(&request.get_ref().name).await?;
        Ok(Response::new(DescribeMirrorResponse {
            mirror: Some(views::mirrors::describe(self, &image, &mirror).await),
        }))
    }

    async fn alter_mirror(&self, request: Request<AlterMirrorRequest>) -> Reply<AlterMirrorResponse> {
        let AlterMirrorRequest { name, source, throttle: rate } = request.into_inner();
        let mut edits = Vec::from_iter(rate.map(throttle).transpose()?.map(MirrorEdit::Throttle));
        if let Some(source) = source.map(create::source).transpose()? {
            // A survey of no topic shows whether the new way in leads to the same cluster.
            let (source_cluster_id, way_in) = (self.mirror(&name).await?.1.source_cluster_id.clone(), source.clone());
            let trial = Mirror { source: way_in, source_cluster_id, ..Mirror::default() };
            self.call_mirror_coordinator(&name, || SurveySource(trial.clone())).await?;
            edits.push(MirrorEdit::Source(source));
        }
        self.submit(AlterMirror { name, edits }).await?;
        Ok(Response::new(AlterMirrorResponse {}))
    }

    async fn verify_mirror(&self, request: Request<VerifyMirrorRequest>) -> Reply<Verifications> {
        let (admin, (image, mirror)) = (self.clone(), self.mirror(&request.get_ref().name).await?);
        let topics = image.topics_of_mirror(&mirror.name).filter_map(|copy| image.topic(copy.id));
        let partitions = Vec::from_iter(
            topics.flat_map(|topic| topic.partitions().map(|(id, _)| (id, topic.partition_name(id.index)))),
        );
        let total = partitions.len() as i32;
        let comparisons = stream::iter(partitions).map(move |(id, name)| compare(admin.clone(), id, name, total));
        Ok(Response::new(comparisons.buffered(PARTITIONS_AT_ONCE).boxed()))
    }

    async fn promote_mirror(&self, request: Request<PromoteMirrorRequest>) -> Reply<PromoteMirrorResponse> {
        promote::promote(self, request.into_inner()).await.map(Response::new)
    }

    async fn delete_mirror(&self, request: Request<DeleteMirrorRequest>) -> Reply<DeleteMirrorResponse> {
        let (image, mirror) = self.mirror(&request.get_ref().name).await?;
        let unfinished = Vec::from_iter(image.topics_of_mirror(&mirror.name).filter(|copy| !copy.is_promoted));
        self.submit(DeleteMirror(mirror.name.clone())).await?;
        promote::wait_for_leaders(self, &unfinished.iter().map(|copy| copy.id).collect()).await;
        Ok(Response::new(DeleteMirrorResponse {
            unfinished_topics: unfinished.iter().map(|copy| copy.name.to_string()).collect(),
        }))
    }
}

impl Admin {
    async fn mirror(&self, name: &str) -> Result<(Image, Arc<Mirror>), Status> {
        let image = self.latest_image().await?;
        let mirror = image.mirror(name).cloned().ok_or_else(|| refused(Refusal::unknown_mirror(name)))?;
        Ok((image, mirror))
    }

    /// Calls a mirror's coordinator, and its successor if it fails meanwhile.
    async fn call_mirror_coordinator<Q: PeerRequest>(
        &self,
        mirror: &str,
        request: impl Fn() -> Q,
    ) -> Result<Q::Reply, Status> {
        let mut retry = None;
        loop {
            let outcome = match coordinator_of(&self.image().await?, mirror) {
                Some(broker) => self.call_broker(broker, request()).await,
                None => Err(Failure::Unavailable("no broker is up to run the mirror".into())),
            };
            if !matches!(outcome, Err(Failure::Unavailable(_)))
                || !retry.get_or_insert_with(RetryDeadline::new).pause().await
            {
                return outcome.map_err(failed);
            }
        }
    }
}

async fn compare(
    admin: Admin,
    id: PartitionId,
    name: TopicPartition,
    total_partitions: i32,
) -> Result<VerifyMirrorResponse, Status> {
    let outcome = admin.call_leader_patiently(id, || ComparePartition(id)).await;
    let Comparison { records, difference } = outcome.map_err(|failure| {
        let status = failed(failure);
        Status::new(status.code(), format!("{name} cannot be compared: {}", status.message()))
    })?;
    let (difference_offset, difference) =
        difference.map_or((-1, String::new()), |found| (found.offset.0, found.description));
    let (topic, partition, records) = (name.topic.to_string(), name.index, records.cast_signed());
    Ok(VerifyMirrorResponse { topic, partition, records, difference_offset, difference, total_partitions })
}

/// Puts the lines of a long list under each other, and counts those past the first few.
fn listing(lines: &[String]) -> String {
    const SHOWN: usize = 20;
    let more = (lines.len() > SHOWN).then(|| format!("and {} more", lines.len() - SHOWN));
    lines
        .iter()
        .take(SHOWN)
        .chain(&more)
        .map(|line| format!("\n  {}", line.chars().take(250).collect::<String>()))
        .collect()
}
