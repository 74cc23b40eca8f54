//! The leader's and the follower's side of replication, as state machines with no I/O and no clock.
//!
//! `handle_*` takes an event, `poll_*` gives work to do, and time is an argument. The numbered rules that the
//! comments cite are in `docs/replication.md`.

mod divergence;
mod follower;
mod leader;
mod progress;

pub use divergence::{Divergence, History, Position, Verdict};
pub use follower::{Follower, Truncation};
pub use leader::{Assignment, IsrProposal, Leader, LeaderConfig};

#[cfg(test)]
mod scenarios;
