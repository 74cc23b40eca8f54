//! What the controller decides, as pure functions from an image and a request to changes and a reply.

mod access;
mod actions;
mod bucket;
mod configs;
mod directories;
mod elections;
mod failed_replicas;
mod group_configs;
mod internal;
mod isr;
mod levels;
mod mirrored_topics;
mod mirrors;
mod moves;
mod nodes;
mod placement;
mod producers;
mod quotas;
mod reconcile;
mod recovery;
mod refusal;
mod restore;
mod sickness;
mod topics;
mod transition;

use std::collections::BTreeSet;
use std::sync::Arc;

use raftsman_ids::{BrokerEpoch, IncarnationId, NodeId, PartitionId};
use raftsman_metadata::settings::{Configs, Layers};
use raftsman_metadata::{Change, Feature, Image, Level, Mirror, Partition, Topic};

use crate::health::ClusterHealth;
pub use access::{AlterUser, CreateAcls, DeleteAcls, UserEdit};
pub use actions::NoteActions;
pub use bucket::{AdvanceRemoteStart, ClaimBucket, CommitManifest, RecordBackup, TakeBucketTurn};
pub use configs::{ConfigEdit, ConfigTarget, Configure, ignored_warning};
pub use directories::{FinishDirectoryTasks, StrayPaths};
pub use elections::{ElectPreferred, ElectionStrategy, LeaderRecovery, LogReport, RecoverLeaders};
pub use failed_replicas::{FailReplicas, ReadmitReplicas, RestoreReplica, WithdrawReplica};
pub use group_configs::{CopyGroupConfigs, MAX_CONFIGURED_GROUPS};
pub use internal::{ProvideTransactionsTopic, internal_topic_settings};
pub use isr::{AlterIsr, IsrChange};
pub use levels::{LevelChange, RaiseLevel, check_feature};
pub use mirrored_topics::{MarkChecked, MarkUnchecked, SourceTopic, SyncMirroredTopics};
pub use mirrors::{AlterMirror, CopyAcls, CreateMirror, DeleteMirror, MirrorEdit, PromoteTopics};
pub use moves::{Move, Reassign};
pub use nodes::Unregister;
pub(crate) use nodes::is_drained;
pub use nodes::{ControlledShutdown, Decommission, Fence, Register, Registrations, Unfence};
pub(crate) use placement::rack_mates;
pub use producers::AllocateProducerIds;
pub use quotas::AlterQuotas;
pub use reconcile::Reconcile;
pub use recovery::BeginRecovery;
pub use refusal::{Cause, Refusal};
pub use restore::{BackedUpTopic, BeginRestore, FinishRestore, first_names};
pub use sickness::GiveWay;
pub(crate) use topics::check_replicas;
pub use topics::{AddPartitions, CreateTopic, CreatedTopic, DeleteTopic, Layout, default_replication_factor};
use transition::Transition;

/// Something that the controller can be asked to do.
pub trait Operation: Send + Sync + 'static {
    /// Whether a new cluster holds the operation back while its voters register.
    const AWAITS_VOTERS: bool = false;
    type Reply: Send + 'static;

    /// Deciding an operation twice must do no harm, since its sender may give up and send another like it.
    fn decide(&self, draft: &mut Draft<'_>) -> Result<Self::Reply, Refusal>;

    /// Why the operation's changes happened, for the log.
    fn reason(&self) -> String;

    /// The feature that this request uses. Its sender checks that, since a Raft leader of an older release would drop
    /// the fields that it does not know.
    fn feature(&self) -> Option<Feature> {
        None
    }
}

/// Changes nothing, but like any operation returns only once its sender has the Raft leader's image.
pub struct CatchUp;

impl Operation for CatchUp {
    type Reply = ();

    fn decide(&self, _: &mut Draft<'_>) -> Result<(), Refusal> {
        Ok(())
    }

    fn reason(&self) -> String {
        String::new()
    }
}

/// What the controller knows beside the image.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    /// The settings that the deciding node started with.
    pub settings: &'a Configs,
    pub heartbeating: &'a BTreeSet<IncarnationId>,
    pub health: &'a ClusterHealth,
    /// The highest level that all founders support. Only the first decision of a cluster needs it.
    pub founding_level: Option<Level>,
}

#[derive(Debug)]
pub struct Decision<R> {
    /// The changes are committed as one entry, however many partitions they touch.
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    pub reply: R,
}

/// The outcome for each partition of a request, where one refusal does not stop the others.
pub type PartitionResults = Vec<(PartitionId, Result<(), Refusal>)>;

/// Decides an operation against an image. No decision holds a change above the metadata level.
pub fn decide<O: Operation>(image: &Image, facts: Facts<'_>, operation: &O) -> Result<Decision<O::Reply>, Refusal> {
    let mut draft = Draft { image: image.clone(), facts, changes: Vec::new(), warnings: Vec::new() };
    let reply = operation.decide(&mut draft)?;
    draft.changes.iter().try_for_each(|change| check_feature(&draft.image, change.feature()))?;
    Ok(Decision { changes: draft.changes, warnings: draft.warnings, reply })
}

/// A decision in the making, with its own copy of the image so that each step sees those before it.
pub struct Draft<'a> {
    image: Image,
    facts: Facts<'a>,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

impl Draft<'_> {
    fn push(&mut self, change: Change) {
        self.image.apply(&change);
        self.changes.push(change);
    }

    /// Whether a node is active and heartbeating, and so fit to be given a partition.
    fn is_live(&self, node: NodeId) -> bool {
        self.image
            .node(node)
            .is_some_and(|node| node.is_active() && self.facts.heartbeating.contains(&node.incarnation))
    }

    /// Whether a node is live and not sick, and so the first choice for new work (rule 17).
    fn is_well(&self, node: NodeId) -> bool {
        self.is_live(node) && self.facts.health.sickness(node).is_none()
    }

    fn settings(&self) -> Layers<'_> {
        Layers::new(self.facts.settings).running(&self.image, None)
    }

    fn topic_named(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        self.image.topic_named(name).cloned().ok_or_else(|| Refusal::unknown_topic(name))
    }

    fn mirror_named(&self, name: &str) -> Result<Arc<Mirror>, Refusal> {
        self.image.mirror(name).cloned().ok_or_else(|| Refusal::unknown_mirror(name))
    }

    fn check_sender(&self, node: NodeId, epoch: BrokerEpoch) -> Result<(), Refusal> {
        match self.image.node(node) {
            Some(registered) if registered.epoch == epoch => Ok(()),
            _ => Err(Cause::StaleBrokerEpoch.because(format!("node {node} is no longer registered in epoch {epoch}"))),
        }
    }

    /// Records what `edit` does to a partition, unless it refuses.
    fn try_edit(
        &mut self,
        id: PartitionId,
        edit: impl FnOnce(&mut Transition<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let topic = self.image.topic(id.topic);
        let (topic, before) = topic.zip(self.image.partition(id)).ok_or_else(|| match topic {
            Some(topic) => Cause::UnknownTopic.because(format!("{} has no partition {}", topic.name, id.index)),
            None => Refusal::unknown_topic_id(id.topic),
        })?;
        let mut transition = Transition::new(self, topic, before);
        edit(&mut transition)?;
        if let Some(after) = transition.finish() {
            self.push(Change::PutPartition(id, Arc::new(after)));
        }
        Ok(())
    }

    fn edit_where(&mut self, wanted: impl Fn(&Topic, &Partition) -> bool, edit: impl Fn(&mut Transition<'_>)) {
        let image = self.image.clone();
        for (topic, id, before) in image.partitions().filter(|(topic, _, partition)| wanted(topic, partition)) {
            let mut transition = Transition::new(self, topic, before);
            edit(&mut transition);
            if let Some(after) = transition.finish() {
                self.push(Change::PutPartition(id, Arc::new(after)));
            }
        }
    }
}

/// Writes node ids as they are shown everywhere: `1,2,3`.
pub fn listed(nodes: &[NodeId]) -> String {
    nodes.iter().map(NodeId::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod scenarios;
