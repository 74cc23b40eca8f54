//! Replaying a partition, for a broker that has begun to lead it.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftsman_ids::{ProducerId, TopicId, TxnResult};
use raftsman_metadata::Image;

use super::Shard;
use super::transactional::GroupsByProducer;
use crate::deadlines::Deadlines;
use crate::groups::group::Group;
use crate::groups::member_ids::MemberIds;
use crate::groups::records::GroupRecord;
use crate::groups::{Config, Effects};
use crate::{MalformedRecord, Now};

/// Builds a [`Shard`] from its partition's records.
#[derive(Debug, Default)]
pub struct Loader {
    groups: BTreeMap<Arc<str>, Group>,
    groups_by_producer: GroupsByProducer,
}

impl Loader {
    /// Applies one record, or skips it if its type is unknown. A malformed record has no effect, and loading can go on.
    pub fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        topic_id: Option<TopicId>,
    ) -> Result<(), MalformedRecord> {
        let Some((id, record)) = GroupRecord::decode(key, value)? else { return Ok(()) };
        let group = self.groups.entry(id.into()).or_default();
        group.apply(record.with_topic_id(topic_id));
        if group.is_blank() {
            self.groups.remove(id);
        }
        Ok(())
    }

    /// Applies a record of a transactional batch, like [`Self::replay`].
    pub fn replay_pending(
        &mut self,
        producer: ProducerId,
        key: &[u8],
        value: Option<&[u8]>,
        topic_id: Option<TopicId>,
    ) -> Result<(), MalformedRecord> {
        if let Some((id, record)) = GroupRecord::decode(key, value)? {
            self.groups.entry(id.into()).or_default().apply_as(Some(producer), record.with_topic_id(topic_id));
            self.groups_by_producer.entry(producer).or_default().insert(id.into());
        }
        Ok(())
    }

    pub fn replay_marker(&mut self, producer: ProducerId, outcome: TxnResult) {
        for id in self.groups_by_producer.remove(&producer).unwrap_or_default() {
            self.groups.get_mut(&id).into_iter().for_each(|group| group.apply_marker(producer, outcome));
        }
    }

    /// Builds the shard, and starts every member's session afresh. `unique` is random: it keeps new member ids apart
    /// from all earlier ones.
    pub fn finish(self, config: Config, image: Image, now: Now, unique: u128) -> Shard {
        let mut shard = Shard {
            offsets_charge: config.offsets_budget.open_charge(),
            members_charge: config.members_budget.open_charge(),
            config,
            image,
            groups: self.groups,
            groups_by_producer: self.groups_by_producer,
            deadlines: Deadlines::default(),
            member_ids: MemberIds::starting_at(unique),
            effects: Effects::default(),
        };
        shard.with_every_group(now, |group, ctx| {
            // Topics may have been deleted while no one led the partition.
            group.forget_deleted_topics(ctx);
            group.membership.resume(ctx);
            group.share.resume(ctx);
        });
        shard.groups.values_mut().for_each(|group| group.account.assure());
        shard
    }
}
