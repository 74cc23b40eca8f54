//! The shell that both coordinators run in: one shard for each partition of their topic that this broker leads, for
//! as long as it leads it.

mod budgets;
mod runner;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::{Now, Record, Response, partition_for};
use raftsman_ids::{Offset, Timestamp, TopicId};
use raftsman_metadata::Image;
use raftsman_metadata::settings::Layers;
use raftsman_records::{Batch, BatchBuilder, Codec};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::tasks::Tasks;
use crate::view::View;
pub(crate) use budgets::Budgets;
pub(crate) use runner::{LoadedShard, ShardRunner};

/// A coordinator's state machine for one partition of its topic.
pub(crate) trait CoordinatorShard: Sized + Send + 'static {
    const TOPIC: &str;
    type Loader: Default + Send + 'static;
    /// What a step calls for besides its batches.
    type Effects;

    /// Replays a batch, and returns how many of the batch's records could not be read.
    fn replay(loader: &mut Self::Loader, batch: Batch<'_>) -> usize;

    fn start(loader: Self::Loader, settings: Layers<'_>, budgets: &Budgets, image: &Image, now: Now) -> Self;

    /// Shows the shard the latest image before every step, so that no request meets a shard that knows less of the
    /// topics than its handler.
    fn handle_image(&mut self, _: Now, _: &Image) {}

    fn handle_timeout(&mut self, now: Now);

    fn next_deadline(&self) -> Option<Instant>;

    fn take_work(&mut self, now: Timestamp) -> (Vec<BatchBuilder>, Self::Effects);

    /// Carries out the rest of a step, once its batches are in the log, which ends at `written`.
    fn follow_up(&mut self, effects: Self::Effects, runner: &Arc<ShardRunner<Self>>, written: Offset);
}

/// The shards of one coordinator.
pub(crate) struct Shards<M> {
    pub(crate) context: ShardContext,
    led: ArcSwap<Led<M>>,
}

/// What a shard needs of the broker around it.
#[derive(Clone)]
pub(crate) struct ShardContext {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) tasks: Tasks,
    /// `offsets.commit.timeout.ms`.
    pub(crate) commit_timeout: Duration,
    pub(crate) budgets: Budgets,
}

struct Led<M> {
    partition_count: usize,
    runners: BTreeMap<i32, Arc<ShardRunner<M>>>,
}

impl<M: CoordinatorShard> Shards<M> {
    pub(crate) fn new(context: ShardContext) -> Self {
        Self { context, led: ArcSwap::from_pointee(Led { partition_count: 0, runners: BTreeMap::new() }) }
    }

    /// Loads the shards that this broker has begun to lead, and drops those that it no longer does.
    pub(crate) fn reconcile(&self, view: &View) {
        let Ok(topic) = view.topic_named(M::TOPIC) else { return };
        let mut earlier = self.led.load().runners.clone();
        let mut runners = BTreeMap::new();
        for replica in topic.replicas.iter().flatten() {
            let (index, Some(epoch)) = (replica.id.index, replica.led_epoch()) else { continue };
            let kept =
                earlier.get(&index).is_some_and(|shard| shard.epoch == epoch).then(|| earlier.remove(&index)).flatten();
            runners.insert(
                index,
                kept.unwrap_or_else(|| ShardRunner::start(&self.context, replica.clone(), epoch, topic)),
            );
        }
        self.led.store(Arc::new(Led { partition_count: topic.replicas.len(), runners }));
        earlier.values().for_each(|shard| shard.retire());
    }

    /// Gathers the answers of all shards.
    pub(crate) async fn call_each<T>(&self, request: impl Fn(&M) -> Response<Vec<T>>) -> Result<Vec<T>, ResponseError> {
        let mut all = Vec::new();
        for shard in self.led.load_full().runners.values() {
            match shard.call(|machine, _| request(machine)).await {
                // The shard has moved since, and its new coordinator answers for it.
                Err(ResponseError::NotCoordinator) if shard.replica.led_epoch() != Some(shard.epoch) => {}
                Err(ResponseError::NotCoordinator) => return Err(ResponseError::CoordinatorNotAvailable),
                answer => all.extend(answer?),
            }
        }
        Ok(all)
    }

    /// The answer of each shard, or `None` for one that fails or takes longer than `wait`.
    pub(crate) async fn call_each_within<T>(
        &self,
        wait: Duration,
        request: impl Fn(&M) -> Response<T>,
    ) -> Vec<Option<T>> {
        let led = self.led.load_full();
        let asked = led.runners.values().map(|shard| timeout(wait, shard.call(|machine, _| request(machine))));
        join_all(asked).await.into_iter().map(|answer| answer.ok()?.ok()).collect()
    }

    /// The shards that this broker leads.
    pub(crate) fn led(&self) -> Vec<Arc<ShardRunner<M>>> {
        self.led.load().runners.values().cloned().collect()
    }

    /// The shard that holds a group or a transactional id.
    pub(crate) fn shard_of(&self, key: &str) -> Result<Arc<ShardRunner<M>>, ResponseError> {
        match self.led.load().partition_count {
            0 => Err(ResponseError::CoordinatorNotAvailable),
            count => self.shard_at(partition_for(key, count as i32)),
        }
    }

    pub(crate) fn shard_at(&self, index: i32) -> Result<Arc<ShardRunner<M>>, ResponseError> {
        self.led.load().runners.get(&index).cloned().ok_or(ResponseError::NotCoordinator)
    }
}

pub(crate) fn batch_of(records: &[Record], now: Timestamp) -> BatchBuilder {
    let mut builder = BatchBuilder::new(Codec::None);
    for Record { key, value, topic_id } in records {
        let header = topic_id.as_ref().map(|id| (Record::TOPIC_ID_HEADER, Some(&id.0.as_bytes()[..])));
        builder.push_with_headers(now, Some(key), value.as_deref(), header.as_slice());
    }
    builder
}

/// Gives `replay` each key, value and topic id, and returns how many it refused.
pub(crate) fn replay_records<E>(
    batch: Batch<'_>,
    mut replay: impl FnMut(&[u8], Option<&[u8]>, Option<TopicId>) -> Result<(), E>,
) -> usize {
    let (mut records, mut skipped) = (batch.records(), 0);
    while let Ok(Some(record)) = records.next_record() {
        skipped += usize::from(replay(record.key.unwrap_or_default(), record.value, topic_id_of(&record)).is_err());
    }
    skipped
}

fn topic_id_of(record: &raftsman_records::Record) -> Option<TopicId> {
    let (_, value) = record.headers.clone().find(|(name, _)| *name == Record::TOPIC_ID_HEADER)?;
    Some(TopicId::from_u128(u128::from_be_bytes(value?.try_into().ok()?)))
}
