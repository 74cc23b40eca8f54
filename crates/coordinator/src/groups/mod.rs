//! The group coordinator: the groups and committed offsets of one `__consumer_offsets` partition.
//!
//! From the top down, with imports pointing downwards:
//!
//! 1. `shard` routes requests and timeouts to groups, and loads them from the log.
//! 2. `group` holds one group's offsets. `membership` picks and changes its protocol, and `records` decodes the topic.
//! 3. `classic` and `consumer` are the two group protocols, each with its own records. Neither knows the other.
//!    `share` is a share group, which has members and offsets of its own.
//! 4. `context` is what a group is lent for one event. The other modules are plain data and pure functions.

mod assignors;
mod classic;
mod classic_member;
mod config;
mod consumer;
mod consumer_protocol;
mod context;
mod description;
mod effects;
mod error;
mod footprint;
mod group;
mod member_ids;
mod membership;
mod messages;
mod offsets;
mod pending_offsets;
mod records;
#[cfg(test)]
mod scenarios;
mod shard;
mod share;

pub use assignors::{Assignor, Partitions};
pub use config::{Config, ConsumerConfig, MigrationPolicy};
pub use consumer::{
    ConsumerDescription, ConsumerGroupDescription, HeartbeatRequest, HeartbeatResponse, TopicAccess, TopicAuthorizer,
    by_topic,
};
pub use consumer_protocol::hide_topics;
pub use description::{
    GroupDescription, GroupProtocol, GroupState, GroupSummary, MemberDescription, Rebalance, RebalanceCause,
};
pub use effects::{DelayedResponse, Effects, RequestId};
pub use error::{GroupError, GroupRefusal};
pub use messages::{
    CommitRequest, JoinError, JoinRequest, JoinResponse, JoinResponseMember, LeavingMember, PartitionCommit,
    RequestingMember, SyncRequest, SyncResponse,
};
pub use offsets::{CommittedOffset, Offsets};
pub use shard::{Loader, MirroredOffset, Shard, ShareStates};
pub use share::{
    ShareGroupDescription, ShareHeartbeatRequest, ShareMemberDescription, ShareStateRead, ShareStateWrite,
};
