//! Groups with `group.protocol=consumer`, under librdkafka.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{bail, ensure};
use kafka_protocol::ResponseError::{UnknownMemberId, UnstableOffsetCommit};
use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{
    ApiVersionsRequest, ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DescribeGroupsRequest,
};
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, batch, text};
use raftsman_tests::{Client, Cluster, until, until_eq};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::security::{add_acls, add_user, secured};
use crate::{assert_contains, planned, running};

/// Short heartbeat intervals that still allow for a busy machine: librdkafka gives up on a heartbeat after one.
const QUICK: &[&str] = &["group.consumer.heartbeat.interval.ms=1000", "group.consumer.min.heartbeat.interval.ms=1000"];
const CONSUMER: (&str, &str) = ("group.protocol", "consumer");
const POLL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(60);
/// The epoch of a static member that has left, and means to come back.
const AWAY: i32 = -2;

fn member(cluster: &Cluster, topic: &str, options: &[(&str, &str)]) -> BaseConsumer {
    let mut config = cluster.client_config();
    config.set("group.id", "g").set("enable.auto.commit", "false").set("auto.offset.reset", "earliest");
    options.iter().for_each(|(key, value)| _ = config.set(*key, *value));
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

fn share(member: &BaseConsumer) -> BTreeSet<String> {
    member.assignment().unwrap().elements().iter().map(|one| format!("{}-{}", one.topic(), one.partition())).collect()
}

/// Polls until the members have this many partitions each. None may have one that another has, at any time.
#[track_caller]
fn wait_for_shares(members: &[&BaseConsumer], sizes: &[usize]) {
    let observe = || {
        members.iter().for_each(|member| _ = member.poll(POLL));
        let shares: Vec<_> = members.iter().map(|member| share(member)).collect();
        assert_eq!(
            shares.iter().flatten().collect::<BTreeSet<_>>().len(),
            shares.iter().flatten().count(),
            "{shares:?}"
        );
        shares.iter().map(BTreeSet::len).collect::<Vec<_>>()
    };
    until_eq(observe, sizes);
}

#[track_caller]
fn read_and_commit(member: &BaseConsumer) -> String {
    let record = until("a record comes", || match member.poll(POLL) {
        Some(Ok(record)) => Ok(record),
        other => bail!("{other:?}"),
    });
    until("the commit is taken", || Ok(member.commit_message(&record, CommitMode::Sync)?));
    String::from_utf8_lossy(record.payload().unwrap()).into()
}

fn describe(cluster: &Cluster) -> DescribedGroup {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")]);
    cluster.coordinator("g").client().call(&request).groups.remove(0)
}

/// The group's epoch and its members' ids, once it is stable.
fn stable(cluster: &Cluster, members: &[&BaseConsumer]) -> (i32, Vec<String>) {
    until("the group is stable", || {
        members.iter().for_each(|member| _ = member.poll(POLL));
        let group = describe(cluster);
        ensure!(&*group.group_state == "Stable" && group.members.len() == members.len(), "{group:?}");
        Ok((group.group_epoch, group.members.iter().map(|member| member.member_id.to_string()).collect()))
    })
}

#[test]
fn members_keep_their_partitions_through_their_coordinators_death_and_rebalance_after_it() {
    let mut cluster = running(3, QUICK);
    cluster.create_topic("t", "1:2:3,2:3:1,3:1:2,1:3:2", &[]);
    let [first, second] = [(); 2].map(|()| member(&cluster, "t", &[CONSUMER]));
    wait_for_shares(&[&first, &second], &[2, 2]);
    let before = stable(&cluster, &[&first, &second]);

    let coordinator = cluster.coordinator("g").id;
    cluster[coordinator].kill();
    assert_eq!(stable(&cluster, &[&first, &second]), before);

    let [third, fourth] = [(); 2].map(|()| member(&cluster, "t", &[CONSUMER]));
    wait_for_shares(&[&first, &second, &third, &fourth], &[1; 4]);
    drop((second, third, fourth));
    wait_for_shares(&[&first], &[4]);
    cluster.leader("t").client().append("t", batch("after"));
    assert_eq!(read_and_commit(&first), "after");
}

#[test]
fn a_static_member_with_a_pattern_follows_topics_and_restarts_without_a_rebalance() {
    let cluster = running(1, QUICK);
    let options = [CONSUMER, ("group.instance.id", "one"), ("group.remote.assignor", "range")];
    ["eu-1", "us-1"].into_iter().for_each(|topic| cluster.create_topic(topic, "1", &[]));
    let first = member(&cluster, "^eu-.*", &options);
    wait_for_shares(&[&first], &[1]);
    cluster.create_topic("eu-2", "1,1,1", &[]);
    wait_for_shares(&[&first], &[4]);
    cluster.run("topic delete eu-1");
    wait_for_shares(&[&first], &[3]);
    let (epoch, _) = stable(&cluster, &[&first]);

    let described = cluster.run("group describe g");
    for part in ["Protocol: consumer", "Strategy: range", "topic eu-1 was created, deleted", "g      eu-2   2"] {
        assert_contains(&described, part);
    }
    drop(first);
    // A member that comes before the coordinator has heard of this is refused for good.
    until_eq(|| describe(&cluster).members[0].member_epoch, AWAY);
    let again = member(&cluster, "^eu-.*", &options);
    wait_for_shares(&[&again], &[3]);
    assert_eq!(stable(&cluster, &[&again]).0, epoch);
}

#[test]
fn with_migration_disabled_only_an_empty_group_changes_protocol() {
    let cluster = running(1, &[QUICK, &["group.consumer.migration.policy=disabled"]].concat());
    let features = cluster[1].client().call(&ApiVersionsRequest::default()).finalized_features;
    assert!(features.iter().any(|one| (&*one.name, one.max_version_level) == ("group.version", 1)));
    cluster.create_topic("t", "1", &[]);
    for (value, protocol, other) in
        [("a", "classic", "consumer"), ("b", "consumer", "classic"), ("c", "classic", "consumer")]
    {
        cluster[1].client().append("t", batch(value));
        let reader = member(&cluster, "t", &[("group.protocol", protocol)]);
        assert_eq!(read_and_commit(&reader), value);
        assert_eq!(cluster.run("group list").lines().nth(1).unwrap().split_whitespace().nth(4), Some(protocol));

        let intruder = member(&cluster, "t", &[("group.protocol", other)]);
        let refusal = if other == "classic" { "Inconsistent group protocol" } else { "group id does not exist" };
        until("the other protocol is refused", || {
            let said = format!("{:?} {:?}", intruder.poll(POLL), intruder.client().fatal_error());
            ensure!(said.contains(refusal), "{said}");
            Ok(())
        });
        drop((intruder, reader));
        until_eq(|| cluster.run("group list").contains("Empty"), true);
    }
}

#[test]
fn a_group_under_load_goes_over_to_the_consumer_protocol_and_back_one_member_at_a_time() {
    let cluster = running(1, &[QUICK, &["group.initial.rebalance.delay.ms=0"]].concat());
    cluster.create_topic("t", "1,1,1,1", &[]);
    let producer: BaseProducer = cluster.client_config().create().unwrap();
    let start = |strategy: Option<&str>| {
        let mut options = vec![("enable.auto.commit", "true"), ("fetch.wait.max.ms", "20")];
        match strategy {
            Some(name) => options.extend([("partition.assignment.strategy", name), ("heartbeat.interval.ms", "100")]),
            None => options.push(CONSUMER),
        }
        member(&cluster, "t", &options)
    };
    let (mut sent, mut read) = (0, BTreeSet::new());
    // Writes until the members share the partitions and have these member types, and then reads to the end.
    let mut work = |members: &[BaseConsumer], types: &[i8]| {
        let mut is_settled = false;
        until("the members settle and read every record", || {
            for _ in 0..if is_settled { 0 } else { 4 } {
                let value = format!("{sent}");
                producer.send(BaseRecord::<(), _>::to("t").partition(sent % 4).payload(&value)).unwrap();
                sent += 1;
            }
            producer.poll(Duration::ZERO);
            for member in members {
                let records = std::iter::from_fn(|| member.poll(POLL)).filter_map(Result::ok);
                read.extend(records.map(|record| record.payload().unwrap().to_vec()));
            }
            let shares: Vec<_> = members.iter().map(share).collect();
            assert!(shares[0].is_disjoint(&shares[1]), "{shares:?}");
            let mut found = Vec::from_iter(describe(&cluster).members.iter().map(|member| member.member_type));
            found.sort_unstable();
            is_settled = found == types && shares.iter().all(|share| share.len() == 2);
            ensure!(is_settled && read.len() == sent as usize, "{found:?} {shares:?}: {} of {sent}", read.len());
            Ok(())
        });
    };

    let (cooperative, eager) = (Some("cooperative-sticky"), Some("range"));
    let mut members = vec![start(cooperative), start(cooperative)];
    work(&members, &[]);
    for (strategy, types) in [(None, &[0, 1][..]), (None, &[1, 1]), (eager, &[0, 1]), (eager, &[])] {
        drop(members.remove(0));
        members.push(start(strategy));
        work(&members, types);
    }
    assert_contains(&cluster.run("group describe g"), "Protocol: classic");
}

#[test]
fn a_members_offsets_are_committed_and_aborted_with_its_transactions() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    cluster[1].client().append("t", batch("v"));
    let reader = member(&cluster, "t", &[CONSUMER]);
    assert_eq!(read_and_commit(&reader), "v");
    let producer: BaseProducer = cluster.client_config().set("transactional.id", "x").create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    let stable_offset = || {
        let request = requests::offset_fetch("g").with_require_stable(true);
        let found = cluster.coordinator("g").client().call_at(7, &request).topics.remove(0).partitions.remove(0);
        (found.committed_offset, found.error_code)
    };
    let begin_with = |offset| {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("t", 0, Offset::Offset(offset)).unwrap();
        producer.begin_transaction().unwrap();
        producer.send_offsets_to_transaction(&offsets, &reader.group_metadata().unwrap(), TIMEOUT).unwrap();
        assert_eq!(stable_offset(), (-1, UnstableOffsetCommit.code()));
    };

    begin_with(5);
    producer.commit_transaction(TIMEOUT).unwrap();
    until_eq(stable_offset, (5, 0));
    begin_with(9);
    producer.abort_transaction(TIMEOUT).unwrap();
    until_eq(stable_offset, (5, 0));
}

#[test]
fn a_heartbeat_interval_outside_its_bounds_stops_a_node_from_starting() {
    let mut cluster = planned(1, &["group.consumer.heartbeat.interval.ms=100"]);
    cluster[1].spawn();
    assert_contains(&cluster[1].wait_for_failure(), "group.consumer.min.heartbeat.interval.ms, which is 5000");
}

/// A heartbeat that says everything, of a member that subscribes to all topics and has yet to own any.
fn heartbeat(member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(text("g")).with_member_id(text(member));
    let request = request.with_member_epoch(epoch).with_rebalance_timeout_ms(60_000);
    request.with_subscribed_topic_regex(Some(text("[^_].*"))).with_topic_partitions(Some(Vec::new()))
}

#[test]
fn a_leave_on_an_older_connection_takes_effect() {
    let cluster = running(1, &[]);
    let mut older = cluster.coordinator("g").client();
    older.call(&ApiVersionsRequest::default());
    let mut newer = cluster[1].client();
    until_eq(|| newer.call(&heartbeat("m", 0)).member_epoch, 1);
    assert_eq!(older.call(&heartbeat("m", -1)).member_epoch, -1);
    assert_eq!(newer.call(&heartbeat("m", 1)).error_code, UnknownMemberId.code());
}

#[test]
fn a_pattern_gives_and_shows_each_user_only_its_own_topics() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &[]);
    ["anns", "bobs", "secret"].into_iter().for_each(|topic| cluster.create_topic(topic, "1", &[]));
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| cluster[1].client_as(&add_user(&cluster, user)).unwrap());
    add_acls(&cluster, &["allow * Read group g", "allow ann Read topic anns", "allow bob Read topic bobs"]);
    add_acls(&cluster, &["allow bob Describe topic anns"]);
    let id_of = |topic| cluster[1].client().topic(topic).topic_id;
    let share = |client: &mut Client, member, epoch: &mut i32| {
        let reply = client.call(&heartbeat(member, *epoch));
        *epoch = reply.member_epoch;
        Vec::from_iter(reply.assignment.into_iter().flat_map(|all| all.topic_partitions).map(|one| one.topic_id))
    };
    let (mut anns_epoch, mut bobs_epoch) = (0, 0);
    until_eq(|| share(&mut bob, "bob", &mut bobs_epoch), [id_of("bobs")]);
    until_eq(|| share(&mut ann, "ann", &mut anns_epoch), [id_of("anns")]);
    let named_to = |client: &mut Client| {
        let members =
            client.call(&DescribeGroupsRequest::default().with_groups(vec![text("g")])).groups.remove(0).members;
        let bytes = Vec::from_iter(members.into_iter().flat_map(|one| [one.member_metadata, one.member_assignment]));
        ["anns", "bobs", "secret"].map(|topic| String::from_utf8_lossy(&bytes.concat()).contains(topic))
    };
    assert_eq!([named_to(&mut ann), named_to(&mut bob)], [[true, false, false], [true, true, false]]);

    add_acls(&cluster, &["deny ann Read topic anns", "allow bob Read topic anns", "deny bob Read topic bobs"]);
    let shares = || [share(&mut ann, "ann", &mut anns_epoch), share(&mut bob, "bob", &mut bobs_epoch)];
    until_eq(shares, [vec![], vec![id_of("anns")]]);
}
