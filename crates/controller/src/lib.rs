//! The controller: pure decisions in [`decide`], and around them the Raft group that commits them.
//!
//! Every node runs a [`Controller`]. Those with the controller role vote, and the Raft leader among them decides;
//! the rest are learners, which hold the image and pass requests on.

mod clock;
mod codec;
mod controller;
pub mod decide;
mod duties;
pub mod events;
mod files;
mod heartbeat;
pub mod liveness;
mod peer;
pub mod plan;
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
pub use peer::Diverged;
pub use question::{AskReplicas, ClientKey, Question, ReplicaReport, ReplicaReports};
pub use recover::Survivor;
pub use startup::{StartupError, identify};
pub use status::{QuorumMember, QuorumStatus};
pub use stop::HANDOVER_LINGER;
pub use store::RAFT_DIRECTORY;
