//! Brings the replicas into line with each new image: creates them, deletes them, and gives them their roles.

mod reopening;

use std::sync::Arc;
use std::time::Duration;

use raftsman_host::task::{blocking, spawn_blocking_on};
use raftsman_host::time;
use raftsman_ids::{PartitionId, TopicId};
use raftsman_metadata::{Feature, Image, Partition, Topic};
use tokio::time::sleep_until;
use tracing::error;

use crate::cluster::Cluster;
use crate::directories::Directories;
use crate::fetcher::Fetchers;
use crate::groups::GroupCoordinator;
use crate::replica::{Replica, Services};
use crate::settings::TopicSettings;
use crate::storage::Disk;
use crate::tasks::Tasks;
use crate::transactions::TransactionCoordinator;
use crate::view::{LocalTopic, View};
pub(crate) use reopening::Reopening;

/// The extra lag that followers are allowed for each partition whose epoch changes. Leader and follower both have a
/// file to write for each new epoch, so a change to many partitions takes them a while. Shrinking ISRs meanwhile would
/// only add to the work.
const ALLOWANCE_FOR_A_PARTITION: Duration = Duration::from_millis(1);
/// The most extra lag. With `replica.lag.time.max.ms` on top, it stays under a client's usual timeout.
const MAX_ALLOWANCE: Duration = Duration::from_secs(15);
/// A round that opens this many logs syncs their file system, which is then faster than to sync each of them.
const MIN_LOGS_TO_SYNC_TOGETHER: usize = 32;

/// The one task that changes which replicas there are.
pub(crate) struct Reconciler {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) disk: Arc<Disk>,
    pub(crate) services: Arc<Services>,
    pub(crate) groups: Arc<GroupCoordinator>,
    pub(crate) transactions: Arc<TransactionCoordinator>,
    pub(crate) tasks: Tasks,
    pub(crate) directories: Directories,
    pub(crate) fetchers: Fetchers,
    /// The replicas that have been opened since the last image was applied.
    pub(crate) opened: Vec<Arc<Replica>>,
    pub(crate) reopening: Reopening,
    /// The view that the next round starts from.
    pub(crate) view: View,
}

impl Reconciler {
    /// Applies each new image, and reopens failed replicas in between. Images that arrive during a round are taken
    /// together in the next. A round is never cut short.
    pub(crate) async fn run(mut self) {
        let (mut images, stopping) = (self.cluster.controller.images(), self.tasks.stopping.clone());
        let mut sick_followers = self.cluster.controller.vitals().sick_followers();
        sick_followers.mark_changed();
        loop {
            let applied = self.view.image.version();
            let next = async { images.wait_for(|image| image.version() > applied).await.map(|image| image.clone()) };
            let reopen_at = self.reopening.schedule.next_deadline();
            self = tokio::select! {
                biased;
                () = stopping.cancelled() => return,
                Ok(()) = sick_followers.changed() => self.run_round(|this| this.review_isrs()).await,
                image = next => match image {
                    Ok(image) => self.apply(image).await,
                    Err(_) => return,
                },
                () = sleep_until(reopen_at.unwrap_or_else(time::now).into()), if reopen_at.is_some() => {
                    self.run_round(Self::reopen_failed).await
                }
            };
        }
    }

    pub(crate) async fn apply(self, image: Image) -> Self {
        self.run_round(|this| this.reconcile(image)).await
    }

    async fn run_round(mut self, round: impl FnOnce(&mut Self) + Send + 'static) -> Self {
        blocking(move || {
            round(&mut self);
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
        let deleted = self.drop_unassigned(&image, &changed);
        self.fetchers.drop_stale(&image);
        let topics = || changed.iter().filter_map(|id| image.topic(*id));
        let is_new = |(id, now): &(PartitionId, &Arc<Partition>)| {
            now.replicas.contains(&self.cluster.id)
                && earlier.partition(*id).is_none_or(|before| before.leader_epoch != now.leader_epoch)
        };
        let new_epochs = topics().flat_map(|topic| topic.partitions()).filter(is_new).count();
        let allowance = MAX_ALLOWANCE.min(ALLOWANCE_FOR_A_PARTITION * new_epochs as u32);
        let (unopened, first_sync) = (self.view.unopened.clone(), self.services.first_syncs.begin());
        self.services.set_uses_journal(image.level() >= Feature::JOURNAL.level);
        for topic in topics() {
            self.reconcile_topic(topic, defaults_changed, allowance);
        }
        let (opened, logs) = (std::mem::take(&mut self.opened), self.disk.logs.clone());
        if opened.len() >= MIN_LOGS_TO_SYNC_TOGETHER {
            spawn_blocking_on(&self.tasks.runtime, move || {
                (Replica::sync_first_together(&logs, &opened), drop(first_sync))
            });
        }
        self.log_unopened(|id| !unopened.contains_key(id));
        // Metadata waits for this round, so a stopped broker's moment on the list counts from its end.
        self.view.advertised.update(&image, time::now());
        let view = Arc::new(self.view.clone());
        self.groups.reconcile(&view);
        self.transactions.reconcile(&view);
        self.cluster.publish(view);
        self.fetchers.release();

        if image.nodes_changed_since(&earlier) {
            self.review_isrs();
        }
        if deleted {
            let (services, logs) = (self.services.clone(), self.disk.logs.clone());
            self.tasks.runtime.spawn(async move { services.deleter.empty_trash(logs).await });
        }
    }

    /// Has each leader act on a change in which followers are fit for its ISR.
    fn review_isrs(&self) {
        self.view.replicas().for_each(|replica| replica.review_isr(time::now()));
    }

    /// Closes the replicas that are no longer assigned here, and returns whether the trash may hold anything.
    fn drop_unassigned(&mut self, image: &Image, changed: &[TopicId]) -> bool {
        let (own, is_first) = (self.cluster.id, self.view.topics().next().is_none());
        let is_assigned =
            |id: PartitionId| image.partition(id).is_some_and(|partition| partition.replicas.contains(&own));
        let mut dropped = Vec::new();
        for &id in changed {
            let held = self.view.topic(id).into_iter().flat_map(|topic| topic.replicas.iter().flatten());
            for replica in held.filter(|replica| !is_assigned(replica.id)) {
                dropped.push(replica.clone());
            }
            if image.topic(id).is_none() {
                self.view.remove(id);
            }
        }
        let unopened = self.view.unopened.keys().copied();
        for id in Vec::from_iter(unopened.filter(|id| !is_assigned(*id))) {
            self.view.unopened.remove(&id);
        }
        self.directories.clear(image, &dropped) || is_first
    }

    fn reconcile_topic(&mut self, topic: &Arc<Topic>, defaults_changed: bool, allowance: Duration) {
        let earlier = self.view.topic(topic.id).ok().cloned();
        let same_configs = |earlier: &&Arc<LocalTopic>| {
            let before = &earlier.topic;
            !defaults_changed
                && before.configs == topic.configs
                && before.min_insync_replicas == topic.min_insync_replicas
                && before.restoring_from == topic.restoring_from
        };
        let unchanged = earlier.as_ref().filter(same_configs);
        let settings = unchanged.map_or_else(
            || {
                Arc::new(TopicSettings::new(
                    self.cluster.layers(&self.view.image).topic(&topic.configs),
                    self.cluster.id,
                ))
            },
            |earlier| earlier.settings.clone(),
        );

        let mut replicas = Vec::with_capacity(topic.partitions.len());
        for (id, partition) in topic.partitions() {
            let held = earlier.as_ref().and_then(|earlier| earlier.replica(id.index).ok()).cloned();
            let before = unchanged.and_then(|earlier| earlier.topic.partition(id.index));
            replicas.push(if before.is_some_and(|before| Arc::ptr_eq(before, partition)) {
                held
            } else if partition.replicas.contains(&self.cluster.id) {
                let replica = if partition.failed.contains(&self.cluster.id) {
                    self.reopening.schedule.handle_failed(time::now(), id);
                    if held.is_none() {
                        self.view.unopened.entry(id).or_insert_with(|| "it has yet to be opened".into());
                    }
                    held
                } else {
                    let replica =
                        held.or_else(|| self.open(topic, id, &settings).inspect(|new| self.opened.push(new.clone())));
                    if replica.is_none() {
                        self.services.report_failure(id);
                    }
                    replica
                };
                replica.inspect(|replica| {
                    replica.assign(topic, partition, &settings, allowance);
                    self.fetchers.notify(replica);
                })
            } else {
                None
            });
        }
        self.view.insert(LocalTopic { topic: topic.clone(), settings, replicas });
    }

    /// Opens or creates the log of a replica that this process has not had open. The view notes why it could not.
    fn open(&mut self, topic: &Topic, id: PartitionId, settings: &Arc<TopicSettings>) -> Option<Arc<Replica>> {
        let name = topic.partition_name(id.index);
        match self.directories.claim(&self.view.image, id, &name, &settings.log) {
            Ok(recovered) => {
                self.view.unopened.remove(&id);
                Some(Replica::new(id, name, recovered, settings.clone(), self.services.clone()))
            }
            Err(error) => {
                self.view.unopened.insert(id, error.to_string().into());
                None
            }
        }
    }

    /// Logs in one line the replicas that have just failed to open, of which there may be thousands.
    fn log_unopened(&self, is_new: impl Fn(&PartitionId) -> bool) {
        let mut unopened = self.view.unopened().filter(|(id, ..)| is_new(id));
        if let Some((_, name, cause)) = unopened.next() {
            let more = match unopened.count() {
                0 => String::new(),
                count => format!(", as are {count} more,"),
            };
            error!("{name}: the replica is offline{more} until it can be opened: {cause}");
        }
    }
}
