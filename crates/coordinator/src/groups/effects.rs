//! The output of a group shard: records to append, and responses that had to wait for other members.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::PartitionId;

use crate::groups::{GroupError, JoinError, JoinResponse, RebalanceCause, SyncResponse};
use crate::{ProducerIdAndEpoch, Record, Response};

/// The work that a shard leaves to its shell.
#[derive(Debug, Default)]
pub struct Effects {
    /// Record batches to append, in order.
    pub batches: Vec<Vec<Record>>,
    /// The indexes in `batches` of the transactional batches, each with its producer.
    pub transactional: BTreeMap<usize, ProducerIdAndEpoch>,
    /// Responses to JoinGroup and SyncGroup. Each request gets exactly one, for as long as the shard lives.
    pub responses: Vec<(RequestId, Response<DelayedResponse>)>,
    /// The groups that began to rebalance, for the shell to log.
    pub rebalances: Vec<(Arc<str>, RebalanceCause)>,
    /// The share groups' partitions whose dead letters wait, for the shell to tell their leaders of.
    pub dead_letters: Vec<(Arc<str>, PartitionId)>,
}

/// The shell's id for a request whose response may depend on other members, and so come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

/// The response to a request that has a [`RequestId`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DelayedResponse {
    Join(Result<JoinResponse, JoinError>),
    Sync(Result<SyncResponse, GroupError>),
}
