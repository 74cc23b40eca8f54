//! The mirrors on one broker: starting and ending their tasks, and answering the calls about them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use raftsman_broker::Broker;
use raftsman_coordinator::groups::MirroredOffset;
use raftsman_coordinator::shares::ShareState;
use raftsman_decisions::Refusal;
use raftsman_ids::Timestamp;
use raftsman_metadata::Mirror;
use raftsman_peer::mirror::*;
use raftsman_peer::{Failure, Handler};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::compare::{Comparer, not_leading};
use crate::context::Context;
use crate::copier::Copier;
use crate::source::Source;
use crate::survey::survey;
use crate::sync::Syncer;

/// How many partitions a broker compares with their sources at once.
const COMPARISONS_AT_ONCE: usize = 2;

pub struct Mirrors {
    broker: Arc<Broker>,
    running: Mutex<BTreeMap<String, Arc<Running>>>,
    comparisons: Arc<Semaphore>,
}

struct Running {
    context: Arc<Context>,
    copier: Copier,
    syncer: Syncer,
    ended: CancellationToken,
}

impl Mirrors {
    /// Runs the image's mirrors on the current runtime, until the broker stops.
    pub fn start(broker: Arc<Broker>) {
        let comparisons = Arc::new(Semaphore::new(COMPARISONS_AT_ONCE));
        let mirrors = Arc::new(Self { broker: broker.clone(), running: Mutex::default(), comparisons });
        mirrors.clone().provide(broker.cluster.controller.peers());
        broker.spawn(async move {
            loop {
                let version = mirrors.reconcile();
                mirrors.broker.cluster.view_since(version + 1).await;
            }
        });
    }

    /// Brings the tasks into line with the latest view, and returns its version.
    fn reconcile(&self) -> u64 {
        let mut running = self.running.lock();
        let view = self.broker.cluster.view();
        let is_current = |began: &Mirror| view.image.mirror(&began.name).is_some_and(|now| is_same_job(began, now));
        running.extract_if(.., |_, one| !is_current(&one.context.mirror)).for_each(|(_, stale)| stale.ended.cancel());
        for mirror in view.image.mirrors() {
            if !running.contains_key(&mirror.name) {
                let started =
                    self.launch(mirror).inspect_err(|cause| error!("mirror {} cannot run: {cause}", mirror.name));
                running.extend(started.map(|started| (mirror.name.clone(), started)));
            }
        }
        view.image.version()
    }

    fn launch(&self, mirror: &Arc<Mirror>) -> Result<Arc<Running>, Failure> {
        let (broker, comparisons) = (self.broker.clone(), self.comparisons.clone());
        let source = Source::new(&mirror.source, Some(&mirror.source_cluster_id));
        let context = Arc::new(Context { broker, mirror: mirror.clone(), source, comparisons });
        let (copier, syncer) = (Copier::new(context.clone()), Syncer::new(context.clone())?);
        let running = Arc::new(Running { context, copier, syncer, ended: CancellationToken::new() });
        if !mirror.is_promoted {
            let own = running.clone();
            self.broker.spawn(async move {
                own.ended.run_until_cancelled(async { tokio::join!(own.copier.run(), own.syncer.run()) }).await;
            });
        }
        Ok(running)
    }

    /// The mirror as this node's controller has it, which its broker may have yet to take up.
    async fn find(&self, name: &str) -> Result<Arc<Running>, Failure> {
        self.broker.cluster.catch_up().await;
        self.reconcile();
        self.running
            .lock()
            .get(name)
            .cloned()
            .ok_or_else(|| Failure::Unavailable(Refusal::unknown_mirror(name).message))
    }

    /// Hands one group's offsets to its shard, and returns whether it now has them all.
    async fn copy_offsets(&self, group: &str, offsets: &[CopiedOffset], read_at: Timestamp) -> Result<bool, Failure> {
        let invalid = |error: &dyn Display| Failure::Invalid(format!("group {group:?}: {error}"));
        let decode =
            |one: &CopiedOffset| Some(ShareState::decode(one.share_state.as_ref()?).map(|it| (one.partition, it)));
        let states =
            offsets.iter().filter_map(decode).collect::<Result<Vec<_>, _>>().map_err(|error| invalid(&error))?;
        let outcome = if states.is_empty() {
            let offsets = Vec::from_iter(offsets.iter().map(|one| MirroredOffset {
                partition: one.partition,
                offset: one.offset,
                metadata: &one.metadata,
            }));
            self.broker.groups.copy_offsets(group, &offsets, read_at).await
        } else {
            self.broker.groups.write(group, |shard, now| shard.handle_mirrored_share_states(now, group, states)).await
        };
        outcome.map_err(not_leading)?.map_err(|error| invalid(&error))
    }
}

/// Whether tasks that began for one mirror can go on for the other. They look up its throttle and its ACLs as they go.
fn is_same_job(began: &Mirror, now: &Mirror) -> bool {
    (&began.source, &began.source_cluster_id, &began.topics, &began.groups, began.is_promoted)
        == (&now.source, &now.source_cluster_id, &now.topics, &now.groups, now.is_promoted)
}

impl Handler<SurveySource> for Mirrors {
    async fn handle(self: Arc<Self>, SurveySource(mirror): SurveySource) -> Result<Survey, Failure> {
        survey(&self.broker.cluster, &mirror).await
    }
}

impl Handler<ReportMirror> for Mirrors {
    async fn handle(self: Arc<Self>, ReportMirror(name): ReportMirror) -> Result<MirrorReport, Failure> {
        let running = self.find(&name).await?;
        Ok(MirrorReport { partitions: running.copier.report(), sync: running.syncer.report() })
    }
}

impl Handler<CompleteCopy> for Mirrors {
    async fn handle(
        self: Arc<Self>,
        CompleteCopy { name, topics, patience }: CompleteCopy,
    ) -> Result<Completion, Failure> {
        self.find(&name).await?.syncer.complete(topics.as_deref(), patience).await
    }
}

impl Handler<ComparePartition> for Mirrors {
    async fn handle(self: Arc<Self>, ComparePartition(id): ComparePartition) -> Result<Comparison, Failure> {
        let view = self.broker.cluster.view();
        let replica = view.replica(id).map_err(not_leading)?;
        let topic = view.image.mirrored_topic(&replica.name.topic);
        let topic = topic.ok_or_else(|| Failure::NotFound(format!("{} is of no mirror", replica.name)))?;
        Comparer::new(&self.find(&topic.mirror).await?.context, replica, topic).verify().await
    }
}

impl Handler<CopyOffsets> for Mirrors {
    async fn handle(
        self: Arc<Self>,
        CopyOffsets { groups, read_at, image_version }: CopyOffsets,
    ) -> Result<Vec<String>, Failure> {
        self.broker.cluster.view_since(image_version).await;
        let copy = async |GroupOffsets { group, offsets }: GroupOffsets| {
            let has_all = self.copy_offsets(&group, &offsets, read_at).await?;
            Ok::<_, Failure>((!has_all).then_some(group))
        };
        join_all(Vec::from_iter(groups.into_iter().map(copy))).await.into_iter().filter_map(Result::transpose).collect()
    }
}
