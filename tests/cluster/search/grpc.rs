//! `RecordService`: its progress, its limits, and what ends a search.

use std::fs;

use raftsman_rpc::admin::record_service_client::RecordServiceClient;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::{SearchRange, SearchRecordsRequest, SearchRecordsResponse, WriteRecordRequest};
use raftsman_security::SecurityProtocol;
use raftsman_tests::requests::keyed;
use raftsman_tests::{Admin, block_on, until_eq};
use tonic::{Code, Status, Streaming};

use super::{ORDERS, orders_in, sorted, write_orders};
use crate::security::{add_acls, add_user, secured};
use crate::{assert_contains, running, with_one_voter};

type Steps = Streaming<SearchRecordsResponse>;

fn by_key(topic: &str, key: &str) -> SearchRecordsRequest {
    SearchRecordsRequest { topic: topic.into(), key: Some(key.into()), ..SearchRecordsRequest::default() }
}

fn begin(admin: &Admin, request: SearchRecordsRequest) -> Result<Steps, Status> {
    admin.call(async |channel| RecordServiceClient::new(channel).search_records(request).await)
}

/// Reads steps until one `is_last`, or the stream ends. Returns them, with the error that ended it.
fn read_until(
    steps: &mut Steps,
    is_last: impl Fn(&SearchRecordsResponse) -> bool,
) -> (Vec<SearchRecordsResponse>, Option<Status>) {
    let mut read = Vec::new();
    while !read.last().is_some_and(&is_last) {
        match block_on(steps.message()) {
            Ok(Some(step)) => read.push(step),
            outcome => return (read, outcome.err()),
        }
    }
    (read, None)
}

fn search(admin: &Admin, request: SearchRecordsRequest) -> (Vec<SearchRecordsResponse>, Option<Status>) {
    begin(admin, request)
        .map_or_else(|status| (Vec::new(), Some(status)), |mut steps| read_until(&mut steps, |_| false))
}

fn orders(steps: &[SearchRecordsResponse]) -> Vec<i64> {
    let values = steps.iter().flat_map(|step| &step.records).map(|record| String::from_utf8_lossy(record.value()));
    sorted(values.flat_map(|value| orders_in(&value)).collect())
}

#[test]
fn every_leader_searches_and_one_that_is_lost_is_reported_after_the_rest() {
    let mut cluster = with_one_voter(3, &[]);
    write_orders(&cluster, "1,2,3");
    let admin = cluster[1].admin();
    let (steps, error) = search(&admin, by_key("orders", "k4"));
    assert!(error.is_none(), "{error:?}");
    assert_eq!(orders(&steps), Vec::from_iter((4..ORDERS).step_by(10)));
    assert_eq!(steps.last().map(|last| (last.searched_offsets, last.total_offsets)), Some((ORDERS, ORDERS)));
    assert_eq!(orders(&search(&admin, SearchRecordsRequest { max_records: 13, ..by_key("orders", "k4") }).0).len(), 13);

    let range = |partition, start_offset| SearchRange { partition, start_offset, end_offset: None };
    for (request, code, cause) in [
        (by_key("missing", "k"), Code::NotFound, "missing"),
        (by_key("orders", &"k".repeat(70_000)), Code::InvalidArgument, "longer than"),
        (
            SearchRecordsRequest { partitions: vec![range(3, 0)], ..by_key("orders", "k") },
            Code::NotFound,
            "partition 3",
        ),
        (
            SearchRecordsRequest { partitions: vec![range(0, -1)], ..by_key("orders", "k") },
            Code::InvalidArgument,
            "negative",
        ),
        (
            SearchRecordsRequest { partitions: vec![range(1, 0); 2], ..by_key("orders", "k") },
            Code::InvalidArgument,
            "twice",
        ),
    ] {
        let error = search(&admin, request).1.unwrap();
        assert!(error.code() == code && error.message().contains(cause), "{error:?}");
    }

    cluster[3].stop();
    let (steps, error) = search(&admin, by_key("orders", "k4"));
    assert_eq!(orders(&steps), Vec::from_iter((4..ORDERS).step_by(10).filter(|number| number % 3 != 2)));
    assert_contains(error.unwrap().message(), "orders-2");
    cluster[1].see("/topics/orders/records", "Partition 2: orders-2");
}

#[test]
fn a_damaged_batch_is_an_error_and_never_passed_over() {
    let cluster = running(1, &[]);
    cluster.create_topic("t", "1", &[]);
    (0..3).for_each(|number| _ = cluster[1].client().append("t", keyed("k", Some(&format!("order {number}")))));
    let segment = cluster[1].replica("t-0").segments().remove(0);
    let at = fs::read(&segment).unwrap().windows(7).position(|bytes| bytes == b"order 1").unwrap();
    let file = fs::File::options().write(true).open(segment).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"O", at as u64).unwrap();
    let (steps, error) = search(&cluster.admin(), by_key("t", "k"));
    assert_eq!(orders(&steps), [0]);
    assert_contains(error.unwrap().message(), "t-0 cannot be searched: at offset 1");
}

#[test]
fn a_search_waits_for_its_quota_follows_a_new_leader_and_ends_with_its_right() {
    let (mut cluster, _) = secured(3, SecurityProtocol::SaslPlaintext, &[]);
    cluster.create_topic("t", "2:3", &[]);
    let mut client = cluster[2].client();
    let padding = " ".repeat(100_000);
    (0..10).for_each(|number| _ = client.append("t", keyed("k", Some(&format!("order {number}{padding}")))));
    let ann = cluster[1].admin_as(&add_user(&cluster, "ann"));
    assert_eq!(search(&ann, by_key("t", "k")).1.unwrap().code(), Code::PermissionDenied);
    let limit = "quota set --for-user ann consumer_byte_rate=100";
    cluster.run(limit);
    add_acls(&cluster, &["allow ann Read topic t"]);

    let is_throttled = |step: &SearchRecordsResponse| step.throttle_time_ms > 0;
    let mut steps = begin(&ann, by_key("t", "k")).unwrap();
    assert_eq!(orders(&read_until(&mut steps, is_throttled).0), [0]);
    assert_contains(&cluster.run("client list ann"), "User:ann");
    cluster[2].kill();
    cluster.run("quota delete --for-user ann consumer_byte_rate");
    let (rest, error) = read_until(&mut steps, |_| false);
    assert!(error.is_none() && orders(&rest) == Vec::from_iter(1..10), "{error:?}, {:?}", orders(&rest));

    // Searches that are held up fill their user's places, and give them back when their callers leave.
    cluster.run(limit);
    until_eq(
        || read_until(&mut begin(&ann, by_key("t", "none")).unwrap(), is_throttled).0.iter().any(is_throttled),
        true,
    );
    let mut held = Vec::new();
    until_eq(
        || begin(&ann, by_key("t", "none")).map(|steps| held.push(steps)).err().map(|status| status.code()),
        Some(Code::ResourceExhausted),
    );
    assert!(begin(&cluster[1].admin(), by_key("t", "none")).is_ok(), "another user is kept out");
    held.truncate(1);
    until_eq(|| begin(&ann, by_key("t", "none")).is_ok(), true);

    cluster.run("quota set --for-user ann producer_byte_rate=100");
    add_acls(&cluster, &["allow ann Write topic t"]);
    let large = WriteRecordRequest { name: "t".into(), value: Some(vec![0; 100_000]), ..WriteRecordRequest::default() };
    let write = || ann.call(async |channel| TopicServiceClient::new(channel).write_record(large.clone()).await);
    write().unwrap();
    assert_contains(write().unwrap_err().message(), "not written: you are over your producer_byte_rate");

    cluster.run("acl remove --allow ann --operation Read --topic t");
    assert_eq!(read_until(&mut held[0], |_| false).1.unwrap().code(), Code::PermissionDenied);
}
