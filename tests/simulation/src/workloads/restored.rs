//! The clients of a cluster that a backup is restored into. They check it against what the first cluster's were told.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use raftsman_ids::{ProducerEpoch, ProducerId};
use raftsman_records::Producer;
use tokio::time::timeout;

use super::Context;
use super::mirrored::{end_of, partitions_of, produce, producers_of};
use super::promises::{Bookmark, Promises};
use super::transactions::{IDS, number_of};
use crate::chance::{pause, pick};
use crate::client::{Consumer, Isolation, Partition, Record, batch_of};
use crate::plan::{Purpose, Topic};
use crate::progress::{PROBE_KEY, RECOVERY_TIME, described, within};
use crate::trace::tally;

/// A backup, and what is known of it.
#[derive(Clone)]
pub(crate) struct Backup {
    pub(crate) id: String,
    /// It was taken within this time.
    pub(crate) taken: Range<Duration>,
    /// The offsets that it says it has.
    pub(crate) extents: BTreeMap<Partition, Range<i64>>,
}

/// The cluster that was backed up, once its clients have stopped and their own checks have passed.
pub(crate) struct Original {
    promises: Promises,
    logs: BTreeMap<Partition, Log>,
    producers: BTreeSet<ProducerId>,
}

/// What a consumer of committed records is given.
struct Log {
    start: i64,
    records: BTreeMap<i64, Record>,
}

impl Original {
    pub(crate) async fn read(cx: &Context) -> Self {
        let (logs, mut producers) = (read_logs(cx).await, BTreeSet::new());
        for partition in logs.keys() {
            let describe = || async { described(producers_of(cx.client(), partition).await) };
            producers.extend(within(RECOVERY_TIME, &format!("the producers of {partition}"), describe).await);
        }
        Self { promises: std::mem::take(&mut cx.promises.lock()), logs, producers }
    }

    /// Checks a restore that has ended, before anything is written.
    pub(crate) async fn check(&self, cx: &Context, backup: &Backup) {
        // This fails if a transaction is left open.
        let logs = read_logs(cx).await;
        for (topic, partition) in partitions_of(&cx.cluster) {
            let (end, cut) = (end_of(cx, &partition).await, backup.extents[&partition].end);
            // The transactions that were open at the cut are aborted after it.
            let is_right = end == cut || end > cut && topic.purpose == Purpose::Transactions;
            assert!(is_right, "{partition} ends at {end}, and at {cut} in backup {}", backup.id);
            self.check_records(topic, &partition, &logs[&partition], backup);
        }
        self.check_transactions(cx, &logs, backup).await;
        self.check_bookmarks(cx, backup).await;
        tally("restores checked");
    }

    fn check_records(&self, topic: &Topic, partition: &Partition, log: &Log, backup: &Backup) {
        let check = |what: &str, record: Option<&Record>| {
            assert!(record.is_none(), "{partition} of backup {}: {record:?} {what}", backup.id);
        };
        let (original, cut, none) = (&self.logs[partition], backup.extents[partition].end, BTreeMap::new());
        let promised = self.promises.records.get(partition).unwrap_or(&none);
        let mut early = promised.range(cut..).map(|(_, it)| it).filter(|(_, at)| *at < backup.taken.start);
        check("was acknowledged before the backup, and is past its end", early.next().map(|(record, _)| record));

        let known = |offset| promised.get(&offset).map(|(record, _)| record).or(original.records.get(&offset));
        let may_be_gone = |it: &Record| it.offset < original.start || topic.is_compacted() && it.key == PROBE_KEY;
        let is_foreign = |it: &&Record| known(it.offset).map_or(!may_be_gone(it), |known| known != *it);
        check("was never committed at that offset", log.records.values().find(is_foreign));
        log.records.values().for_each(|_| tally("restored records checked"));

        let deletions = self.promises.deletions.iter().filter(|(of, _, at)| of == partition && *at <= backup.taken.end);
        let deleted = deletions.map(|(_, before, _)| *before).max().unwrap_or(0);
        let kept = if topic.purpose == Purpose::Expiring { log.start } else { log.start.min(deleted) };
        let due = promised.range(..cut).map(|(_, (record, _))| record);
        match topic.purpose {
            Purpose::Transactions => {}
            Purpose::Compacted => {
                let (theirs, ours) = (table_of(due), table_of(log.records.values()));
                check("stood at the cut, and is not restored", theirs.iter().find(|it| !ours.contains(it)).copied());
                check("was gone at the cut, and is restored", ours.iter().find(|it| !theirs.contains(it)).copied());
            }
            _ => {
                let mut due = due.chain(original.records.range(..cut).map(|(_, record)| record));
                check("is not restored", due.find(|it| it.offset >= kept && !log.records.contains_key(&it.offset)));
            }
        }
    }

    async fn check_transactions(&self, cx: &Context, logs: &BTreeMap<Partition, Log>, backup: &Backup) {
        let (topic, id) = (cx.cluster.plan.topic(Purpose::Transactions).expect("the plan has one"), &backup.id);
        let (theirs, ours) = (transactions_in(&self.logs, topic), transactions_in(logs, topic));
        for (number, keys) in &ours {
            assert_eq!(Some(keys), theirs.get(number), "transaction {number} in backup {id}, against the original");
            tally("restored transactions checked");
        }
        for (number, _) in self.promises.transactions.iter().filter(|(_, at)| **at < backup.taken.start) {
            assert!(ours.contains_key(number), "transaction {number} was committed before backup {id}, which lacks it");
        }
        let partition = Partition::new(&topic.name, 0);
        for owner in IDS {
            // A transaction commits its number, which may be past the partition's end.
            let last = ours.keys().rfind(|number| self.promises.owners[number] == owner);
            let expected = last.map(|number| backup.extents[&partition].end.min(*number as i64));
            let found = cx.committed(owner, &partition).await;
            assert_eq!(found, expected, "the offset of {owner} in backup {id}, against its last transaction");
        }
    }

    async fn check_bookmarks(&self, cx: &Context, backup: &Backup) {
        let mut client = cx.client();
        for Bookmark { group, partition, offset, confirmed_at } in &self.promises.bookmarks {
            let found = match client.committed(group, partition).await {
                Ok(found) => found,
                Err(_) => cx.committed(group, partition).await,
            };
            let (is_due, end) = (confirmed_at.is_some_and(|at| at < backup.taken.start), backup.extents[partition].end);
            assert!(
                found.map_or(!is_due, |found| found == *offset && found <= end),
                "{group} committed {offset} in {partition}, and has {found:?} from backup {}, which ends at {end}",
                backup.id
            );
            found.into_iter().for_each(|_| tally("restored offsets checked"));
        }
    }

    /// Writes as new producers with the ids of the original's, which the cluster will give out sooner or later.
    pub(crate) async fn check_new_producers(&self, cx: &Context) {
        let write = async |(topic, partition): (&Topic, Partition)| {
            let (mut client, mut written) = (cx.client(), Vec::new());
            let mut end = end_of(cx, &partition).await;
            for &id in &self.producers {
                let (key, producer) =
                    (format!("new{}", id.0), Producer { id, epoch: ProducerEpoch(0), base_sequence: 0 });
                let batch = batch_of([(&*key, Some(&*key))]).producer(producer).finish();
                let offset = produce(&mut client, &partition, &batch).await;
                assert!(offset >= end, "{partition}: new producer {} is taken for the one at offset {offset}", id.0);
                written.push(Record::new(offset, key.clone(), Some(key)));
                end = offset + 1;
                tally("writes after a restore");
            }
            let (_, log) = cx.read_all(&partition, Isolation::Committed).await;
            let lost = written.iter().find(|record| topic.purpose != Purpose::Expiring && !log.contains(record));
            assert!(lost.is_none(), "{partition}: {lost:?} was acknowledged after a restore, and is not stored");
        };
        let writes = join_all(partitions_of(&cx.cluster).map(write));
        timeout(2 * RECOVERY_TIME, writes).await.expect("a restored topic takes no writes");
    }
}

/// Asks each broker for the partitions during a restore, whatever the metadata says. None may show one that is not full.
pub(crate) async fn pry(cx: &Context, backup: &Backup) -> Infallible {
    let partitions = Vec::from_iter(partitions_of(&cx.cluster).filter(|(topic, _)| topic.purpose != Purpose::Expiring));
    let pry_at = async |node: i32| {
        let mut consumer = Consumer::new(cx.client(), &partitions[0].1, Isolation::Uncommitted);
        loop {
            pause(0..=150).await;
            let (_, partition) = pick(&partitions);
            consumer.client.assume_leader(&partition, node);
            let cut = backup.extents[&partition].end;
            (consumer.partition, consumer.position) = (partition.clone(), cut);
            let is_short = match pick(&[true, false]) {
                true => consumer.latest().await.is_ok_and(|end| end < cut),
                false => consumer.poll().await == Err(ResponseError::OffsetOutOfRange),
            };
            assert!(!is_short, "node {node} serves {partition} before it is restored up to {cut}");
            tally("looks at a topic during its restore");
        }
    };
    join_all(cx.cluster.brokers().iter().map(|broker| pry_at(broker.id))).await.remove(0)
}

async fn read_logs(cx: &Context) -> BTreeMap<Partition, Log> {
    let read = async |(_, partition)| {
        let (start, records) = cx.read_all(&partition, Isolation::Committed).await;
        (partition, Log { start, records: records.into_iter().map(|record| (record.offset, record)).collect() })
    };
    join_all(partitions_of(&cx.cluster).map(read)).await.into_iter().collect()
}

/// The last record of each key that has a value.
fn table_of<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<&'a Record> {
    let last = BTreeMap::from_iter(records.map(|record| (&record.key, record)));
    last.into_values().filter(|record| record.value.is_some() && record.key != PROBE_KEY).collect()
}

/// The keys of each transaction, across a topic's partitions.
fn transactions_in<'a>(logs: &'a BTreeMap<Partition, Log>, topic: &Topic) -> BTreeMap<usize, BTreeSet<&'a str>> {
    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    let logs = logs.iter().filter(|(partition, _)| partition.topic == topic.name);
    for record in logs.flat_map(|(_, log)| log.records.values()).filter(|record| record.key != PROBE_KEY) {
        keys.entry(number_of(record)).or_default().insert(&*record.key);
    }
    keys
}
