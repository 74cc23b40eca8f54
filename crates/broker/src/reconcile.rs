//! Brings the replicas into line with each new image: creates them, deletes them, and gives them their roles.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use raftsman_ids::{PartitionId, TopicId, TopicPartition};
use raftsman_log::LogError;
use raftsman_metadata::{Image, Partition, Topic};
use tracing::{error, info, warn};

use crate::blocking;
use crate::fetcher::Fetchers;
use crate::node::Node;
use crate::replica::Replica;
use crate::settings::TopicSettings;
use crate::storage::Recovered;
use crate::view::{LocalTopic, View};

/// Leader and follower both have a file to write for each new epoch, so a change to many partitions takes them a
/// while. Shrinking ISRs meanwhile would only add to the work.
const ALLOWANCE_FOR_A_PARTITION: Duration = Duration::from_millis(1);
/// With the lag time on top, it stays under a client's usual timeout.
const MAX_ALLOWANCE: Duration = Duration::from_secs(15);

pub(crate) struct Reconciler {
    node: Arc<Node>,
    view: View,
    /// What was on disk at startup and has not been claimed.
    found: BTreeMap<TopicPartition, Option<Recovered>>,
    fetchers: Fetchers,
}

impl Reconciler {
    pub(crate) fn new(node: Arc<Node>, found: BTreeMap<TopicPartition, Option<Recovered>>) -> Self {
        Self { fetchers: Fetchers::new(node.clone()), node, view: View::default(), found }
    }

    /// Images that arrive during a round are taken together in the next. A round is never cut short.
    pub(crate) async fn run(mut self) {
        let (mut images, stopping) = (self.node.controller.images(), self.node.stopping.clone());
        loop {
            let applied = self.view.image.version();
            let next = async { images.wait_for(|image| image.version() > applied).await.map(|image| image.clone()) };
            let Some(Ok(image)) = stopping.run_until_cancelled(next).await else { return };
            self = self.apply(image).await;
        }
    }

    pub(crate) async fn apply(mut self, image: Image) -> Self {
        blocking(move || {
            self.reconcile(image);
            self
        })
        .await
    }

    fn reconcile(&mut self, image: Image) {
        let earlier = std::mem::replace(&mut self.view.image, image.clone());
        let mut changed = image.topics_changed_since(&earlier);
        let defaults_changed = image.broker_configs_changed_since(&earlier);
        if defaults_changed {
            changed = changed.into_iter().chain(image.topics().map(|topic| topic.id)).collect();
            changed.sort_unstable();
            changed.dedup();
        }

        // Deletions come first, since a new topic may need an old one's directories.
        let deleted = self.delete_unassigned(&image, &changed);
        self.fetchers.drop_stale(&image);
        let topics = || changed.iter().filter_map(|id| image.topic(*id));
        let is_new = |(id, now): &(PartitionId, &Arc<Partition>)| {
            now.replicas.contains(&self.node.id)
                && earlier.partition(*id).is_none_or(|before| before.leader_epoch != now.leader_epoch)
        };
        let new_epochs = topics().flat_map(|topic| topic.partitions()).filter(is_new).count();
        let allowance = MAX_ALLOWANCE.min(ALLOWANCE_FOR_A_PARTITION * new_epochs as u32);
        for topic in topics() {
            self.reconcile_topic(topic, defaults_changed, allowance);
        }
        // Metadata waits for this round, so a stopped broker's moment on the list counts from its end.
        self.view.roster.update(&image, Instant::now());
        let view = Arc::new(self.view.clone());
        self.node.groups.reconcile(&self.node, &view);
        self.node.transactions.reconcile(&self.node, &view);
        self.node.publish(view);
        self.fetchers.release();

        if image.nodes_changed_since(&earlier) {
            self.view.replicas().for_each(|replica| replica.review_isr(Instant::now()));
        }
        if deleted {
            let node = self.node.clone();
            self.node.runtime.spawn_blocking(move || {
                node.disk.logs.empty_trash().unwrap_or_else(|error| warn!("cannot free deleted partitions: {error}"));
            });
        }
    }

    /// Returns whether the trash may hold anything.
    fn delete_unassigned(&mut self, image: &Image, changed: &[TopicId]) -> bool {
        let (own, disk, is_first) = (self.node.id, &self.node.disk, self.view.topics().next().is_none());
        let is_assigned =
            |id: PartitionId| image.partition(id).is_some_and(|partition| partition.replicas.contains(&own));
        let mut deleted = BTreeSet::new();
        let mut note = |partition: &TopicPartition, outcome: Result<(), LogError>| {
            outcome.unwrap_or_else(|error| error!("{partition}: cannot delete the replica: {error}"));
            deleted.insert(partition.clone());
        };

        for &id in changed {
            let held = self.view.topic(id).into_iter().flat_map(|topic| topic.replicas.iter().flatten());
            for replica in held.filter(|replica| !is_assigned(replica.id)) {
                self.fetchers.notify(replica.followed_leader(), replica);
                note(&replica.name, replica.delete());
            }
            if image.topic(id).is_none() {
                self.view.remove(id);
            }
        }
        self.found.retain(|partition, recovered| {
            let current = image.topic_named(&partition.topic).map(|topic| topic.id);
            let stored = recovered.as_ref().map(|recovered| recovered.topic).or(current);
            let keep = stored.is_some_and(|topic| is_assigned(PartitionId { topic, index: partition.index }));
            if !keep {
                note(
                    partition,
                    recovered.as_mut().map_or_else(|| disk.logs.discard(partition), |found| found.log.delete()),
                );
            }
            keep
        });

        if let Some(first) = deleted.first() {
            info!("deleted {} replicas that are no longer assigned here, {first} among them", deleted.len());
            for file in [&disk.high_watermarks, &disk.cleaner_offsets] {
                file.forget(&deleted).unwrap_or_else(|error| error!("cannot drop deleted replicas' offsets: {error}"));
            }
        }
        is_first || !deleted.is_empty()
    }

    fn reconcile_topic(&mut self, topic: &Arc<Topic>, defaults_changed: bool, allowance: Duration) {
        let earlier = self.view.topic(topic.id).ok().cloned();
        let same_configs = |earlier: &&Arc<LocalTopic>| {
            let before = &earlier.topic;
            !defaults_changed
                && before.configs == topic.configs
                && before.min_insync_replicas == topic.min_insync_replicas
        };
        let unchanged = earlier.as_ref().filter(same_configs);
        let settings = unchanged.map_or_else(
            || Arc::new(TopicSettings::new(self.node.layers(&self.view.image).topic(&topic.configs), self.node.id)),
            |earlier| earlier.settings.clone(),
        );

        let mut replicas = Vec::with_capacity(topic.partitions.len());
        for (id, partition) in topic.partitions() {
            let held = earlier.as_ref().and_then(|earlier| earlier.replica(id.index).ok()).cloned();
            let before = unchanged.and_then(|earlier| earlier.topic.partition(id.index));
            replicas.push(if before.is_some_and(|before| Arc::ptr_eq(before, partition)) {
                held
            } else if partition.replicas.contains(&self.node.id) {
                let replica = held.or_else(|| self.open(topic, id, partition, &settings));
                replica.inspect(|replica| {
                    let followed = replica.followed_leader();
                    replica.assign(topic, partition, &settings, allowance);
                    self.fetchers.notify(followed, replica);
                    self.fetchers.notify(replica.followed_leader().filter(|leader| Some(*leader) != followed), replica);
                })
            } else {
                None
            });
        }
        self.view.insert(LocalTopic { topic: topic.clone(), settings, replicas });
    }

    fn open(
        &mut self,
        topic: &Topic,
        id: PartitionId,
        partition: &Partition,
        settings: &Arc<TopicSettings>,
    ) -> Option<Arc<Replica>> {
        if partition.failed.contains(&self.node.id) {
            return None;
        }
        let (name, disk) = (topic.partition_name(id.index), &self.node.disk);
        let open = || disk.open(&name, topic.id, settings.log.clone(), false);
        let opened = self.found.remove(&name).flatten().map_or_else(open, Ok).or_else(|error| match error {
            LogError::OtherTopic { .. } => disk.logs.discard(&name).and_then(|()| open()),
            error => Err(error),
        });
        match opened {
            Ok(recovered) => Some(Replica::new(id, name, recovered, settings.clone(), self.node.services.clone())),
            Err(error) => {
                error!("{name}: the replica is offline: {error}");
                disk.has_failed.store(true, Ordering::Relaxed);
                self.node.services.report_failure(id);
                None
            }
        }
    }
}
