//! The object that makes a backup, and finding those of a bucket. A restore needs nothing but the bucket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, NaiveDateTime};
use futures_util::{StreamExt, TryStreamExt, stream};
use raftsman_bucket::{Bucket, BucketError, ClusterDir};
use raftsman_codec::structs;
use raftsman_ids::Timestamp;
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{BackedUpPartition, Image, Topic};
use raftsman_peer::Failure;
use raftsman_peer::archive::BackupSummary;
use raftsman_peer::mirror::GroupOffsets;

use crate::error::{Error, Result};

const TIME_IN_ID: &str = "%Y%m%dT%H%M%SZ";
/// How many backups are in memory at once while they are listed.
pub(crate) const READ_AT_ONCE: usize = 4;

pub(crate) struct Backup {
    pub(crate) image: Image,
    pub(crate) taken_at: Timestamp,
    /// The defaults that the brokers gave to topics, where those decide what a topic keeps.
    pub(crate) topic_defaults: Configs,
    /// All partitions of each topic that it holds.
    pub(crate) partitions: Vec<BackedUpPartition>,
    pub(crate) groups: Vec<GroupOffsets>,
    pub(crate) uploaded_bytes: u64,
    pub(crate) commit_pause: Duration,
    /// The earlier backup whose segments it may name. Any others are the tier's, or its own.
    pub(crate) builds_on: Option<String>,
}

structs! {
    Backup { image, taken_at, topic_defaults, partitions, groups, uploaded_bytes, commit_pause, builds_on };
}

impl Backup {
    pub(crate) async fn read(dir: &ClusterDir, id: &str) -> Result<Self, BucketError> {
        dir.backup(id).await
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        let held = BTreeSet::from_iter(self.partitions.iter().map(|one| one.partition.topic));
        self.image.topics().filter(move |topic| held.contains(&topic.id))
    }

    pub(crate) fn summary(&self, id: &str) -> BackupSummary {
        BackupSummary {
            id: id.to_owned(),
            taken_at: self.taken_at,
            topics: self.topics().count(),
            partitions: self.partitions.len(),
            groups: self.groups.len(),
            bytes: self.partitions.iter().map(|one| one.bytes).sum(),
            uploaded_bytes: self.uploaded_bytes,
            commit_pause: self.commit_pause,
            fault: None,
        }
    }
}

/// A backup's id is its time, for people, and its turn, which orders backups whatever the clocks did.
pub(crate) fn new_id(taken_at: Timestamp, turn: u64) -> String {
    format!("{}-{turn}", DateTime::from_timestamp_millis(taken_at.0).unwrap_or_default().format(TIME_IN_ID))
}

/// The turn and the time in an id.
pub(crate) fn parse_id(id: &str) -> Option<(u64, Timestamp)> {
    let (time, turn) = id.split_once('-')?;
    let time = NaiveDateTime::parse_from_str(time, TIME_IN_ID).ok()?.and_utc();
    Some((turn.parse().ok()?, Timestamp(time.timestamp_millis())))
}

/// The ids of a cluster's backups, oldest first.
pub(crate) async fn ids(dir: &ClusterDir) -> Result<Vec<String>> {
    let mut ids = dir.backups().await?;
    ids.retain(|id| parse_id(id).is_some());
    ids.sort_by_cached_key(|id| parse_id(id));
    Ok(ids)
}

/// The id among `ids` that an operator means, or else the newest.
pub(crate) fn choose<'a>(ids: &'a [String], wanted: Option<&str>) -> Result<&'a String> {
    let found = ids.iter().rfind(|id| wanted.is_none_or(|wanted| id.eq_ignore_ascii_case(wanted.trim())));
    let absent = || match wanted {
        Some(id) => format!("there is no backup {id:?}"),
        None => "there is no backup yet; `raftsman backup create` takes one".to_owned(),
    };
    found.ok_or_else(|| Failure::NotFound(absent()).into())
}

/// The directory under a prefix that has backups.
pub(crate) async fn find_dir(bucket: &Bucket) -> Result<ClusterDir> {
    let mut found = Vec::new();
    for dir in bucket.clusters().await? {
        if !ids(&dir).await?.is_empty() {
            found.push(dir);
        }
    }
    let url = bucket.url();
    match <[_; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(none) if none.is_empty() => {
            Err(Failure::NotFound(format!("{url} has no backup; give the cluster's remote.storage.url as it was"))
                .into())
        }
        Err(_) => Err(Error::invalid(format!(
            "{url} has backups of several clusters; move one's directory to a prefix of its own"
        ))),
    }
}

pub(crate) async fn list(dir: &ClusterDir) -> Result<Vec<BackupSummary>> {
    let summarize = async |id: String| match Backup::read(dir, &id).await {
        Ok(backup) => Ok(Some(backup.summary(&id))),
        Err(error @ BucketError::Unavailable { .. }) => Err(error),
        Err(BucketError::Missing(_)) => Ok(None),
        Err(fault) => Ok(Some(unreadable(&id, &fault))),
    };
    let summaries = stream::iter(Vec::from_iter(ids(dir).await?.into_iter().map(summarize))).buffered(READ_AT_ONCE);
    Ok(summaries.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

pub(crate) fn unreadable(id: &str, fault: &BucketError) -> BackupSummary {
    let (_, taken_at) = parse_id(id).unwrap_or_default();
    BackupSummary { id: id.to_owned(), taken_at, fault: Some(fault.to_string()), ..BackupSummary::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_ordered_by_their_turns_and_chosen_as_people_type_them() {
        let (early, late) = (new_id(Timestamp(1_800_000_000_999), 9), new_id(Timestamp(1000), 10));
        assert_eq!(early, "20270115T080000Z-9");
        assert!(parse_id(&early) < parse_id(&late));
        assert_eq!(parse_id("../owner"), None);
        let ids = [early.clone(), late.clone()];
        assert_eq!((choose(&ids, None).unwrap(), choose(&ids, Some(" 20270115t080000z-9 ")).unwrap()), (&late, &early));
        assert!(choose(&ids, Some("20270115")).is_err());
    }
}
