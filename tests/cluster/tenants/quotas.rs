//! Quotas: what can be set, and what a client that is over one meets. A quota that is far too small stands in for load,
//! so that no test depends on the machine's speed.

use std::time::{Duration, Instant};

use anyhow::ensure;
use kafka_protocol::ResponseError::{InvalidRequest, ThrottlingQuotaExceeded, TopicAlreadyExists, UnsupportedVersion};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{ApiVersionsRequest, CreateTopicsRequest, DeleteTopicsRequest};
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::{self, ALL, FETCH_BY_NAME, LATEST, batch, text};
use raftsman_tests::shares::{ACCEPT, deliveries};
use raftsman_tests::{Client, Cluster, entries, until, until_eq};

use super::clients::list;
use super::{alter_quota, quotas};
use crate::security::{add_acls, add_user, secured};
use crate::{assert_contains, running, shares};

/// Sets a quota through node 1, which applies it before it answers.
#[track_caller]
fn set(cluster: &Cluster, entity: &str, key: &str, rate: f64) {
    assert_eq!(cluster[1].client().call(&alter_quota(entity, key, Some(rate))).entries[0].error_code, 0);
}

/// Writes a record, which must succeed, and returns the time that the client is told to wait.
#[track_caller]
fn write(client: &mut Client, bytes: usize) -> Duration {
    let response = client.call(&requests::produce("t", batch(vec![0; bytes]), ALL));
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    Duration::from_millis(response.throttle_time_ms as u64)
}

#[test]
fn quotas_are_checked_filtered_and_kept_through_a_snapshot() {
    let mut cluster = running(1, &["metadata.log.max.entries.between.snapshots=1"]);
    let mut client = cluster[1].client();
    for (entity, key, rate, cause) in [
        ("", "producer_byte_rate", 1.0, "none is named"),
        ("team=a", "producer_byte_rate", 1.0, "no type of entity"),
        ("user=a,user=b", "producer_byte_rate", 1.0, "twice"),
        ("user=", "producer_byte_rate", 1.0, "1 to 512 bytes"),
        ("user=a,ip", "connection_creation_rate", 1.0, "cannot name a user"),
        ("ip=localhost", "connection_creation_rate", 1.0, "not an IP address"),
        ("ip", "producer_byte_rate", 1.0, "can have: connection_creation_rate"),
        ("user", "producer_byte_rate", 1.5, "whole number"),
        ("user", "request_percentage", 0.0, "above 0"),
        ("user", "request_percentage", f64::NAN, "above 0"),
    ] {
        let refusal = client.call(&alter_quota(entity, key, Some(rate))).entries.remove(0);
        assert_eq!(refusal.error_code, InvalidRequest.code(), "{entity}");
        assert_contains(&refusal.error_message.unwrap(), cause);
    }
    client.call(&alter_quota("user=tried", "request_percentage", Some(1.0)).with_validate_only(true));
    for (entity, rate) in [("user=ann", 1.0), ("user=ann,client-id", 2.0), ("user", 3.0), ("client-id=app", 4.0)] {
        set(&cluster, entity, "controller_mutation_rate", rate);
    }
    cluster.run("quota set --ip ::ffff:10.0.0.1 connection_creation_rate=5");
    cluster[1].stop();
    cluster.start();

    let mut client = cluster[1].client();
    for (filter, is_strict, expected) in [
        ("", false, &[5.0, 4.0, 3.0, 1.0, 2.0][..]),
        ("", true, &[]),
        ("user=ann", false, &[1.0, 2.0]),
        ("user=ann", true, &[1.0]),
        ("user=*", true, &[3.0, 1.0]),
        ("user", false, &[3.0]),
        ("client-id=*", false, &[4.0, 2.0]),
        ("ip=10.0.0.1", true, &[5.0]),
    ] {
        let found = client.call(&quotas(filter).with_strict(is_strict)).entries.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|entry| entry.values[0].value)), expected, "{filter}");
    }
    let refusals = ["user,user", "user,ip", "team"].map(|filter| client.call(&quotas(filter)).error_code);
    assert_eq!(refusals, [InvalidRequest, InvalidRequest, UnsupportedVersion].map(|error| error.code()));

    assert_contains(&cluster.run("quota set --for-user User:ann producer_byte_rate=1MiB"), "1048576 (1.00 MiB/s)");
    cluster.run("quota delete --for-user ann");
    let listed = cluster.run("quota list --for-user ann");
    assert!(listed.contains("ann   <default>") && listed.lines().count() == 2, "{listed}");
    assert_contains(&cluster.try_run("quota set producer_byte_rate=1").unwrap_err(), "--for-user");
}

#[test]
fn a_producer_over_its_quota_is_answered_and_then_not_read_while_others_and_replication_go_on() {
    let (cluster, _) = secured(2, SecurityProtocol::SaslPlaintext, &[]);
    cluster.create_topic("t", "1:2", &["min.insync.replicas=2"]);
    let ann = add_user(&cluster, "ann");
    add_acls(&cluster, &["allow ann Write topic t"]);
    let (mut noisy, mut quiet) = (cluster[1].client_as(&ann).unwrap(), cluster[1].client());
    assert_eq!(write(&mut noisy, 100_000), Duration::ZERO);

    set(&cluster, "user", "producer_byte_rate", 100.0);
    set(&cluster, "user", "consumer_byte_rate", 1.0);
    set(&cluster, "user=admin", "producer_byte_rate", 1e9);
    let delay = write(&mut noisy, 101_000);
    assert!((1000..1003).contains(&delay.as_secs()), "{delay:?}");
    let held = noisy.send(&requests::produce("t", batch("held"), ALL));
    // The debt is the user's, and so a new connection has it too.
    assert!(write(&mut cluster[1].client_as(&ann).unwrap(), 1).as_secs() > 900);
    assert_eq!(quiet.append("t", batch("before it")), 3);

    cluster.run("quota delete --default-user");
    assert_eq!(noisy.produced(&held).base_offset, 4);
    assert_eq!(write(&mut noisy, 100_000), Duration::ZERO);
    set(&cluster, "user", "producer_byte_rate", 100.0);
    assert_eq!(write(&mut noisy, 1), Duration::ZERO, "the debt has ended with its quota");
}

#[test]
fn a_producer_cannot_outrun_its_quota_with_a_connection_for_each_request() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    set(&cluster, "user", "producer_byte_rate", 100.0);
    (0..17).for_each(|_| _ = write(&mut cluster[1].client(), 1_000_000));
    // The broker sees them leave, though it would not read their requests for days.
    until_eq(|| list(&cluster, "").clients[0].connections, 0);
    let mut late = cluster[1].client();
    let held = late.send(&requests::produce("t", batch("held"), ALL));
    // Its time throttled counts before it waits.
    let throttled_ms = || list(&cluster, "").clients[0].total.unwrap().throttled_ms;
    until_eq(|| throttled_ms() > (1..=17).sum::<i64>() * 10_100_000, true);
    assert_eq!(cluster[1].client().list_offset("t", LATEST).offset, 17);
    cluster.run("quota delete --default-user");
    assert_eq!(late.produced(&held).base_offset, 17);
}

#[test]
fn a_client_that_ignores_the_throttle_time_gets_no_more_than_its_rate() {
    let cluster = running(1, &["quota.window.num=2"]);
    cluster.create_topic("t", "1", &[]);
    set(&cluster, "client-id", "producer_byte_rate", 100_000.0);
    let (mut client, began) = (cluster[1].client(), Instant::now());
    let sent = Vec::from_iter((0..31).map(|_| client.send(&requests::produce("t", batch([0; 10_000]), ALL))));
    assert!(sent.iter().all(|sent| client.produced(sent).error_code == 0));
    assert!(began.elapsed() >= Duration::from_secs(2), "one second's worth is free, and the last request");
}

#[test]
fn a_consumer_is_sent_what_its_quota_allows_and_gains_nothing_by_reconnecting() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    for bytes in [400, 400, 100_000, 400] {
        write(&mut cluster[1].client(), bytes);
    }
    set(&cluster, "client-id", "consumer_byte_rate", 100.0);
    let read = |client: &mut Client, offset| {
        let response = client.call_at(FETCH_BY_NAME, &requests::fetch("t", &[(0, offset)]));
        let records = response.responses.iter().flat_map(|topic| &topic.partitions).flat_map(|one| &one.records);
        (records.map(|records| entries(records).len()).sum::<usize>(), response.throttle_time_ms > 900_000)
    };
    let mut client = cluster[1].client();
    assert_eq!([read(&mut client, 0), read(&mut client, 2)], [(2, false), (1, true)]);
    assert_eq!(read(&mut cluster[1].client(), 3), (0, true));
}

#[test]
fn request_time_delays_any_request_by_one_window_at_most() {
    let cluster = running(1, &[]);
    set(&cluster, "client-id", "request_percentage", 1e-6);
    let mut client = cluster[1].client();
    let (delay, asked_at) = until("a request is throttled", || {
        let (asked_at, delay) = (Instant::now(), client.call(&ApiVersionsRequest::default()).throttle_time_ms);
        ensure!(delay > 0);
        Ok((delay, asked_at))
    });
    // This version has no throttle time, and is held back all the same.
    client.call_at(0, &ApiVersionsRequest::default());
    assert!(delay == 1000 && asked_at.elapsed() >= Duration::from_secs(1), "{delay} ms");
}

#[test]
fn mutations_beyond_the_quota_are_refused_or_for_an_old_client_delayed() {
    let cluster = running(1, &[]);
    set(&cluster, "client-id", "controller_mutation_rate", 0.01);
    let creation = |names: &[&str]| {
        let topic = CreatableTopic::default().with_num_partitions(3).with_replication_factor(1);
        CreateTopicsRequest::default()
            .with_topics(names.iter().map(|name| topic.clone().with_name(text(name))).collect())
    };
    let created = cluster[1].client().call(&creation(&["a", "b", "__consumer_offsets"]));
    let codes = Vec::from_iter(created.topics.iter().map(|topic| topic.error_code));
    assert_eq!(
        (codes, created.throttle_time_ms / 100_000),
        (vec![0, ThrottlingQuotaExceeded.code(), TopicAlreadyExists.code()], 2)
    );

    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![text("a")]);
    assert_eq!(cluster[1].client().call_at(5, &deletion).responses[0].error_code, ThrottlingQuotaExceeded.code());
    let automatic = cluster[1].client().call(&requests::metadata("c").with_allow_auto_topic_creation(true));
    assert!(automatic.topics[0].error_code != 0 && automatic.throttle_time_ms > 0);
    let deleted = cluster[1].client().call_at(4, &deletion);
    assert_eq!((deleted.responses[0].error_code, deleted.throttle_time_ms / 100_000), (0, 5));
}

#[test]
fn connections_beyond_an_addresss_rate_wait_and_are_then_closed() {
    let cluster = running(1, &["quota.window.num=2"]);
    let mut early = cluster[1].client();
    early.call(&alter_quota("ip=127.0.0.1", "connection_creation_rate", Some(1.0)));
    let began = Instant::now();
    let mut flood = Vec::from_iter((0..100).map(|_| cluster[1].client()));
    let is_served = |client: &mut Client| client.try_call_at(0, &ApiVersionsRequest::default()).ok();
    let served = flood.iter_mut().filter_map(is_served).count() as u64;
    assert!((2..=began.elapsed().as_secs() + 1).contains(&served), "{served} in {:?}", began.elapsed());
    early.call(&alter_quota("ip=127.0.0.1", "connection_creation_rate", None));
    cluster[1].client().call(&ApiVersionsRequest::default());
}

#[test]
fn a_member_of_a_share_group_waits_for_its_quota_only_once_it_has_acknowledged() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    shares::create_group(&cluster, &[]);
    (0..2).for_each(|_| _ = write(&mut cluster[1].client(), 100_000));
    set(&cluster, "client-id", "consumer_byte_rate", 100.0);
    let mut member = shares::session(&cluster, "m");
    let mut fetch = |verdicts| {
        let request = member.fetch_request(9, verdicts).with_max_wait_ms(60_000);
        let response = member.client.call(&request);
        let partition = &response.responses[0].partitions[0];
        (partition.acknowledge_error_code, deliveries(partition).len(), response.throttle_time_ms > 900_000)
    };
    assert_eq!([fetch(&[]), fetch(&[(0, ACCEPT)])], [(0, 1, false), (0, 0, true)]);
}
