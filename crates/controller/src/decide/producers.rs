use std::ops::Range;

use raftsman_ids::ProducerId;
use raftsman_metadata::Change;
use serde::{Deserialize, Serialize};

use super::{Draft, Operation, Refusal};

/// Enough for a broker to go on admitting new producers through a long loss of quorum.
const BLOCK_SIZE: i64 = 10_000;

/// Takes a block of producer ids that no one else will get.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReserveProducerIds;

impl Operation for ReserveProducerIds {
    const NAME: &str = "ReserveProducerIds";
    type Reply = Range<i64>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Range<i64>, Refusal> {
        let first = draft.image.next_producer_id().0;
        draft.push(Change::ReserveProducerIds { next: ProducerId(first + BLOCK_SIZE) });
        Ok(first..first + BLOCK_SIZE)
    }

    fn reason(&self) -> String {
        "a broker reserved producer ids".to_owned()
    }
}
