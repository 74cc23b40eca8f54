//! Committing and fetching a group's offsets.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::{Client, Key, Outcome, Partition, check, text, topic_name};

/// Who a client is in its group.
#[derive(Clone)]
pub(crate) struct Membership {
    pub(crate) member_id: String,
    /// The generation, or the member's epoch.
    pub(crate) epoch: i32,
}

impl Membership {
    pub(crate) const NONE: Self = Self { member_id: String::new(), epoch: -1 };
}

impl Client {
    pub(crate) async fn commit(
        &mut self,
        group: &str,
        member: &Membership,
        partition: &Partition,
        offset: i64,
    ) -> Outcome<()> {
        let commit =
            OffsetCommitRequestPartition::default().with_partition_index(partition.index).with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(topic_name(&partition.topic)).with_partitions(vec![commit]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(&member.member_id))
            .with_generation_id_or_member_epoch(member.epoch)
            .with_topics(vec![topic]);
        check(self.call_coordinator(Key::Group(group), 9, &request).await?.topics[0].partitions[0].error_code)
    }

    /// The committed offset, once no transaction may change it.
    pub(crate) async fn committed(&mut self, group: &str, partition: &Partition) -> Outcome<Option<i64>> {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(topic_name(&partition.topic))
            .with_partition_indexes(vec![partition.index]);
        let wanted =
            OffsetFetchRequestGroup::default().with_group_id(text(group).into()).with_topics(Some(vec![topic]));
        let request = OffsetFetchRequest::default().with_require_stable(true).with_groups(vec![wanted]);
        let response = self.call_coordinator(Key::Group(group), 9, &request).await?;
        check(response.groups[0].error_code)?;
        let found = &response.groups[0].topics[0].partitions[0];
        check(found.error_code).map(|()| Some(found.committed_offset).filter(|offset| *offset >= 0))
    }
}
