//! The brokers' recent traffic, as charts.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use maud::{Markup, html};
use parking_lot::Mutex;
use raftsman_ids::{NodeId, Timestamp};
use raftsman_peer::broker::{RecentTraffic, Traffic};

use super::chart::{Series, stacked};
use super::figures::{bytes, rounded};
use crate::admin::Admin;

/// The traffic that each broker has reported for each time slot, kept so that its past stays in the charts when it
/// dies.
#[derive(Default)]
pub(crate) struct Throughput(Mutex<BTreeMap<(i64, NodeId), Traffic>>);

/// Draws the traffic charts. `nodes` gives the order of the colours.
pub(super) async fn charts(admin: &Admin, history: &Throughput, nodes: &[NodeId], up: &BTreeSet<NodeId>) -> Markup {
    // The slot that has just ended may not have been noted everywhere yet.
    let end = RecentTraffic::slot_at(Timestamp::now()) - 1;
    let slots = end - RecentTraffic::SLOTS as i64..end;
    let asked = up.iter().map(async |node| (*node, admin.call_broker(*node, RecentTraffic).await.unwrap_or_default()));
    let answers = join_all(asked).await;

    let mut known = history.0.lock();
    for (node, reported) in answers {
        known.extend(reported.into_iter().map(|(slot, traffic)| ((slot, node), traffic)));
    }
    known.retain(|(slot, _), _| slots.contains(slot));
    let first = known.keys().next().map_or(end, |(slot, _)| *slot);
    let brokers = nodes.iter().enumerate().filter(|(_, node)| known.keys().any(|(_, broker)| broker == *node));
    let series = |figure: fn(&Traffic) -> u64| -> Vec<Series> {
        let values = |node| (first..end).map(|slot| known.get(&(slot, node)).map_or(0, figure)).collect();
        brokers.clone().map(|(colour, node)| Series { colour, values: values(*node) }).collect()
    };
    html! {
        div.grid {
            (stacked("Records in", &series(|traffic| traffic.records_in), |rate| rounded(rate) + "/s"))
            (stacked("Bytes in", &series(|traffic| traffic.bytes_in), |rate| bytes(rate) + "/s"))
            (stacked("Bytes out", &series(|traffic| traffic.bytes_out), |rate| bytes(rate) + "/s"))
        }
    }
}
