//! The controller: the Raft group that commits what `raftsman-decisions` decides.
//!
//! Every node runs a [`Controller`]. Those with the controller role vote, and the Raft leader among them decides. The
//! rest are learners, which hold the image and pass operations on. A node calls [`Controller::start`], then
//! [`Controller::find_cluster`] and [`Controller::register`], and at the end [`Controller::hand_over`].

mod audit;
mod clock;
mod clock_watch;
mod controller;
mod decision_log;
mod duties;
mod elections;
mod exit;
mod files;
mod health;
mod health_watch;
mod heartbeat;
mod join;
mod probing;
mod raft;
mod raft_service;
mod recover;
mod recoveries;
mod start;
mod status;
mod stop;
mod store;
mod submit;
mod tick;

pub use clock::Clock;
pub use controller::{Config, Controller};
pub use decision_log::ControllerCounters;
pub use exit::ExitReason;
pub use health::{NotReadyReason, Vitals};
pub use join::{JoinClusterError, identify, probe_format};
pub use raft::{Diverged, ProbeError, RaftImport, Unreadable};
pub use recover::Survivor;
pub use status::{QuorumMember, QuorumStatus};
pub use store::RAFT_DIRECTORY;
