//! Consumer lag and its health. Each broker monitors the groups that it coordinates, and the other nodes call it.
//!
//! `monitor` measures groups, `tracked` remembers each between measurements, and `window` and `trend` turn one
//! partition's samples into a health.
//!
//! A share group's start offsets stand for committed ones. It finishes records in any order, so its health goes by how
//! many it has finished: one slow record holds the start offset, and is no stall.

mod monitor;
#[cfg(test)]
mod scenarios;
mod tracked;
mod trend;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftsman_codec::{enums, oneofs, structs};
use raftsman_coordinator::groups::{GroupProtocol, GroupState};
use raftsman_coordinator::shares::ShareState;
use raftsman_ids::{Offset, Timestamp, TopicName, TopicPartition};
use raftsman_metadata::Image;
use raftsman_peer::broker::{ClientKey, DescribeGroup, GroupListing, GroupReport};
use raftsman_peer::{PeerRequest, service};
use raftsman_rpc::admin::LagHealth;

pub(crate) use monitor::{Monitor, UnreadLookup};
pub(crate) use window::{Health, LagStatus};

/// The timeout of a call about lag, which describes its groups first and then calls their partitions' leaders.
const CALL_TIMEOUT: Duration = DescribeGroup::TIMEOUT.saturating_mul(2);

service! {
    pub(crate) trait LagService = Lag(LagCall in lag_call) {
        DescribeGroupLag -> GroupLag as DescribeGroupLagReply { group }, CALL_TIMEOUT;
        ListGroupLags -> Vec<GroupLagSummary> as ListGroupLagsReply { groups }, CALL_TIMEOUT;
        RecentLag -> Vec<LagHistory> as RecentLagReply { histories }, Duration::from_secs(2);
        ListTopicGroups -> Vec<TopicGroup> as ListTopicGroupsReply { groups }, Duration::from_secs(3);
    }
}

/// Asks a group's coordinator for its lag.
pub(crate) struct DescribeGroupLag(pub(crate) String);

/// Asks a broker for the lag of every group that it coordinates.
pub(crate) struct ListGroupLags;

/// Asks a coordinator for the history of some groups' total lag. The histories are in the order of the ids.
pub(crate) struct RecentLag(pub(crate) Vec<String>);

/// Asks a broker which of the groups that it coordinates read these topics.
pub(crate) struct ListTopicGroups(pub(crate) BTreeSet<TopicName>);

/// A group, and its lag in one topic.
pub(crate) struct TopicGroup {
    pub(crate) topic: TopicName,
    pub(crate) listing: GroupListing,
    pub(crate) members: usize,
    pub(crate) total: TotalLag,
    pub(crate) status: LagStatus,
}

/// A group's total lag over time, oldest first. Each value holds until the next.
pub(crate) type LagHistory = Vec<(Timestamp, i64)>;

/// A group's description, with its lag in each partition.
pub(crate) struct GroupLag {
    pub(crate) report: GroupReport,
    /// The partitions that the group has committed or been assigned, and the other partitions of those topics that hold
    /// records.
    pub(crate) partitions: BTreeMap<TopicPartition, PartitionLag>,
}

/// A group's position and lag in one partition.
#[derive(Default)]
pub(crate) struct PartitionLag {
    pub(crate) committed: Option<Offset>,
    pub(crate) member: String,
    pub(crate) client: Option<ClientKey>,
    /// Whether the group has committed nothing, and its member may have started at the log's present end.
    pub(crate) may_be_tailing: bool,
    pub(crate) end: Option<Offset>,
    pub(crate) unread: FirstUnread,
    pub(crate) status: LagStatus,
    /// Whether nothing shows that the group reads this partition. A consumer that assigns itself partitions may take
    /// only some, and a share group with no start offset may begin anywhere.
    pub(crate) is_unclaimed: bool,
    /// The log start offset. It and the next two fields come from the same report of the leader as `end`.
    pub(crate) start: Offset,
    pub(crate) has_aborts: bool,
    /// The last stable offset, or `None` while a new leader's high watermark may be behind.
    pub(crate) last_stable: Option<Offset>,
    /// How many offsets beyond its start offset a share group has finished, or retention has deleted.
    pub(crate) finished: i64,
    /// How many records wait to be copied to a share group's dead-letter topic.
    pub(crate) dead_letters: i64,
}

/// The first record that a group has not read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum FirstUnread {
    #[default]
    Unknown,
    Nothing,
    Record(Offset, Timestamp),
}

pub(crate) struct GroupLagSummary {
    pub(crate) listing: GroupListing,
    pub(crate) members: usize,
    pub(crate) total: TotalLag,
    pub(crate) status: LagStatus,
    pub(crate) dead_letters: i64,
    pub(crate) are_dead_letters_stuck: bool,
}

/// A group's lag over all its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct TotalLag {
    pub(crate) lag: i64,
    /// The partitions with no committed offset whose records are all counted.
    pub(crate) uncommitted: i32,
    /// The partitions whose lag is not known.
    pub(crate) uncounted: i32,
}

structs! {
    DescribeGroupLag(id);
    ListGroupLags;
    RecentLag(ids);
    ListTopicGroups(topics);
    TopicGroup { topic, listing, members, total, status };
    GroupLag { report, partitions };
    PartitionLag {
        committed, member, client, may_be_tailing, end, unread, status, is_unclaimed, start, has_aborts, last_stable,
        finished, dead_letters,
    };
    LagStatus { health, catch_up };
    GroupLagSummary { listing, members, total, status, dead_letters, are_dead_letters_stuck };
    TotalLag { lag, uncommitted, uncounted };
}

oneofs! {
    FirstUnread in first_unread { Unknown, Nothing, Record(offset, timestamp) }
}

enums! {
    Health { Ok, Unknown, Rewound, FallingBehind, Stopped, Stalled }
}

impl TotalLag {
    /// Sums the partitions, each given as its lag and whether it has a committed offset.
    pub(crate) fn of(partitions: impl Iterator<Item = (Option<i64>, bool)>) -> Self {
        partitions.fold(Self::default(), |total, (lag, is_committed)| Self {
            lag: total.lag.saturating_add(lag.unwrap_or(0)),
            uncommitted: total.uncommitted + i32::from(!is_committed && lag > Some(0)),
            uncounted: total.uncounted + i32::from(lag.is_none()),
        })
    }
}

impl GroupLag {
    fn new(report: GroupReport, image: &Image) -> Self {
        let mut partitions = BTreeMap::<_, PartitionLag>::new();
        for (name, offset) in &report.offsets {
            // Clients commit -1 for "no offset".
            partitions.entry(name.clone()).or_default().committed = Some(*offset).filter(|offset| offset.0 >= 0);
        }
        for member in &report.members {
            let client = ClientKey::new(&member.client_id, &member.client_host);
            for name in &member.partitions {
                let partition = partitions.entry(name.clone()).or_default();
                (partition.member, partition.client) = (member.member_id.clone(), Some(client));
            }
        }
        let committed = partitions.iter().filter(|(_, partition)| partition.committed.is_some());
        let topics: BTreeSet<_> = committed.map(|(name, _)| name.topic.clone()).collect();
        let is_unclaimed = report.listing.protocol_type.is_empty();
        for topic in topics.iter().filter_map(|name| image.topic_named(name)) {
            for (id, _) in topic.partitions() {
                let name = TopicPartition { topic: topic.name.clone(), index: id.index };
                partitions.entry(name).or_insert_with(|| PartitionLag { is_unclaimed, ..PartitionLag::default() });
            }
        }
        let mut group = Self { report, partitions };
        if group.is_share_group() {
            group.partitions.values_mut().for_each(|partition| partition.is_unclaimed = partition.committed.is_none());
        }
        group
    }

    /// Counts what a share group has finished in logs whose ends are now known. Its states are not needed afterwards.
    fn apply_share_states(&mut self) {
        for (name, state) in std::mem::take(&mut self.report.share_states) {
            let (Some(partition), Ok(state)) = (self.partitions.get_mut(&name), ShareState::decode(&state)) else {
                continue;
            };
            partition.dead_letters = state.dead_letter_count() as i64;
            if let Some(end) = partition.end {
                partition.finished = (end - state.start_offset()).max(0) - state.lag(partition.start..end) as i64;
            }
        }
    }

    pub(crate) fn is_share_group(&self) -> bool {
        self.report.listing.group_protocol == GroupProtocol::Share.name()
    }

    pub(crate) fn dead_letters(&self) -> i64 {
        self.partitions.values().map(|partition| partition.dead_letters).sum()
    }

    /// Whether dead letters wait for a topic that cannot take them.
    pub(crate) fn are_dead_letters_stuck(&self) -> bool {
        self.dead_letters() > 0 && self.report.dead_letter_topic.as_ref().is_some_and(|topic| topic.problem.is_some())
    }

    pub(crate) fn id(&self) -> &str {
        &self.report.listing.id
    }

    pub(crate) fn total(&self) -> TotalLag {
        TotalLag::of(self.partitions.values().map(|partition| (partition.lag(), partition.committed.is_some())))
    }

    pub(crate) fn status(&self) -> LagStatus {
        self.partitions.values().map(|partition| partition.status).reduce(LagStatus::worse).unwrap_or_default()
    }

    /// Whether the group is stable and its members' assignments are known.
    fn has_assignments(&self) -> bool {
        self.report.listing.state == GroupState::Stable.name()
            && self.report.members.iter().any(|member| !member.partitions.is_empty())
    }

    /// The group's part in a topic, if it has one.
    fn in_topic(&self, topic: &TopicName) -> Option<TopicGroup> {
        let [first, last] = [0, i32::MAX].map(|index| TopicPartition { topic: topic.clone(), index });
        let partitions = self.partitions.range(first..=last).map(|(_, partition)| partition);
        Some(TopicGroup {
            status: partitions.clone().map(|partition| partition.status).reduce(LagStatus::worse)?,
            total: TotalLag::of(partitions.map(|partition| (partition.lag(), partition.committed.is_some()))),
            topic: topic.clone(),
            listing: self.report.listing.clone(),
            members: self.report.members.len(),
        })
    }

    fn summary(self) -> GroupLagSummary {
        let (total, status) = (self.total(), self.status());
        let (dead_letters, are_dead_letters_stuck) = (self.dead_letters(), self.are_dead_letters_stuck());
        let (members, listing) = (self.report.members.len(), self.report.listing);
        GroupLagSummary { members, listing, total, status, dead_letters, are_dead_letters_stuck }
    }
}

impl PartitionLag {
    /// The offset at which the unread records begin: the committed offset or, until there is one, the log's start.
    fn position(&self) -> Option<Offset> {
        self.committed.or(self.end.and(Some(self.start)).filter(|_| !self.is_unclaimed))
    }

    pub(crate) fn lag(&self) -> Option<i64> {
        self.end.zip(self.position()).map(|(end, position)| (end - position - self.finished).max(0))
    }

    /// The end of the records that the group can read now, or `None` if there are none.
    ///
    /// A group that has not gone past an open transaction is taken to wait for it, as `read_committed` does.
    fn readable_end(&self) -> Option<Offset> {
        let position = self.position().filter(|_| !self.may_be_tailing)?;
        let end = self.last_stable.filter(|stable| position + self.finished <= *stable).or(self.end)?;
        let next = match self.unread {
            FirstUnread::Nothing => return None,
            FirstUnread::Record(offset, _) => offset,
            FirstUnread::Unknown => position.max(self.start),
        };
        (next < end).then_some(end)
    }

    pub(crate) fn oldest_unread_age(&self, now: Timestamp) -> Option<Duration> {
        match self.unread {
            // A record may have no timestamp, which is written as -1.
            FirstUnread::Record(_, written @ Timestamp(0..)) => Some(now.since(written)),
            _ => None,
        }
    }
}

impl From<Health> for LagHealth {
    fn from(health: Health) -> Self {
        match health {
            Health::Ok => Self::Ok,
            Health::Unknown => Self::Unspecified,
            Health::Rewound => Self::Rewound,
            Health::FallingBehind => Self::FallingBehind,
            Health::Stopped => Self::Stopped,
            Health::Stalled => Self::Stalled,
        }
    }
}
