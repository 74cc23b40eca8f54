//! Looks at the groups that this broker coordinates: when asked, and often enough in between to judge them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use raftsman_ids::{Offset, PartitionId, Timestamp};
use raftsman_metadata::Image;
use raftsman_metadata::settings::{GROUP_LAG_WINDOW_MS, Layers};
use raftsman_peer::broker::{DescribeGroup, GroupListing, ListAvailableGroups, ListGroups, RecordQuery};
use raftsman_peer::{Failure, Handler};
use tokio::time::timeout_at;

use super::tracked::Tracked;
use super::window::SAMPLES_IN_WINDOW;
use super::{
    DescribeGroupLag, FirstUnread, GroupLag, GroupLagSummary, LagHistory, LagService, LagStatus, ListGroupLags,
    PartitionLag, RecentLag, TotalLag,
};
use crate::admin::{Admin, id_of};

/// Each may wait for a commit.
const DESCRIBED_AT_ONCE: usize = 64;

#[derive(Default)]
pub(crate) struct Monitor(Mutex<BTreeMap<String, Tracked>>);

/// Finding a partition's first unread record takes a read of its log.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// Only where the group has not moved, which is all that a status needs.
    Health,
    Ages,
    /// They stay unknown if the search has not ended by then.
    AgesUntil(Instant),
}

/// A group, and when its offsets were read.
type Look = (GroupLag, Range<Instant>);

/// Answers other nodes' questions, and samples for as long as it is polled.
pub(crate) async fn run(admin: Admin) {
    Arc::new(admin.clone()).provide(admin.controller.peers());
    let span = admin.lag_window();
    loop {
        tokio::time::sleep(span / SAMPLES_IN_WINDOW).await;
        let mut groups = admin.available_groups().await;
        let now = Instant::now();
        groups.retain(|group| admin.lag.0.lock().get(&group.id).is_none_or(|tracked| tracked.is_due(now, span)));
        admin.assess_all(&groups, Depth::Health).await;
    }
}

impl Handler<DescribeGroupLag> for Admin {
    async fn handle(self: Arc<Self>, DescribeGroupLag(id): DescribeGroupLag) -> Result<GroupLag, Failure> {
        let look = self.look_at(id).await?;
        Ok(self.assess(vec![look], Depth::Ages).await.remove(0))
    }
}

impl Handler<ListGroupLags> for Admin {
    async fn handle(self: Arc<Self>, _: ListGroupLags) -> Result<Vec<GroupLagSummary>, Failure> {
        let groups = self.ask_own_broker(ListGroups).await?;
        let assessed = self.assess_all(&groups, Depth::Health).await;
        let mut summaries: BTreeMap<_, _> =
            assessed.into_iter().map(|one| (one.id().to_owned(), one.summary())).collect();
        let unassessed = |listing| GroupLagSummary {
            listing,
            members: 0,
            total: TotalLag { lag: -1, ..TotalLag::default() },
            status: LagStatus::default(),
        };
        Ok(groups.into_iter().map(|group| summaries.remove(&group.id).unwrap_or_else(|| unassessed(group))).collect())
    }
}

impl Handler<RecentLag> for Admin {
    async fn handle(self: Arc<Self>, RecentLag(ids): RecentLag) -> Result<Vec<LagHistory>, Failure> {
        let tracked = self.lag.0.lock();
        Ok(ids.iter().map(|id| tracked.get(id).map(Tracked::history).unwrap_or_default()).collect())
    }
}

impl Admin {
    /// Those of the shards that answer. If all do, it forgets the groups that are deleted or have another coordinator.
    pub(crate) async fn available_groups(&self) -> Vec<GroupListing> {
        let Ok(survey) = self.ask_own_broker(ListAvailableGroups).await else { return Vec::new() };
        if survey.is_complete {
            let ids: BTreeSet<&str> = survey.groups.iter().map(|group| &*group.id).collect();
            self.lag.0.lock().retain(|id, _| ids.contains(&**id));
        }
        survey.groups
    }

    /// Leaves out those that the broker cannot describe just now.
    pub(crate) async fn assess_all(&self, groups: &[GroupListing], depth: Depth) -> Vec<GroupLag> {
        let looks: Vec<_> = groups.iter().map(|group| self.look_at(group.id.clone())).collect();
        let looks: Vec<_> = stream::iter(looks).buffered(DESCRIBED_AT_ONCE).collect().await;
        self.assess(looks.into_iter().flatten().collect(), depth).await
    }

    async fn look_at(&self, id: String) -> Result<Look, Failure> {
        let began = Instant::now();
        let report = self.ask_own_broker(DescribeGroup(id)).await?;
        let (read, mut group) = (began..Instant::now(), GroupLag::new(report, &self.controller.image()));
        self.lag.0.lock().get(group.id()).into_iter().for_each(|tracked| tracked.recall_uncommitted(&mut group));
        Ok((group, read))
    }

    /// A leader that does not answer leaves its figures unknown, and holds up no others.
    async fn assess(&self, mut looks: Vec<Look>, depth: Depth) -> Vec<GroupLag> {
        let (image, span) = (self.controller.image(), self.lag_window());
        self.measure_ends(&image, &mut looks).await;
        self.find_unread(&image, &mut looks, depth).await;
        let (mut all, now) = (self.lag.0.lock(), Timestamp::now());
        let judge = |(mut group, read): Look| {
            let tracked = all.entry(group.id().to_owned()).or_insert_with(|| Tracked::new(read.start));
            tracked.judge(&mut group, read, span);
            tracked.note_total(now);
            group
        };
        looks.into_iter().map(judge).collect()
    }

    async fn measure_ends(&self, image: &Image, looks: &mut [Look]) {
        let names = looks.iter().flat_map(|(group, _)| group.partitions.keys());
        let ids: BTreeSet<PartitionId> = names.filter_map(|name| id_of(image, name)).collect();
        let reports = self.leader_reports(image, ids.into_iter().collect()).await;
        for (name, standing) in looks.iter_mut().flat_map(|(group, _)| &mut group.partitions) {
            let Some(report) = id_of(image, name).and_then(|id| reports.get(&id)) else { continue };
            (standing.end, standing.last_stable) = (Some(report.high_watermark), report.last_stable_offset);
            (standing.start, standing.has_aborts) = (report.start, report.has_aborts);
            if standing.committed.unwrap_or_default().max(report.start) >= report.high_watermark {
                standing.unread = FirstUnread::Nothing;
            } else if standing.committed.is_none() {
                standing.may_be_tailing = standing.client.is_some_and(|client| report.clients_at_end.contains(&client));
            }
        }
        let matters = |one: &PartitionLag| {
            one.committed.is_some() || !one.member.is_empty() || one.unread != FirstUnread::Nothing
        };
        looks.iter_mut().for_each(|(group, _)| group.partitions.retain(|_, standing| matters(standing)));
    }

    async fn find_unread(&self, image: &Image, looks: &mut [Look], depth: Depth) {
        let mut sought: BTreeMap<(PartitionId, Offset), Vec<&mut FirstUnread>> = BTreeMap::new();
        for (GroupLag { report, partitions }, _) in looks {
            let all = self.lag.0.lock();
            let tracked = all.get(&report.listing.id);
            for (name, standing) in partitions.iter_mut().filter(|(_, one)| one.unread == FirstUnread::Unknown) {
                standing.may_be_tailing |= tracked.is_some_and(|tracked| tracked.was_tailing(name, standing));
                if standing.may_be_tailing {
                    continue;
                }
                let Some(place) = id_of(image, name).zip(standing.end.and(standing.position())) else { continue };
                // Where no member reads, one look decides, so it must be a close one.
                match tracked.and_then(|tracked| tracked.unread_at(name, standing)) {
                    None if depth == Depth::Health && !standing.member.is_empty() => {}
                    None | Some(FirstUnread::Unknown) => sought.entry(place).or_default().push(&mut standing.unread),
                    Some(known) => standing.unread = known,
                }
            }
        }
        let places = sought.keys().map(|(id, offset)| (*id, RecordQuery::Offset(*offset))).collect();
        let search = self.find_records(image, places);
        let findings = match depth {
            Depth::AgesUntil(deadline) => timeout_at(deadline.into(), search).await.unwrap_or_default(),
            Depth::Health | Depth::Ages => search.await,
        };
        for (finding, waiting) in findings.into_iter().zip(sought.into_values()) {
            let found = finding
                .map(|record| record.map_or(FirstUnread::Nothing, |(offset, at)| FirstUnread::Record(offset, at)));
            waiting.into_iter().for_each(|unread| *unread = found.clone().unwrap_or_default());
        }
    }

    fn lag_window(&self) -> Duration {
        Layers::new(self.controller.settings()).millis(GROUP_LAG_WINDOW_MS)
    }
}
