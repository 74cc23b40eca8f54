//! Tiered storage, backups and restores. A test's bucket is a directory beside its nodes, except in `s3`.
//!
//! Most records are one letter, in a segment of its own, so a string says what a log or the bucket holds.

mod backups;
mod books;
mod claims;
mod damage;
mod minio;
mod pipeline;
mod reading;
mod restoring;
mod s3;
mod switching;
mod trimming;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use kafka_protocol::messages::DeleteTopicsRequest;
use raftsman_rpc::admin::backup_service_client::BackupServiceClient;
use raftsman_rpc::admin::{Backup, Bucket, CreateBackupRequest, DescribeBucketRequest, ListBackupsRequest};
use raftsman_tests::requests::{EARLIEST, LATEST, text};
use raftsman_tests::{Admin, Cluster, entries, until, until_eq};

use crate::{planned, values, write};

pub(crate) const BRISK: &str = "remote.log.manager.task.interval.ms=50";
const TINY_SEGMENTS: &str = "segment.bytes=100";
/// A topic that keeps only its last batch on the disks.
const TIERED: [&str; 3] = [TINY_SEGMENTS, "remote.storage.enable=true", "local.retention.bytes=1"];
/// What ListOffsets takes in place of a timestamp.
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

/// Brokers 1 to `nodes` with one voter, not yet started.
fn brokers(nodes: i32, settings: &[&str]) -> Cluster {
    let mut cluster = planned(1, &[&[BRISK], settings].concat());
    (2..=nodes).for_each(|id| _ = cluster.add_broker(id));
    cluster
}

/// Gives a bucket to nodes 1 to `nodes`, and starts them.
fn start_at(url: &str, cluster: &mut Cluster, nodes: i32) {
    (1..=nodes).for_each(|id| _ = cluster[id].flag("--set", format!("remote.storage.url={url}")));
    cluster.start();
}

fn with_bucket(nodes: i32, settings: &[&str]) -> Cluster {
    let mut cluster = brokers(nodes, settings);
    start_at(&url(&cluster), &mut cluster, nodes);
    cluster
}

pub(crate) fn url(cluster: &Cluster) -> String {
    format!("file://{}", cluster.path("bucket").display())
}

/// Creates a [`TIERED`] topic, and returns once all but the last of `letters` are only in the bucket.
#[track_caller]
pub(crate) fn fill_tiered(cluster: &Cluster, topic: &str, replicas: &str, letters: &str) {
    cluster.create_topic(topic, replicas, &TIERED);
    write(cluster, topic, letters);
    wait_for_local_start(cluster, topic, letters.len() as i64 - 1);
}

#[track_caller]
pub(crate) fn read(cluster: &Cluster, topic: &str) -> String {
    values(cluster, topic).concat()
}

#[track_caller]
fn offset(cluster: &Cluster, topic: &str, timestamp: i64) -> i64 {
    until("an offset is listed", || {
        let listed = cluster.leader(topic).client().list_offset(topic, timestamp);
        ensure!(listed.error_code == 0, "the error is {}", listed.error_code);
        Ok(listed.offset)
    })
}

#[track_caller]
fn bounds(cluster: &Cluster, topic: &str) -> [i64; 2] {
    [EARLIEST, LATEST].map(|timestamp| offset(cluster, topic, timestamp))
}

#[track_caller]
fn wait_for_local_start(cluster: &Cluster, topic: &str, start: i64) {
    until_eq(|| offset(cluster, topic, EARLIEST_LOCAL), start);
}

/// Waits until the cluster's health has a problem with all of these parts.
#[track_caller]
fn wait_for_problem(cluster: &Cluster, parts: &[&str]) {
    until(&format!("the health says {parts:?}"), || {
        let problems = cluster.admin().problems()?;
        ensure!(problems.iter().any(|said| parts.iter().all(|part| said.contains(part))), "it says {problems:?}");
        Ok(())
    });
}

/// The files below a directory, but for those that are deleted meanwhile.
fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn objects(cluster: &Cluster, extension: &str) -> Vec<PathBuf> {
    let mut objects = files(&cluster.path("bucket"));
    objects.retain(|path| path.extension().is_some_and(|found| found == extension));
    objects
}

fn letters_in(block: &Path) -> String {
    entries(&fs::read(block).unwrap_or_default()).into_iter().map(|entry| entry.value).collect()
}

/// The letters in all of the bucket's blocks, in the order of the alphabet.
fn in_bucket(cluster: &Cluster) -> String {
    let mut letters = Vec::from_iter(objects(cluster, "log").iter().map(|block| letters_in(block)));
    letters.sort();
    letters.concat()
}

#[track_caller]
fn block_with(cluster: &Cluster, letter: &str) -> PathBuf {
    objects(cluster, "log").into_iter().find(|block| letters_in(block) == letter).expect("no block has the letter")
}

fn try_back_up(admin: &Admin) -> anyhow::Result<Backup> {
    let create = async |channel| BackupServiceClient::new(channel).create_backup(CreateBackupRequest {}).await;
    admin.call(create)?.backup.context("the reply is empty")
}

#[track_caller]
fn back_up(cluster: &Cluster) -> Backup {
    try_back_up(&cluster.admin()).unwrap()
}

/// The ids of the cluster's backups, oldest first.
#[track_caller]
fn backup_ids(cluster: &Cluster) -> Vec<String> {
    let list = async |channel| BackupServiceClient::new(channel).list_backups(ListBackupsRequest::default()).await;
    cluster.admin().call(list).unwrap().backups.into_iter().map(|backup| backup.id).collect()
}

#[track_caller]
fn status(cluster: &Cluster) -> Bucket {
    let describe = async |channel| BackupServiceClient::new(channel).describe_bucket(DescribeBucketRequest {}).await;
    cluster.admin().call(describe).unwrap().bucket.unwrap()
}

/// The command that restores from a cluster's bucket, with any more flags.
pub(crate) fn restore(source: &Cluster, flags: &str) -> String {
    format!("backup restore --from {} {flags}", url(source)).trim_end().to_owned()
}

#[track_caller]
pub(crate) fn delete_topics(cluster: &Cluster, names: &[&str]) {
    let topics = names.iter().map(|name| text(name)).collect();
    let request = DeleteTopicsRequest::default().with_topic_names(topics).with_timeout_ms(60_000);
    let deleted = cluster[1].client().call_at(5, &request).responses;
    assert!(deleted.iter().all(|topic| topic.error_code == 0), "{deleted:?}");
}
