//! One partition of a fetch session: what is asked of it, and what is said of it.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::protocol::StrBytes;
use raftsman_broker::{Cluster, Isolation, PartitionFetch, ReadResult, ReadScope, Subscription, Watcher};
use raftsman_ids::{LeaderEpoch, Offset, TopicId};
use raftsman_records::Codec;
use raftsman_replication::LogPosition;
use raftsman_wire::{EpochEnd, FetchedPartition};
use uuid::Uuid;

use crate::translate::known_epoch;

/// Names a partition. A topic goes by name up to version 12, and by id after it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PartitionKey {
    pub(super) name: StrBytes,
    pub(super) id: Uuid,
    pub(super) index: i32,
}

pub(super) struct Slot {
    pub(super) key: PartitionKey,
    pub(super) wanted: PartitionFetch,
    pub(super) max_bytes: usize,
    pub(super) subscription: Option<Subscription>,
    pub(super) is_queued: bool,
    /// The high watermark and log start that the fetcher was last told.
    pub(super) reported: Option<(Offset, Offset)>,
}

impl Slot {
    pub(super) fn new(key: PartitionKey, asked: &FetchPartition) -> Self {
        let (wanted, max_bytes) = wanted_by(asked);
        Self { key, wanted, max_bytes, subscription: None, is_queued: false, reported: None }
    }

    pub(super) fn update(&mut self, asked: &FetchPartition) {
        let (wanted, max_bytes) = wanted_by(asked);
        if self.wanted.leader_epoch != wanted.leader_epoch {
            self.reported = None;
        }
        (self.wanted, self.max_bytes) = (wanted, max_bytes);
    }

    pub(super) async fn read(
        &mut self,
        cluster: &Cluster,
        (watcher, number): (&Arc<Watcher>, usize),
        scope: &ReadScope,
        budget: usize,
        at_least_one: bool,
    ) -> Result<ReadResult, ResponseError> {
        // After an error the replica is looked up afresh, since it may have been deleted and made again.
        let subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => {
                let (view, PartitionKey { name, id, index }) = (cluster.peek_view(), &self.key);
                let topic = if name.is_empty() { view.topic(TopicId(*id)) } else { view.topic_named(name) };
                topic?.replica(*index)?.subscribe(watcher, number)
            }
        };
        let reading = subscription.replica.read(self.wanted, scope, self.max_bytes.min(budget), at_least_one).await?;
        self.subscription = Some(subscription);
        Ok(reading)
    }

    pub(super) fn is_stored_as_zstd(&self, cluster: &Cluster) -> bool {
        cluster
            .peek_view()
            .topic_named(&self.key.name)
            .is_ok_and(|topic| topic.settings.rules.codec == Some(Codec::Zstd))
    }

    pub(super) fn describe(&self, outcome: Result<ReadResult, ResponseError>) -> FetchedPartition {
        let (blank, wanted) = (FetchedPartition::new(self.key.index), &self.wanted);
        let reading = match outcome {
            Ok(reading) => reading,
            Err(error) => return FetchedPartition { error: Some(error), ..blank },
        };
        FetchedPartition {
            error: reading.out_of_range.then_some(ResponseError::OffsetOutOfRange),
            high_watermark: reading.high_watermark,
            last_stable_offset: reading.last_stable_offset,
            log_start_offset: reading.log_start,
            aborted_transactions: (wanted.isolation == Isolation::ReadCommitted)
                .then(|| reading.aborted_transactions(wanted.position.end)),
            diverging_epoch: (reading.divergence).map(|divergence| EpochEnd {
                epoch: divergence.epoch.unwrap_or(LeaderEpoch(-1)),
                end_offset: divergence.end,
            }),
            preferred_read_replica: reading.preferred_replica,
            records: reading.into_ranges(),
            ..blank
        }
    }
}

/// What a request asks of one partition, and the most bytes that it wants.
fn wanted_by(asked: &FetchPartition) -> (PartitionFetch, usize) {
    let last_epoch = known_epoch(asked.last_fetched_epoch);
    let wanted = PartitionFetch {
        leader_epoch: known_epoch(asked.current_leader_epoch),
        position: LogPosition { end: Offset(asked.fetch_offset), last_epoch, reached_epoch: last_epoch },
        isolation: Isolation::ReadUncommitted,
        takes_empty_batch: false,
        max_remote_bytes: 0,
    };
    (wanted, usize::try_from(asked.partition_max_bytes).unwrap_or(0))
}
