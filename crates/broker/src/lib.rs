//! The broker: it holds replicas, serves the Kafka protocol, and drives the pure crates with real time and disks.
//!
//! `reconcile` turns each new image into replicas and their roles. `connection` and `api` serve requests from
//! them, `fetcher` copies those that follow, and `upkeep` does what no request asks for.

mod answers;
mod api;
mod broker;
mod connection;
mod directories;
mod excerpts;
mod fetch;
mod fetcher;
mod groups;
mod limits;
mod login;
mod measurements;
mod meters;
mod node;
mod offset_file;
mod producer_ids;
mod reconcile;
mod replica;
mod roster;
mod settings;
mod shards;
mod space;
mod storage;
mod throttle;
mod timer;
mod transactions;
mod upkeep;
mod view;

pub use broker::Broker;
pub use storage::{Storage, mark_clean_stop};

/// Runs work that waits for a disk, away from the threads that serve sockets.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and the process with it.
        Err(_) => std::future::pending().await,
    }
}
