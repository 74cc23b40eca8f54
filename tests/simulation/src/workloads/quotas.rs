//! A client that ignores its throttle times. A broker holds it back for as long as it has said.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use raftsman_host::simulated::elapsed;

use super::Context;
use crate::client::{Acks, Partition, check, produce_request, text};
use crate::trace::tally;

const CLIENT_ID: &str = "noisy";
const BYTES_A_SECOND: f64 = 100.0;
/// A node's clock and the client's may be a tick apart.
const TICK: Duration = Duration::from_millis(10);

pub(super) async fn run(cx: Context) {
    let (mut admin, mut noisy) = (cx.client(), cx.client());
    noisy.id = CLIENT_ID;
    let entity = EntityData::default().with_entity_type(text("client-id")).with_entity_name(Some(text(CLIENT_ID)));
    let rate = OpData::default().with_key(text("producer_byte_rate")).with_value(BYTES_A_SECOND);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![rate]);
    let quota = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    while admin.call_any(1, &quota).await.and_then(|set| check(set.entries[0].error_code)).is_err() {
        if !cx.goes_on_after(1000..=5000).await {
            return;
        }
    }
    // A write is charged whether or not it is taken, so any broker will do.
    let write = produce_request(Acks::All, [(&Partition::new("absent", 0), Bytes::from(vec![0; 200]))]);
    let (node, writes) = (noisy.any_broker(), [write.clone(), write]);
    while cx.goes_on_after(0..=1000).await {
        let began = elapsed();
        let [Ok(first), Ok(_)] = &noisy.pipeline(node, 11, &writes).await[..] else { continue };
        let (told, waited) = (Duration::from_millis(first.throttle_time_ms as u64), elapsed() - began);
        assert!(waited + TICK >= told, "node {node} read a request after {waited:?}, having said {told:?}");
        if !told.is_zero() {
            tally("throttled requests");
        }
    }
}
