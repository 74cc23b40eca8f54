//! The gRPC admin API. Each service translates between `raftsman.admin.v1` and the controller, and decides nothing.

mod admin;
mod balance;
mod cluster;
mod health;
mod members;
mod reassignments;
mod server;
mod status;
mod topics;

#[cfg(test)]
mod fixture;

pub use server::serve;
