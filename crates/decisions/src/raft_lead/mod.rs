//! When a voter stands for the Raft lead, and when a leader gives it up (rule 19).
//!
//! None of this bears on safety. It only chooses the moments at which Raft is asked to hold an election.

mod links;
#[cfg(test)]
mod scenarios;
mod timer;

pub use links::{Links, VoterReport};
pub use timer::{ElectionStep, ElectionTimer, HEARTBEAT_INTERVAL, RaftRole, VoterView};
