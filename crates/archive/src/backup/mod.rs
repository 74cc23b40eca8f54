//! Backups: a cut through all partitions at which each transaction is whole or absent, and the records below it.
//!
//! The coordinator runs `take`, which asks each leader for its part of the `cut`, and then for each `partition`.

pub(crate) mod catalog;
mod cut;
mod partition;
mod take;
mod verify;

pub(crate) use cut::Cuts;
pub(crate) use take::take;
pub(crate) use verify::verify;
