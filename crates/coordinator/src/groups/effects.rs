use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::TopicId;
use raftsman_metadata::Image;

use crate::groups::{Config, GroupError, JoinError, JoinResponse, RebalanceCause, SyncResponse};
use crate::{Now, ProducerIdAndEpoch, Record, Response};

/// The header of a record batch.
const BATCH_OVERHEAD: usize = 61;
/// The most that a record adds to its key and value: four varints, and three fields of one byte.
const RECORD_OVERHEAD: usize = 4 * 5 + 3;
/// Its name and value, each with a length of one byte.
const TOPIC_ID_HEADER_BYTES: usize = 2 + Record::TOPIC_ID_HEADER.len() + size_of::<TopicId>();

/// The work that a shard leaves to its shell.
#[derive(Debug, Default)]
pub struct Effects {
    /// To append in order, each as one batch.
    pub batches: Vec<Vec<Record>>,
    /// The places in `batches` of those that belong to a transaction, each with its producer.
    pub transactional: BTreeMap<usize, ProducerIdAndEpoch>,
    /// Every ticket gets exactly one, for as long as the shard lives.
    pub responses: Vec<(RequestId, Response<DelayedResponse>)>,
    /// The groups that began to rebalance, for the shell to log.
    pub rebalances: Vec<(Arc<str>, RebalanceCause)>,
}

/// The shell's name for a request whose reply may depend on other members, and so come later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DelayedResponse {
    Join(Result<JoinResponse, JoinError>),
    Sync(Result<SyncResponse, GroupError>),
}

/// What a group can see and do while it handles one event.
pub(crate) struct Step<'a> {
    pub(crate) now: Now,
    pub(crate) group: &'a Arc<str>,
    pub(crate) config: &'a Config,
    pub(crate) image: &'a Image,
    pub(crate) effects: &'a mut Effects,
    /// How many more bytes [`Step::write`] may add to the last batch.
    pub(crate) room: usize,
}

impl Step<'_> {
    pub(crate) fn reply(&mut self, ticket: RequestId, answer: Response<DelayedResponse>) {
        self.effects.responses.push((ticket, answer));
    }

    pub(crate) fn refuse_join(&mut self, ticket: RequestId, member_id: &str, error: GroupError) {
        self.reply(
            ticket,
            Response::at_once(DelayedResponse::Join(Err(JoinError { error, member_id: member_id.into() }))),
        );
    }

    pub(crate) fn refuse_sync(&mut self, ticket: RequestId, error: GroupError) {
        self.reply(ticket, Response::at_once(DelayedResponse::Sync(Err(error))));
    }

    /// Writes the records as one batch, or says that they are too many for one. It encodes no more than could fit.
    #[must_use]
    pub(crate) fn write_together(&mut self, records: impl IntoIterator<Item = Record>) -> bool {
        let (mut batch, mut size) = (Vec::new(), BATCH_OVERHEAD);
        for record in records {
            size += size_in_batch(&record);
            if size > self.config.max_batch_bytes {
                return false;
            }
            batch.push(record);
        }
        self.effects.batches.extend((!batch.is_empty()).then_some(batch));
        self.room = 0;
        true
    }

    /// Writes records that need not be atomic, in as few batches as it takes. One too large for any gets its own.
    pub(crate) fn write(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            let size = size_in_batch(&record);
            match self.effects.batches.last_mut() {
                Some(batch) if size <= self.room => batch.push(record),
                _ => {
                    self.effects.batches.push(vec![record]);
                    self.room = self.config.max_batch_bytes.saturating_sub(BATCH_OVERHEAD);
                }
            }
            self.room = self.room.saturating_sub(size);
        }
    }

    pub(crate) fn fits_a_batch(&self, record: &Record) -> bool {
        BATCH_OVERHEAD + size_in_batch(record) <= self.config.max_batch_bytes
    }
}

fn size_in_batch(record: &Record) -> usize {
    let header = record.topic_id.map_or(0, |_| TOPIC_ID_HEADER_BYTES);
    RECORD_OVERHEAD + header + record.key.len() + record.value.as_ref().map_or(0, Vec::len)
}
