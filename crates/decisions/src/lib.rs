//! What the controller decides. Nothing here does I/O, reads a clock or knows of Raft's storage and messages.
//!
//! An [`Operation`] turns an image into changes and a reply. The public modules are the controller's other choices.

mod decide;
pub mod events;
pub mod health;
pub mod latency;
pub mod liveness;
pub mod plan;
pub mod raft_lead;
pub mod shutdown;
pub mod voters;

pub use decide::*;
