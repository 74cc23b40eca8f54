//! A real S3 server, which dies in the middle of things or refuses the keys.

use std::time::Duration;

use kafka_protocol::ResponseError::{KafkaStorageError, OffsetOutOfRange};
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use raftsman_rpc::admin::BrokerBucket;
use raftsman_tests::requests::{self, ALL, BROKER, EARLIEST, FETCH_BY_NAME, batch, text};
use raftsman_tests::{Cluster, entries, until_eq};

use super::minio::{KEY, Minio, SECRET, URL};
use super::restoring::assert_closed;
use super::{
    EARLIEST_LOCAL, LATEST_TIERED, TIERED, TINY_SEGMENTS, backup_ids, brokers, fill_tiered, offset, read, start_at,
    status, wait_for_local_start, wait_for_problem, write,
};
use crate::assert_contains;
use crate::groups::{commit, committed};

/// With this delay, a transfer of [`MANY`] segments goes on for seconds after its first object.
const SLOW: Duration = Duration::from_millis(100);
const MANY: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

fn on_minio() -> (Cluster, Minio) {
    let mut cluster = brokers(1, &[]);
    let minio = Minio::beside(&cluster);
    minio.introduce(&mut cluster[1], KEY, SECRET);
    start_at(URL, &mut cluster, 1);
    (cluster, minio)
}

fn meters(cluster: &Cluster) -> BrokerBucket {
    status(cluster).brokers.remove(0)
}

/// Kills the server once `has_begun`, and returns when the cluster has met with a failure.
#[track_caller]
fn kill_once(minio: &mut Minio, cluster: &Cluster, has_begun: impl FnMut() -> bool) {
    let failures = meters(cluster).failed_requests;
    until_eq(has_begun, true);
    minio.kill();
    minio.gate.delay(Duration::ZERO);
    until_eq(|| meters(cluster).failed_requests > failures, true);
}

#[test]
#[ignore = "needs minio"]
fn a_server_that_dies_during_uploads_costs_no_write_no_local_read_and_no_record() {
    let (cluster, mut minio) = on_minio();
    fill_tiered(&cluster, "t", "1,1", "012");
    let mut client = cluster[1].client();
    client.call(&requests::produce_to("t", 1, batch("local"), ALL));
    let mut fetch_both = || {
        let fetch = requests::fetch("t", &[(0, 0), (1, 0)]).with_min_bytes(1).with_max_wait_ms(600_000);
        let fetched = client.call_at(FETCH_BY_NAME, &fetch).responses.remove(0).partitions;
        let [remote, local] = [0, 1].map(|index| fetched.iter().find(|one| one.partition_index == index).unwrap());
        assert_eq!(entries(local.records.as_ref().unwrap())[0].value, "local");
        assert!(remote.records.as_ref().is_none_or(|records| records.is_empty()));
        assert_ne!(remote.error_code, OffsetOutOfRange.code());
        remote.error_code
    };

    cluster.run("topic alter t -c remote.log.copy.disable=true");
    write(&cluster, "t", MANY);
    let uploaded = meters(&cluster).uploaded_bytes;
    minio.gate.delay(SLOW);
    cluster.run("topic alter t -c remote.log.copy.disable=false");
    until_eq(|| meters(&cluster).uploaded_bytes > uploaded, true);
    minio.freeze();
    assert_eq!(fetch_both(), 0, "the download should still be under way");
    kill_once(&mut minio, &cluster, || true);
    wait_for_problem(&cluster, &["node 1", URL, "does not work"]);
    until_eq(fetch_both, KafkaStorageError.code());

    write(&cluster, "t", "345");
    assert!(status(&cluster).upload_lag_bytes > 0);
    assert_eq!([EARLIEST, LATEST_TIERED, EARLIEST_LOCAL].map(|which| offset(&cluster, "t", which)), [0, 1, 2]);
    assert_eq!(cluster[1].replica("t-0").values().concat(), format!("2{MANY}345"));
    assert_eq!(entries(&cluster[1].client().fetch("t", 2).records.unwrap())[0].value, "2");

    minio.start(&cluster);
    wait_for_local_start(&cluster, "t", MANY.len() as i64 + 5);
    cluster.wait_until_healthy();
    assert_eq!(read(&cluster, "t"), format!("012{MANY}345"));
}

#[test]
#[ignore = "needs minio"]
fn a_backup_and_a_restore_outlast_a_server_that_dies_in_the_middle_of_each() {
    let (source, mut minio) = on_minio();
    fill_tiered(&source, "tiered", "1", "012");
    source.create_topic("plain", "1", &[TINY_SEGMENTS]);
    write(&source, "plain", MANY);
    commit(&source, "g", "plain", 7);

    let uploaded = meters(&source).uploaded_bytes;
    minio.gate.delay(SLOW);
    let mut backup = source.spawn("backup create");
    kill_once(&mut minio, &source, || meters(&source).uploaded_bytes > uploaded);
    assert_eq!(status(&source).last_backup, None);
    minio.start(&source);
    assert!(backup.wait().success(), "{}", backup.output());
    assert_eq!(backup_ids(&source).len(), 1);
    source.run("backup verify");

    let mut target = brokers(1, &[]);
    minio.introduce(&mut target[1], KEY, SECRET);
    start_at(&format!("{URL}-of-the-target"), &mut target, 1);
    minio.gate.delay(SLOW);
    let restore = format!("backup restore --from {URL}");
    let broken_off = target.spawn(&restore);
    kill_once(&mut minio, &target, || !target[1].replica("plain-0").values().is_empty());
    wait_for_problem(&target, &["2 topics are not fully restored"]);
    drop(broken_off);
    ["plain", "tiered"].into_iter().for_each(|topic| assert_closed(&target, topic));
    minio.start(&source);
    target.run(&restore);
    wait_for_local_start(&target, "tiered", 2);
    assert_eq!([read(&target, "plain"), read(&target, "tiered")], [MANY, "012"]);
    assert_eq!(committed(&target, "g"), ["plain@7"]);
    target.wait_until_healthy();
}

#[test]
#[ignore = "needs minio"]
fn wrong_keys_are_named_as_the_cause_and_are_never_shown() {
    let mut cluster = brokers(1, &[&format!("remote.storage.url={URL}")]);
    let minio = Minio::beside(&cluster);
    let wrong = [(KEY, "mistyped-secret", "SignatureDoesNotMatch"), ("mistyped-key", SECRET, "InvalidAccessKeyId")];
    for (key, secret, cause) in wrong {
        minio.introduce(&mut cluster[1], key, secret);
        cluster[1].start();
        cluster.create_topic("t", "1", &TIERED);
        write(&cluster, "t", "ab");
        wait_for_problem(&cluster, &[URL, cause]);
        cluster[1].wait_for_log(cause);
        let refusals = ["backup create", "backup list", &format!("backup restore --from {URL}"), "cluster health"]
            .map(|line| cluster.try_run(line).unwrap_err());
        refusals.iter().for_each(|refusal| assert_contains(refusal, cause));

        let broker = DescribeConfigsResource::default().with_resource_type(BROKER).with_resource_name(text("1"));
        let request = DescribeConfigsRequest::default().with_resources(vec![broker.with_configuration_keys(None)]);
        let configs = format!("{:?}", cluster[1].client().call(&request));
        assert_contains(&configs, URL);
        let pages = ["/", "/metrics"].map(|path| cluster[1].get(path).body);
        for shown in refusals.into_iter().chain(pages).chain([configs, cluster[1].log()]) {
            assert!(!shown.contains(key) && !shown.contains(secret), "{shown}");
        }
        assert_eq!(offset(&cluster, "t", EARLIEST_LOCAL), 0);
        cluster[1].kill();
    }
    minio.introduce(&mut cluster[1], KEY, SECRET);
    cluster.start();
    wait_for_local_start(&cluster, "t", 3);
    assert_eq!(read(&cluster, "t"), "abab");
}
