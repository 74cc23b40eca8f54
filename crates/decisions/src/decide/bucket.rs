//! Deciding which objects in the bucket count: the claim to it, partitions' manifests, and backups.

use std::sync::Arc;

use raftsman_ids::{LeaderEpoch, Offset, PartitionId};
use raftsman_metadata::settings::{Configs, REMOTE_LOG_DELETE_ON_DISABLE, REMOTE_STORAGE_ENABLE};
use raftsman_metadata::{BucketClaim, BucketState, Change, Feature, LastBackup, ObjectId, RemoteLog, Topic};

use super::{Cause, Draft, Operation, Refusal};

/// Claims a prefix of a bucket, or claims one anew. A cluster keeps the id of its first claim.
#[derive(Debug)]
pub struct ClaimBucket(pub BucketClaim);

impl Operation for ClaimBucket {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let state = draft.image.bucket().clone();
        let id = state.claim.as_ref().map_or(self.0.id, |earlier| earlier.id);
        draft.push(Change::PutBucketState(BucketState { claim: Some(BucketClaim { id, ..self.0.clone() }), ..state }));
        Ok(())
    }

    fn reason(&self) -> String {
        "the cluster claimed its bucket".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        Some(Feature::BUCKET)
    }
}

/// Begins a backup or a sweep. The two must not overlap, since a backup comes to name objects that nothing else does.
#[derive(Debug)]
pub struct TakeBucketTurn {
    /// Voids the uploads that began before this image version.
    pub horizon: u64,
}

impl Operation for TakeBucketTurn {
    type Reply = u64;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<u64, Refusal> {
        let (state, turn) = (draft.image.bucket().clone(), draft.image.version() + 1);
        let horizon = state.horizon.max(self.horizon.min(turn));
        draft.push(Change::PutBucketState(BucketState { turn, horizon, ..state }));
        Ok(turn)
    }

    fn reason(&self) -> String {
        "a backup or a sweep of the bucket began".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        Some(Feature::BUCKET)
    }
}

/// Records which backup is the last, unless another turn has begun since.
#[derive(Debug)]
pub struct RecordBackup {
    pub turn: u64,
    pub backup: Option<LastBackup>,
}

impl Operation for RecordBackup {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let state = draft.image.bucket().clone();
        if state.turn != self.turn {
            return Err(Cause::Unsafe.because("another broker has taken over the backups"));
        }
        draft.push(Change::PutBucketState(BucketState { last_backup: self.backup.clone(), ..state }));
        Ok(())
    }

    fn reason(&self) -> String {
        "a backup was taken, checked or deleted".to_owned()
    }
}

/// Makes a manifest that a leader has uploaded the partition's own.
#[derive(Debug)]
pub struct CommitManifest {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    /// The image version at which the upload began.
    pub began: u64,
    pub replaces: Option<ObjectId>,
    /// `None` ends the partition's use of the bucket, where nothing of it is left.
    pub remote: Option<RemoteLog>,
}

impl Operation for CommitManifest {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let (topic, current) = led_partition(draft, self.partition, self.leader_epoch)?;
        let was_turned_off = current.is_none() && !draft.settings().topic(&topic.configs).flag(REMOTE_STORAGE_ENABLE);
        if was_turned_off
            || current.as_ref().and_then(|current| current.manifest) != self.replaces
            || self.began < draft.image.bucket().horizon
            || discards_remote_logs(draft, &topic.configs)
        {
            return Err(Cause::Unsafe.because("the partition changed during the upload"));
        }
        // The start may have moved meanwhile, and never moves back.
        let start = current.map_or(Offset(0), |current| current.start);
        let committed_at = draft.image.version();
        let remote =
            self.remote.clone().map(|remote| Arc::new(RemoteLog { committed_at, ..remote }.starting_at(start)));
        draft.push(Change::PutRemoteLog(self.partition, remote));
        Ok(())
    }

    fn reason(&self) -> String {
        "a leader changed its partition's segments in the bucket".to_owned()
    }
}

/// Moves the log start of a tiered partition. The bucket takes no part, so this works while it is away.
#[derive(Debug)]
pub struct AdvanceRemoteStart {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub start: Offset,
}

impl Operation for AdvanceRemoteStart {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let (_, current) = led_partition(draft, self.partition, self.leader_epoch)?;
        let moved = current.clone().unwrap_or_default().starting_at(self.start);
        if current.is_none_or(|current| current.start < moved.start) {
            draft.push(Change::PutRemoteLog(self.partition, Some(Arc::new(moved))));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "a tiered partition's log start moved".to_owned()
    }
}

fn led_partition(
    draft: &Draft<'_>,
    id: PartitionId,
    epoch: LeaderEpoch,
) -> Result<(Arc<Topic>, Option<RemoteLog>), Refusal> {
    let topic = draft.image.topic(id.topic).ok_or_else(|| Refusal::unknown_topic_id(id.topic))?;
    let partition = topic.partition(id.index).filter(|partition| partition.leader_epoch == epoch);
    let partition = partition.ok_or_else(|| Cause::Unsafe.because("the partition has another leader by now"))?;
    Ok((topic.clone(), partition.remote.as_deref().cloned()))
}

fn discards_remote_logs(draft: &Draft<'_>, configs: &Configs) -> bool {
    let settings = draft.settings().topic(configs);
    !settings.flag(REMOTE_STORAGE_ENABLE) && settings.flag(REMOTE_LOG_DELETE_ON_DISABLE)
}

/// Forgets what the bucket has of a topic, if these configs ask for that.
pub(super) fn follow_configs(draft: &mut Draft<'_>, topic: &Topic, configs: &Configs) {
    if discards_remote_logs(draft, configs) {
        for (id, _) in topic.partitions().filter(|(_, partition)| partition.remote.is_some()) {
            draft.push(Change::PutRemoteLog(id, None));
        }
    }
}
