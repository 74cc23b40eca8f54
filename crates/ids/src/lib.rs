//! Ids, offsets and epochs. Each is a type of its own, so that one cannot stand in for another.

mod numbers;
mod outcome;
mod random;
mod topic;

pub use numbers::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, ProducerEpoch, ProducerId, Timestamp};
pub use outcome::Outcome;
pub use random::{ClusterId, DirectoryId, IncarnationId, InvalidId, RequestId, TopicId};
pub use topic::{InvalidTopicName, PartitionId, TopicName, TopicPartition};
