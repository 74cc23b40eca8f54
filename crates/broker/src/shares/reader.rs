//! Reading the log for one share partition.
//!
//! Its members take turns, so a read for each would be their bottleneck. One read serves several instead, and their
//! acknowledgements then share a commit too.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::replica::{Isolation, PartitionFetch, ReadScope, Replica, ShareRead};

/// The most memory for what all of a broker's share partitions have read ahead.
pub(super) const READ_AHEAD_BUDGET: usize = 32 << 20;
const MAX_READ_AHEAD: usize = 2 << 20;
/// The least that is read for a member, since the size of the records is only a guess.
const MIN_READ_BYTES: usize = 16 << 10;
const FIRST_GUESS_AT_RECORD_BYTES: usize = 1 << 10;

pub(super) struct LogReader {
    /// The size of a record in the last read that had any.
    record_bytes: usize,
    budget: Arc<Semaphore>,
    kept: Option<KeptRead>,
}

struct KeptRead {
    read: Arc<ShareRead>,
    isolation: Isolation,
    _memory: OwnedSemaphorePermit,
}

pub(super) enum Found {
    Batches(Arc<ShareRead>),
    Downloading,
    Nothing,
}

impl LogReader {
    pub(super) fn new(budget: Arc<Semaphore>) -> Self {
        Self { record_bytes: FIRST_GUESS_AT_RECORD_BYTES, budget, kept: None }
    }

    /// About how many bytes so many records take.
    pub(super) fn bytes_for(&self, records: usize) -> usize {
        records.saturating_mul(self.record_bytes).max(MIN_READ_BYTES)
    }

    /// Finds the batches from the wanted offset on. If it must read, it reads `bytes` for each of the partition's `members`.
    pub(super) async fn read(
        &mut self,
        replica: &Arc<Replica>,
        wanted: PartitionFetch,
        bytes: usize,
        members: usize,
    ) -> Result<Found, ResponseError> {
        let (from, isolation) = (wanted.position.end, wanted.isolation);
        self.kept.take_if(|kept| kept.isolation != isolation || kept.read.found.offsets.end <= from);
        if let Some(kept) = self.kept.as_ref().filter(|kept| kept.read.found.offsets.start <= from) {
            return Ok(Found::Batches(kept.read.clone()));
        }
        // A redelivery from behind what is kept leaves that in place.
        let ahead = bytes.saturating_mul(members).min(MAX_READ_AHEAD);
        let may_keep = self.kept.is_none() && ahead > bytes && ahead <= self.budget.available_permits();
        let bytes = if may_keep { ahead } else { bytes };

        let wanted = PartitionFetch { max_remote_bytes: bytes, ..wanted };
        let reading = replica.read(wanted, &ReadScope::default(), bytes, true).await?;
        let Some(read) = replica.load_for_share_group(wanted, &reading).await?.map(Arc::new) else {
            return Ok(if reading.is_downloading { Found::Downloading } else { Found::Nothing });
        };
        self.record_bytes = read.record_bytes().unwrap_or(self.record_bytes);
        if may_keep && let Ok(_memory) = self.budget.clone().try_acquire_many_owned(read.size() as u32) {
            self.kept = Some(KeptRead { read: read.clone(), isolation, _memory });
        }
        Ok(Found::Batches(read))
    }

    /// Gives back the memory of what was read ahead.
    pub(super) fn forget(&mut self) {
        self.kept = None;
    }
}
