//! The acknowledgements in a ShareFetch or a ShareAcknowledge.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{share_acknowledge_request, share_fetch_request};
use raftsman_broker::{PendingAcknowledgement, ShareMember, WriteError};
use raftsman_coordinator::shares::{Acknowledgement, AcknowledgementBatch};
use raftsman_ids::{Offset, PartitionId};

use crate::caller::Caller;
use crate::guard;

/// The most runs of like acknowledgements for one partition. It is more than a partition can have records in flight.
const MAX_RUNS: usize = 50_000;

type Taken = Vec<(PartitionId, Result<PendingAcknowledgement, WriteError>)>;
pub(super) type Acknowledged = BTreeMap<PartitionId, Result<(), WriteError>>;

/// A batch as it is sent: one type for all its offsets, or one for each.
pub(super) struct SentBatch<'a> {
    first: i64,
    last: i64,
    types: &'a [i8],
}

/// Applies each partition's acknowledgements.
pub(super) fn take<'a>(
    caller: &Caller,
    member: &ShareMember,
    sent: impl Iterator<Item = (PartitionId, impl Iterator<Item = SentBatch<'a>>)>,
    may_renew: bool,
) -> Taken {
    let take = |id: PartitionId, batches| {
        guard::check_fetch(caller, "", id.topic)?;
        member.acknowledge(id, &translate(batches, may_renew)?)
    };
    sent.map(|(id, batches)| (id, take(id, batches))).collect()
}

/// Waits until they are all stored.
pub(super) async fn confirm(taken: Taken) -> Acknowledged {
    let mut outcomes = Acknowledged::new();
    for (id, pending) in taken {
        let outcome = async { pending?.confirmed().await }.await;
        // A partition that was named twice has succeeded only if both did.
        let earlier = outcomes.remove(&id).unwrap_or(Ok(()));
        outcomes.insert(id, earlier.and(outcome));
    }
    outcomes
}

fn translate<'a>(
    sent: impl Iterator<Item = SentBatch<'a>>,
    may_renew: bool,
) -> Result<Vec<AcknowledgementBatch>, WriteError> {
    let invalid = |fault| WriteError::new(ResponseError::InvalidRequest, fault);
    let mut batches = Vec::new();
    for SentBatch { first, last, types } in sent {
        if !(0 <= first && first <= last && last < i64::MAX) {
            return Err(invalid("a batch of acknowledgements has no offsets"));
        }
        if types.len() != 1 && types.len() as i64 != last - first + 1 {
            return Err(invalid("a batch of acknowledgements must have one type, or one for each offset"));
        }
        let mut start = Offset(first);
        for run in types.chunk_by(i8::eq) {
            let kind = match run[0] {
                0 => Acknowledgement::Gap,
                1 => Acknowledgement::Accept,
                2 => Acknowledgement::Release,
                3 => Acknowledgement::Reject,
                4 if may_renew => Acknowledgement::Renew,
                _ => return Err(invalid("an acknowledgement's type is unknown, or is a renewal in another request")),
            };
            let end = if types.len() == 1 { Offset(last + 1) } else { start + run.len() as i64 };
            batches.push(AcknowledgementBatch { offsets: std::mem::replace(&mut start, end)..end, kind });
            if batches.len() > MAX_RUNS {
                return Err(invalid("there are more acknowledgements than a partition can have records in flight"));
            }
        }
    }
    Ok(batches)
}

impl<'a> From<&'a share_fetch_request::AcknowledgementBatch> for SentBatch<'a> {
    fn from(batch: &'a share_fetch_request::AcknowledgementBatch) -> Self {
        Self { first: batch.first_offset, last: batch.last_offset, types: &batch.acknowledge_types }
    }
}

impl<'a> From<&'a share_acknowledge_request::AcknowledgementBatch> for SentBatch<'a> {
    fn from(batch: &'a share_acknowledge_request::AcknowledgementBatch) -> Self {
        Self { first: batch.first_offset, last: batch.last_offset, types: &batch.acknowledge_types }
    }
}
