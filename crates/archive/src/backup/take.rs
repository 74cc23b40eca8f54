//! Taking a backup, as its coordinator.
//!
//! While no commit is decided, and each earlier one has all its markers, the groups' offsets are read and then every
//! partition's end. So each transaction is either committed in all its partitions, or in none. And no group's offset lies
//! past its records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use raftsman_bucket::ClusterDir;
use raftsman_codec::Proto;
use raftsman_decisions::{RecordBackup, TakeBucketTurn};
use raftsman_host::{random, time};
use raftsman_ids::{NodeId, PartitionId, Timestamp};
use raftsman_metadata::settings::KEPT_IN_COPIES;
use raftsman_metadata::{Author, BackedUpPartition, Image, LastBackup, TRANSACTIONS_TOPIC};
use raftsman_peer::PeerRequest;
use raftsman_peer::archive::{
    BackupSummary, HoldCommits, LeaderEpochs, NoteEnds, ReadGroupOffsets, ReleaseCommits, UploadCut,
};
use raftsman_peer::mirror::GroupOffsets;
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use super::catalog::{Backup, new_id};
use crate::context::Context;
use crate::error::{Error, Result};

/// For each try, the longest that it may hold commits. A cut takes a few round trips and one sync, so only a slow cluster
/// gets far down the list. It is also the pause before the next try.
const HOLD_LIMITS_MS: [u64; 8] = [500, 500, 1000, 1000, 2000, 2000, 4000, 8000];

struct Cut {
    id: u64,
    brokers: BTreeSet<NodeId>,
    image: Image,
    at: Timestamp,
    groups: Vec<GroupOffsets>,
    pause: Duration,
}

/// What the tries so far have put in the bucket, for the next to build on.
#[derive(Default)]
struct UploadedSoFar {
    /// The earlier backup that the first try built on.
    builds_on: Option<String>,
    follows_damage: bool,
    partitions: BTreeMap<PartitionId, BackedUpPartition>,
    uploaded_bytes: u64,
}

/// Takes a backup, and returns once it is in the bucket. The caller keeps sweeps and other backups away meanwhile.
pub(crate) async fn take(cx: &Context, author: Option<Author>) -> Result<BackupSummary> {
    let dir = cx.own_dir().await?;
    let turn = cx.cluster().submit(TakeBucketTurn { horizon: 0 }).await?;
    let mut so_far = after_last_backup(cx, &dir).await?;
    let mut limits = HOLD_LIMITS_MS.map(Duration::from_millis).into_iter().peekable();
    let backup = loop {
        let limit = limits.next().expect("the last try ends the loop");
        match try_once(cx, turn, limit, &mut so_far).await {
            Ok(backup) => break backup,
            Err(error) if limits.peek().is_none() || cx.image().bucket().turn != turn => return Err(error),
            Err(error) => debug!("a backup is tried again, because {error}"),
        }
        sleep(limit).await;
    };

    let id = new_id(backup.taken_at, turn);
    let last = LastBackup { id: id.clone(), taken_at: backup.taken_at, is_damaged: false };
    // A sweep by another broker may have taken what this names. It has not if the turn is still this one afterwards.
    if cx.cluster().controller.fresh_image().await?.bucket().turn != turn {
        return Err(Error::Overtaken("another broker has taken over the backups".into()));
    }
    dir.put_backup(&id, &backup.to_proto()).await?;
    let recorded = cx.cluster().submit_for(author, RecordBackup { turn, backup: Some(last) }).await;
    if let Err(refusal) = recorded.map_err(Error::from) {
        if refusal.is_overtaken() {
            dir.delete_backup(&id).await?;
        }
        return Err(refusal);
    }
    info!(
        "backup {id} is in the bucket; it uploaded {} bytes, and held commits for {:?}",
        backup.uploaded_bytes, backup.commit_pause
    );
    Ok(backup.summary(&id))
}

async fn after_last_backup(cx: &Context, dir: &ClusterDir) -> Result<UploadedSoFar> {
    let Some(last) = cx.image().bucket().last_backup.clone() else { return Ok(UploadedSoFar::default()) };
    if last.is_damaged {
        return Ok(UploadedSoFar { follows_damage: true, ..UploadedSoFar::default() });
    }
    let partitions = match Backup::read(dir, &last.id).await {
        Err(error) if error.is_loss() => return Ok(UploadedSoFar::default()),
        backup => backup?.partitions.into_iter().map(|one| (one.partition, one)).collect(),
    };
    Ok(UploadedSoFar { builds_on: Some(last.id), partitions, ..UploadedSoFar::default() })
}

async fn try_once(cx: &Context, turn: u64, limit: Duration, so_far: &mut UploadedSoFar) -> Result<Backup> {
    let Cut { id, brokers, image, at, groups, pause } = cut(cx, limit).await?;
    let upload = |node| {
        let is_led = |one: &BackedUpPartition| image.partition(one.partition).is_some_and(|it| it.leader == Some(node));
        let earlier = so_far.partitions.values().copied().filter(is_led).collect();
        cx.peers().call_while_active(node, UploadCut { cut: id, turn, earlier, reads_tier_back: so_far.follows_damage })
    };
    let (mut done, mut causes, mut cause) = (BTreeMap::new(), BTreeMap::new(), None);
    for outcome in join_all(Vec::from_iter(brokers.into_iter().map(upload))).await {
        let uploaded = outcome.inspect_err(|failure| cause = Some(failure.to_string())).unwrap_or_default();
        so_far.uploaded_bytes += uploaded.uploaded_bytes;
        done.extend(uploaded.partitions.into_iter().map(|one| (one.partition, one)));
        causes.extend(uploaded.failed);
    }
    so_far.partitions.extend(&done);
    done.retain(|id, _| !causes.contains_key(id));

    let (now, mut partitions) = (cx.image(), Vec::new());
    for topic in image.topics().filter(|topic| !topic.is_internal() && topic.restoring_from.is_none()) {
        let uploaded: Result<Vec<_>, _> = topic.partitions().map(|(id, _)| done.get(&id).copied().ok_or(id)).collect();
        match uploaded {
            Ok(uploaded) => partitions.extend(uploaded),
            Err(_) if now.topic(topic.id).is_none() => {}
            Err(id) => {
                let cause = causes.get(&id).or(cause.as_ref()).or(causes.values().next()).map_or("", String::as_str);
                return Err(Error::unavailable(format!(
                    "{} was not uploaded: {cause}",
                    topic.partition_name(id.index)
                )));
            }
        }
    }
    let layers = cx.cluster().layers(&image);
    let defaults =
        KEPT_IN_COPIES.iter().filter_map(|it| Some((it.topic_name()?.to_owned(), layers.text(it).to_owned())));
    let (topic_defaults, uploaded_bytes) = (defaults.collect(), so_far.uploaded_bytes);
    Ok(Backup {
        image,
        taken_at: at,
        topic_defaults,
        partitions,
        groups,
        uploaded_bytes,
        commit_pause: pause,
        builds_on: so_far.builds_on.clone(),
    })
}

async fn cut(cx: &Context, limit: Duration) -> Result<Cut> {
    let controller = &cx.cluster().controller;
    let (id, brokers) = (random::u64(), leaders(&controller.fresh_image().await?)?);
    let began = time::now();
    let held = timeout(limit, async {
        let mut epochs = LeaderEpochs::new();
        for shards in call_all(cx, &brokers, || HoldCommits { cut: id, limit }).await? {
            merge(&mut epochs, shards)?;
        }
        // This image has every topic that a committed transaction has written to.
        let (image, offsets) = tokio::join!(controller.fresh_image(), call_all(cx, &brokers, || ReadGroupOffsets));
        let (image, mut groups) = (image?, Vec::new());
        for offsets in offsets? {
            merge(&mut epochs, offsets.shards)?;
            groups.extend(offsets.groups);
        }
        for ends in call_all(cx, &brokers, || NoteEnds { cut: id, image_version: image.version() }).await? {
            merge(&mut epochs, ends)?;
        }
        Ok::<_, Error>((image, groups, epochs))
    });
    let held = held.await;
    let at = cx.now();
    let released = call_all(cx, &brokers, || ReleaseCommits(id)).await;
    let pause = time::since(began);
    let too_long = || Error::unavailable(format!("the brokers did not make a cut within {limit:?}"));
    let (image, groups, epochs) = held.map_err(|_| too_long())??;
    if released?.contains(&false) {
        return Err(too_long());
    }
    check_leaders(&image, &controller.fresh_image().await?, &epochs)?;
    Ok(Cut { id, brokers, image, at, groups, pause })
}

/// The brokers that lead anything. It fails if a partition has no leader, before any commit is held in vain.
fn leaders(image: &Image) -> Result<BTreeSet<NodeId>> {
    let wanted = image.partitions().filter(|(topic, ..)| topic.restoring_from.is_none());
    wanted
        .map(|(topic, id, partition)| {
            partition
                .leader
                .ok_or_else(|| Error::unavailable(format!("{} has no leader", topic.partition_name(id.index))))
        })
        .collect()
}

/// Adds one broker's answer. Of two that answer for a partition one has been replaced, and its answer would spoil the cut.
fn merge(all: &mut LeaderEpochs, more: LeaderEpochs) -> Result<()> {
    match more.into_iter().all(|(partition, epoch)| all.insert(partition, epoch).is_none()) {
        true => Ok(()),
        false => Err(Error::Overtaken("two brokers took themselves for a partition's leader".into())),
    }
}

/// Checks that whoever answered for a partition still leads it in the same epoch, and so was its only leader throughout.
fn check_leaders(at_cut: &Image, afterwards: &Image, epochs: &LeaderEpochs) -> Result<()> {
    let is_wanted = |id: PartitionId, name: &str| {
        name == TRANSACTIONS_TOPIC
            || at_cut.topic(id.topic).is_some_and(|it| it.restoring_from.is_none() && it.partition(id.index).is_some())
    };
    let mut wanted = afterwards.partitions().filter(|(topic, id, _)| is_wanted(*id, &topic.name));
    match wanted.find(|(_, id, partition)| epochs.get(id) != Some(&partition.leader_epoch)) {
        Some((topic, id, _)) => {
            Err(Error::Overtaken(format!("{} has no settled leader", topic.partition_name(id.index))))
        }
        None => Ok(()),
    }
}

async fn call_all<R: PeerRequest>(
    cx: &Context,
    brokers: &BTreeSet<NodeId>,
    request: impl Fn() -> R,
) -> Result<Vec<R::Reply>> {
    let calls = Vec::from_iter(brokers.iter().map(|node| cx.peers().call_while_active(*node, request())));
    Ok(join_all(calls).await.into_iter().collect::<Result<_, _>>()?)
}
