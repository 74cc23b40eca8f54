//! The calls about the bucket that a broker answers, for the admin API and for the backup coordinator.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use raftsman_codec::structs;
use raftsman_ids::{ClaimId, LeaderEpoch, NodeId, PartitionId, Timestamp};
use raftsman_metadata::{Author, BackedUpPartition, Image, OFFSETS_TOPIC};

use crate::mirror::GroupOffsets;
use crate::{Failure, Peers, service};

/// The timeout of a step of a backup's cut, which is longer than commits are ever held.
const STEP: Duration = Duration::from_secs(12);
/// The timeout of a call that moves any amount of data. Each of its requests to the bucket has a deadline of its own.
const TRANSFER: Duration = Duration::from_hours(7 * 24);

service! {
    pub trait ArchiveService = Archive(ArchiveCall in archive_call) {
        ReportBucket -> BucketReport as ReportBucketReply { report }, Duration::from_secs(2);
        CheckClaim -> () as Done, Duration::from_secs(2);
        CreateBackup -> BackupSummary as CreateBackupReply { backup }, TRANSFER;
        ListBackups -> Vec<BackupSummary> as ListBackupsReply { backups }, TRANSFER;
        VerifyBackup -> BackupCheck as VerifyBackupReply { check }, TRANSFER;
        DeleteBackup -> () as Done, TRANSFER;
        RestoreBackup -> Restored as RestoreBackupReply { restored }, TRANSFER;
        HoldCommits -> LeaderEpochs as HoldCommitsReply { shards }, STEP;
        ReadGroupOffsets -> OffsetsAtCut as ReadGroupOffsetsReply { offsets }, STEP;
        NoteEnds -> LeaderEpochs as NoteEndsReply { partitions }, STEP;
        ReleaseCommits -> bool as ReleaseCommitsReply { has_held }, STEP;
        UploadCut -> UploadedCut as UploadCutReply { uploaded }, TRANSFER;
        RestorePartition -> LeaderEpoch as RestorePartitionReply { leader_epoch }, TRANSFER;
    }
}

/// The broker that claims the bucket, sweeps it, and runs backups and restores. It leads a partition of
/// `__consumer_offsets`, so the job moves whenever a group's coordinator would.
pub fn backup_coordinator(image: &Image) -> Option<NodeId> {
    image.topic_named(OFFSETS_TOPIC)?.partitions.iter().find_map(|shard| shard.leader)
}

/// The partitions that a broker leads, each with its epoch.
pub type LeaderEpochs = BTreeMap<PartitionId, LeaderEpoch>;

/// Asks a broker how its use of the bucket stands. It answers from memory.
pub struct ReportBucket;

#[derive(Clone, Debug, Default)]
pub struct BucketReport {
    /// `None` if the broker has no bucket.
    pub url: Option<String>,
    /// What does not work, each as a sentence that names the cause.
    pub problems: Vec<String>,
    /// The size of the closed segments that it has yet to upload.
    pub upload_lag_bytes: u64,
    /// How long the oldest of those has waited.
    pub upload_lag: Duration,
    /// This and the next two count from the broker's start.
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
    pub failed_requests: u64,
    /// No upload that it runs, now or later, began before this image version.
    pub oldest_upload: u64,
}

/// Has a broker check that it finds the cluster's directory at its URL.
pub struct CheckClaim;

/// Has the coordinator take a backup.
pub struct CreateBackup(pub Option<Author>);

#[derive(Clone, Debug, Default)]
pub struct BackupSummary {
    pub id: String,
    /// The time of its cut.
    pub taken_at: Timestamp,
    pub topics: usize,
    pub partitions: usize,
    pub groups: usize,
    /// The size of the segments that it names.
    pub bytes: u64,
    /// How much of that no earlier backup and no tier had uploaded.
    pub uploaded_bytes: u64,
    /// How long transactions' commits were held for it.
    pub commit_pause: Duration,
    /// Why it cannot be read, in which case only its id and its time are known.
    pub fault: Option<String>,
}

/// Asks the coordinator for the backups at a URL or else in the cluster's own bucket, oldest first.
pub struct ListBackups(pub Option<String>);

/// Has the coordinator read every object of a backup, or else of the newest.
pub struct VerifyBackup {
    pub url: Option<String>,
    pub id: Option<String>,
}

#[derive(Debug)]
pub struct BackupCheck {
    pub backup: BackupSummary,
    pub objects: u64,
    pub bytes: u64,
    /// The first objects that are missing or damaged, each as a sentence that names it.
    pub faults: Vec<String>,
}

pub struct DeleteBackup(pub String);

/// Has the coordinator restore a backup. If the caller gives up the restore stops, and the same call resumes it.
pub struct RestoreBackup {
    pub url: String,
    /// `None` for the backup of an unfinished restore, or else the newest that has any of the topics.
    pub id: Option<String>,
    /// A regular expression for whole names, or `None` for all that the backup holds.
    pub topics: Option<String>,
    pub author: Option<Author>,
}

#[derive(Debug)]
pub struct Restored {
    pub backup: BackupSummary,
    pub topics: Vec<String>,
    pub groups: usize,
    pub bytes: u64,
    /// What differs from the backup.
    pub notes: Vec<String>,
}

/// Has a broker decide no commit for up to `limit`. It replies with its transaction coordinator's shards, once every
/// commit that they have decided has all its markers.
pub struct HoldCommits {
    /// A random number, which tells the calls of this cut from late ones of an earlier try.
    pub cut: u64,
    pub limit: Duration,
}

/// Asks a broker for the offsets of all the groups that it coordinates.
pub struct ReadGroupOffsets;

pub struct OffsetsAtCut {
    pub shards: LeaderEpochs,
    pub groups: Vec<GroupOffsets>,
}

/// Has a broker note where each partition that it leads ends, once it has caught up with this image.
pub struct NoteEnds {
    pub cut: u64,
    pub image_version: u64,
}

/// Ends a hold. The broker replies whether it had lasted until now.
pub struct ReleaseCommits(pub u64);

/// Has a broker upload its partitions up to the ends that it noted, less what the `earlier` backup or the tier has.
pub struct UploadCut {
    pub cut: u64,
    /// The image version that its objects are named for.
    pub turn: u64,
    pub earlier: Vec<BackedUpPartition>,
    /// Whether every tiered segment is read back, since the last backup was found damaged. Otherwise its size is checked.
    pub reads_tier_back: bool,
}

#[derive(Default)]
pub struct UploadedCut {
    pub partitions: Vec<BackedUpPartition>,
    pub uploaded_bytes: u64,
    /// The partitions that the backup cannot have, each with the cause. One that is in `partitions` too may be built on.
    pub failed: Vec<(PartitionId, String)>,
}

/// Has a leader fill a partition from a backup. It replies with its epoch, once all the records are committed.
pub struct RestorePartition {
    pub url: String,
    pub claim: ClaimId,
    pub source: BackedUpPartition,
    pub target: PartitionId,
}

impl Peers {
    /// The report of each active broker, or why it gave none.
    pub async fn report_bucket(&self, image: &Image) -> BTreeMap<NodeId, Result<BucketReport, Failure>> {
        let brokers = image.brokers().filter(|node| node.is_active());
        let call = async |node: NodeId| (node, self.call_while_active(node, ReportBucket).await);
        join_all(brokers.map(|node| call(node.id))).await.into_iter().collect()
    }
}

structs! {
    ReportBucket;
    BucketReport {
        url, problems, upload_lag_bytes, upload_lag, uploaded_bytes, downloaded_bytes, failed_requests, oldest_upload,
    };
    CheckClaim;
    CreateBackup(author);
    BackupSummary { id, taken_at, topics, partitions, groups, bytes, uploaded_bytes, commit_pause, fault };
    ListBackups(url);
    VerifyBackup { url, id };
    BackupCheck { backup, objects, bytes, faults };
    DeleteBackup(id);
    RestoreBackup { url, id, topics, author };
    Restored { backup, topics, groups, bytes, notes };
    HoldCommits { cut, limit };
    ReadGroupOffsets;
    OffsetsAtCut { shards, groups };
    NoteEnds { cut, image_version };
    ReleaseCommits(cut);
    UploadCut { cut, turn, earlier, reads_tier_back };
    UploadedCut { partitions, uploaded_bytes, failed };
    RestorePartition { url, claim, source, target };
}
