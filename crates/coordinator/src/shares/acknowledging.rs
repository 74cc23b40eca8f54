//! A member's verdicts on the records that it holds.

use std::ops::Range;
use std::time::Instant;

use raftsman_ids::Offset;
use raftsman_metadata::settings::ShareSettings;

use super::partition::{SharePartition, given_up, released};
use super::runs::{ArchiveCause, RecordState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    /// The member found no record at the offset.
    Gap,
    Accept,
    Release,
    Reject,
    /// The member needs more time (KIP-1222).
    Renew,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcknowledgementBatch {
    pub offsets: Range<Offset>,
    pub kind: Acknowledgement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AcknowledgeError {
    #[error("the acknowledgements overlap, or are out of order")]
    OutOfOrder,
    #[error("offset {0} has not been delivered")]
    NotDelivered(Offset),
    #[error("the member does not hold offset {0}: its lock has run out, or the partition's leader has changed")]
    NotHeld(Offset),
    #[error("the group has share.renew.acknowledge.enable=false")]
    RenewalDisabled,
}

impl SharePartition {
    /// Takes all of a member's acknowledgements, or none. As in Kafka, those below the start offset count for nothing.
    pub fn acknowledge(
        &mut self,
        now: Instant,
        member: &str,
        batches: &[AcknowledgementBatch],
        settings: &ShareSettings,
    ) -> Result<(), AcknowledgeError> {
        if !batches
            .is_sorted_by(|one, next| one.offsets.start <= one.offsets.end && one.offsets.end <= next.offsets.start)
        {
            return Err(AcknowledgeError::OutOfOrder);
        }
        let mut changes = Vec::new();
        for AcknowledgementBatch { offsets, kind } in batches {
            match offsets.start.max(self.runs.end()) {
                beyond if beyond >= offsets.end => {}
                beyond if self.runs.start() < self.runs.end() => return Err(AcknowledgeError::NotDelivered(beyond)),
                beyond => return Err(AcknowledgeError::NotHeld(beyond)),
            }
            for (offsets, state) in self.runs.within(offsets.clone()) {
                let (deliveries, holder) = match state {
                    RecordState::Acquired { deliveries, member: holder, .. } if **holder == *member => {
                        (*deliveries, holder)
                    }
                    _ => return Err(AcknowledgeError::NotHeld(offsets.start)),
                };
                let state = match kind {
                    Acknowledgement::Gap | Acknowledgement::Accept => RecordState::Complete,
                    Acknowledgement::Release => released(deliveries, settings),
                    Acknowledgement::Reject => given_up(deliveries, ArchiveCause::Rejected, settings),
                    Acknowledgement::Renew if !settings.may_renew => return Err(AcknowledgeError::RenewalDisabled),
                    Acknowledgement::Renew => RecordState::Acquired {
                        deliveries,
                        member: holder.clone(),
                        expires: now + settings.lock_duration,
                    },
                };
                changes.push((offsets, state));
            }
        }
        self.apply(changes);
        Ok(())
    }
}
