//! Calls about transactions, for their coordinators and for the leaders of their partitions.

use std::time::Duration;

use raftsman_codec::structs;
use raftsman_ids::{Offset, PartitionId, ProducerEpoch, ProducerId, Timestamp, TopicPartition, TxnResult};

/// Lists the transactional ids that a broker coordinates.
pub struct ListTransactions {
    pub only_open: bool,
    /// The partitions of `__transaction_state` to list. The call fails unless the broker leads them all.
    pub shards: Vec<i32>,
}

#[derive(Clone, Debug)]
pub struct TransactionReport {
    pub id: String,
    /// The transaction's state, as the Kafka protocol spells it.
    pub state: String,
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub timeout: Duration,
    /// `None` unless a transaction is open.
    pub started: Option<Timestamp>,
    pub partitions: Vec<TopicPartition>,
}

/// Asks a transactional id's coordinator about it.
pub struct DescribeTransaction(pub String);

/// Has a transactional id's coordinator abort its transaction, and fence its producer.
pub struct AbortTransaction(pub String);

/// Asks a partition's leader what its log knows of each producer.
pub struct DescribeProducers(pub PartitionId);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerReport {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub last_sequence: Option<i32>,
    pub last_timestamp: Timestamp,
    /// When the producer's last transaction in this epoch was decided.
    pub last_decided: Option<Timestamp>,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of the producer's open transaction.
    pub open_since: Option<Offset>,
}

/// Has a partition's leader abort a transaction that no coordinator knows of, if it is still as described.
pub struct AbortHangingTransaction {
    pub partition: PartitionId,
    pub producer: ProducerReport,
}

/// Asks a coordinator whether a write may begin a transaction in these partitions (KIP-890). It replies with the time of
/// its check, or with a Kafka error code.
pub struct VerifyTransaction {
    pub id: String,
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub partitions: Vec<TopicPartition>,
    pub verify_only: bool,
    /// A coordinator with an older image might take the partitions for deleted, and send them no marker.
    pub image_version: u64,
}

/// Has a leader write a transaction's marker. It replies, for each partition, whether the marker is committed.
pub struct WriteTxnMarkers {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub result: TxnResult,
    pub decided: Timestamp,
    /// The coordinator's own partition.
    pub shard: PartitionId,
    pub coordinator_epoch: i32,
    pub partitions: Vec<PartitionId>,
}

structs! {
    ListTransactions { only_open, shards };
    TransactionReport { id, state, producer, epoch, timeout, started, partitions };
    DescribeTransaction(id);
    AbortTransaction(id);
    DescribeProducers(partition);
    ProducerReport { id, epoch, last_sequence, last_timestamp, last_decided, coordinator_epoch, open_since };
    AbortHangingTransaction { partition, producer };
    VerifyTransaction { id, producer, epoch, partitions, verify_only, image_version };
    WriteTxnMarkers { producer, epoch, result, decided, shard, coordinator_epoch, partitions };
}
