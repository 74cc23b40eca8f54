//! A share group that works through what the other clients write. Each record must end accepted or as a dead letter.

mod member;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::messages::DescribeShareGroupOffsetsRequest;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use parking_lot::Mutex;
use raftsman_queue_history::{DeadLetter, History, Log};
use tokio_util::sync::CancellationToken;

use self::member::Member;
use super::Context;
use crate::chance::{number, percent};
use crate::client::admin::GROUP_RESOURCE;
use crate::client::{Client, Isolation, Key, Partition, check, text};
use crate::cluster::Cluster;
use crate::ledger::Ledger;
use crate::plan::{DEAD_LETTER_TOPIC, DELIVERY_LIMIT, Purpose, Topic};
use crate::progress::{PROBE_KEY, RECOVERY_TIME, described, within};
use crate::trace::tally_many;

const GROUP: &str = "queue";

/// Gives the group its configs. That comes before the topics are created, so a broker that knows a topic knows them too.
pub(crate) async fn configure(cluster: &Arc<Cluster>) {
    let configs = [
        ("share.auto.offset.reset", "earliest"),
        ("share.isolation.level", "read_committed"),
        ("errors.deadletterqueue.topic.name", DEAD_LETTER_TOPIC),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    let alter = || async { described(Client::new(cluster).alter_configs(GROUP_RESOURCE, GROUP, &configs).await) };
    within(RECOVERY_TIME, "the share group to be configured", alter).await;
}

pub(super) async fn run(cx: Context, dead_letters: Vec<Partition>) {
    let is_read = |topic: &&Topic| topic.purpose != Purpose::DeadLetters && percent(60);
    let (first, others) = cx.cluster.plan.topics.split_first().expect("there is a durable topic");
    let topics = Vec::from_iter([first].into_iter().chain(others.iter().filter(is_read)));
    let (history, drained) = (Mutex::<History>::default(), CancellationToken::new());
    let members = join_all((0..number(2..=3)).map(|_| Member::new(&cx, &topics, &history).run()));
    let drain = async {
        cx.stop.cancelled().await;
        let start_offsets = await_no_lag(&cx, &topics).await;
        drained.cancel();
        start_offsets
    };
    let (_, start_offsets) = tokio::join!(drained.run_until_cancelled(members), drain);

    let (mut logs, mut letters) = (Vec::new(), Vec::new());
    for (topic, partition) in partitions_of(&topics) {
        let records = cx.read_all(&partition, Isolation::Committed).await.1;
        logs.push(Log {
            partition: partition.to_string(),
            values: records.into_iter().map(|record| (record.offset, record.value.unwrap_or_default())).collect(),
            is_whole: topic.purpose != Purpose::Expiring && !topic.is_compacted(),
            start_offset: start_offsets[&partition],
            may_have_lost: Ledger::new(&cx.cluster, partition, topic.purpose).may_have_lost(),
        });
    }
    for partition in &dead_letters {
        for record in cx.read_all(partition, Isolation::Uncommitted).await.1 {
            let letter = DeadLetter::read(&record.headers, record.value.unwrap_or_default());
            assert!(letter.is_some() || record.key == PROBE_KEY, "a dead letter has the headers {:?}", record.headers);
            letters.extend(letter);
        }
    }
    let counts = history.lock().check(&logs, &letters, DELIVERY_LIMIT);
    let counts = counts.unwrap_or_else(|anomalies| panic!("the share group's history is wrong:\n{anomalies}"));
    tally_many("queued records accepted", counts.accepted);
    tally_many("queued records accepted with no confirmation", counts.accepted_unconfirmed);
    tally_many("queued records delivered again", counts.redeliveries);
    tally_many("queued records whose acknowledgement was refused", counts.refusals);
    tally_many("queued records whose lock was renewed", counts.renewals);
    tally_many("dead letters", counts.dead_letters);
    tally_many("dead letters copied again", counts.repeated_dead_letters);
}

/// Waits until the group has no lag and is past every record that its topics have now, and returns its start offsets.
async fn await_no_lag(cx: &Context, topics: &[&Topic]) -> BTreeMap<Partition, i64> {
    let mut last_offsets = BTreeMap::new();
    for (_, partition) in partitions_of(topics) {
        let last = cx.read_all(&partition, Isolation::Committed).await.1.pop();
        last_offsets.insert(partition, last.map_or(-1, |record| record.offset));
    }
    let describe = || async {
        let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(GROUP).into());
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)]);
        let group = described(cx.client().call_coordinator(Key::Group(GROUP), 1, &request).await)?.groups.remove(0);
        described(check(group.error_code))?;
        let mut start_offsets = BTreeMap::new();
        for (partition, last) in &last_offsets {
            let topic = group.topics.iter().find(|topic| topic.topic_name.as_str() == partition.topic);
            match topic.and_then(|topic| topic.partitions.iter().find(|one| one.partition_index == partition.index)) {
                Some(found) if found.lag == 0 && found.start_offset > *last => {
                    start_offsets.insert(partition.clone(), found.start_offset)
                }
                found => return Err(format!("{partition} has a record at {last}, and the group has {found:?}")),
            };
        }
        Ok(start_offsets)
    };
    within(2 * RECOVERY_TIME, "the share group to have no lag", describe).await
}

fn partitions_of<'a>(topics: &[&'a Topic]) -> Vec<(&'a Topic, Partition)> {
    let of_topic =
        |topic: &'a Topic| (0..topic.partitions).map(move |index| (topic, Partition::new(&topic.name, index)));
    topics.iter().copied().flat_map(of_topic).collect()
}
