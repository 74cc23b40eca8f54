//! Reading from the nearest replica (KIP-392).

use kafka_protocol::ResponseError::{
    self, FencedLeaderEpoch, NotLeaderOrFollower, OffsetNotAvailable, OffsetOutOfRange, UnknownLeaderEpoch,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{DeleteRecordsRequest, FetchRequest};
use raftsman_tests::requests::{self, FETCH_BY_NAME, LEADER, batch, text};
use raftsman_tests::{Client, Cluster, Gate, Node, TxnProducer, entries, until_eq};

use super::in_session;
use crate::{assert_contains, planned, transactions};

const BYTES_OUT: &str = "raftsman_topic_out_bytes_total";
const NO_HINT: i32 = -1;
const EARLIEST_LOCAL: i64 = -4;

/// Brokers 1 to `nodes` in the racks `zone1` and so on, not yet started. Node 1 is the only voter.
fn in_racks(nodes: i32, settings: &[&str]) -> Cluster {
    let mut cluster = planned(1, &[&["broker.session.timeout.ms=60000"], settings].concat());
    (2..=nodes).for_each(|id| _ = cluster.add_broker(id));
    (1..=nodes).for_each(|id| _ = cluster[id].flag("--rack", format!("zone{id}")));
    cluster
}

fn from(rack: &str, offset: i64) -> FetchRequest {
    requests::fetch("t", &[(0, offset)]).with_rack_id(text(rack))
}

/// A fetch that only news can end.
fn patient(request: FetchRequest) -> FetchRequest {
    request.with_min_bytes(1).with_max_wait_ms(i32::MAX)
}

fn ask(node: &Node, request: &FetchRequest) -> PartitionData {
    node.client().call_at(FETCH_BY_NAME, request).responses.remove(0).partitions.remove(0)
}

fn hint(node: &Node, rack: &str, offset: i64) -> i32 {
    ask(node, &from(rack, offset)).preferred_read_replica.0
}

fn letters(data: &PartitionData) -> Result<String, ResponseError> {
    let values = entries(data.records.as_deref().unwrap_or_default()).into_iter().map(|entry| entry.value);
    ResponseError::try_from_code(data.error_code).map_or(Ok(values.collect()), Err)
}

fn read(node: &Node, offset: i64) -> Result<String, ResponseError> {
    letters(&ask(node, &from("", offset)))
}

/// Leaves a fetch waiting at `offset`, and returns a way to get its outcome.
fn wait_at(node: &Node, offset: i64) -> impl FnOnce() -> Result<String, ResponseError> + use<> {
    until_eq(|| read(node, offset), Ok(String::new()));
    let mut client = node.client();
    let sent = client.send_at(FETCH_BY_NAME, &patient(from("", offset)));
    move || letters(&client.receive(&sent).responses[0].partitions[0])
}

fn write(cluster: &Cluster, letter: &str) {
    cluster.leader("t").client().append("t", batch(letter));
}

#[test]
fn a_consumer_is_sent_at_once_to_a_replica_in_its_rack_that_it_can_reach() {
    let mut cluster = in_racks(3, &[]);
    for id in [1, 2] {
        let outside = cluster.ports().spare(id);
        cluster[id].flag("--listen", format!("OUTSIDE://{outside}"));
    }
    cluster[3].flag("--set", "replica.selector.class=org.apache.kafka.common.replica.LeaderSelector");
    cluster.start();
    cluster.create_topic("t", "1:2:3", &[]);
    write(&cluster, "a");
    until_eq(|| ["zone1", "zone2", "zone3", "far", ""].map(|rack| hint(&cluster[1], rack, 0)), [-1, 2, 3, -1, -1]);

    let sent_on = ask(&cluster[1], &patient(from("zone3", 0)));
    assert_eq!((letters(&sent_on), sent_on.high_watermark), (Ok(String::new()), 1));
    assert_eq!(letters(&ask(&cluster[1], &from("zone3", 2))), Err(OffsetOutOfRange));
    until_eq(|| read(&cluster[3], 0), Ok("a".into()));
    assert_eq!(hint(&cluster[2], "zone3", 0), NO_HINT, "only a leader gives hints");

    let mut outside = Client::connect(cluster.ports().spare(1));
    let mut hint_outside =
        |rack| outside.call_at(FETCH_BY_NAME, &from(rack, 0)).responses[0].partitions[0].preferred_read_replica.0;
    until_eq(|| ["zone2", "zone3"].map(&mut hint_outside), [2, NO_HINT]);

    // A session repeats the hint for as long as the partition is asked for, and notices a change of rack.
    let (mut client, in_rack) = (cluster[1].client(), |rack| FetchRequest::default().with_rack_id(text(rack)));
    let id = in_session(&mut client, 0, 0, from("far", 1)).session_id;
    let mut epochs = 1..;
    let mut hints = |rack| {
        let reply = in_session(&mut client, id, epochs.next().unwrap(), in_rack(rack));
        Vec::from_iter(reply.responses.iter().map(|topic| topic.partitions[0].preferred_read_replica.0))
    };
    assert_eq!(["far", "zone2", "zone2", "zone1"].map(&mut hints), [vec![], vec![2], vec![2], vec![]]);

    let old = cluster[3].client().call_at(10, &requests::fetch("t", &[(0, 0)]));
    assert_eq!(letters(&old.responses[0].partitions[0]), Err(NotLeaderOrFollower));

    // librdkafka follows the hint, so the leader sends it nothing.
    let bytes_out = |node: &Node| {
        let metrics = node.get("/metrics").body;
        let line = metrics.lines().find(|line| line.starts_with(BYTES_OUT) && line.contains(r#""real""#));
        line.is_some_and(|line| !line.ends_with(" 0"))
    };
    cluster.create_topic("real", "1:2:3", &[]);
    cluster[1].client().append("real", batch("near"));
    let request = requests::fetch("real", &[(0, 1)]).with_rack_id(text("zone2"));
    until_eq(|| ask(&cluster[1], &request).preferred_read_replica.0, 2);
    assert_contains(&cluster.run("consume real --from-beginning --max-messages 1 -X client.rack=zone2"), "near\n");
    assert_eq!([1, 2, 3].map(|id| bytes_out(&cluster[id])), [false, true, false]);

    cluster.create_topic("kept", "3:2", &[]);
    cluster[3].client().append("kept", batch("k"));
    let request = requests::fetch("kept", &[(0, 0)]).with_rack_id(text("zone2"));
    until_eq(|| letters(&ask(&cluster[2], &request)), Ok("k".into()));
    assert_eq!(letters(&ask(&cluster[3], &request)), Ok("k".into()), "the LeaderSelector gives no hint");
}

#[test]
fn a_follower_shows_only_what_is_committed_and_leaves_other_offsets_to_the_leader() {
    let mut cluster = in_racks(3, &[]);
    cluster.start();
    cluster.create_topic("t", "1:2:3", &["write.caching=true"]);
    let mut txn = TxnProducer::start(&cluster, "x");
    write(&cluster, "a");
    transactions::append(&cluster, &txn, "t", "X");
    write(&cluster, "b");
    let committed = |cluster: &Cluster, offset| ask(&cluster[3], &from("", offset).with_isolation_level(1));
    until_eq(|| read(&cluster[3], 0), Ok("aXb".into()));
    let held = committed(&cluster, 0);
    assert_eq!((letters(&held), held.last_stable_offset, held.high_watermark), (Ok("a".into()), 1, 3));

    transactions::end(&cluster, &mut txn, false);
    until_eq(|| committed(&cluster, 0).last_stable_offset, 4);
    let aborted = committed(&cluster, 0).aborted_transactions.unwrap();
    assert_eq!(Vec::from_iter(aborted.iter().map(|one| one.first_offset)), [1]);

    cluster[2].freeze();
    assert_eq!(cluster[1].client().produce("t", batch("c"), LEADER).error_code, 0);
    until_eq(|| cluster[3].replica("t-0").entries().last().map(|entry| entry.offset), Some(4));
    let nothing = || Ok(String::new());
    until_eq(|| [4, 5, 6].map(|offset| read(&cluster[3], offset)), [nothing(), nothing(), Err(OffsetNotAvailable)]);
    until_eq(|| hint(&cluster[1], "zone2", 4), NO_HINT);
    let waiting = wait_at(&cluster[3], 4);
    cluster[2].thaw();
    assert_eq!(waiting(), Ok("c".into()));
    until_eq(|| hint(&cluster[1], "zone2", 4), 2);

    let epoch = cluster.partition("t").leader_epoch;
    let in_epoch = |claimed| {
        let mut request = from("", 4);
        request.topics[0].partitions[0].current_leader_epoch = claimed;
        letters(&ask(&cluster[3], &request))
    };
    assert_eq!([epoch, epoch + 1].map(in_epoch), [Ok("c".into()), Err(UnknownLeaderEpoch)]);

    let partition = DeleteRecordsPartition::default().with_offset(4);
    let topic = DeleteRecordsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let deletion = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    assert_eq!(cluster[1].client().call(&deletion).topics[0].partitions[0].error_code, 0);
    assert_eq!(read(&cluster[3], 3), Err(OffsetOutOfRange));

    let mut request = from("", 5);
    request.topics[0].partitions[0].current_leader_epoch = epoch;
    let (file, plan) = (cluster.path("move.json"), r#"{"topic":"t","partition":0,"replicas":[1,3]}"#);
    std::fs::write(&file, format!(r#"{{"version":1,"partitions":[{plan}]}}"#)).unwrap();
    cluster.run(&format!("reassign execute --reassignment-json-file {}", file.display()));
    until_eq(|| letters(&ask(&cluster[3], &request)), Err(FencedLeaderEpoch));
    until_eq(|| read(&cluster[2], 4), Err(NotLeaderOrFollower));
}

#[test]
fn a_follower_that_is_cut_off_or_stopping_sends_its_consumers_back() {
    let mut cluster = in_racks(3, &["replica.fetch.wait.max.ms=100"]);
    let gate = Gate::before(cluster[2].peer_address());
    cluster[2].flag("--peer-advertise", gate.address());
    cluster.start();
    cluster.create_topic("t", "2:3", &[]);
    write(&cluster, "a");
    until_eq(|| read(&cluster[3], 0), Ok("a".into()));

    let waiting = wait_at(&cluster[3], 1);
    cluster[2].freeze();
    assert_eq!(waiting(), Err(NotLeaderOrFollower), "its leader is silent");
    assert_eq!(read(&cluster[3], 0), Ok("a".into()));
    cluster[2].thaw();
    until_eq(|| hint(&cluster[2], "zone3", 1), 3);

    let waiting = wait_at(&cluster[3], 1);
    gate.close();
    assert_eq!(waiting(), Err(NotLeaderOrFollower), "its connection is broken");
    until_eq(|| hint(&cluster[2], "zone3", 1), NO_HINT);
    gate.open();
    until_eq(|| hint(&cluster[2], "zone3", 1), 3);

    let waiting = wait_at(&cluster[3], 1);
    cluster[3].terminate();
    assert_eq!(waiting(), Err(NotLeaderOrFollower), "it is stopping");
    until_eq(|| hint(&cluster[2], "zone3", 1), NO_HINT);
    cluster[3].wait_until_stopped();
}

#[test]
fn a_follower_whose_leader_may_have_been_replaced_sends_its_consumers_back() {
    let mut cluster = in_racks(3, &["broker.session.timeout.ms=3000"]);
    cluster.start();
    cluster.create_topic("t", "2:3", &[]);
    write(&cluster, "a");
    let waiting = wait_at(&cluster[3], 1);
    cluster[1].kill();
    assert_eq!(waiting(), Err(NotLeaderOrFollower));
    until_eq(|| letters(&ask(&cluster[2], &from("zone3", 0))), Ok("a".into()));
}

#[test]
fn records_in_the_bucket_are_read_wherever_the_consumer_is() {
    let mut cluster = in_racks(2, &["remote.log.manager.task.interval.ms=50"]);
    let bucket = format!("remote.storage.url=file://{}", cluster.path("bucket").display());
    (1..=2).for_each(|id| _ = cluster[id].flag("--set", &bucket));
    cluster.start();
    cluster.create_topic("t", "1:2", &["segment.bytes=100", "remote.storage.enable=true", "local.retention.bytes=1"]);
    ["a", "b", "c"].into_iter().for_each(|letter| write(&cluster, letter));
    until_eq(|| cluster[1].client().list_offset("t", EARLIEST_LOCAL).offset, 2);
    until_eq(|| cluster[2].replica("t-0").values(), ["c"]);

    until_eq(|| [0, 2].map(|offset| hint(&cluster[1], "zone2", offset)), [NO_HINT, 2]);
    for node in [&cluster[1], &cluster[2]] {
        until_eq(|| letters(&ask(node, &patient(from("zone2", 0)))).map(|read| read.starts_with('a')), Ok(true));
    }
}
