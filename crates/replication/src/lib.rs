//! One replica of a partition, as a state machine with no I/O, no clock and no threads.
//!
//! [`ReplicaMachine`] decides the replica's role, its high watermark, when a write is acknowledged and when the log is
//! synced. The broker wraps it in a shell that owns the log. [`RefusedBatches`] keeps a
//! producer's pipelined batches in order after one of them fails, and [`ReopenSchedule`] paces the return of failed
//! replicas.
//!
//! The numbered rules that comments cite are in `docs/replication.md`.

mod divergence;
mod follower;
mod follower_state;
mod leader;
mod log_view;
mod machine;
mod refusals;
mod reopen_schedule;
mod sync_schedule;
mod waiters;

pub use divergence::{DivergingEpoch, LogMatch};
pub use follower::Truncation;
pub use follower_state::FollowerFetch;
pub use leader::{IsrProposal, Leader, LeaderConfig};
pub use log_view::{EpochStart, LogPosition, LogView};
pub use machine::{
    Acks, ConsumerFetch, Effect, FetchGrant, FetchPosition, ReplicaMachine, ReplicaSettings, SyncPoint, Wait,
};
pub use refusals::{RefusedBatch, RefusedBatches};
pub use reopen_schedule::{FailedReplica, ReopenRound, ReopenSchedule};
pub use sync_schedule::{DirtyBytes, Writeback};

#[cfg(test)]
mod scenarios;
