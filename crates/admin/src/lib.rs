//! The gRPC admin API. Each service translates between `raftsman.admin.v1` and the controller or the
//! brokers, which make the decisions.

mod admin;
mod balance;
mod cluster;
mod coordinators;
mod events;
mod groups;
mod health;
mod leaders;
mod listener;
mod members;
mod reassignments;
mod records;
mod server;
mod status;
mod topics;
mod transactions;

#[cfg(test)]
mod fixture;

pub use server::serve;
