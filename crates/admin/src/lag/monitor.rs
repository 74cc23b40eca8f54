//! Measures the lag of the groups that this broker coordinates: on request, and often enough in between to tell their
//! health.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use raftsman_host::time;
use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_metadata::Image;
use raftsman_metadata::settings::{GROUP_LAG_MAX_PARTITIONS, GROUP_LAG_WINDOW_MS, Layers};
use raftsman_peer::broker::{DescribeGroup, GroupListing, GroupReport, ListAvailableGroups, ListGroups, RecordQuery};
use raftsman_peer::{Failure, Handler};
use tokio::time::timeout_at;

use super::tracked::{TrackedGroup, TrackedGroups};
use super::window::SAMPLES_IN_WINDOW;
use super::{
    DescribeGroupLag, FirstUnread, GroupLag, GroupLagSummary, LagHistory, LagService, LagStatus, ListGroupLags,
    ListTopicGroups, PartitionLag, RecentLag, TopicGroup, TotalLag,
};
use crate::admin::Admin;
use crate::lookup::id_of;

/// How many groups are described at once. Each description may wait for a commit.
const DESCRIBED_AT_ONCE: usize = 32;
/// Groups are measured in rounds of about this many partitions, each of which takes 250 bytes until its round ends.
const PARTITIONS_IN_A_ROUND: usize = 20_000;
/// What a group counts as in a round at least, since its map of partitions starts with room for that many.
const MIN_PARTITIONS_OF_A_GROUP: usize = 11;

/// The lag monitor of one broker.
pub(crate) struct Monitor {
    admin: Admin,
    groups: Mutex<TrackedGroups>,
}

/// Where to look up a group's first unread record, which costs a read of the log.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnreadLookup {
    /// Only in partitions where the group has not moved, which is all that its health needs.
    WhereIdle,
    /// In every partition, so that the age of the lag is known.
    Everywhere,
    /// In every partition, until a deadline. The ages stay unknown if the lookup has not ended by then.
    EverywhereUntil(Instant),
}

/// A group being measured, and the interval in which its offsets were read.
type Measurement = (GroupLag, Range<Instant>);

impl Monitor {
    pub(crate) fn new(admin: Admin) -> Self {
        let limit = Layers::new(admin.controller.settings()).size(GROUP_LAG_MAX_PARTITIONS);
        Self { admin, groups: Mutex::new(TrackedGroups::new(limit)) }
    }

    /// Serves other nodes' calls about lag, and samples the groups, for as long as it is polled.
    pub(crate) async fn run(self: Arc<Self>) {
        self.clone().provide(self.admin.controller.peers());
        let span = self.lag_window();
        loop {
            tokio::time::sleep(span / SAMPLES_IN_WINDOW).await;
            let mut groups = self.available_groups().await;
            let now = time::now();
            groups.retain(|group| self.groups.lock().is_due(&group.id, now, span));
            let take = |_| ControlFlow::Continue(());
            self.measure_each(&groups, UnreadLookup::WhereIdle, take).await;
        }
    }

    /// Lists the groups of the shards that answer. If all answer, it forgets the groups that are deleted or have
    /// another coordinator.
    pub(crate) async fn available_groups(&self) -> Vec<GroupListing> {
        let Ok(available) = self.admin.call_own_broker(ListAvailableGroups).await else { return Vec::new() };
        if available.is_complete {
            let ids: BTreeSet<&str> = available.groups.iter().map(|group| &*group.id).collect();
            self.groups.lock().retain(|id| ids.contains(id));
        }
        available.groups
    }

    /// Measures these groups until they have `group.lag.max.partitions` between them.
    pub(crate) async fn measure_many(&self, groups: &[GroupListing], lookup: UnreadLookup) -> Vec<GroupLag> {
        let (mut measured, mut room) = (Vec::new(), self.groups.lock().limit());
        let take = |group: GroupLag| {
            room = room.saturating_sub(group.partitions.len().max(1));
            measured.push(group);
            if room > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.measure_each(groups, lookup, take).await;
        measured
    }

    /// Measures these groups in rounds, and hands each to `take`. It leaves out those that the broker cannot describe
    /// just now.
    async fn measure_each(
        &self,
        groups: &[GroupListing],
        lookup: UnreadLookup,
        mut take: impl FnMut(GroupLag) -> ControlFlow<()>,
    ) {
        let reports = stream::iter(0..groups.len()).map(|index| self.read_offsets(groups[index].id.clone()));
        let mut reports = reports.buffered(DESCRIBED_AT_ONCE).fuse();
        while !reports.is_done() {
            let (mut round, mut partitions) = (Vec::new(), 0);
            while partitions < PARTITIONS_IN_A_ROUND
                && let Some(report) = reports.next().await
            {
                let Ok((group, read)) = report.map(|report| self.begin_measurement(report)) else { continue };
                partitions += group.partitions.len().max(MIN_PARTITIONS_OF_A_GROUP);
                round.push((group, read));
            }
            if self.measure(round, lookup).await.into_iter().try_for_each(&mut take).is_break() {
                return;
            }
        }
    }

    async fn read_offsets(&self, id: String) -> Result<(GroupReport, Range<Instant>), Failure> {
        let began = time::now();
        let report = self.admin.call_own_broker(DescribeGroup(id)).await?;
        Ok((report, began..time::now()))
    }

    fn begin_measurement(&self, (report, read): (GroupReport, Range<Instant>)) -> Measurement {
        let mut group = GroupLag::new(report, &self.admin.controller.image());
        self.groups.lock().get(group.id()).into_iter().for_each(|tracked| tracked.recall_uncommitted(&mut group));
        (group, read)
    }

    /// Fills in each group's lag and health. A leader that does not answer leaves its partitions unknown, and holds up
    /// no others.
    async fn measure(&self, mut measurements: Vec<Measurement>, lookup: UnreadLookup) -> Vec<GroupLag> {
        let (image, span) = (self.admin.controller.image(), self.lag_window());
        self.measure_ends(&image, &mut measurements).await;
        self.find_unread(&image, &mut measurements, lookup).await;
        let (mut all, now) = (self.groups.lock(), Timestamp::now());
        let update_status = |(mut group, read): Measurement| {
            all.record(&mut group, read, span, now);
            group
        };
        measurements.into_iter().map(update_status).collect()
    }

    async fn measure_ends(&self, image: &Image, measurements: &mut [Measurement]) {
        let names = measurements.iter().flat_map(|(group, _)| group.partitions.keys());
        let ids: BTreeSet<PartitionId> = names.filter_map(|name| id_of(image, name)).collect();
        let reports = self.admin.leader_reports(image, ids.into_iter().collect()).await;
        for (name, partition) in measurements.iter_mut().flat_map(|(group, _)| &mut group.partitions) {
            let Some(report) = id_of(image, name).and_then(|id| reports.get(&id)) else { continue };
            (partition.end, partition.last_stable) = (Some(report.high_watermark), report.last_stable_offset);
            (partition.start, partition.has_aborts) = (report.start, report.has_aborts);
            if partition.committed.unwrap_or_default().max(report.start) >= report.high_watermark {
                partition.unread = FirstUnread::Nothing;
            } else if partition.committed.is_none() {
                partition.may_be_tailing =
                    partition.client.is_some_and(|client| report.clients_at_end.contains(&client));
            }
        }
        let matters = |one: &PartitionLag| {
            one.committed.is_some() || !one.member.is_empty() || one.unread != FirstUnread::Nothing
        };
        for (group, _) in measurements {
            group.partitions.retain(|_, partition| matters(partition));
            group.apply_share_states();
        }
    }

    async fn find_unread(&self, image: &Image, measurements: &mut [Measurement], lookup: UnreadLookup) {
        let mut queries: BTreeMap<(PartitionId, Offset), Vec<&mut FirstUnread>> = BTreeMap::new();
        for (GroupLag { report, partitions }, _) in measurements {
            let all = self.groups.lock();
            let tracked = all.get(&report.listing.id);
            for (name, partition) in partitions.iter_mut().filter(|(_, one)| one.unread == FirstUnread::Unknown) {
                partition.may_be_tailing |= tracked.is_some_and(|tracked| tracked.was_tailing(name, partition));
                if partition.may_be_tailing {
                    continue;
                }
                let Some(position) = id_of(image, name).zip(partition.end.and(partition.position())) else { continue };
                // With no member, a single measurement decides the health, so it must find the first unread record.
                match tracked.and_then(|tracked| tracked.unread_at(name, partition)) {
                    None if lookup == UnreadLookup::WhereIdle && !partition.member.is_empty() => {}
                    None | Some(FirstUnread::Unknown) => {
                        queries.entry(position).or_default().push(&mut partition.unread)
                    }
                    Some(known) => partition.unread = known,
                }
            }
        }
        let positions = queries.keys().map(|(id, offset)| (*id, RecordQuery::Offset(*offset))).collect();
        let search = self.admin.find_records(image, positions);
        let results = match lookup {
            UnreadLookup::EverywhereUntil(deadline) => timeout_at(deadline.into(), search).await.unwrap_or_default(),
            UnreadLookup::WhereIdle | UnreadLookup::Everywhere => search.await,
        };
        for (result, waiting) in results.into_iter().zip(queries.into_values()) {
            let found = result
                .map(|record| record.map_or(FirstUnread::Nothing, |(offset, at)| FirstUnread::Record(offset, at)));
            waiting.into_iter().for_each(|unread| *unread = found.clone().unwrap_or_default());
        }
    }

    fn lag_window(&self) -> Duration {
        Layers::new(self.admin.controller.settings()).millis(GROUP_LAG_WINDOW_MS)
    }
}

impl Handler<DescribeGroupLag> for Monitor {
    async fn handle(self: Arc<Self>, DescribeGroupLag(id): DescribeGroupLag) -> Result<GroupLag, Failure> {
        let measurement = self.begin_measurement(self.read_offsets(id).await?);
        Ok(self.measure(vec![measurement], UnreadLookup::Everywhere).await.remove(0))
    }
}

impl Handler<ListGroupLags> for Monitor {
    async fn handle(self: Arc<Self>, _: ListGroupLags) -> Result<Vec<GroupLagSummary>, Failure> {
        let groups = self.admin.call_own_broker(ListGroups).await?;
        let mut summaries = BTreeMap::new();
        let take = |group: GroupLag| {
            summaries.insert(group.id().to_owned(), group.summary());
            ControlFlow::Continue(())
        };
        self.measure_each(&groups, UnreadLookup::WhereIdle, take).await;
        let unmeasured = |listing| GroupLagSummary {
            listing,
            members: 0,
            total: TotalLag { lag: -1, ..TotalLag::default() },
            status: LagStatus::default(),
            dead_letters: 0,
            are_dead_letters_stuck: false,
        };
        Ok(groups.into_iter().map(|group| summaries.remove(&group.id).unwrap_or_else(|| unmeasured(group))).collect())
    }
}

impl Handler<RecentLag> for Monitor {
    async fn handle(self: Arc<Self>, RecentLag(ids): RecentLag) -> Result<Vec<LagHistory>, Failure> {
        let tracked = self.groups.lock();
        Ok(ids.iter().map(|id| tracked.get(id).map(TrackedGroup::history).unwrap_or_default()).collect())
    }
}

impl Handler<ListTopicGroups> for Monitor {
    async fn handle(self: Arc<Self>, ListTopicGroups(topics): ListTopicGroups) -> Result<Vec<TopicGroup>, Failure> {
        let (groups, mut found) = (self.admin.call_own_broker(ListGroups).await?, Vec::new());
        let take = |group: GroupLag| {
            found.extend(topics.iter().filter_map(|topic| group.in_topic(topic)));
            ControlFlow::Continue(())
        };
        self.measure_each(&groups, UnreadLookup::WhereIdle, take).await;
        Ok(found)
    }
}
