//! Share partitions (KIP-932): what one share group has done with each record of one partition.
//!
//! A [`SharePartition`] runs on the partition's leader. It stores a [`ShareState`] with the group's coordinator, from
//! which the next leader goes on.
//!
//! ```text
//!              acquired                  accepted
//! Available ─────────────▶ Acquired ──────────────────────────────────────────────▶ Complete
//!     ▲                      │  │                                                      ▲
//!     └──────────────────────┘  └────────────────────▶ Archiving ──────────────────────┘
//!     released, or its lock      rejected, or out                copied to the
//!     has run out                of deliveries                   dead-letter topic, if any
//! ```

mod acknowledging;
mod acquiring;
mod partition;
mod runs;
#[cfg(test)]
mod scenarios;
mod state;

pub use acknowledging::{AcknowledgeError, Acknowledgement, AcknowledgementBatch};
pub use acquiring::{AcquiredRecords, Demand, LogRead, NextRead};
pub use partition::{DeadLetters, SharePartition};
pub use runs::ArchiveCause;
pub use state::ShareState;
