//! Consumer groups and committed offsets, as a state machine with no I/O, clock or randomness.
//!
//! A [`Shard`] holds the groups of one `__consumer_offsets` partition. Its shell:
//!
//! 1. on becoming leader, replays the partition through a [`Loader`];
//! 2. after each call, takes the [`Effects`] and appends their batches to the log, in order and before the next call;
//! 3. holds back each [`Response`] that waits for the commit until the high watermark passes the last batch appended;
//! 4. calls [`Shard::handle_timeout`] at [`Shard::next_deadline`], and [`Shard::handle_image`] with each new image;
//! 5. if an append is refused or leadership is lost, drops the shard and fails every request that it still holds.
//!
//! [`transactions`] is the other coordinator, and runs in the same shell.

mod deadlines;
pub mod groups;
mod placement;
mod producer;
mod record;
mod shell;
pub mod transactions;

pub use placement::{coordinator_of, partition_for, partition_of};
pub use producer::ProducerIdAndEpoch;
pub use record::Record;
pub use record::reader::MalformedRecord;
pub use shell::{Now, Response};
