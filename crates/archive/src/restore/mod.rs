//! Restoring a backup into this cluster, as its coordinator.
//!
//! The topics are created closed, in the epochs of a mirror, so that no replica ever tracks a restored batch's producer.
//! Their leaders fill them. Then one decision opens them all, and each leader aborts what was open at the backup's cut.

mod partition;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use raftsman_bucket::ClusterDir;
use raftsman_coordinator::coordinator_of;
use raftsman_coordinator::shares::ShareState;
use raftsman_decisions::{BackedUpTopic, BeginRestore, FinishRestore, first_names};
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use raftsman_metadata::settings::{CLEANUP_POLICY, Configs, KEPT_IN_COPIES, Layers, NEVER_COPIED, RETENTION_MS};
use raftsman_metadata::{Author, BackedUpPartition, Image, ImageContents, Level, OFFSETS_TOPIC, Topic};
use raftsman_peer::archive::{RestoreBackup, RestorePartition, Restored};
use raftsman_peer::mirror::{CopiedOffset, CopyOffsets, GroupOffsets};
use raftsman_peer::{Failure, Pattern};
use tokio::time::sleep;
use tracing::info;

use crate::backup::catalog::{self, Backup};
use crate::context::Context;
use crate::error::{Error, Result};
pub(crate) use partition::fill;

const PARTITIONS_AT_ONCE: usize = 8;
const GROUPS_AT_ONCE: usize = 500;
/// How long a step may go on failing, as through a failover, before the restore stops.
const PATIENCE: Duration = Duration::from_secs(45);
/// How often the partitions are checked again, because one changed leaders just before the topics were to open.
const MAX_FINISHES: usize = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A restore whose topics exist.
struct Restore<'a> {
    cx: &'a Context,
    author: Option<Author>,
    url: String,
    dir: ClusterDir,
    backup: &'a Backup,
    /// The chosen partitions by their ids in the backup, each with its id here.
    partitions: BTreeMap<PartitionId, (BackedUpPartition, PartitionId)>,
}

/// Restores a backup, and returns once its topics serve.
pub(crate) async fn restore(
    cx: &Context,
    RestoreBackup { url, id, topics, author }: RestoreBackup,
) -> Result<Restored> {
    let pattern = topics.as_deref().map(Pattern::new).transpose()?;
    let is_chosen = |topic: &Topic| pattern.as_ref().is_none_or(|pattern| pattern.matches(&topic.name));
    let dir = catalog::find_dir(&cx.bucket_at(&url)?).await?;
    let (id, backup) = choose(cx, &dir, id.as_deref(), topics.as_deref(), is_chosen).await?;
    let chosen = Vec::from_iter(backup.topics().filter(|topic| is_chosen(topic)));

    let image = cx.image();
    let planned = chosen.iter().map(|topic| plan(topic, &backup.topic_defaults, cx.cluster().layers(&image))).collect();
    let mut notes =
        cx.cluster().submit_for(author.clone(), BeginRestore { backup: id.clone(), topics: planned }).await?;
    notes.extend(cautions(cx, &backup, &chosen));
    info!("restoring {} topics from backup {id}", chosen.len());
    let restore =
        Restore { cx, author, url, dir, backup: &backup, partitions: targets(&cx.image(), &backup, &chosen)? };

    // A consumer that assigns itself partitions asks for its offsets long before they serve.
    let (groups, left_out) = with_retries(|| restore.copy_offsets()).await?;
    notes.extend(
        left_out.iter().map(|id| format!("group {id:?} is of another kind here, so its offsets are not restored")),
    );
    notes.extend(restore.fill_and_open(&id, pattern.is_none()).await?);
    if let Err(error) = with_retries(|| restore.check_serving()).await {
        notes.push(error.to_string());
    }
    let (topics, bytes) = (
        chosen.iter().map(|it| it.name.to_string()).collect(),
        restore.partitions.values().map(|(it, _)| it.bytes).sum(),
    );
    Ok(Restored { backup: backup.summary(&id), topics, groups, bytes, notes })
}

/// The backup that was asked for, or that of an unfinished restore, or else the newest that has a chosen topic.
async fn choose(
    cx: &Context,
    dir: &ClusterDir,
    wanted: Option<&str>,
    expression: Option<&str>,
    is_chosen: impl Fn(&Topic) -> bool,
) -> Result<(String, Backup)> {
    let (ids, image) = (catalog::ids(dir).await?, cx.cluster().controller.fresh_image().await?);
    let unfinished = image
        .topics()
        .filter(|topic| is_chosen(topic))
        .find_map(|topic| topic.restoring_from.as_ref().filter(|id| ids.contains(id)));
    let candidates = match wanted.or(unfinished.map(String::as_str)) {
        Some(id) => std::slice::from_ref(catalog::choose(&ids, Some(id))?),
        None => &ids[..],
    };
    for id in candidates.iter().rev() {
        let backup = Backup::read(dir, id).await.map_err(|error| match error.is_loss() {
            true => Error::invalid(format!("{error}; choose another backup with --backup")),
            false => error.into(),
        })?;
        if backup.image.level() > image.level().max(Level::LATEST) {
            return Err(Error::invalid(format!("a newer release took backup {id}; restore it with that release")));
        }
        if expression.is_none() || backup.topics().any(|topic| is_chosen(topic)) {
            return Ok((id.clone(), backup));
        }
    }
    let scope = if let [only] = candidates { format!("backup {only} has no") } else { "no backup has a".to_owned() };
    Err(Failure::NotFound(format!("{scope} topic whose whole name matches {:?}", expression.unwrap_or_default()))
        .into())
}

/// A topic as it is to be here. Where this cluster's defaults would keep other records than the backup's did, such as fewer
/// days, it gets the old value as its own.
fn plan(topic: &Topic, old_defaults: &Configs, defaults: Layers<'_>) -> BackedUpTopic {
    let inherited = KEPT_IN_COPIES.iter().filter_map(|setting| {
        let (name, old) = old_defaults.get_key_value(setting.topic_name()?)?;
        (old != defaults.text(setting)).then(|| (name.clone(), old.clone()))
    });
    let mut configs = Configs::from_iter(inherited.chain(topic.configs.clone()));
    configs.retain(|key, _| NEVER_COPIED.iter().all(|setting| setting.topic_name() != Some(key)));
    let (partitions, replication_factor) = (topic.partitions.len(), topic.replication_factor());
    BackedUpTopic { name: topic.name.clone(), new_id: TopicId::random(), partitions, replication_factor, configs }
}

fn targets(
    image: &Image,
    backup: &Backup,
    chosen: &[&Arc<Topic>],
) -> Result<BTreeMap<PartitionId, (BackedUpPartition, PartitionId)>> {
    let id_here = |old: &&Arc<Topic>| Ok((old.id, image.topic_named(&old.name).ok_or_else(deleted)?.id));
    let ids: BTreeMap<_, _> = chosen.iter().map(id_here).collect::<Result<_>>()?;
    let target =
        |old: &BackedUpPartition| Some(PartitionId { topic: *ids.get(&old.partition.topic)?, ..old.partition });
    Ok(backup.partitions.iter().filter_map(|old| Some((old.partition, (*old, target(old)?)))).collect())
}

impl Restore<'_> {
    /// Returns what differs from the backup. With `is_whole`, the rest of its image is restored too.
    async fn fill_and_open(&self, id: &str, is_whole: bool) -> Result<Vec<String>> {
        let mut tries = 0;
        loop {
            let filled = self.fill_all().await?;
            // The offsets may have expired during a long restore.
            with_retries(|| self.copy_offsets()).await?;
            let cluster = is_whole.then(|| without_topics(&self.backup.image));
            tries += 1;
            let finish = FinishRestore { backup: id.to_owned(), filled, cluster };
            match self.cx.cluster().submit_for(self.author.clone(), finish).await.map_err(Error::from) {
                Err(error) if error.is_overtaken() && tries < MAX_FINISHES => {}
                outcome => return outcome,
            }
        }
    }

    /// Has each leader fill its partition, and returns the epochs in which they found them full.
    async fn fill_all(&self) -> Result<BTreeMap<PartitionId, LeaderEpoch>> {
        let fills = self.partitions.values().map(async |&(source, target)| {
            with_retries(|| self.fill(source, target)).await.map(|epoch| (target, epoch))
        });
        stream::iter(Vec::from_iter(fills)).buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
    }

    async fn fill(&self, source: BackedUpPartition, target: PartitionId) -> Result<LeaderEpoch> {
        let image = self.cx.image();
        let name = image.topic(target.topic).ok_or_else(deleted)?.partition_name(target.index);
        let leader_of = |image: &Image| image.partition(target).and_then(|partition| partition.leader);
        let leader = leader_of(&image).ok_or_else(|| Error::unavailable(format!("{name} has no leader")))?;
        let request = RestorePartition { url: self.url.clone(), claim: self.dir.claim, source, target };
        let filled = self.cx.peers().call_while_leading(leader, request, |image| leader_of(image) == Some(leader));
        filled.await.map_err(|failure| match failure {
            Failure::Unavailable(cause) => Error::unavailable(format!("{name} is not restored: {cause}")),
            cause => Error::invalid(format!(
                "{name} cannot be restored: {cause}; the restore's topics stay closed until you restore another backup, \
                 or delete them"
            )),
        })
    }

    /// Gives the groups their offsets in the chosen topics, and returns how many have any, and those that did not take them.
    async fn copy_offsets(&self) -> Result<(usize, Vec<String>)> {
        let (image, mut by_coordinator) = (self.cx.image(), BTreeMap::<NodeId, Vec<GroupOffsets>>::new());
        for GroupOffsets { group, offsets } in &self.backup.groups {
            let offsets = offsets.iter().filter_map(|old| {
                let (source, partition) = *self.partitions.get(&old.partition)?;
                Some(restored_offset(old, partition, source.end))
            });
            let offsets = offsets.collect::<Result<Vec<_>>>()?;
            if !offsets.is_empty() {
                let coordinator = image.topic_named(OFFSETS_TOPIC).and_then(|topic| coordinator_of(group, topic));
                let coordinator =
                    coordinator.ok_or_else(|| Error::unavailable(format!("group {group:?} has no coordinator")))?;
                by_coordinator.entry(coordinator).or_default().push(GroupOffsets { group: group.clone(), offsets });
            }
        }
        let mut left_out = Vec::new();
        for (coordinator, groups) in &by_coordinator {
            for groups in groups.chunks(GROUPS_AT_ONCE) {
                let copy =
                    CopyOffsets { groups: groups.to_vec(), read_at: self.cx.now(), image_version: image.version() };
                left_out.extend(self.cx.peers().call_while_active(*coordinator, copy).await?);
            }
        }
        Ok((by_coordinator.values().map(Vec::len).sum::<usize>().saturating_sub(left_out.len()), left_out))
    }

    /// Checks that every broker shows the topics, and that each leader has begun its first epoch for clients.
    async fn check_serving(&self) -> Result<()> {
        let image = self.cx.image();
        let led = self.partitions.values().filter_map(|(_, id)| Some((*id, image.partition(*id)?.leader?)));
        let led = BTreeSet::from_iter(led);
        let any = led.first().map(|(id, _)| *id);
        let others = image.brokers().filter_map(|broker| Some((any?, broker.id)));
        let reports =
            self.cx.peers().describe_replicas(&image, Vec::from_iter(led.iter().copied().chain(others))).await;
        let serving =
            led.iter().filter(|led| reports.get(led).is_some_and(|it| it.last_stable_offset.is_some())).count();
        match self.partitions.len() - serving {
            0 => Ok(()),
            waiting => Err(Error::unavailable(format!("{waiting} of the partitions have no leader that serves yet"))),
        }
    }
}

/// A backed-up offset as it is to be in `partition`, whose records stop at `end`.
fn restored_offset(old: &CopiedOffset, partition: PartitionId, end: Offset) -> Result<CopiedOffset> {
    let state = old.share_state.as_deref().map(ShareState::decode).transpose();
    let state = state.map_err(|error| Error::invalid(format!("a share group's state cannot be read: {error}")))?;
    let share_state = state.map(|state| state.for_copy(end).encode().into());
    Ok(CopiedOffset { partition, offset: old.offset.min(end), metadata: old.metadata.clone(), share_state })
}

/// Runs a step until it works, or has failed for [`PATIENCE`] on end. A try that ran longer than that made progress.
async fn with_retries<T, F: Future<Output = Result<T>>>(step: impl Fn() -> F) -> Result<T> {
    let mut failing_since = None;
    loop {
        let began = time::now();
        match step().await {
            Err(Error::Other(Failure::Unavailable(_))) if time::since(began) > PATIENCE => failing_since = None,
            Err(Error::Other(Failure::Unavailable(_)))
                if time::since(*failing_since.get_or_insert(began)) < PATIENCE => {}
            outcome => return outcome,
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// An image that fits in an operation, however many partitions it had.
fn without_topics(image: &Image) -> Image {
    ImageContents { topics: Vec::new(), directory_tasks: Vec::new(), ..image.contents() }.into()
}

/// What an operator might not expect of the chosen topics.
fn cautions(cx: &Context, backup: &Backup, chosen: &[&Arc<Topic>]) -> Vec<String> {
    let (image, age) = (cx.image(), cx.now().since(backup.taken_at));
    let is_short_lived = |old: &&&Arc<Topic>| {
        let settings = image.topic_named(&old.name).map(|topic| cx.cluster().layers(&image).topic(&topic.configs));
        let retention =
            settings.filter(|it| it.lists(CLEANUP_POLICY, "delete")).and_then(|it| it.millis_limit(RETENTION_MS));
        retention.is_some_and(|retention| age > retention / 2)
    };
    let short_lived = first_names(chosen.iter().filter(is_short_lived).map(|topic| &topic.name)).map(|topics| {
        format!("the backup is so old that retention will soon delete much of these topics; raise retention.ms now to keep them: {topics}")
    });
    let mirrored = first_names(chosen.iter().map(|topic| &topic.name).filter(|name| backup.image.is_mirrored(name)));
    let mirrored = mirrored.map(|topics| {
        format!("a mirror was copying these topics, so they may have only part of a transaction: {topics}")
    });
    short_lived.into_iter().chain(mirrored).collect()
}

fn deleted() -> Error {
    Error::invalid("a topic was deleted during its restore")
}
