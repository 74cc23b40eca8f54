//! What a group is lent while it handles one event, and how its records are packed into batches.

use std::sync::Arc;

use raftsman_ids::TopicId;
use raftsman_metadata::Image;
use raftsman_metadata::settings::{ConsumerSettings, Layers, ShareSettings};

use crate::groups::footprint::Account;
use crate::groups::{Config, DelayedResponse, Effects, GroupError, JoinError, RequestId};
use crate::{Now, Record, Response};

/// The size of a record batch's header.
const BATCH_OVERHEAD: usize = 61;
/// The most that a record adds to its key and value: four varints, and three fields of one byte.
const RECORD_OVERHEAD: usize = 4 * 5 + 3;
/// The size of the topic id header: a name and a value, each with a length of one byte.
const TOPIC_ID_HEADER_BYTES: usize = 2 + Record::TOPIC_ID_HEADER.len() + size_of::<TopicId>();

/// What a group can see and do while it handles one event.
pub(crate) struct Context<'a> {
    pub(crate) now: Now,
    pub(crate) group: &'a Arc<str>,
    pub(crate) config: &'a Config,
    pub(crate) image: &'a Image,
    pub(crate) effects: &'a mut Effects,
    pub(crate) account: Account,
    /// How many more bytes [`Context::write`] may add to the last batch.
    pub(crate) room: usize,
}

impl Context<'_> {
    pub(crate) fn share_settings(&self) -> ShareSettings {
        ShareSettings::of(Layers::new(&self.config.startup), self.image, self.group)
    }

    /// Checks that the group's members may take `more` bytes of the node's memory.
    pub(crate) fn check_room_for_members(&self, more: usize) -> Result<(), GroupError> {
        let has_room = self.account.admits_members(self.config, self.group, more);
        if has_room { Ok(()) } else { Err(GroupError::GroupMaxSizeReached) }
    }

    pub(crate) fn consumer_settings(&self) -> ConsumerSettings {
        ConsumerSettings::of(Layers::new(&self.config.startup), self.image, self.group)
    }

    pub(crate) fn respond(&mut self, request_id: RequestId, response: Response<DelayedResponse>) {
        self.effects.responses.push((request_id, response));
    }

    pub(crate) fn fail_join(&mut self, request_id: RequestId, member_id: &str, error: GroupError) {
        self.respond(
            request_id,
            Response::at_once(DelayedResponse::Join(Err(JoinError { error, member_id: member_id.into() }))),
        );
    }

    pub(crate) fn fail_sync(&mut self, request_id: RequestId, error: GroupError) {
        self.respond(request_id, Response::at_once(DelayedResponse::Sync(Err(error))));
    }

    /// Writes the records as one atomic batch, or returns false if they do not fit. It encodes no more than could fit.
    #[must_use]
    pub(crate) fn write_atomically(&mut self, records: impl IntoIterator<Item = Record>) -> bool {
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

    /// Runs `act`, and takes back the records that it wrote and the rebalances that it reported if it fails.
    pub(crate) fn undoing_on_error<T, E>(&mut self, act: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        let (batches, rebalances) = (self.effects.batches.len(), self.effects.rebalances.len());
        self.room = 0;
        act(self).inspect_err(|_| {
            self.effects.batches.truncate(batches);
            self.effects.rebalances.truncate(rebalances);
            self.room = 0;
        })
    }

    pub(crate) fn fits_a_batch(&self, record: &Record) -> bool {
        BATCH_OVERHEAD + size_in_batch(record) <= self.config.max_batch_bytes
    }
}

fn size_in_batch(record: &Record) -> usize {
    let header = record.topic_id.map_or(0, |_| TOPIC_ID_HEADER_BYTES);
    RECORD_OVERHEAD + header + record.key.len() + record.value.as_ref().map_or(0, Vec::len)
}
