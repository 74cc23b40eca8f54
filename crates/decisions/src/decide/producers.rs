//! Blocks of producer ids.

use std::ops::Range;

use raftsman_host::random;
use raftsman_ids::ProducerId;
use raftsman_metadata::Change;

use super::{Draft, Operation, Refusal};

/// A block holds enough ids for a broker to go on admitting new producers through a long loss of quorum.
const BLOCK_SIZE: i64 = 10_000;
/// A cluster's ids begin at a random place in this range, so that its producers are not taken for those in a log that it
/// adopts from another cluster. Kafka's begin at zero, and JSON's numbers are exact up to 2⁵³.
const STARTS: Range<i64> = 1 << 40..1 << 52;

/// Takes a block of producer ids that no one else will get.
#[derive(Debug)]
pub struct AllocateProducerIds {
    /// Where the cluster's ids begin, if this is its first block.
    pub start: i64,
}

impl AllocateProducerIds {
    pub fn with_random_start() -> Self {
        Self { start: random::i64(STARTS) }
    }
}

impl Operation for AllocateProducerIds {
    type Reply = Range<i64>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Range<i64>, Refusal> {
        let next = draft.image.next_producer_id().0;
        let first = if next < STARTS.start { self.start } else { next };
        draft.push(Change::AllocateProducerIds { next: ProducerId(first + BLOCK_SIZE) });
        Ok(first..first + BLOCK_SIZE)
    }

    fn reason(&self) -> String {
        "a broker reserved producer ids".to_owned()
    }
}
