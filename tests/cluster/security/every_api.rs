//! Every version of every advertised API, as those who may not use it and as those who just may.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, ALL, BROKER, LATEST, TOPIC, batch, text};
use raftsman_tests::{Client, Cluster, Credentials, TxnProducer, shares};

use super::walk::{HIDDEN, callers_short_of_a_right, hide_things, state};
use super::{acl, add_acls, all_acls, secured, set_password};
use crate::tenants::alter_quota;

/// The codes of a denial for a topic, a group, the cluster and a transactional id.
const DENIALS: [i16; 4] = [29, 30, 31, 53];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    /// The API tells of nothing but the brokers and the protocol.
    Public,
    Refuses,
    Filters,
}

/// Sends a version of a request, and returns the response as `Debug` writes it.
type Sender = Box<dyn Fn(&mut Client, i16) -> io::Result<String>>;

struct Probe {
    key: ApiKey,
    guard: Guard,
    /// The rights that the request needs, each as an operation and a kind of resource.
    needs: &'static [&'static str],
    send: Sender,
}

fn probe<R: Request<Response: Debug>>(
    guard: Guard,
    needs: &'static [&'static str],
    request: impl Fn(i16) -> R + 'static,
) -> Probe {
    let send = move |client: &mut Client, version| {
        client.try_call_at(version, &request(version)).map(|reply| format!("{reply:?}"))
    };
    Probe { key: R::KEY.try_into().unwrap(), guard, needs, send: Box::new(send) }
}

fn refused<R: Request<Response: Debug> + Clone + 'static>(needs: &'static [&'static str], request: R) -> Probe {
    probe(Guard::Refuses, needs, move |_| request.clone())
}

fn filtered<R: Request<Response: Debug> + Clone + 'static>(needs: &'static [&'static str], request: R) -> Probe {
    probe(Guard::Filters, needs, move |_| request.clone())
}

fn public<R: Request<Response: Debug> + Default + 'static>() -> Probe {
    probe(Guard::Public, &[], |_| R::default())
}

fn one<T: Default>(fill: impl FnOnce(T) -> T) -> Vec<T> {
    vec![fill(T::default())]
}

fn hidden<T: From<kafka_protocol::protocol::StrBytes>>() -> T {
    text(HIDDEN)
}

/// A request of each API. Those that would delete what the others look for come last.
#[rustfmt::skip]
fn probes(cluster: &Cluster, producer: &TxnProducer) -> Vec<Probe> {
    use Guard::{Filters, Refuses};
    let id = cluster[1].client().topic(HIDDEN).topic_id;
    let with_id = |mut request: ProduceRequest| { request.topic_data[0].topic_id = id; request };
    let mut commit = requests::offset_commit(HIDDEN, HIDDEN, 99);
    commit.topics[0].topic_id = id;
    vec![
        public::<ApiVersionsRequest>(),
        public::<SaslHandshakeRequest>(),
        public::<SaslAuthenticateRequest>(),
        public::<DescribeClusterRequest>(),

        probe(Filters, &["Describe topic"], |version| MetadataRequest::default().with_topics((version == 0).then(Vec::new))),
        filtered(&["Describe topic"], DescribeTopicPartitionsRequest::default()),
        filtered(&["Describe group"], ListGroupsRequest::default()),
        filtered(&["Describe transaction"], ListTransactionsRequest::default()),
        filtered(&["Describe cluster"], DescribeLogDirsRequest::default().with_topics(None)),
        refused(&["Describe topic"], requests::metadata(HIDDEN)),
        refused(&["Describe topic", "Create topic"], requests::metadata("hidden-absent")),
        refused(&["Describe topic"], DescribeTopicPartitionsRequest::default()
            .with_topics(one(|it: describe_topic_partitions_request::TopicRequest| it.with_name(hidden())))),

        refused(&["Write topic"], with_id(requests::produce(HIDDEN, batch("forged"), ALL))),
        refused(&["Write topic", "Write transaction"], with_id(producer.produce(HIDDEN, 1, "forged"))),
        probe(Refuses, &["Read topic"], move |_| {
            let mut request = requests::fetch(HIDDEN, &[(0, 0)]);
            request.topics[0].topic_id = id;
            request
        }),
        refused(&["Describe topic"], requests::list_offsets(HIDDEN, LATEST)),
        refused(&["Describe topic"], OffsetForLeaderEpochRequest::default().with_topics(one(
            |it: offset_for_leader_epoch_request::OffsetForLeaderTopic| it.with_topic(hidden()).with_partitions(one(|it| it))))),
        refused(&["Read topic"], DescribeProducersRequest::default().with_topics(one(
            |it: describe_producers_request::TopicRequest| it.with_name(hidden()).with_partition_indexes(vec![0])))),

        probe(Refuses, &["Describe group"], |version| match version {
            ..4 => FindCoordinatorRequest::default().with_key(hidden()),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![hidden()]),
        }),
        refused(&["Read group"], JoinGroupRequest::default().with_group_id(hidden())),
        refused(&["Read group"], SyncGroupRequest::default().with_group_id(hidden())),
        refused(&["Read group"], HeartbeatRequest::default().with_group_id(hidden())),
        refused(&["Read group"], LeaveGroupRequest::default().with_group_id(hidden())),
        refused(&["Read group", "Describe topic"], ConsumerGroupHeartbeatRequest::default()
            .with_group_id(hidden()).with_subscribed_topic_names(Some(vec![hidden()]))),
        refused(&["Describe group"], ConsumerGroupDescribeRequest::default().with_group_ids(vec![hidden()])),
        refused(&["Describe group"], DescribeGroupsRequest::default().with_groups(vec![hidden()])),
        probe(Refuses, &["Describe group", "Describe topic"], move |version| match version {
            ..8 => OffsetFetchRequest::default().with_group_id(hidden()).with_topics(Some(one(
                |it: offset_fetch_request::OffsetFetchRequestTopic| it.with_name(hidden()).with_partition_indexes(vec![0])))),
            _ => OffsetFetchRequest::default().with_groups(one(
                |it: offset_fetch_request::OffsetFetchRequestGroup| it.with_group_id(hidden()).with_topics(Some(one(
                |it: offset_fetch_request::OffsetFetchRequestTopics| it.with_name(hidden()).with_topic_id(id).with_partition_indexes(vec![0])))))),
        }),
        refused(&["Read group", "Read topic"], commit),

        refused(&["Read group", "Describe topic"], shares::heartbeat(HIDDEN, "m", HIDDEN)),
        refused(&["Describe group"], ShareGroupDescribeRequest::default().with_group_ids(vec![hidden()])),
        probe(Refuses, &["Read group", "Read topic"], move |_| ShareFetchRequest::default()
            .with_group_id(Some(hidden())).with_member_id(Some(text(&fastrand::u64(..).to_string()))).with_max_records(1)
            .with_topics(one(|it: share_fetch_request::FetchTopic| it.with_topic_id(id).with_partitions(one(|it| it))))),
        refused(&["Read group"], ShareAcknowledgeRequest::default().with_group_id(Some(hidden()))),
        refused(&["Describe group", "Describe topic"], DescribeShareGroupOffsetsRequest::default().with_groups(one(
            |it: describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup| it.with_group_id(hidden()).with_topics(Some(one(
            |it: describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic| it.with_topic_name(hidden()).with_partitions(vec![0]))))))),
        refused(&["Read group", "Read topic"], shares::alter_offsets(HIDDEN, HIDDEN, 0)),
        refused(&["Delete group", "Read topic"], DeleteShareGroupOffsetsRequest::default().with_group_id(hidden()).with_topics(one(
            |it: delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic| it.with_topic_name(hidden())))),

        refused(&["IdempotentWrite cluster"], InitProducerIdRequest::default().with_transactional_id(None)),
        refused(&["Write transaction", "Write topic"], producer.add(&[HIDDEN])),
        refused(&["Write transaction", "Read group"], producer.add_offsets(HIDDEN)),
        refused(&["Write transaction", "Read group", "Read topic"], producer.commit_offset(HIDDEN, HIDDEN, 99)),
        refused(&["Describe transaction"], DescribeTransactionsRequest::default().with_transactional_ids(vec![hidden()])),
        refused(&["Alter cluster"], producer.write_marker(HIDDEN, false)),
        refused(&["Write transaction"], producer.end(true)),
        refused(&["Write transaction"], InitProducerIdRequest::default()
            .with_transactional_id(Some(hidden())).with_transaction_timeout_ms(1000)),

        refused(&["Describe cluster"], DescribeQuorumRequest::default()),
        refused(&["Describe cluster"], ListPartitionReassignmentsRequest::default()),
        refused(&["Describe cluster"], all_acls()),
        refused(&["DescribeConfigs cluster"], DescribeClientQuotasRequest::default()),
        refused(&["AlterConfigs cluster"], alter_quota("user=forged", "producer_byte_rate", Some(1.0))),
        refused(&["Describe cluster"], DescribeUserScramCredentialsRequest::default()),
        refused(&["Alter cluster"], AlterPartitionReassignmentsRequest::default()),
        refused(&["Alter cluster"], ElectLeadersRequest::default().with_topic_partitions(Some(one(
            |it: elect_leaders_request::TopicPartitions| it.with_topic(hidden()).with_partitions(vec![0]))))),
        refused(&["Alter cluster"], UnregisterBrokerRequest::default().with_broker_id(BrokerId(1))),
        refused(&["Alter cluster"], set_password("forged", "forged")),
        refused(&["Alter cluster"], CreateAclsRequest::default().with_creations(vec![acl("allow forged All cluster")])),
        refused(&["Alter cluster"], DeleteAclsRequest::default().with_filters(one(|it| it))),

        refused(&["DescribeConfigs topic", "DescribeConfigs cluster"], DescribeConfigsRequest::default().with_resources(
            [(TOPIC, HIDDEN), (BROKER, "1")].map(|(kind, name)| describe_configs_request::DescribeConfigsResource::default()
                .with_resource_type(kind).with_resource_name(text(name))).into())),
        refused(&["DescribeConfigs group"], DescribeConfigsRequest::default().with_resources(one(
            |it: describe_configs_request::DescribeConfigsResource| it.with_resource_type(requests::GROUP).with_resource_name(hidden())))),
        refused(&["DescribeConfigs cluster"], ListConfigResourcesRequest::default()),
        refused(&["AlterConfigs group"], requests::alter_configs(requests::GROUP, HIDDEN, &["share.delivery.count.limit=3"])),
        refused(&["AlterConfigs topic"], requests::alter_configs(TOPIC, HIDDEN, &["retention.ms=77777777"])),
        refused(&["AlterConfigs cluster"], requests::alter_configs(BROKER, "", &["log.retention.ms=77777777"])),
        refused(&["AlterConfigs topic"], AlterConfigsRequest::default().with_resources(one(
            |it: alter_configs_request::AlterConfigsResource| it.with_resource_type(TOPIC).with_resource_name(hidden())))),
        refused(&["Create topic"], CreateTopicsRequest::default().with_topics(one(
            |it: create_topics_request::CreatableTopic| it.with_name(text("hidden-new")).with_num_partitions(1).with_replication_factor(1)))),
        refused(&["Alter topic"], CreatePartitionsRequest::default().with_topics(one(
            |it: create_partitions_request::CreatePartitionsTopic| it.with_name(hidden()).with_count(2).with_assignments(None)))),

        refused(&["Delete group", "Read topic"], OffsetDeleteRequest::default().with_group_id(hidden()).with_topics(one(
            |it: offset_delete_request::OffsetDeleteRequestTopic| it.with_name(hidden()).with_partitions(one(|it| it))))),
        refused(&["Delete group"], DeleteGroupsRequest::default().with_groups_names(vec![hidden()])),
        refused(&["Delete topic"], DeleteRecordsRequest::default().with_topics(one(
            |it: delete_records_request::DeleteRecordsTopic| it.with_name(hidden()).with_partitions(one(
            |it: delete_records_request::DeleteRecordsPartition| it.with_offset(1)))))),
        probe(Refuses, &["Delete topic"], move |version| match version {
            ..6 => DeleteTopicsRequest::default().with_topic_names(vec![hidden()]),
            _ => DeleteTopicsRequest::default().with_topics(one(
                |it: delete_topics_request::DeleteTopicState| it.with_name(None).with_topic_id(id))),
        }),
    ]
}

impl Probe {
    /// Leaves out the legacy versions, which cannot be encoded. Each is decoded as the next, before the guard sees it.
    fn versions(&self) -> impl Iterator<Item = i16> {
        raftsman_wire::served(self.key).unwrap().filter(|version| !raftsman_wire::is_legacy(self.key, *version))
    }

    #[track_caller]
    fn expect(&self, client: &mut Client, version: i16, is_allowed: bool, who: &str) {
        let reply = (self.send)(client, version).unwrap_or_else(|error| panic!("{:?} {version}: {error}", self.key));
        // A topic is created even for one who may not read its configs back.
        let reply = reply.replace("topic_config_error_code", "");
        let mut codes = reply.split("error_code: ").filter_map(|rest| rest.split([',', ' ']).next()?.parse().ok());
        let is_denied = codes.any(|code: i16| DENIALS.contains(&code));
        let as_expected = match self.guard {
            Guard::Public => !is_denied && !reply.contains(HIDDEN),
            Guard::Refuses => is_denied != is_allowed,
            Guard::Filters => reply.contains(HIDDEN) == is_allowed,
        };
        assert!(as_expected, "{who} sent version {version} of {:?}, and got {reply}", self.key);
    }
}

fn furnish(cluster: &Cluster) -> Vec<Probe> {
    let (probes, mut client) = (probes(cluster, &hide_things(cluster)), cluster[1].client());
    let advertised = client.call(&ApiVersionsRequest::default()).api_keys;
    assert_eq!(
        BTreeSet::from_iter(probes.iter().map(|probe| probe.key as i16)),
        advertised.iter().map(|api| api.api_key).collect()
    );
    probes
}

#[test]
fn the_anonymous_and_the_unprivileged_are_refused_and_change_nothing() {
    let (cluster, ca) = secured(1, SecurityProtocol::Ssl, &[]);
    let probes = furnish(&cluster);
    add_acls(&cluster, &["allow CN=ann Read topic other", "allow CN=ann All group other", "allow bob All topic *"]);
    let (before, anonymous) = (state(&cluster), cluster.credentials().anonymous());
    for (who, credentials) in [("ann", anonymous.clone().with_certificate(ca.issue("ann", &[]))), ("no one", anonymous)]
    {
        let mut client = cluster[1].client_as(&credentials).unwrap();
        for probe in &probes {
            probe.versions().for_each(|version| probe.expect(&mut client, version, false, who));
        }
    }
    assert!(state(&cluster) == before, "it was {before}, and is {}", state(&cluster));
}

#[test]
fn each_right_is_needed_and_together_they_are_enough() {
    let (cluster, ca) = secured(1, SecurityProtocol::Ssl, &[]);
    let probes = furnish(&cluster);
    for (probe, lacking, credentials) in callers_short_of_a_right(&cluster, &ca, &probes, |probe| probe.needs) {
        let mut client = cluster[1].client_as(&credentials).unwrap();
        probe.expect(
            &mut client,
            probe.versions().max().unwrap(),
            lacking.is_none(),
            &format!("one who lacks {lacking:?}"),
        );
    }
}

#[test]
fn before_a_login_only_the_handshake_is_answered() {
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &["connection.failed.authentication.delay.ms=0"]);
    let (probes, before) = (furnish(&cluster), state(&cluster));
    let is_answered = |probe: &&Probe| {
        probe
            .versions()
            .any(|version| (probe.send)(&mut cluster[1].client_as(&Credentials::default()).unwrap(), version).is_ok())
    };
    let answered = Vec::from_iter(probes.iter().filter(is_answered).map(|probe| probe.key));
    assert_eq!(answered, [ApiKey::ApiVersions, ApiKey::SaslHandshake]);
    assert!(state(&cluster) == before, "it was {before}, and is {}", state(&cluster));
}
