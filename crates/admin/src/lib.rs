//! The admin port: the gRPC API, the metrics and the console. They translate for the controller and the brokers, which
//! make the decisions and keep the counts. Only lag health is worked out here.

mod acls;
mod admin;
mod balance;
mod cluster;
mod console;
mod coordinators;
mod events;
mod groups;
mod guard;
mod health;
mod lag;
mod leaders;
mod listener;
mod members;
mod metrics;
mod quorum;
mod reassignments;
mod records;
mod server;
mod status;
mod strays;
mod topics;
mod transactions;
mod users;

#[cfg(test)]
mod fixture;

pub use server::serve;
