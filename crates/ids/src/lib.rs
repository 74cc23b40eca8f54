//! Ids, offsets and epochs. Each is a type of its own, so that one cannot stand in for another.

mod numbers;
mod random;
mod removals;
mod topic;
mod txn_result;

pub use numbers::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, ProducerEpoch, ProducerId, Timestamp};
pub use random::{ClaimId, ClusterId, DirectoryId, IncarnationId, InvalidId, RequestId, TopicId};
pub use removals::Removals;
pub use topic::{InvalidTopicName, PartitionId, TopicName, TopicPartition};
pub use txn_result::TxnResult;
