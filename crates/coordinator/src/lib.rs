//! The group and transaction coordinators, and share partitions, as state machines with no I/O, clock or randomness.
//!
//! [`shares`] runs on the leaders of the partitions that share groups read, and [`groups`] stores its state.
//!
//! [`groups`] and [`transactions`] stand side by side, and neither knows the other. Each has a `Shard`, which holds the
//! state of one partition of its internal topic. The broker runs a shard in a *shell*, which:
//!
//! 1. on becoming the partition's leader, replays it through a `Loader`;
//! 2. after each call, takes the `Effects` and appends their records to the log, in order and before the next call;
//! 3. holds each [`Response`] that waits for the commit until the high watermark passes the last batch appended;
//! 4. calls `handle_timeout` at `next_deadline`, and [`groups::Shard::handle_image`] with each new metadata image;
//! 5. if an append is refused or leadership is lost, drops the shard and fails every request that it still holds.

mod budget;
mod deadlines;
pub mod groups;
mod placement;
mod producer;
mod record;
pub mod shares;
mod shell;
pub mod transactions;

pub use budget::Budget;
pub use placement::{coordinator_of, partition_for, partition_of};
pub use producer::ProducerIdAndEpoch;
pub use record::Record;
pub use record::reader::MalformedRecord;
pub use shell::{Now, Response};
