//! The drills that need containers: one of the compose files and the image, and one of the Helm chart.

mod admin;
mod cluster;
pub mod compose;
mod docker;
mod drills;
mod group;
pub mod kubernetes;
mod single;
mod traffic;
mod wait;
mod writer;

/// The exit status that tells "did not run" from a failure, and above all from a pass.
const DID_NOT_RUN: u8 = 2;
