//! The coordinators' topics. Each gains replicas as brokers join.

use raftsman_ids::TopicId;
use raftsman_metadata::settings::*;
use raftsman_metadata::{Change, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

use super::{Draft, Operation, Refusal, placement, topics};

pub(super) struct InternalTopic {
    name: &'static str,
    partitions: &'static Setting,
    replication_factor: &'static Setting,
    /// Topic configs, and the settings that give them.
    configs: &'static [(&'static str, &'static Setting)],
}

/// The offsets topic exists before anyone asks, since groups must work when there is no quorum to create it.
pub(super) const OFFSETS: InternalTopic = InternalTopic {
    name: OFFSETS_TOPIC,
    partitions: OFFSETS_TOPIC_NUM_PARTITIONS,
    replication_factor: OFFSETS_TOPIC_REPLICATION_FACTOR,
    configs: &[("segment.bytes", OFFSETS_TOPIC_SEGMENT_BYTES)],
};

pub(super) const TRANSACTIONS: InternalTopic = InternalTopic {
    name: TRANSACTIONS_TOPIC,
    partitions: TRANSACTION_STATE_LOG_NUM_PARTITIONS,
    replication_factor: TRANSACTION_STATE_LOG_REPLICATION_FACTOR,
    configs: &[
        ("segment.bytes", TRANSACTION_STATE_LOG_SEGMENT_BYTES),
        ("min.insync.replicas", TRANSACTION_STATE_LOG_MIN_ISR),
    ],
};

/// Creates `__transaction_state` with this id, unless it exists. A cluster with no transactions never pays for it.
#[derive(Debug)]
pub struct ProvideTransactionsTopic(pub TopicId);

impl Operation for ProvideTransactionsTopic {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        TRANSACTIONS.create(draft, self.0)
    }

    fn reason(&self) -> String {
        "the first transactional producer arrived".to_owned()
    }
}

/// The settings that shape the two topics. Only the deciding controller's values count.
pub fn internal_topic_settings() -> impl Iterator<Item = &'static Setting> {
    OFFSETS.settings().chain(TRANSACTIONS.settings())
}

impl InternalTopic {
    fn settings(&self) -> impl Iterator<Item = &'static Setting> {
        [self.partitions, self.replication_factor].into_iter().chain(self.configs.iter().map(|(_, setting)| *setting))
    }

    pub(super) fn create(&self, draft: &mut Draft<'_>, id: TopicId) -> Result<(), Refusal> {
        if draft.image.topic_named(self.name).is_some() {
            return Ok(());
        }
        let settings = draft.settings();
        let replicas = placement::place(draft, settings.size(self.partitions), self.factor(draft))?;
        let mut configs = vec![("cleanup.policy", "compact"), ("compression.type", "producer")];
        configs.extend(self.configs.iter().map(|(key, setting)| (*key, settings.text(setting))));
        // A lost decision would leave a transaction half committed, whatever the cluster's default allows.
        configs.extend((self.name == TRANSACTIONS_TOPIC).then_some(("unclean.leader.election.enable", "false")));
        let configs = configs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        draft.push(Change::CreateTopic(topics::new_topic(draft, id, self.name.parse()?, configs, replicas)));
        Ok(())
    }

    pub(super) fn grow(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let factor = self.factor(draft);
        let topic = draft.image.topic_named(self.name).filter(|topic| topic.replication_factor() < factor);
        let Some(topic) = topic.cloned() else { return Ok(()) };
        for ((id, _), to) in topic.partitions().zip(placement::place(draft, topic.partitions.len(), factor)?) {
            draft.try_edit(id, |partition| {
                partition.move_to(to, None);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn factor(&self, draft: &Draft<'_>) -> usize {
        draft.settings().size(self.replication_factor).min(placement::open_brokers(&draft.image).count())
    }
}
