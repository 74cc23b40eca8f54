//! Fetch sessions, leader hints, and what a listener tells and believes.

mod nearest;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{ForgottenTopic, ReplicaState};
use kafka_protocol::messages::*;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME, LEADER, batch, text};
use raftsman_tests::{Client, Cluster, entries};

use crate::{planned, running, with_one_voter};

/// The partitions in a reply, each with the offsets of its records.
fn contents(reply: &FetchResponse) -> Vec<(i32, Vec<i64>)> {
    assert_eq!(reply.error_code, 0);
    let offsets = |records: &[u8]| entries(records).iter().map(|entry| entry.offset).collect();
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|one| (one.partition_index, offsets(one.records.as_deref().unwrap_or_default()))).collect()
}

fn in_session(client: &mut Client, id: i32, epoch: i32, request: FetchRequest) -> FetchResponse {
    client.call_at(FETCH_BY_NAME, &request.with_session_id(id).with_session_epoch(epoch))
}

fn write(cluster: &Cluster, partition: i32) {
    let mut client = cluster[1].client();
    let sent = client.send(&requests::produce_to("t", partition, batch("v"), ALL));
    assert_eq!(client.produced(&sent).error_code, 0);
}

fn by_id(cluster: &Cluster, mut request: FetchRequest) -> FetchRequest {
    request.topics.iter_mut().for_each(|topic| topic.topic_id = cluster[1].client().topic(&topic.topic).topic_id);
    request
}

#[test]
fn a_session_reports_only_news_and_outlives_its_connection() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1,1,1", &[]);
    write(&cluster, 0);
    let (mut client, nothing) = (cluster[1].client(), FetchRequest::default);

    let full = in_session(&mut client, 0, 0, requests::fetch("t", &[(0, 0), (1, 0)]));
    assert_eq!(contents(&full), [(0, vec![0]), (1, vec![])]);
    let id = full.session_id;
    assert_eq!(contents(&in_session(&mut client, id, 1, requests::fetch("t", &[(0, 1)]))), []);
    write(&cluster, 1);
    write(&cluster, 2);
    assert_eq!(contents(&in_session(&mut client, id, 2, nothing())), [(1, vec![0])]);

    let mut client = cluster[1].client();
    assert_eq!(contents(&in_session(&mut client, id, 3, nothing())), [(1, vec![0])], "it has not moved on");
    let forgotten = ForgottenTopic::default().with_topic(text("t")).with_partitions(vec![1]);
    let swap = requests::fetch("t", &[(2, 0)]).with_forgotten_topics_data(vec![forgotten]);
    assert_eq!(contents(&in_session(&mut client, id, 4, swap)), [(2, vec![0])]);
    write(&cluster, 1);
    write(&cluster, 0);
    assert_eq!(contents(&in_session(&mut client, id, 5, requests::fetch("t", &[(2, 1)]))), [(0, vec![1])]);
}

#[test]
fn a_session_refuses_a_wrong_epoch_and_frees_its_slot_when_closed() {
    let cluster = running(1, &["max.incremental.fetch.session.cache.slots=1"]);
    cluster.create_topic("t", "1", &[]);
    let mut client = cluster[1].client();
    let mut ask = |id, epoch| {
        let reply = in_session(&mut client, id, epoch, requests::fetch("t", &[(0, 0)]));
        ResponseError::try_from_code(reply.error_code).map_or(Ok(reply.session_id), Err)
    };
    let id = ask(0, 0).unwrap();
    assert_ne!(id, 0);
    assert_eq!(ask(0, 0), Ok(0), "the cache is full");
    assert_eq!(ask(id, 2), Err(ResponseError::InvalidFetchSessionEpoch));
    assert_eq!(ask(id, 1), Ok(id));
    assert_eq!(ask(id, 1), Err(ResponseError::InvalidFetchSessionEpoch));
    assert_eq!(ask(!id, 2), Err(ResponseError::FetchSessionIdNotFound));
    assert_eq!(ask(id, -1), Ok(0));
    assert_eq!(ask(id, 2), Err(ResponseError::FetchSessionIdNotFound));
    assert_ne!(ask(0, 0).unwrap(), 0);
}

#[test]
fn a_waiting_fetch_ends_on_a_write_and_on_the_deletion_of_its_topic() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut client = cluster[1].client();
    let from =
        |offset| by_id(&cluster, requests::fetch("t", &[(0, offset)])).with_min_bytes(1).with_max_wait_ms(i32::MAX);

    let waiting = client.send(&from(0));
    write(&cluster, 0);
    assert_eq!(contents(&client.receive(&waiting)), [(0, vec![0])]);

    let waiting = client.send(&from(1));
    cluster.run("topic delete t");
    assert_ne!(client.receive(&waiting).responses[0].partitions[0].error_code, 0);
}

#[test]
fn of_the_requests_behind_a_waiting_fetch_only_a_search_for_a_coordinator_ends_it() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut client = cluster[1].client();
    let from =
        |offset| by_id(&cluster, requests::fetch("t", &[(0, offset)])).with_min_bytes(1).with_max_wait_ms(i32::MAX);

    let (first, second) = (client.send(&from(0)), client.send(&from(1)));
    let metadata = client.send(&requests::metadata("t"));
    write(&cluster, 0);
    assert_eq!(contents(&client.receive(&first)), [(0, vec![0])]);

    let search = client.send(&FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")]));
    assert_eq!(contents(&client.receive(&second)), [(0, vec![])]);
    assert_eq!(client.receive(&metadata).topics.len(), 1);
    assert_eq!(&*client.receive(&search).coordinators[0].key, "g");
}

#[test]
fn a_long_queue_behind_a_waiting_fetch_is_not_searched_and_is_answered_in_order() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    let mut client = cluster[1].client();
    let fetch = by_id(&cluster, requests::fetch("t", &[(0, 0)])).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let waiting = client.send(&fetch);
    let queue = Vec::from_iter((0..1000).map(|_| client.send(&requests::metadata("t"))));
    let search = client.send(&FindCoordinatorRequest::default().with_coordinator_keys(vec![text("g")]));

    write(&cluster, 0);
    assert_eq!(contents(&client.receive(&waiting)), [(0, vec![0])]);
    queue.iter().for_each(|metadata| assert_eq!(client.receive(metadata).topics.len(), 1));
    assert_eq!(&*client.receive(&search).coordinators[0].key, "g");
}

#[test]
fn a_replica_id_on_the_client_listener_neither_reads_nor_commits_a_tail() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "1:2", &[]);
    cluster[2].freeze();
    let mut client = cluster[1].client();
    assert_eq!(client.produce("t", batch("tail"), LEADER).error_code, 0);

    for offset in [0, 1, 0] {
        let request = by_id(&cluster, requests::fetch("t", &[(0, offset)]));
        let as_follower = ReplicaState::default().with_replica_id(BrokerId(2));
        let old = client.call_at(FETCH_BY_NAME, &request.clone().with_replica_id(BrokerId(2)));
        for reply in [old, client.call(&request.with_replica_state(as_follower))] {
            assert_eq!((contents(&reply), reply.responses[0].partitions[0].high_watermark), (vec![(0, vec![])], 0));
        }
    }
    let latest = client.call(&requests::list_offsets("t", requests::LATEST).with_replica_id(BrokerId(2)));
    assert_eq!(latest.topics[0].partitions[0].offset, 0);
}

#[test]
fn addresses_and_leader_hints_are_those_of_the_listener_asked() {
    let mut cluster = planned(1, &[]);
    cluster.add_broker(2);
    for id in [1, 2] {
        let outside = cluster.ports().spare(id);
        cluster[id].flag("--listen", format!("OUTSIDE://{outside}"));
        cluster[id].flag("--advertise", format!("OUTSIDE://localhost:{}", outside.port()));
    }
    cluster.start();
    cluster.create_topic("t", "2", &[]);
    let (ports, epoch) = (cluster.ports(), cluster.partition("t").leader_epoch);

    for (host, [asked, leader]) in
        [("127.0.0.1", [1, 2].map(|id| ports.kafka(id))), ("localhost", [1, 2].map(|id| ports.spare(id)))]
    {
        let (mut client, expected) = (Client::connect(asked), (host, i32::from(leader.port())));
        let brokers = client.call(&requests::metadata("t")).brokers;
        let named = brokers.iter().find(|broker| broker.node_id.0 == 2).unwrap();
        assert_eq!((&*named.host, named.port), expected);
        let brokers = client.call(&DescribeClusterRequest::default()).brokers;
        let named = brokers.iter().find(|broker| broker.broker_id.0 == 2).unwrap();
        assert_eq!((&*named.host, named.port), expected);
        cluster.coordinator("g");
        let found = client.call_at(3, &FindCoordinatorRequest::default().with_key(text("g")));
        assert_eq!(&*found.host, host);

        let reply = client.call(&requests::produce("t", batch("v"), ALL));
        let (refused, named) = (&reply.responses[0].partition_responses[0], &reply.node_endpoints[0]);
        assert_eq!(refused.error_code, ResponseError::NotLeaderOrFollower.code());
        assert_eq!((refused.current_leader.leader_id.0, refused.current_leader.leader_epoch), (2, epoch));
        assert_eq!((&*named.host, named.port), expected);

        let reply = client.call(&by_id(&cluster, requests::fetch("t", &[(0, 0)])));
        let (refused, named) = (&reply.responses[0].partitions[0], &reply.node_endpoints[0]);
        assert_eq!(refused.error_code, ResponseError::NotLeaderOrFollower.code());
        assert_eq!((refused.current_leader.leader_id.0, refused.current_leader.leader_epoch), (2, epoch));
        assert_eq!((&*named.host, named.port), expected);
    }
}

#[test]
fn a_fetch_in_another_epoch_is_refused() {
    let mut cluster = with_one_voter(2, &[]);
    cluster.create_topic("t", "2:1", &[]);
    cluster[2].kill();
    let (mut client, epoch) = (cluster.leader("t").client(), cluster.partition("t").leader_epoch);
    for (claimed, error) in [
        (epoch - 1, Some(ResponseError::FencedLeaderEpoch)),
        (epoch, None),
        (epoch + 1, Some(ResponseError::UnknownLeaderEpoch)),
    ] {
        let mut request = requests::fetch("t", &[(0, 0)]);
        request.topics[0].partitions[0].current_leader_epoch = claimed;
        let reply = client.call_at(FETCH_BY_NAME, &request);
        assert_eq!(ResponseError::try_from_code(reply.responses[0].partitions[0].error_code), error);
    }
}
