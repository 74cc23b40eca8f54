//! A log that a mirror fills with another cluster's batches.

use raftsman_ids::{LeaderEpoch, Offset, ProducerEpoch, Timestamp, TxnResult};
use raftsman_records::{Batches, Header, Marker};

use crate::{Log, ReplicateError};

impl Log {
    /// Appends a run of the source's batches as the leader of `epoch`. Only their leader epochs change, which no
    /// checksum covers. As in [`Self::append_replicated`], the last may be left for the next call.
    pub fn append_mirrored(&mut self, run: &[u8], epoch: LeaderEpoch, now: Timestamp) -> Result<(), ReplicateError> {
        assert!(epoch.is_mirrored(), "epoch {epoch} is open to producers");
        let (mut stamped, mut position) = (run.to_vec(), 0);
        for header in Batches::new(run).flatten().map(|batch| *batch.header()) {
            stamped[position..][..Header::SIZE].copy_from_slice(header.placed(header.base_offset(), epoch).as_bytes());
            position += header.size();
        }
        self.lead_past_removals(now)?;
        self.append_replicated(&stamped, now)
    }

    /// Where the mirrored batches end, and any of this cluster's own begin.
    pub fn mirrored_end(&self) -> Offset {
        self.end_of_epoch(LeaderEpoch::LAST_MIRRORED).map_or(self.start, |(_, end)| end)
    }

    /// The markers that abort the source's transactions which are open here. They have the lowest producer epoch, so
    /// they fence no producer of this cluster that has the same id.
    pub fn aborts_of_mirrored_transactions(&self, now: Timestamp) -> Vec<Marker> {
        let mirrored = self.transactions.open().iter().filter(|(_, open)| open.mirrored_end.is_some());
        let (epoch, outcome, coordinator_epoch) = (ProducerEpoch(0), TxnResult::Abort, Marker::BY_OPERATOR);
        mirrored.map(|(&producer, _)| Marker { producer, epoch, outcome, coordinator_epoch, decided: now }).collect()
    }
}
