//! What this broker's clients do. The broker bounds how many have series of their own.

use std::fmt;
use std::time::Duration;

use raftsman_peer::clients::{ClientMeasurements, ClientUsage, MeasureClients};

use super::page::Label::Text;
use super::page::Page;
use crate::admin::Admin;

type Counter = (&'static str, &'static str, fn(&ClientUsage) -> u64);

const USAGE: [Counter; 4] = [
    ("raftsman_client_requests", "A client's requests.", |usage| usage.requests),
    ("raftsman_client_in_bytes", "The size of a client's requests.", |usage| usage.bytes_in),
    ("raftsman_client_out_bytes", "The size of a client's responses.", |usage| usage.bytes_out),
    ("raftsman_client_errors", "Error codes in a client's responses.", |usage| usage.errors),
];
/// The principal of the series that sums up all other clients. A real one begins with `User:`.
const OTHERS: &str = "others";

pub(super) struct ClientMetrics(ClientMeasurements);

impl ClientMetrics {
    /// Returns `None` if this node is not a broker or has not started.
    pub(super) async fn gather(admin: &Admin) -> Option<Self> {
        admin.call_own_broker(MeasureClients).await.ok().map(Self)
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let ClientMeasurements { series, others, throttled_connections } = &self.0;
        let named = series.iter().map(|one| (&*one.principal, &*one.client_id, &one.total));
        let all = named.chain([(OTHERS, "", others)]);
        let all = all.map(|(principal, id, usage)| ([("principal", Text(principal)), ("client_id", Text(id))], usage));
        for (name, help, figure) in USAGE {
            page.counters(name, help, all.clone().map(|(labels, usage)| (labels, figure(usage))))?;
        }
        let throttled = all.map(|(labels, usage)| (labels, Duration::from_millis(usage.throttled_ms)));
        page.seconds_counters(
            "raftsman_client_throttled_seconds",
            "Time for which quotas held a client back.",
            throttled,
        )?;
        let help = "New connections that were over their address's quota.";
        page.counter("raftsman_connections_throttled", help, *throttled_connections)
    }
}
