//! The recent traffic of the brokers or of one topic, as charts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures_util::future::join_all;
use maud::{Markup, html};
use parking_lot::Mutex;
use raftsman_ids::NodeId;
use raftsman_peer::broker::{RecentTraffic, TopicActivity, Traffic};

use super::chart::{Series, stacked};
use crate::admin::Admin;
use crate::figures::{bytes, rounded};
use crate::views::topics::end_slot;

/// The traffic that each broker has reported for each time slot, kept so that its past stays in the charts when it
/// dies.
#[derive(Default)]
pub(crate) struct Throughput(Mutex<BTreeMap<(i64, NodeId), Traffic>>);

/// Draws the traffic charts. `nodes` gives the order of the colours.
pub(super) async fn charts(admin: &Admin, history: &Throughput, nodes: &[NodeId], up: &BTreeSet<NodeId>) -> Markup {
    let end = end_slot();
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
    draw(|figure| {
        let values = |node| (first..end).map(|slot| known.get(&(slot, node)).map_or(0, figure)).collect();
        brokers.clone().map(|(colour, node)| Series { colour, values: values(*node) }).collect()
    })
}

/// Draws one topic's traffic in these slots of time, summed over the brokers.
pub(super) fn of_topic(activity: &[(NodeId, TopicActivity)], slots: Range<i64>) -> Markup {
    let mut sums = BTreeMap::<i64, Traffic>::new();
    for (slot, traffic) in activity.iter().flat_map(|(_, activity)| &activity.traffic) {
        sums.entry(*slot).and_modify(|sum| *sum = *sum + *traffic).or_insert(*traffic);
    }
    draw(|figure| {
        vec![Series { colour: 0, values: slots.clone().map(|slot| sums.get(&slot).map_or(0, figure)).collect() }]
    })
}

fn draw(series: impl Fn(fn(&Traffic) -> u64) -> Vec<Series>) -> Markup {
    html! {
        div.grid {
            (stacked("Records in", &series(|traffic| traffic.records_in), |rate| rounded(rate) + "/s"))
            (stacked("Bytes in", &series(|traffic| traffic.bytes_in), |rate| bytes(rate) + "/s"))
            (stacked("Bytes out", &series(|traffic| traffic.bytes_out), |rate| bytes(rate) + "/s"))
        }
    }
}
