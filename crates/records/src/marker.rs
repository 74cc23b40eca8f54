//! Transaction markers.

use raftsman_ids::{ProducerEpoch, ProducerId, Timestamp, TxnResult};
use serde::{Deserialize, Serialize};

use crate::{Batch, BatchBuilder, Codec, Producer, ValidatedBatch};

/// A transaction marker, the one record of a control batch. It ends its producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    pub outcome: TxnResult,
    /// The leader epoch of the coordinator that sent it, or [`Self::BY_OPERATOR`].
    pub coordinator_epoch: i32,
    /// When the coordinator decided the transaction. The time rises with each of a producer's transactions, which tells
    /// a repeated marker from the next one.
    pub decided: Timestamp,
}

const VERSION: [u8; 2] = [0, 0];
const ABORT: u8 = 0;
const COMMIT: u8 = 1;

impl Marker {
    /// The coordinator epoch of a marker by which an operator aborts a hanging transaction (KIP-664).
    pub const BY_OPERATOR: i32 = -1;

    /// The marker in a control batch. Returns `None` for any other batch, and for a marker that compaction has emptied.
    pub fn of(batch: &Batch<'_>) -> Option<Self> {
        let header = batch.header();
        let producer = header.producer().filter(|_| header.is_control())?;
        let mut records = batch.records();
        let record = records.next_record().ok()??;
        let outcome = match record.key?.get(VERSION.len()..)? {
            [0, ABORT, ..] => TxnResult::Abort,
            [0, COMMIT, ..] => TxnResult::Commit,
            _ => return None,
        };
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(VERSION.len()..)?.first_chunk()?);
        Some(Self {
            producer: producer.id,
            epoch: producer.epoch,
            outcome,
            coordinator_epoch,
            decided: record.timestamp,
        })
    }

    pub(crate) fn to_batch(self) -> BatchBuilder {
        let key = [VERSION, [0, if self.outcome == TxnResult::Commit { COMMIT } else { ABORT }]].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();
        let producer = Producer::unsequenced(self.producer, self.epoch);
        let mut batch = BatchBuilder::new(Codec::None).producer(producer).transactional().control();
        batch.push(self.decided, Some(&key), Some(&value));
        batch
    }
}

impl From<Marker> for ValidatedBatch {
    fn from(marker: Marker) -> Self {
        marker.to_batch().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ValidationRules, validate};

    #[test]
    fn a_marker_is_in_kafkas_format_and_no_producer_may_send_one() {
        let (producer, epoch, decided) = (ProducerId(7), ProducerEpoch(2), Timestamp(9));
        let marker = Marker { producer, epoch, outcome: TxnResult::Commit, coordinator_epoch: 5, decided };
        let bytes = marker.to_batch().finish();
        assert!(bytes.ends_with(&[8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 5, 0]), "{bytes:?}");
        assert_eq!(Marker::of(&Batch::parse(&bytes).unwrap()), Some(marker));
        assert!(
            validate(bytes, &ValidationRules::default(), decided).unwrap_err().to_string().contains("control batch")
        );
    }
}
