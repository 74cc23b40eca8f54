//! What the admin API and other brokers ask a broker, through [`Controller::ask`](raftsman_controller::Controller::ask).

use std::ops::Range;
use std::time::Duration;

use raftsman_controller::Question;
use raftsman_ids::{Offset, PartitionId, Timestamp, TopicPartition};
pub use raftsman_log::Stray;
use serde::{Deserialize, Serialize};

/// Longer than a write waits for its replicas.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// The broker does not lead or coordinate this, or not yet. Look it up again, and ask again.
    #[error("{0}")]
    Elsewhere(String),
    #[error("{0}")]
    NotFound(String),
    /// The group has members.
    #[error("{0}")]
    InUse(String),
    #[error("{0}")]
    Invalid(String),
}

/// The groups that a broker coordinates.
#[derive(Serialize, Deserialize)]
pub struct ListGroups;

impl Question for ListGroups {
    const NAME: &str = "ListGroups";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<Vec<GroupListing>, Failure>;
}

/// As [`ListGroups`], but it leaves out each shard that is loading, has failed or cannot commit.
#[derive(Serialize, Deserialize)]
pub struct SurveyGroups;

impl Question for SurveyGroups {
    const NAME: &str = "SurveyGroups";
    type Answer = GroupSurvey;
}

#[derive(Serialize, Deserialize)]
pub struct GroupSurvey {
    pub groups: Vec<GroupListing>,
    /// No shard was left out.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupListing {
    pub id: String,
    /// As the Kafka protocol spells it.
    pub state: String,
    pub protocol_type: String,
    #[serde(default)]
    pub group_protocol: String,
}

/// For the group's coordinator.
#[derive(Serialize, Deserialize)]
pub struct DescribeGroup(pub String);

impl Question for DescribeGroup {
    const NAME: &str = "DescribeGroup";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<GroupReport, Failure>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupReport {
    pub listing: GroupListing,
    pub generation: i32,
    /// The assignment strategy. Empty while a classic group is not stable.
    pub protocol: String,
    pub members: Vec<MemberReport>,
    pub offsets: Vec<(TopicPartition, Offset)>,
    /// When and why, if this coordinator saw it.
    pub last_rebalance: Option<(Timestamp, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReport {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub partitions: Vec<TopicPartition>,
}

/// For the group's coordinator. The group must have no members.
#[derive(Serialize, Deserialize)]
pub struct CommitOffsets {
    pub group: String,
    pub offsets: Vec<(TopicPartition, Offset)>,
}

impl Question for CommitOffsets {
    const NAME: &str = "CommitOffsets";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<(), Failure>;
}

/// For the group's coordinator.
#[derive(Serialize, Deserialize)]
pub struct DeleteGroup(pub String);

impl Question for DeleteGroup {
    const NAME: &str = "DeleteGroup";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<(), Failure>;
}

/// For the partitions' leader. The answers are in the order asked, with `None` where no committed record fits.
#[derive(Serialize, Deserialize)]
pub struct FindRecords(pub Vec<(PartitionId, Sought)>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Sought {
    /// The first record with this timestamp or a later one.
    Time(Timestamp),
    /// The first record at this offset or after it. [`FindRecords`] passes over aborted ones.
    Offset(Offset),
}

impl Question for FindRecords {
    const NAME: &str = "FindRecords";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Vec<Result<Option<(Offset, Timestamp)>, Failure>>;
}

/// For the partition's leader, which answers with the new log start once its ISR has stored it.
#[derive(Serialize, Deserialize)]
pub struct DeleteRecords {
    pub partition: PartitionId,
    /// `None` for the high watermark.
    pub before: Option<Offset>,
}

impl Question for DeleteRecords {
    const NAME: &str = "DeleteRecords";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<Offset, Failure>;
}

/// What is wrong with a broker's disk and logs.
#[derive(Serialize, Deserialize)]
pub struct ListTroubles;

impl Question for ListTroubles {
    const NAME: &str = "ListTroubles";
    type Answer = Troubles;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Troubles {
    pub disk_is_full: bool,
    /// With the offsets and the fault.
    pub damaged: Vec<(TopicPartition, String)>,
    pub uncleanable: Vec<(TopicPartition, String)>,
    /// With the committed offsets that the log had lost when the node started.
    pub lost_tails: Vec<(TopicPartition, String)>,
    pub strays: Vec<Stray>,
}

/// Tells a leader that what it sends is refused, so that it checks its log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scrub(pub(crate) PartitionId);

impl Question for Scrub {
    const NAME: &str = "Scrub";
    type Answer = ();
}

/// For any replica, by one that has lost these offsets. `None` unless it has a sound copy.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadBatches {
    pub(crate) partition: PartitionId,
    pub(crate) offsets: Range<Offset>,
    pub(crate) max_bytes: usize,
}

impl Question for ReadBatches {
    const NAME: &str = "ReadBatches";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Option<serde_bytes::ByteBuf>;
}

/// For a leader: the offset below which its followers may remove tombstones and markers (rule 15).
#[derive(Serialize, Deserialize)]
pub(crate) struct CopiedEnd(pub(crate) PartitionId);

impl Question for CopiedEnd {
    const NAME: &str = "CopiedEnd";
    type Answer = Option<Offset>;
}

/// Has a replica check its whole log before it answers.
#[derive(Serialize, Deserialize)]
pub(crate) struct IsSound(pub(crate) PartitionId);

impl Question for IsSound {
    const NAME: &str = "IsSound";
    const TIMEOUT: Duration = Duration::from_hours(6);
    type Answer = bool;
}
