//! Lag and its health. Each broker follows the groups that it coordinates, and the other nodes ask it.

mod monitor;
#[cfg(test)]
mod sweep;
mod tracked;
mod trend;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftsman_codec::{enums, oneofs, structs};
use raftsman_coordinator::groups::GroupState;
use raftsman_ids::{Offset, Timestamp, TopicPartition};
use raftsman_metadata::Image;
use raftsman_peer::broker::{ClientKey, DescribeGroup, GroupListing, GroupReport};
use raftsman_peer::{PeerRequest, service};
use raftsman_rpc::admin::LagHealth;

pub(crate) use monitor::{Depth, Monitor, run};
pub(crate) use window::{Health, LagStatus};

/// A call about lag describes its groups first, and then asks their partitions' leaders.
const CALL_TIMEOUT: Duration = DescribeGroup::TIMEOUT.saturating_mul(2);

service! {
    pub(crate) trait LagService = Lag(LagCall in lag_call) {
        DescribeGroupLag -> GroupLag as DescribeGroupLagReply { group }, CALL_TIMEOUT;
        ListGroupLags -> Vec<GroupLagSummary> as ListGroupLagsReply { groups }, CALL_TIMEOUT;
        RecentLag -> Vec<LagHistory> as RecentLagReply { histories }, Duration::from_secs(2);
    }
}

/// Asks a group's coordinator for its lag.
pub(crate) struct DescribeGroupLag(pub(crate) String);

/// The groups that a broker coordinates.
pub(crate) struct ListGroupLags;

/// The history of some groups' total lag, for their coordinator. The answers are in the order asked.
pub(crate) struct RecentLag(pub(crate) Vec<String>);

/// Oldest first. Each figure stands until the next.
pub(crate) type LagHistory = Vec<(Timestamp, i64)>;

/// A group beside the logs that it reads.
pub(crate) struct GroupLag {
    pub(crate) report: GroupReport,
    /// Those that it has committed or been assigned, and the others of the same topics that hold records.
    pub(crate) partitions: BTreeMap<TopicPartition, PartitionLag>,
}

/// What is known of a group in one partition.
#[derive(Default)]
pub(crate) struct PartitionLag {
    pub(crate) committed: Option<Offset>,
    pub(crate) member: String,
    pub(crate) client: Option<ClientKey>,
    /// It has committed nothing, and its member may have started at the log's present end.
    pub(crate) may_be_tailing: bool,
    pub(crate) end: Option<Offset>,
    pub(crate) unread: FirstUnread,
    pub(crate) status: LagStatus,
    /// Nothing shows that the group reads it. A consumer that assigns itself partitions may take only some.
    pub(crate) is_unclaimed: bool,
    /// These three are of the log, as its leader reported it with `end`.
    pub(crate) start: Offset,
    pub(crate) has_aborts: bool,
    /// `None` while a new leader's high watermark may be behind.
    pub(crate) last_stable: Option<Offset>,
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
    GroupLag { report, partitions };
    PartitionLag {
        committed, member, client, may_be_tailing, end, unread, status, is_unclaimed, start, has_aborts, last_stable,
    };
    LagStatus { health, catch_up };
    GroupLagSummary { listing, members, total, status };
    TotalLag { lag, uncommitted, uncounted };
}

oneofs! {
    FirstUnread in first_unread { Unknown, Nothing, Record(offset, timestamp) }
}

enums! {
    Health { Ok, Unknown, Rewound, FallingBehind, Stopped, Stalled }
}

impl TotalLag {
    /// Takes each partition's lag, and whether it has a committed offset.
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
                let standing = partitions.entry(name.clone()).or_default();
                (standing.member, standing.client) = (member.member_id.clone(), Some(client));
            }
        }
        let committed = partitions.iter().filter(|(_, standing)| standing.committed.is_some());
        let topics: BTreeSet<_> = committed.map(|(name, _)| name.topic.clone()).collect();
        let is_unclaimed = report.listing.protocol_type.is_empty();
        for topic in topics.iter().filter_map(|name| image.topic_named(name)) {
            for (id, _) in topic.partitions() {
                let name = TopicPartition { topic: topic.name.clone(), index: id.index };
                partitions.entry(name).or_insert_with(|| PartitionLag { is_unclaimed, ..PartitionLag::default() });
            }
        }
        Self { report, partitions }
    }

    pub(crate) fn id(&self) -> &str {
        &self.report.listing.id
    }

    pub(crate) fn total(&self) -> TotalLag {
        TotalLag::of(self.partitions.values().map(|standing| (standing.lag(), standing.committed.is_some())))
    }

    pub(crate) fn status(&self) -> LagStatus {
        self.partitions.values().map(|standing| standing.status).reduce(LagStatus::worse).unwrap_or_default()
    }

    /// Whether it is known which member reads what.
    fn is_shared_out(&self) -> bool {
        self.report.listing.state == GroupState::Stable.name()
            && self.report.members.iter().any(|member| !member.partitions.is_empty())
    }

    fn summary(self) -> GroupLagSummary {
        let (total, status) = (self.total(), self.status());
        GroupLagSummary { members: self.report.members.len(), listing: self.report.listing, total, status }
    }
}

impl PartitionLag {
    /// Where its unread records begin: at the log's start, until it has committed an offset.
    fn position(&self) -> Option<Offset> {
        self.committed.or(self.end.and(Some(self.start)).filter(|_| !self.is_unclaimed))
    }

    pub(crate) fn lag(&self) -> Option<i64> {
        self.end.zip(self.position()).map(|(end, position)| (end - position).max(0))
    }

    /// Where the records end that it can read now. `None` if there are none.
    ///
    /// A group that has not gone past an open transaction is taken to wait for it, as `read_committed` does.
    fn readable_end(&self) -> Option<Offset> {
        let position = self.position().filter(|_| !self.may_be_tailing)?;
        let end = self.last_stable.filter(|stable| position <= *stable).or(self.end)?;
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
