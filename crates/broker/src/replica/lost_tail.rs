//! Committed records that a log had lost when it was opened, as a power cut does to a topic with `write.caching`.

use std::ops::Range;

use raftsman_ids::{LeaderEpoch, Offset, TopicPartition};
use raftsman_log::Log;
use tracing::warn;

use super::Replica;

pub(super) struct LostTail {
    offsets: Range<Offset>,
    /// The first leader epoch heard of since the log was opened. Records of a later one only reuse the offsets.
    first_epoch: Option<LeaderEpoch>,
}

impl LostTail {
    /// Finds and logs a lost tail, if the log ends below the high watermark that was stored for it.
    pub(super) fn find(name: &TopicPartition, log: &Log, stored_high_watermark: Option<Offset>) -> Option<Self> {
        let (end, committed) = (log.end_offset(), stored_high_watermark?);
        (end < committed).then(|| {
            warn!(
                "{name}: the log ends at {end}, below its stored high watermark {committed}: the records between were committed, and are lost unless another replica has them"
            );
            Self { offsets: end..committed, first_epoch: None }
        })
    }

    pub(super) fn handle_epoch(&mut self, epoch: LeaderEpoch) {
        self.first_epoch.get_or_insert(epoch);
    }

    /// Whether another replica has given the records back, or they would have been deleted by now.
    fn is_made_good(&self, log: &Log) -> bool {
        let end = self.offsets.end;
        log.start_offset() >= end || (log.end_offset() >= end && log.epoch_at(end - 1) <= self.first_epoch)
    }
}

impl Replica {
    /// The committed offsets that `write.caching` has cost this replica, and that it has not got back.
    pub(crate) fn lost_offsets(&self) -> Option<Range<Offset>> {
        let state = self.state.lock();
        let lost = state.lost_tail.as_ref().filter(|lost| !lost.is_made_good(&state.log))?;
        state.settings.write_caching.then(|| lost.offsets.clone())
    }
}
