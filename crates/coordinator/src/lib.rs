//! Consumer groups and committed offsets, as a state machine with no I/O, clock or randomness.
//!
//! A [`Shard`] holds the groups of one `__consumer_offsets` partition. Its shell:
//!
//! 1. on becoming leader, replays the partition through a [`Loader`];
//! 2. after each call, takes the [`Effects`] and appends their batches to the log, in order and before the next call;
//! 3. holds back each [`Answer`] that waits for the commit until the high watermark passes the last batch appended;
//! 4. calls [`Shard::handle_timeout`] at [`Shard::next_deadline`], and [`Shard::handle_image`] with each new image;
//! 5. if an append is refused or leadership is lost, drops the shard and fails every request that it still holds.
//!
//! [`transactions`] is the other coordinator, and runs in the same shell.

mod classic;
mod config;
mod consumer_protocol;
mod deadlines;
mod description;
mod effects;
mod error;
mod group;
mod incremental;
mod membership;
mod messages;
mod offsets;
mod pending;
mod placement;
mod reader;
#[cfg(test)]
mod scenarios;
mod shard;
mod stored;
pub mod transactions;
mod writer;

pub use config::{Config, ConsumerConfig};
pub use consumer_protocol::hide_topics;
pub use description::{
    GroupDescription, GroupProtocol, GroupState, GroupSummary, MemberDescription, Rebalance, RebalanceCause,
};
pub use effects::{Answer, Effects, Now, Reply, Ticket};
pub use error::GroupError;
pub use incremental::{
    Assignor, ConsumerDescription, ConsumerGroupDescription, ConsumerHeartbeat, HeartbeatRefused, Partitions, Standing,
    TopicRight, TopicRights, by_topic,
};
pub use messages::{
    Caller, CommitRequest, JoinRefused, JoinRequest, Joined, JoinedMember, Leaver, PartitionCommit, SyncRequest, Synced,
};
pub use offsets::{Committed, Offsets};
pub use placement::{coordinator_of, home_of, partition_for};
pub use reader::MalformedRecord;
pub use shard::{Loader, Shard};
pub use stored::Record;
