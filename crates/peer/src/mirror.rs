//! The calls about mirrors that a broker answers, for the admin API and for other brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use raftsman_codec::{enums, structs};
use raftsman_decisions::SourceTopic;
use raftsman_ids::{NodeId, Offset, PartitionId, Timestamp, TopicId};
use raftsman_metadata::{Address, Image, Mirror, OFFSETS_TOPIC};

use crate::{Peers, service};

service! {
    pub trait MirrorService = Mirror(MirrorCall in mirror_call) {
        SurveySource -> Survey as SurveySourceReply { survey }, Duration::from_secs(30);
        ReportMirror -> MirrorReport as ReportMirrorReply { report }, Duration::from_secs(2);
        CompleteCopy -> Completion as CompleteCopyReply { completion }, Duration::from_secs(36);
        ComparePartition -> Comparison as ComparePartitionReply { comparison }, Duration::from_hours(48);
        CopyOffsets -> Vec<String> as CopyOffsetsReply { unchanged }, Duration::from_secs(12);
    }
}

/// The broker that copies a mirror's topic list, configs, offsets and ACLs. It leads a partition of `__consumer_offsets`,
/// so the job moves whenever a group's coordinator would.
pub fn coordinator_of(image: &Image, mirror: &str) -> Option<NodeId> {
    let shards = &image.topic_named(OFFSETS_TOPIC)?.partitions;
    let first = crc32c::crc32c(mirror.as_bytes()) as usize % shards.len();
    shards[first..].iter().chain(shards).find_map(|shard| shard.leader)
}

/// Asks any broker what a mirror that does not exist yet would copy.
pub struct SurveySource(pub Mirror);

#[derive(Debug)]
pub struct Survey {
    pub cluster_id: String,
    pub brokers: Vec<Address>,
    pub topics: Vec<SurveyedTopic>,
    pub groups: usize,
    pub acls: usize,
    /// What cannot be copied.
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct SurveyedTopic {
    pub topic: SourceTopic,
    /// How many offsets it spans, if the source tells.
    pub records: Option<u64>,
    /// The size of one replica of it, if the source tells.
    pub bytes: Option<u64>,
    /// Its configs that have no counterpart here, as `key=value`.
    pub dropped_configs: Vec<String>,
}

/// Asks a broker how its part of a mirror stands.
pub struct ReportMirror(pub String);

#[derive(Debug, Default)]
pub struct MirrorReport {
    /// The partitions that the broker leads.
    pub partitions: Vec<CopyReport>,
    /// `None` unless the broker is the mirror's coordinator.
    pub sync: Option<SyncReport>,
}

#[derive(Clone, Debug)]
pub struct CopyReport {
    pub partition: PartitionId,
    pub state: CopyState,
    /// Why it waits or has stopped.
    pub problem: Option<String>,
    pub high_watermark: Offset,
    /// The offsets that the source was last known to have beyond the high watermark, if this leader has heard from it.
    pub lag: Option<i64>,
    /// How long ago the copy last held all that the source did.
    pub lag_time: Duration,
    /// By how many offsets the lag falls in a minute.
    pub catch_up_rate: i64,
}

/// How a partition's copy stands, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyState {
    Copying,
    /// It copies, and has yet to rule out that it missed a tombstone.
    Checking,
    /// It cannot copy for now, and goes on by itself when it can.
    Waiting,
    /// The source no longer has what was copied, so the copy cannot go on.
    Stopped,
}

/// How the coordinator's copying of topics, configs, offsets and ACLs stands.
#[derive(Clone, Debug, Default)]
pub struct SyncReport {
    pub groups: usize,
    /// How long ago the offsets of every group were last read and copied.
    pub offsets_age: Option<Duration>,
    /// What is not being copied, and why.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// Has the coordinator copy the last of some topics and their offsets, and try to show that nothing is left.
pub struct CompleteCopy {
    pub name: String,
    /// A regular expression, or `None` for all of the mirror's topics.
    pub topics: Option<String>,
    pub patience: Duration,
}

#[derive(Debug, Default)]
pub struct Completion {
    /// The chosen topics that are still mirrored.
    pub topics: BTreeSet<TopicId>,
    /// What is, or may be, at the source and not here. It is empty if the copy is complete.
    pub missing: Vec<String>,
    pub notes: Vec<String>,
}

/// Has a partition's leader compare its records with the source's.
pub struct ComparePartition(pub PartitionId);

#[derive(Debug, PartialEq, Eq)]
pub struct Comparison {
    /// How many records were found the same on both sides.
    pub records: u64,
    pub difference: Option<Difference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub offset: Offset,
    pub description: String,
}

/// Gives a group coordinator offsets from a source. It replies with the groups that keep their own.
pub struct CopyOffsets {
    pub groups: Vec<GroupOffsets>,
    pub read_at: Timestamp,
    /// The broker first catches up with this image, which has the topics.
    pub image_version: u64,
}

#[derive(Clone, Debug)]
pub struct GroupOffsets {
    pub group: String,
    pub offsets: Vec<CopiedOffset>,
}

#[derive(Clone, Debug)]
pub struct CopiedOffset {
    pub partition: PartitionId,
    pub offset: Offset,
    pub metadata: String,
    /// For a share group, its state as that is stored. `offset` is then its start offset.
    pub share_state: Option<Bytes>,
}

/// What all brokers say of one mirror.
#[derive(Debug, Default)]
pub struct MirrorReports {
    /// A partition is missing while it has no leader, or its leader does not answer.
    pub partitions: BTreeMap<PartitionId, CopyReport>,
    pub sync: Option<SyncReport>,
}

impl Peers {
    pub async fn report_mirror(&self, image: &Image, name: &str) -> MirrorReports {
        let brokers = image.brokers().filter(|node| node.is_active());
        let call = async |node: NodeId| (node, self.call_while_active(node, ReportMirror(name.to_owned())).await);
        let mut all = MirrorReports::default();
        for (node, report) in join_all(brokers.map(|node| call(node.id))).await {
            let MirrorReport { partitions, sync } = report.unwrap_or_default();
            let leads = |id| image.partition(id).is_some_and(|partition| partition.leader == Some(node));
            all.partitions
                .extend(partitions.into_iter().filter(|one| leads(one.partition)).map(|one| (one.partition, one)));
            all.sync = all.sync.or(sync);
        }
        all
    }
}

structs! {
    SurveySource(mirror);
    Survey { cluster_id, brokers, topics, groups, acls, notes };
    SurveyedTopic { topic, records, bytes, dropped_configs };
    ReportMirror(name);
    MirrorReport { partitions, sync };
    CopyReport { partition, state, problem, high_watermark, lag, lag_time, catch_up_rate };
    SyncReport { groups, offsets_age, problems, notes };
    CompleteCopy { name, topics, patience };
    Completion { topics, missing, notes };
    ComparePartition(partition);
    Comparison { records, difference };
    Difference { offset, description };
    CopyOffsets { groups, read_at, image_version };
    GroupOffsets { group, offsets };
    CopiedOffset { partition, offset, metadata, share_state };
}

enums! {
    CopyState { Copying, Checking, Waiting, Stopped }
}
