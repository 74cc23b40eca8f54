//! One tenant writes flat out, with and without a quota, while another writes a record at a time.

use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use raftsman_tests::Client;
use raftsman_tests::requests::{self, text};

use crate::cluster::{Cluster, NODES, until};
use crate::load::{Load, Pace};
use crate::plan::Plan;
use crate::report::Figure;
use crate::topic::{PARTITIONS, Topic};

/// The noisy tenant's bytes a second, on each broker.
const QUOTA: f64 = 5e6;
/// The id of a [`Client`], which is the quiet tenant. A [`Load`] has none, and so gets the default quota.
const QUIET_ID: &str = "raftsman";
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(2);
const MAX_BYTES: u64 = 4 << 30;

pub(super) fn run(cluster: &mut Cluster, plan: &Plan) -> Vec<Figure> {
    let (mut noisy, quiet) = (Topic::create(cluster, PARTITIONS, &[]), Topic::create(cluster, 1, &[]));
    let mut client = Client::connect(cluster.address(until("the leader is known", || quiet.leaders(cluster))[0]));
    let mut p99_beside = |work: Box<dyn FnOnce() -> u64 + Send>| p99_beside(&mut client, &quiet.name, work);
    let flat_out = |topic: &Topic, time| -> Box<dyn FnOnce() -> u64 + Send> {
        let connected = Load::SMALL.connect(cluster, topic);
        Box::new(move || connected.run(Pace::FlatOut { time, max_bytes: MAX_BYTES }).records)
    };

    let time = plan.seconds(20);
    let (alone, ..) = p99_beside(Box::new(move || (thread::sleep(time), 0).1));
    limit(cluster, Some(QUIET_ID), 1e12);
    limit(cluster, None, QUOTA);
    // A quota begins with ten seconds' worth to spare, which is no part of its rate.
    noisy.records += flat_out(&noisy, plan.seconds(5))();
    let (beside_quota, records, elapsed) = p99_beside(flat_out(&noisy, time));
    let rate = (records * Load::SMALL.record_bytes) as f64 / elapsed.as_secs_f64();
    limit(cluster, None, 1e12);
    let (beside_no_quota, more_records, _) = p99_beside(flat_out(&noisy, plan.seconds(10)));
    noisy.records += records + more_records;
    noisy.finish(cluster);
    vec![
        Figure::cost("A tenant flat out: % of its quota that it gets", 100.0 * rate / (QUOTA * NODES.len() as f64)),
        Figure::cost("Another tenant's p99 ms, alone", alone),
        Figure::cost("Another tenant's p99 ms, beside one with a quota", beside_quota),
        Figure::cost("Another tenant's p99 ms, beside one with none", beside_no_quota),
    ]
}

/// Writes for as long as `work` takes. Returns the writes' p99 in milliseconds, what `work` returns, and its time.
pub(super) fn p99_beside(client: &mut Client, topic: &str, work: impl FnOnce() -> u64 + Send) -> (f64, u64, Duration) {
    let (mut micros, began) = (Histogram::<u64>::new(3).unwrap(), Instant::now());
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while micros.is_empty() || !work.is_finished() {
            let sent = Instant::now();
            client.append(topic, requests::batch([1; 1000]));
            micros.record(sent.elapsed().as_micros() as u64).unwrap();
            thread::sleep(PAUSE_BETWEEN_WRITES);
        }
        (micros.value_at_percentile(99.0) as f64 / 1e3, work.join().unwrap(), began.elapsed())
    })
}

/// Sets the `producer_byte_rate` of a client id, or of the default one.
fn limit(cluster: &Cluster, client_id: Option<&str>, rate: f64) {
    let entity = EntityData::default().with_entity_type(text("client-id")).with_entity_name(client_id.map(text));
    let quota = OpData::default().with_key(text("producer_byte_rate")).with_value(rate);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![quota]);
    let response = cluster.call_any(1, &AlterClientQuotasRequest::default().with_entries(vec![entry])).unwrap();
    assert_eq!(response.entries[0].error_code, 0);
}
