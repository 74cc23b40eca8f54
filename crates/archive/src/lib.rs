//! What a broker does with the bucket: tiered storage, backups and restores.
//!
//! From the top down, with imports pointing downwards:
//!
//! 1. `service` starts the tasks, and answers the calls.
//! 2. `coordinator` is what one broker does for all: it runs each `backup`, and the `sweep` of what nothing names.
//!    It also drives a `restore`.
//! 3. `tier` uploads and trims the partitions that this broker leads.
//! 4. `transfer` moves one segment, and `claim` checks that the bucket is this cluster's.

mod backup;
mod claim;
mod context;
mod coordinator;
mod error;
mod restore;
mod service;
mod sweep;
mod tier;
mod transfer;

pub use service::Archive;
