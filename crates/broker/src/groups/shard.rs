//! A shard of groups, as the shell sees it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use raftsman_coordinator::groups::{DelayedResponse, Effects, Loader, RequestId, Shard};
use raftsman_coordinator::{Now, Response};
use raftsman_host::random;
use raftsman_ids::{Offset, Timestamp};
use raftsman_metadata::settings::Layers;
use raftsman_metadata::{Image, OFFSETS_TOPIC};
use raftsman_peer::broker::ResumeDeadLetters;
use raftsman_records::{Batch, BatchBuilder, Marker, Producer};
use tokio::sync::oneshot;
use tracing::info;

use crate::settings::group_config;
use crate::shards::{Budgets, CoordinatorShard, ShardRunner, batch_of, replay_records};

pub(super) struct GroupShard {
    pub(super) shard: Shard,
    last_ticket: u64,
    waiting: HashMap<RequestId, oneshot::Sender<(Response<DelayedResponse>, Offset)>>,
}

impl GroupShard {
    /// A ticket for a request whose response comes later. That goes to `sender`, with how far the log then reaches.
    pub(super) fn issue_ticket(&mut self, sender: oneshot::Sender<(Response<DelayedResponse>, Offset)>) -> RequestId {
        self.last_ticket += 1;
        self.waiting.insert(RequestId(self.last_ticket), sender);
        RequestId(self.last_ticket)
    }
}

impl CoordinatorShard for GroupShard {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Loader = Loader;
    type Effects = Effects;

    fn replay(loader: &mut Loader, batch: Batch<'_>) -> usize {
        let header = batch.header();
        match header.producer().filter(|_| header.is_transactional()) {
            None => replay_records(batch, |key, value, topic| loader.replay(key, value, topic)),
            Some(_) if header.is_control() => {
                Marker::of(&batch).into_iter().for_each(|marker| loader.replay_marker(marker.producer, marker.outcome));
                0
            }
            Some(producer) => {
                replay_records(batch, |key, value, topic| loader.replay_pending(producer.id, key, value, topic))
            }
        }
    }

    fn start(loader: Loader, settings: Layers<'_>, budgets: &Budgets, image: &Image, now: Now) -> Self {
        let config = group_config(settings, budgets.offsets.clone(), budgets.members.clone());
        let shard = loader.finish(config, image.clone(), now, random::u128());
        Self { shard, last_ticket: 0, waiting: HashMap::new() }
    }

    fn handle_image(&mut self, now: Now, image: &Image) {
        self.shard.handle_image(now, image);
    }

    fn handle_timeout(&mut self, now: Now) {
        self.shard.handle_timeout(now);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.shard.next_deadline()
    }

    fn take_work(&mut self, now: Timestamp) -> (Vec<BatchBuilder>, Effects) {
        let effects = self.shard.take_effects();
        let batches =
            effects.batches.iter().enumerate().map(|(place, records)| match effects.transactional.get(&place) {
                Some(owner) => {
                    batch_of(records, now).producer(Producer::unsequenced(owner.id, owner.epoch)).transactional()
                }
                None => batch_of(records, now),
            });
        (batches.collect(), effects)
    }

    fn follow_up(&mut self, effects: Effects, runner: &Arc<ShardRunner<Self>>, written: Offset) {
        for (ticket, answer) in effects.responses {
            let _ = self.waiting.remove(&ticket).map(|waiter| waiter.send((answer, written)));
        }
        for (group, cause) in effects.rebalances {
            info!("group {group:?} is rebalancing, because {cause}");
        }
        for (group, partition) in effects.dead_letters {
            let controller = runner.context.cluster.controller.clone();
            let Some(leader) = controller.image().partition(partition).and_then(|led| led.leader) else { continue };
            // The shard says so again for as long as they wait, so a failure needs no retry.
            let request = ResumeDeadLetters { group: group.to_string(), partition };
            runner.spawn(async move { _ = controller.peers().call(leader, request).await });
        }
    }
}
