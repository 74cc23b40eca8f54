//! What the admin API and other brokers ask a broker about transactions.

use std::time::Duration;

use raftsman_controller::Question;
use raftsman_ids::{PartitionId, ProducerEpoch, ProducerId, Timestamp, TopicPartition};
pub use raftsman_log::ProducerState;
use raftsman_records::Marker;
use serde::{Deserialize, Serialize};

use crate::questions::{Failure, WRITE_TIMEOUT};

/// The transactional ids that a broker coordinates.
#[derive(Serialize, Deserialize)]
pub struct ListTransactions {
    pub only_open: bool,
    /// The partitions of `__transaction_state` to list. It fails unless it leads them all.
    pub shards: Vec<i32>,
}

impl Question for ListTransactions {
    const NAME: &str = "ListTransactions";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<Vec<TransactionReport>, Failure>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransactionReport {
    pub id: String,
    /// As the Kafka protocol spells it.
    pub state: String,
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub timeout: Duration,
    /// `None` unless a transaction is open.
    pub started: Option<Timestamp>,
    pub partitions: Vec<TopicPartition>,
}

/// For the id's coordinator.
#[derive(Serialize, Deserialize)]
pub struct DescribeTransaction(pub String);

impl Question for DescribeTransaction {
    const NAME: &str = "DescribeTransaction";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<TransactionReport, Failure>;
}

/// For the id's coordinator, which also fences the producer.
#[derive(Serialize, Deserialize)]
pub struct AbortTransaction(pub String);

impl Question for AbortTransaction {
    const NAME: &str = "AbortTransaction";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<(), Failure>;
}

/// For the partition's leader.
#[derive(Serialize, Deserialize)]
pub struct DescribeProducers(pub PartitionId);

impl Question for DescribeProducers {
    const NAME: &str = "DescribeProducers";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<Vec<ProducerState>, Failure>;
}

/// For the partition's leader: ends a transaction that no coordinator knows of, if it is still as described.
#[derive(Serialize, Deserialize)]
pub struct AbortHanging {
    pub partition: PartitionId,
    pub producer: ProducerState,
}

impl Question for AbortHanging {
    const NAME: &str = "AbortHanging";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<(), Failure>;
}

/// From a coordinator to the partitions' leader, which says for each whether the marker is committed.
#[derive(Serialize, Deserialize)]
pub(crate) struct WriteMarkers {
    pub(super) marker: Marker,
    /// The coordinator's own partition.
    pub(super) shard: PartitionId,
    pub(super) partitions: Vec<PartitionId>,
}

impl Question for WriteMarkers {
    const NAME: &str = "WriteMarkers";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Vec<bool>;
}

/// From the partitions' leader to the id's coordinator, which answers with the time of a verification or an error code.
#[derive(Serialize, Deserialize)]
pub(crate) struct Verify {
    pub(super) id: String,
    pub(super) producer: (ProducerId, ProducerEpoch),
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) verify_only: bool,
    /// A coordinator with an older image might take the partitions for deleted, and send them no marker.
    pub(super) image_version: u64,
}

impl Question for Verify {
    const NAME: &str = "Verify";
    const TIMEOUT: Duration = WRITE_TIMEOUT;
    type Answer = Result<Timestamp, i16>;
}
