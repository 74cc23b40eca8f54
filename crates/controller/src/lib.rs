//! The controller: the Raft group that commits what `raftsman-decisions` decides.
//!
//! Every node runs a [`Controller`]. Those with the controller role vote, and the Raft leader among them decides;
//! the rest are learners, which hold the image and pass requests on.

mod clock;
mod codec;
mod controller;
mod decision_log;
mod duties;
mod files;
mod heartbeat;
mod peer;
mod question;
mod raft;
mod recover;
mod startup;
mod status;
mod stop;
mod store;
mod submit;

pub use clock::{CheckClock, Clock};
pub use controller::{Config, Controller, ExitReason};
pub use decision_log::ControllerCounters;
pub use peer::Diverged;
pub use question::{AskReplicas, ClientKey, Question, ReplicaReport, ReplicaReports};
pub use recover::Survivor;
pub use startup::{StartupError, identify};
pub use status::{QuorumMember, QuorumStatus};
pub use store::RAFT_DIRECTORY;
