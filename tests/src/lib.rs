//! Runs clusters of real `raftsman` processes under real clients. The tests in `tests/cluster` stand on it, and so do
//! the `chaos` binary and the benchmark. Whatever goes wrong panics.

mod admin;
mod browser;
mod client;
mod cluster;
mod files;
mod gate;
mod history;
pub mod http;
mod load;
mod node;
mod ports;
mod process;
pub mod requests;
mod security;
pub mod shares;
mod stored;
mod tools;
mod txn_producer;
mod wait;

pub use admin::{Admin, Authorization, Channel};
pub use browser::Browser;
pub use client::Client;
pub use cluster::{Cluster, client_config};
pub use files::{copy_directory, files_below};
pub use gate::Gate;
pub use load::{Load, read_all, read_uncommitted};
pub use node::Node;
pub use ports::Ports;
pub use process::{Process, Reaper};
pub use security::{Credentials, Login, TestCa};
pub use stored::{Entry, Replica, entries};
pub use tools::require;
pub use txn_producer::TxnProducer;
pub use wait::{block_on, until, until_eq, until_within};
