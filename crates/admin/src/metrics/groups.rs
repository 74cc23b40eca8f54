//! The lag of the groups that this broker coordinates. A figure that is not known has no series.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use raftsman_host::time;
use raftsman_ids::Timestamp;
use raftsman_rpc::admin::LagHealth;
use tokio::time::timeout;

use super::page::Label::{self, Number, Text};
use super::page::{Labels, Page};
use crate::lag::{FirstUnread, GroupLag, Health, Monitor, PartitionLag, UnreadLookup};

/// The time allowed for measuring groups, so that a slow coordinator or leader cannot fail the whole scrape.
const GATHER_WAIT: Duration = Duration::from_secs(3);
/// The time allowed for finding the age of the lag. It ends first, so that slow logs cost only the ages.
const AGES_WAIT: Duration = Duration::from_millis(2500);
const HEALTHS: [Health; 6] =
    [Health::Ok, Health::Unknown, Health::Rewound, Health::FallingBehind, Health::Stopped, Health::Stalled];

pub(super) struct GroupMetrics(Vec<GroupLag>);

impl GroupMetrics {
    pub(super) async fn gather(monitor: &Monitor) -> Self {
        let lookup = UnreadLookup::EverywhereUntil(time::now() + AGES_WAIT);
        let measured = async { monitor.measure_many(&monitor.available_groups().await, lookup).await };
        Self(timeout(GATHER_WAIT, measured).await.unwrap_or_default())
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let committed = |partition: &PartitionLag| partition.committed.map(|offset| offset.0);
        page.gauges(
            "kafka_consumergroup_current_offset",
            "The committed offset, or a share group's start offset.",
            self.by_partition(committed),
        )?;
        page.gauges(
            "kafka_consumergroup_current_offset_sum",
            "Its sum over a topic.",
            self.by_topic(|one| Some(committed(one).unwrap_or(0))),
        )?;
        page.gauges(
            "kafka_consumergroup_lag",
            "From there to the high watermark, less what a share group has finished.",
            self.by_partition(PartitionLag::lag),
        )?;
        page.gauges("kafka_consumergroup_lag_sum", "Its sum over a topic.", self.by_topic(PartitionLag::lag))?;
        let members = self.0.iter().map(|group| ([named(group)], group.report.members.len()));
        page.gauges("kafka_consumergroup_members", "The members of a group.", members)?;

        let uncommitted = self.0.iter().map(|group| ([named(group)], group.total().uncommitted));
        page.gauges(
            "raftsman_consumergroup_uncommitted_partitions",
            "Those whose lag counts from the log's start.",
            uncommitted,
        )?;
        let uncounted = self.0.iter().map(|group| ([named(group)], group.total().uncounted));
        page.gauges("raftsman_consumergroup_uncounted_partitions", "Those whose lag is not known.", uncounted)?;

        let shared = self.0.iter().filter(|group| group.is_share_group());
        let waiting = shared.clone().map(|group| ([named(group)], group.dead_letters()));
        page.gauges(
            "raftsman_sharegroup_dead_letters_waiting",
            "Records yet to reach the dead-letter topic.",
            waiting,
        )?;
        let stuck = shared.map(|group| ([named(group)], i32::from(group.are_dead_letters_stuck())));
        page.gauges(
            "raftsman_sharegroup_dead_letters_stuck",
            "1 if some wait, and that topic cannot take them.",
            stuck,
        )?;

        let now = Timestamp::now();
        let ages = self.by_partition(|partition| match partition.unread {
            FirstUnread::Nothing => Some(0.0),
            _ => partition.oldest_unread_age(now).map(|age| age.as_secs_f64()),
        });
        page.gauges("raftsman_consumergroup_lag_seconds", "The age of the first unread record.", ages)?;
        let healths = self.by_partition(|partition| Some(partition.status));
        let healths = healths.map(|(labels, status)| ((labels, [label(status.health)]), 1));
        page.gauges("raftsman_consumergroup_partition_health", "1, with the lag health of a partition.", healths)?;

        let statuses = self.0.iter().map(|group| (named(group), group.status()));
        let healths = statuses.clone().flat_map(|(group, status)| {
            HEALTHS.map(|health| ([group, label(health)], i32::from(health == status.health)))
        });
        page.gauges(
            "raftsman_consumergroup_health",
            "1 for the lag health of a group, and 0 for the others.",
            healths,
        )?;
        let times = statuses.filter_map(|(group, status)| Some(([group], status.catch_up?.as_secs_f64())));
        page.gauges("raftsman_consumergroup_catch_up_seconds", "How long it needs to catch up, if it will.", times)
    }

    fn by_partition<V>(&self, figure: impl Fn(&PartitionLag) -> Option<V>) -> impl Iterator<Item = (Labels<'_, 3>, V)> {
        let all = self.0.iter().flat_map(|group| group.partitions.iter().map(move |one| (group, one)));
        all.filter_map(move |(group, (name, partition))| {
            Some(([named(group), ("partition", Number(name.index)), ("topic", Text(&name.topic))], figure(partition)?))
        })
    }

    fn by_topic(&self, figure: impl Fn(&PartitionLag) -> Option<i64>) -> impl Iterator<Item = (Labels<'_, 2>, i64)> {
        self.0.iter().flat_map(move |group| {
            // A sum with a part missing would read as progress.
            let mut sums = BTreeMap::<&str, Option<i64>>::new();
            for (name, partition) in group.partitions.iter().filter(|(_, one)| !one.is_unclaimed) {
                let sum = sums.entry(&name.topic).or_insert(Some(0));
                // A client may commit any offset.
                *sum = sum.zip(figure(partition)).map(|(sum, value)| sum.saturating_add(value));
            }
            sums.into_iter().filter_map(|(topic, sum)| Some(([named(group), ("topic", Text(topic))], sum?)))
        })
    }
}

fn named(group: &GroupLag) -> (&'static str, Label<'_>) {
    ("consumergroup", Text(group.id()))
}

fn label(health: Health) -> (&'static str, Label<'static>) {
    ("health", Text(LagHealth::from(health).word()))
}
