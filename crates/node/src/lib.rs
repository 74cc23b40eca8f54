//! One node: its data directory, its ports, and the order in which its parts start and stop.
//!
//! It knows nothing of flags, signals or the process, so that several nodes can run in one.

mod config;
mod data_dir;
mod lifecycle;
mod meta_properties;
mod migration;
mod peer_listener;
mod ports;
pub mod properties;
mod security;
mod settings;

pub use config::{Config, ListenerConfig, ListenerConfigs, Voters};
pub use data_dir::{DataDir, PreparedRecovery};
pub use lifecycle::{Runtimes, run};
pub use raftsman_bucket::Stores;
pub use settings::chosen_log_level;
