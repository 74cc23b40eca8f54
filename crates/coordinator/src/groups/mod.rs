//! The group coordinator: the groups and committed offsets of one `__consumer_offsets` partition.

mod classic;
mod config;
mod consumer;
mod consumer_protocol;
mod description;
mod effects;
mod error;
mod group;
mod membership;
mod messages;
mod offsets;
mod pending;
#[cfg(test)]
mod scenarios;
mod shard;
pub(crate) mod stored;

pub use config::{Config, ConsumerConfig};
pub use consumer::{
    Assignor, ConsumerDescription, ConsumerGroupDescription, HeartbeatError, HeartbeatRequest, HeartbeatResponse,
    Partitions, TopicAccess, TopicAuthorizer, by_topic,
};
pub use consumer_protocol::hide_topics;
pub use description::{
    GroupDescription, GroupProtocol, GroupState, GroupSummary, MemberDescription, Rebalance, RebalanceCause,
};
pub use effects::{DelayedResponse, Effects, RequestId};
pub use error::GroupError;
pub use messages::{
    CommitRequest, JoinError, JoinRequest, JoinResponse, JoinResponseMember, LeavingMember, PartitionCommit,
    RequestingMember, SyncRequest, SyncResponse,
};
pub use offsets::{CommittedOffset, Offsets};
pub use shard::{Loader, Shard};
