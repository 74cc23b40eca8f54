//! What the monitor remembers of groups between measurements.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use raftsman_coordinator::groups::GroupState;
use raftsman_ids::{Offset, Timestamp, TopicPartition};
use raftsman_peer::broker::RecentTraffic;

use super::window::{Sample, WINDOWS_TO_RETURN, Window};
use super::{FirstUnread, GroupLag, LagHistory, PartitionLag};

/// What a group counts as besides its partitions. Its history takes as much memory as that many of them.
const GROUP_WEIGHT: usize = 3;

/// The groups whose past is remembered, which takes a kilobyte for each partition. Any other is judged by one sample.
pub(super) struct TrackedGroups {
    groups: BTreeMap<String, TrackedGroup>,
    /// `group.lag.max.partitions`
    limit: usize,
    weight: usize,
}

pub(super) struct TrackedGroup {
    /// The entries are boxed, since a map's nodes are half empty.
    partitions: BTreeMap<TopicPartition, Box<TrackedPartition>>,
    /// The history of the total lag, with the resolution and length of the traffic history.
    history: VecDeque<(Timestamp, i64)>,
    /// When the offsets that were last recorded had been read.
    read_by: Instant,
    /// When an offset or the number of members last changed.
    changed_at: Instant,
    members: usize,
    generation: Option<i32>,
    /// The time until which members that have left may be about to return.
    awaits_members_until: Instant,
}

struct TrackedPartition {
    window: Window,
    committed: Option<Offset>,
    finished: i64,
    /// The log's start when the partition was first seen. It stands in for a committed offset, and retention does not
    /// move it.
    first_start: Offset,
    start: Offset,
    end: Offset,
    unread: FirstUnread,
    /// The member that may have started at `end`. A new leader would not know of it.
    tailing_member: Option<String>,
    /// Whether no member was assigned the partition when the group was last stable. A group may keep offsets in a topic
    /// that it has left.
    is_unassigned: bool,
}

impl TrackedGroups {
    pub(super) fn new(limit: usize) -> Self {
        Self { groups: BTreeMap::new(), limit, weight: 0 }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn get(&self, id: &str) -> Option<&TrackedGroup> {
        self.groups.get(id)
    }

    /// Whether a group should be sampled now. An unknown one is not while there is hardly room to remember it.
    pub(super) fn is_due(&self, id: &str, now: Instant, span: Duration) -> bool {
        self.get(id).map_or(self.weight <= self.limit - self.limit / 10, |tracked| tracked.is_due(now, span))
    }

    /// Gives each of the group's partitions its status, and remembers the measurement if there is room.
    pub(super) fn record(&mut self, group: &mut GroupLag, read: Range<Instant>, span: Duration, now: Timestamp) {
        let known = self.groups.remove_entry(group.id());
        self.weight -= known.as_ref().map_or(0, |(_, tracked)| tracked.weight());
        let (id, mut tracked) = known.unwrap_or_else(|| (group.id().to_owned(), TrackedGroup::new(read.start)));
        tracked.update_status(group, read, span);
        tracked.note_total(now);
        if self.weight + tracked.weight() <= self.limit {
            self.weight += tracked.weight();
            self.groups.insert(id, tracked);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.groups.retain(|id, _| keep(id));
        self.weight = self.groups.values().map(TrackedGroup::weight).sum();
    }
}

impl TrackedGroup {
    fn new(now: Instant) -> Self {
        Self {
            partitions: BTreeMap::new(),
            history: VecDeque::new(),
            read_by: now,
            changed_at: now,
            members: 0,
            generation: None,
            awaits_members_until: now,
        }
    }

    fn weight(&self) -> usize {
        GROUP_WEIGHT + self.partitions.len()
    }

    /// Whether the group should be measured now. One in which nothing has moved for a whole window is measured only
    /// twice per window.
    fn is_due(&self, now: Instant, span: Duration) -> bool {
        now - self.changed_at < span || now - self.read_by >= span / 2
    }

    /// The first unread record that was last found at this committed offset, if any was. It is `Unknown` if it may no
    /// longer hold.
    pub(super) fn unread_at(&self, name: &TopicPartition, partition: &PartitionLag) -> Option<FirstUnread> {
        let known = self.partitions.get(name).filter(|known| known.committed == partition.committed)?;
        let may_be_deleted = partition.start > known.start.max(known.committed.unwrap_or_default());
        // What was appended may be a first record, or the marker that aborts the one that was found.
        let may_be_outdated =
            Some(known.end) != partition.end && (known.unread == FirstUnread::Nothing || partition.has_aborts);
        Some(if may_be_deleted || may_be_outdated { FirstUnread::Unknown } else { known.unread })
    }

    pub(super) fn was_tailing(&self, name: &TopicPartition, partition: &PartitionLag) -> bool {
        self.partitions.get(name).is_some_and(|known| {
            (partition.committed, partition.end) == (None, Some(known.end))
                && known.tailing_member.as_ref() == Some(&partition.member)
        })
    }

    /// Adds back the partitions that the group was assigned and has yet to commit. A group that is rebalancing, or
    /// whose members have crashed, shows no assignments.
    pub(super) fn recall_uncommitted(&self, group: &mut GroupLag) {
        let is_recalled = |known: &TrackedPartition| match group.report.members.len() {
            0 => self.read_by < self.awaits_members_until && known.tailing_member.is_none(),
            _ => group.report.listing.state != GroupState::Stable.name(),
        };
        let recalled = self.partitions.iter().filter(|(_, one)| one.committed.is_none() && is_recalled(one));
        recalled.for_each(|(name, _)| _ = group.partitions.entry(name.clone()).or_default());
    }

    /// Records a measurement, and gives each partition its status. `read` is when the group's offsets were read: of two
    /// measurements that overlap, the second to get here may hold the older offsets, which would pass for a rewind.
    fn update_status(&mut self, group: &mut GroupLag, read: Range<Instant>, span: Duration) {
        if read.start >= self.read_by {
            self.read_by = read.end;
            self.record(group, span);
        }
        // Another client of the same name may have asked for the log's end, so a tailing member is not known to be
        // healthy.
        let can_be_judged = |partition: &PartitionLag| partition.last_stable.is_some() && !partition.may_be_tailing;
        for (name, partition) in group.partitions.iter_mut().filter(|(_, partition)| can_be_judged(partition)) {
            partition.status = self.partitions.get(name).map(|known| known.window.status()).unwrap_or_default();
        }
    }

    fn record(&mut self, group: &GroupLag, span: Duration) {
        let (at, members) = (self.read_by, group.report.members.len());
        let is_new_generation =
            self.generation.replace(group.report.generation).is_some_and(|last| last < group.report.generation);
        let missed_a_member = is_new_generation && (self.members, members) == (0, 0);
        if members > 0 || missed_a_member {
            self.awaits_members_until = at + WINDOWS_TO_RETURN * span;
        }
        let mut has_changed = std::mem::replace(&mut self.members, members) != members;
        let has_assignments = group.has_assignments();
        self.partitions.retain(|name, known| {
            let is_kept =
                |now: &PartitionLag| !now.is_unclaimed && (now.committed.is_some() || known.committed.is_none());
            group.partitions.get(name).is_some_and(is_kept)
        });
        for (name, partition) in group.partitions.iter().filter(|(_, partition)| !partition.is_unclaimed) {
            let PartitionLag { committed, finished, start, end: Some(end), last_stable: Some(_), unread, .. } =
                *partition
            else {
                continue;
            };
            let first_start = self.partitions.get(name).map_or(start, |known| known.first_start);
            let (position, readable_end) = (committed.unwrap_or(first_start) + finished, partition.readable_end());
            let was_unassigned = self.partitions.get(name).is_some_and(|known| known.is_unassigned);
            let is_unassigned = if has_assignments { partition.member.is_empty() } else { was_unassigned };
            let sample = Sample {
                at,
                committed: position,
                end: readable_end.unwrap_or(position),
                awaits_transaction: readable_end.is_none() && unread != FirstUnread::Nothing,
                has_members: members > 0 && !is_unassigned,
                missed_a_member: missed_a_member && !is_unassigned,
            };
            let tailing_member = partition.may_be_tailing.then(|| partition.member.clone());
            if let Some(known) = self.partitions.get_mut(name) {
                (known.tailing_member, known.is_unassigned) = (tailing_member, is_unassigned);
                has_changed |= (known.committed, known.finished, known.end) != (committed, finished, end);
                known.finished = finished;
                (known.committed, known.start, known.end, known.unread) = (committed, start, end, unread);
                known.window.observe(sample);
            } else {
                has_changed = true;
                let window = Window::new(span, sample);
                self.partitions.insert(
                    name.clone(),
                    Box::new(TrackedPartition {
                        window,
                        committed,
                        finished,
                        first_start,
                        start,
                        end,
                        unread,
                        tailing_member,
                        is_unassigned,
                    }),
                );
            }
        }
        if has_changed {
            self.changed_at = at;
        }
    }

    /// Adds the total lag to the history. A partition whose leader has not answered keeps its last lag, so that a
    /// failover leaves no dip.
    fn note_total(&mut self, now: Timestamp) {
        let lag =
            |known: &TrackedPartition| (known.end - known.committed.unwrap_or(known.start) - known.finished).max(0);
        let total = self.partitions.values().map(|known| lag(known)).sum();
        self.history.pop_back_if(|(at, _)| RecentTraffic::slot_at(*at) == RecentTraffic::slot_at(now));
        if self.history.back().is_none_or(|(_, last)| *last != total) {
            if self.history.len() == RecentTraffic::SLOTS {
                self.history.pop_front();
            }
            self.history.push_back((now, total));
        }
    }

    pub(super) fn history(&self) -> LagHistory {
        self.history.iter().copied().collect()
    }
}
