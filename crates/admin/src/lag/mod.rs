//! Lag and its health. Each broker follows the groups that it coordinates, and the other nodes ask it.

mod monitor;
mod tracked;
mod window;

use std::collections::BTreeMap;
use std::time::Duration;

use raftsman_broker::questions::{DescribeGroup, Failure, GroupListing, GroupReport};
use raftsman_controller::Question;
use raftsman_coordinator::GroupState;
use raftsman_ids::{Offset, Timestamp, TopicPartition};
use raftsman_rpc::admin::LagHealth;
use serde::{Deserialize, Serialize};

pub(crate) use monitor::{Depth, Monitor, run};
pub(crate) use window::{Health, Verdict};

/// For a group's coordinator.
#[derive(Serialize, Deserialize)]
pub(crate) struct AssessGroup(pub(crate) String);

impl Question for AssessGroup {
    const NAME: &str = "AssessGroup";
    const TIMEOUT: Duration = DescribeGroup::TIMEOUT.saturating_mul(2);
    type Answer = Result<Assessment, Failure>;
}

/// The groups that a broker coordinates.
#[derive(Serialize, Deserialize)]
pub(crate) struct SummarizeGroups;

impl Question for SummarizeGroups {
    const NAME: &str = "SummarizeGroups";
    const TIMEOUT: Duration = AssessGroup::TIMEOUT;
    type Answer = Result<Vec<Summary>, Failure>;
}

/// The history of some groups' total lag, for their coordinator. The answers are in the order asked.
#[derive(Serialize, Deserialize)]
pub(crate) struct RecentLag(pub(crate) Vec<String>);

impl Question for RecentLag {
    const NAME: &str = "RecentLag";
    type Answer = Vec<LagHistory>;
}

/// Oldest first. Each figure stands until the next.
pub(crate) type LagHistory = Vec<(Timestamp, i64)>;

/// A group beside the logs that it reads.
#[derive(Serialize, Deserialize)]
pub(crate) struct Assessment {
    pub(crate) report: GroupReport,
    /// Those that it has committed or been assigned.
    pub(crate) partitions: BTreeMap<TopicPartition, Standing>,
}

/// What is known of a group in one partition.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) committed: Option<Offset>,
    pub(crate) member: String,
    pub(crate) end: Option<Offset>,
    pub(crate) unread: Unread,
    pub(crate) verdict: Option<Verdict>,
    /// These two are of the log, and are known when `end` is. They stay with the coordinator.
    #[serde(skip)]
    pub(crate) start: Offset,
    #[serde(skip)]
    pub(crate) has_aborts: bool,
}

/// The first record that a group has not read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Unread {
    #[default]
    Unknown,
    Nothing,
    WrittenAt(Timestamp),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) listing: GroupListing,
    pub(crate) members: usize,
    pub(crate) total_lag: i64,
    pub(crate) verdict: Option<Verdict>,
}

impl Assessment {
    fn new(report: GroupReport) -> Self {
        let mut partitions = BTreeMap::<_, Standing>::new();
        for (name, offset) in &report.offsets {
            // Clients commit -1 for "no offset".
            partitions.entry(name.clone()).or_default().committed = Some(*offset).filter(|offset| offset.0 >= 0);
        }
        for member in &report.members {
            for name in &member.partitions {
                partitions.entry(name.clone()).or_default().member.clone_from(&member.member_id);
            }
        }
        Self { report, partitions }
    }

    pub(crate) fn id(&self) -> &str {
        &self.report.listing.id
    }

    /// The sum of the lags that are known.
    pub(crate) fn total_lag(&self) -> i64 {
        self.partitions.values().filter_map(Standing::lag).sum()
    }

    /// `None` if no partition could be judged.
    pub(crate) fn verdict(&self) -> Option<Verdict> {
        self.partitions.values().filter_map(|standing| standing.verdict).reduce(Verdict::worse)
    }

    /// Whether it is known which member reads what.
    fn is_shared_out(&self) -> bool {
        self.report.listing.state == GroupState::Stable.name()
            && self.report.members.iter().any(|member| !member.partitions.is_empty())
    }

    fn summary(self) -> Summary {
        let (total_lag, verdict) = (self.total_lag(), self.verdict());
        Summary { members: self.report.members.len(), listing: self.report.listing, total_lag, verdict }
    }
}

impl Standing {
    pub(crate) fn lag(&self) -> Option<i64> {
        self.end.zip(self.committed).map(|(end, committed)| (end - committed).max(0))
    }

    pub(crate) fn oldest_unread_age(&self, now: Timestamp) -> Option<Duration> {
        match self.unread {
            // A record may have no timestamp, which is written as -1.
            Unread::WrittenAt(written @ Timestamp(0..)) => Some(now.since(written)),
            _ => None,
        }
    }
}

impl From<Health> for LagHealth {
    fn from(health: Health) -> Self {
        match health {
            Health::Ok => Self::Ok,
            Health::Rewound => Self::Rewound,
            Health::FallingBehind => Self::FallingBehind,
            Health::Stopped => Self::Stopped,
            Health::Stalled => Self::Stalled,
        }
    }
}
