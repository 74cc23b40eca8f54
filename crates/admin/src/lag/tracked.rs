//! What a coordinator remembers of one group between looks at it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use raftsman_coordinator::groups::GroupState;
use raftsman_ids::{Offset, Timestamp, TopicPartition};
use raftsman_peer::broker::RecentTraffic;

use super::window::{Sample, WINDOWS_TO_RETURN, Window};
use super::{FirstUnread, GroupLag, LagHistory, PartitionLag};

pub(super) struct Tracked {
    partitions: BTreeMap<TopicPartition, Followed>,
    /// Of the total lag, as fine and as long as that of the traffic.
    history: VecDeque<(Timestamp, i64)>,
    /// When the offsets that were last recorded had been read.
    read_by: Instant,
    /// When an offset or the number of members last changed.
    changed_at: Instant,
    members: usize,
    generation: Option<i32>,
    /// Until when members that have left may be about to return.
    awaits_members_until: Instant,
}

struct Followed {
    window: Window,
    committed: Option<Offset>,
    /// The log's start when it was first seen. It stands in for a committed offset, and retention does not move it.
    first_start: Offset,
    start: Offset,
    end: Offset,
    unread: FirstUnread,
    /// The member that may have started at `end`. A new leader would not know of it.
    tailing_member: Option<String>,
    /// No member was given it when the group was last stable. A group may keep offsets in a topic that it has left.
    is_left_out: bool,
}

impl Tracked {
    pub(super) fn new(now: Instant) -> Self {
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

    /// A group in which nothing has moved for a whole window is looked at only twice in each.
    pub(super) fn is_due(&self, now: Instant, span: Duration) -> bool {
        now - self.changed_at < span || now - self.read_by >= span / 2
    }

    /// What an earlier look found at this committed offset, if there was one. `Unknown` if it may no longer hold.
    pub(super) fn unread_at(&self, name: &TopicPartition, standing: &PartitionLag) -> Option<FirstUnread> {
        let followed = self.partitions.get(name).filter(|followed| followed.committed == standing.committed)?;
        let may_be_deleted = standing.start > followed.start.max(followed.committed.unwrap_or_default());
        // What was appended may be a first record, or the marker that aborts the one that was found.
        let may_be_outdated =
            Some(followed.end) != standing.end && (followed.unread == FirstUnread::Nothing || standing.has_aborts);
        Some(if may_be_deleted || may_be_outdated { FirstUnread::Unknown } else { followed.unread })
    }

    pub(super) fn was_tailing(&self, name: &TopicPartition, standing: &PartitionLag) -> bool {
        self.partitions.get(name).is_some_and(|followed| {
            (standing.committed, standing.end) == (None, Some(followed.end))
                && followed.tailing_member.as_ref() == Some(&standing.member)
        })
    }

    /// A group that is rebalancing, or whose members have crashed, shows no assignments, and so none of the partitions
    /// that it has yet to commit.
    pub(super) fn recall_uncommitted(&self, group: &mut GroupLag) {
        let is_recalled = |followed: &Followed| match group.report.members.len() {
            0 => self.read_by < self.awaits_members_until && followed.tailing_member.is_none(),
            _ => group.report.listing.state != GroupState::Stable.name(),
        };
        let recalled = self.partitions.iter().filter(|(_, one)| one.committed.is_none() && is_recalled(one));
        recalled.for_each(|(name, _)| _ = group.partitions.entry(name.clone()).or_default());
    }

    /// Gives each partition its status. `read` is when the group's offsets were read: of two looks that overlap, the
    /// second to get here may hold the older offsets, which would pass for a rewind.
    pub(super) fn judge(&mut self, group: &mut GroupLag, read: Range<Instant>, span: Duration) {
        if read.start >= self.read_by {
            self.read_by = read.end;
            self.record(group, span);
        }
        // Another client of the same name may have asked for the end, so a tailing member is not known to be well.
        let can_be_judged = |standing: &PartitionLag| standing.last_stable.is_some() && !standing.may_be_tailing;
        for (name, standing) in group.partitions.iter_mut().filter(|(_, standing)| can_be_judged(standing)) {
            standing.status = self.partitions.get(name).map(|followed| followed.window.status()).unwrap_or_default();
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
        let is_shared_out = group.is_shared_out();
        self.partitions.retain(|name, followed| {
            let is_kept =
                |now: &PartitionLag| !now.is_unclaimed && (now.committed.is_some() || followed.committed.is_none());
            group.partitions.get(name).is_some_and(is_kept)
        });
        for (name, standing) in group.partitions.iter().filter(|(_, standing)| !standing.is_unclaimed) {
            let PartitionLag { committed, start, end: Some(end), last_stable: Some(_), unread, .. } = *standing else {
                continue;
            };
            let first_start = self.partitions.get(name).map_or(start, |followed| followed.first_start);
            let (position, readable_end) = (committed.unwrap_or(first_start), standing.readable_end());
            let was_left_out = self.partitions.get(name).is_some_and(|followed| followed.is_left_out);
            let is_left_out = if is_shared_out { standing.member.is_empty() } else { was_left_out };
            let sample = Sample {
                at,
                committed: position,
                end: readable_end.unwrap_or(position),
                awaits_transaction: readable_end.is_none() && unread != FirstUnread::Nothing,
                has_members: members > 0 && !is_left_out,
                missed_a_member: missed_a_member && !is_left_out,
            };
            let tailing_member = standing.may_be_tailing.then(|| standing.member.clone());
            if let Some(followed) = self.partitions.get_mut(name) {
                (followed.tailing_member, followed.is_left_out) = (tailing_member, is_left_out);
                has_changed |= (followed.committed, followed.end) != (committed, end);
                (followed.committed, followed.start, followed.end, followed.unread) = (committed, start, end, unread);
                followed.window.observe(sample);
            } else {
                has_changed = true;
                let window = Window::new(span, sample);
                self.partitions.insert(
                    name.clone(),
                    Followed { window, committed, first_start, start, end, unread, tailing_member, is_left_out },
                );
            }
        }
        if has_changed {
            self.changed_at = at;
        }
    }

    /// A partition whose leader has not answered counts as it last stood, so that a failover leaves no dip.
    pub(super) fn note_total(&mut self, now: Timestamp) {
        let lag = |followed: &Followed| (followed.end - followed.committed.unwrap_or(followed.start)).max(0);
        let total = self.partitions.values().map(lag).sum();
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
