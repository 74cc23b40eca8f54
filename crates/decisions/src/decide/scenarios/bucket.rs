//! Which uploads, backups and restores count.

use raftsman_ids::Timestamp;
use raftsman_metadata::{LastBackup, ObjectId, RemoteLog};

use super::*;

impl Cluster {
    fn with_tiered_partition() -> Self {
        let mut cluster = Self::with_partition(&[1, 2, 3], 2);
        cluster.image.apply(&Change::SetLevel(Level::LATEST));
        cluster.settings.insert("remote.storage.url".into(), "file:///bucket".into());
        cluster.configure("remote.storage.enable=true").unwrap();
        cluster
    }

    fn configure(&mut self, pairs: &str) -> Result<Vec<String>, Refusal> {
        let pairs = pairs.split(' ').map(|pair| pair.split_once('=').unwrap());
        let edits = pairs.map(|(key, value)| (key.to_owned(), ConfigEdit::Set(value.to_owned()))).collect();
        let target = ConfigTarget::Topic("t".into());
        self.submit(Configure { target, edits, replace_all: false, validate_only: false })
    }

    /// The commit of an upload that begins now, and takes the bucket's records up to `end`.
    fn upload(&self, end: i64) -> CommitManifest {
        let (began, before) = (self.image.version(), self.partition().remote.as_deref().cloned().unwrap_or_default());
        let manifest = Some(ObjectId { version: began, nonce: end as u64 });
        let remote = Some(RemoteLog { end: Offset(end), manifest, ..before });
        let leader_epoch = self.partition().leader_epoch;
        CommitManifest { partition: ID, leader_epoch, began, replaces: before.manifest, remote }
    }

    fn delete_records(&mut self, start: i64) {
        let leader_epoch = self.partition().leader_epoch;
        self.submit(AdvanceRemoteStart { partition: ID, leader_epoch, start: Offset(start) }).unwrap();
    }

    fn tiered_offsets(&self) -> Option<(i64, i64, bool)> {
        self.partition().remote.as_ref().map(|remote| (remote.start.0, remote.end.0, remote.manifest.is_some()))
    }

    fn begin_restore(&mut self, backup: &str, names: &[&str]) -> Result<Vec<String>, Refusal> {
        let topics = names.iter().map(|name| BackedUpTopic {
            name: name.parse().unwrap(),
            new_id: TopicId::random(),
            partitions: 2,
            replication_factor: 9,
            configs: Configs::new(),
        });
        self.submit(BeginRestore { backup: backup.into(), topics: topics.collect() })
    }

    fn restored_epochs(&self) -> BTreeMap<PartitionId, LeaderEpoch> {
        let restored = self.image.partitions().filter(|(topic, ..)| topic.name.starts_with("old"));
        restored.map(|(_, id, partition)| (id, partition.leader_epoch)).collect()
    }
}

#[test]
fn an_upload_is_void_after_another_upload_a_new_leader_or_a_sweep_that_did_not_know_of_it() {
    let mut cluster = Cluster::with_tiered_partition();
    let (first, second) = (cluster.upload(10), cluster.upload(20));
    cluster.submit(first).unwrap();
    assert_eq!(cluster.submit(second).unwrap_err().cause, Cause::Unsafe);

    let deposed = cluster.upload(30);
    cluster.fence(1);
    assert_eq!(cluster.submit(deposed).unwrap_err().cause, Cause::Unsafe);

    let known = cluster.upload(40);
    cluster.submit(TakeBucketTurn { horizon: known.began }).unwrap();
    cluster.submit(known).unwrap();
    let unknown = cluster.upload(50);
    cluster.submit(TakeBucketTurn { horizon: unknown.began + 1 }).unwrap();
    assert_eq!(cluster.submit(unknown).unwrap_err().cause, Cause::Unsafe);
    assert_eq!(cluster.tiered_offsets(), Some((0, 40, true)));
}

#[test]
fn an_upload_brings_back_no_record_that_was_deleted_while_it_ran() {
    let mut cluster = Cluster::with_tiered_partition();
    let first = cluster.upload(10);
    cluster.delete_records(4);
    cluster.submit(first).unwrap();
    assert_eq!(cluster.tiered_offsets(), Some((4, 10, true)));

    let second = cluster.upload(20);
    cluster.delete_records(15);
    assert!(cluster.submit(second).is_err());
    cluster.delete_records(12);
    assert_eq!(cluster.tiered_offsets(), Some((15, 15, false)));
}

#[test]
fn turning_tiering_off_deletes_records_only_on_request_and_until_then_forbids_compaction() {
    let mut cluster = Cluster::with_tiered_partition();
    cluster.submit(cluster.upload(10)).unwrap();
    cluster.configure("remote.storage.enable=false").unwrap();
    assert_eq!(cluster.tiered_offsets(), Some((0, 10, true)));
    assert!(cluster.configure("cleanup.policy=compact").unwrap_err().message.contains("still has records"));
    cluster.configure("remote.log.delete.on.disable=true cleanup.policy=compact").unwrap();
    assert!(cluster.submit(cluster.upload(10)).is_err());
    assert_eq!(cluster.tiered_offsets(), None);
}

#[test]
fn a_first_upload_is_void_once_tiering_is_off_since_the_log_start_is_then_only_local() {
    let mut cluster = Cluster::with_tiered_partition();
    cluster.configure("remote.storage.enable=false").unwrap();
    assert_eq!(cluster.submit(cluster.upload(10)).unwrap_err().cause, Cause::Unsafe);
}

#[test]
fn after_a_recovery_a_partition_may_have_missed_uploads_until_its_leader_commits() {
    let mut cluster = Cluster::with_tiered_partition();
    let is_in_doubt = |it: &Cluster| it.image.bucket().may_have_missed_uploads(it.partition().remote.as_deref());
    cluster.submit(TakeBucketTurn { horizon: 0 }).unwrap();
    assert!(!is_in_doubt(&cluster));
    cluster.image.apply(&Change::RecoverCluster { survivor: NodeId(1), skipped_versions: 100 });
    cluster.delete_records(3);
    assert!(is_in_doubt(&cluster));
    cluster.submit(cluster.upload(10)).unwrap();
    cluster.delete_records(12);
    assert!(!is_in_doubt(&cluster));
}

#[test]
fn a_tiered_topic_needs_a_bucket_and_keeps_no_more_on_disk_than_in_all() {
    let mut cluster = Cluster::with_tiered_partition();
    for (pairs, cause) in [
        ("cleanup.policy=compact,delete", "compacted"),
        ("local.retention.ms=-1", "local.retention.ms (-1) keeps more than retention.ms (604800000)"),
        ("local.retention.bytes=2 retention.bytes=1", "local.retention.bytes (2) keeps more"),
    ] {
        assert!(cluster.configure(pairs).unwrap_err().message.contains(cause), "{pairs}");
    }
    cluster.configure("local.retention.bytes=-1 local.retention.ms=604800000").unwrap();
    cluster.settings.clear();
    assert!(cluster.configure("segment.ms=1").unwrap_err().message.contains("needs a bucket"));
}

#[test]
fn a_backup_is_not_recorded_once_a_sweep_has_begun() {
    let mut cluster = Cluster::with_tiered_partition();
    let backup = Some(LastBackup { id: "b".into(), taken_at: Timestamp(1), is_damaged: false });
    let turn = cluster.submit(TakeBucketTurn { horizon: 0 }).unwrap();
    let later = cluster.submit(TakeBucketTurn { horizon: 0 }).unwrap();
    assert!(cluster.submit(RecordBackup { turn, backup: backup.clone() }).is_err());
    cluster.submit(RecordBackup { turn: later, backup: backup.clone() }).unwrap();
    assert_eq!(cluster.image.bucket().last_backup, backup);
}

#[test]
fn a_restore_creates_all_its_topics_or_none_and_opens_them_only_under_the_leaders_that_found_them_full() {
    let mut cluster = Cluster::with_tiered_partition();
    assert!(cluster.begin_restore("b1", &["old", "t"]).unwrap_err().message.contains("already exist here: t;"));
    assert!(cluster.restored_epochs().is_empty());

    cluster.begin_restore("b1", &["old", "older"]).unwrap();
    let abandoned = cluster.restored_epochs();
    cluster.begin_restore("b2", &["old", "older"]).unwrap();
    let begun = cluster.restored_epochs();
    cluster.begin_restore("b2", &["old", "older"]).unwrap();
    assert!(begun != abandoned && begun == cluster.restored_epochs());
    assert_eq!(cluster.image.topic_named("old").unwrap().replication_factor(), 4);

    let finish = |filled| FinishRestore { backup: "b2".into(), filled, cluster: None };
    let leader = cluster.image.topic_named("older").unwrap().partitions[1].leader.unwrap();
    cluster.fence(leader.0);
    assert_eq!(cluster.submit(finish(begun)).unwrap_err().cause, Cause::Unsafe);
    assert!(cluster.restored_epochs().values().all(|epoch| epoch.is_mirrored()));
    cluster.submit(finish(cluster.restored_epochs())).unwrap();
    assert!(cluster.restored_epochs().values().all(|epoch| *epoch > LeaderEpoch::LAST_MIRRORED));
    assert!(cluster.image.topics().all(|topic| topic.restoring_from.is_none()));
}
