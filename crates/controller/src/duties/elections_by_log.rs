//! Finding a leader for a partition by asking its replicas how far their logs reach.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use raftsman_decisions::{ElectionStrategy, LeaderRecovery, PartitionResults, RecoverLeaders, Refusal};
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, PartitionId};
use raftsman_metadata::{Author, Image};

use super::Duty;
use crate::controller::Controller;

/// How long after the first replica answers the others have to come back.
const REPLICA_WAIT: Duration = Duration::from_secs(30);
/// How often logs that gave no leader are compared again, while the image stays the same.
const REPEAT_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ElectByLogs {
    /// The version of the image that was last looked at and, if it left partitions without a leader, when to look again.
    last_look: Option<(u64, Option<Instant>)>,
    first_answered: BTreeMap<(PartitionId, LeaderEpoch), Instant>,
}

impl Duty for ElectByLogs {
    async fn perform(&mut self, controller: &Controller) {
        let (image, now) = (controller.0.logged_image(), time::now());
        if self.last_look.is_some_and(|(version, again)| version == image.version() && again.is_none_or(|at| now < at))
        {
            return;
        }
        let leaderless = leaderless(&image);
        let mut recoveries = collect_reports(controller, &image, &leaderless, ElectionStrategy::AllReplicas).await;
        recoveries.retain(|recovery| !recovery.reports.is_empty());
        let earlier = std::mem::take(&mut self.first_answered);
        for recovery in &mut recoveries {
            let vacancy = (recovery.partition, recovery.reports[0].leader_epoch);
            let since = *self.first_answered.entry(vacancy).or_insert(earlier.get(&vacancy).copied().unwrap_or(now));
            if now - since >= REPLICA_WAIT {
                recovery.strategy = ElectionStrategy::LastKnownElr;
            }
        }
        if recoveries.is_empty() || controller.0.commit(&RecoverLeaders(recoveries)).await.is_ok() {
            self.last_look = Some((image.version(), (!leaderless.is_empty()).then_some(now + REPEAT_AFTER)));
        }
    }
}

impl Controller {
    /// Gives each partition without a leader (all of them, for `None`) to its fullest live replica, though that
    /// may lose acknowledged records.
    pub async fn elect_uncleanly(
        &self,
        author: Option<Author>,
        partitions: Option<Vec<PartitionId>>,
    ) -> Result<PartitionResults, Refusal> {
        let image = self.image();
        let partitions = partitions.unwrap_or_else(|| leaderless(&image));
        let reports = collect_reports(self, &image, &partitions, ElectionStrategy::Unclean).await;
        self.submit_for(author, RecoverLeaders(reports)).await
    }
}

fn leaderless(image: &Image) -> Vec<PartitionId> {
    image.partitions().filter(|(_, _, partition)| partition.leader.is_none()).map(|(_, id, _)| id).collect()
}

async fn collect_reports(
    controller: &Controller,
    image: &Image,
    partitions: &[PartitionId],
    strategy: ElectionStrategy,
) -> Vec<LeaderRecovery> {
    let replicas =
        |id: PartitionId| image.partition(id).into_iter().flat_map(|p| &p.replicas).map(move |node| (id, *node));
    let asked: Vec<_> = partitions.iter().copied().flat_map(replicas).collect();
    let reports = controller.peers().describe_replicas(image, asked).await;
    let recovery = |&partition: &PartitionId| {
        let reports = replicas(partition).filter_map(|replica| Some(reports.get(&replica)?.into())).collect();
        LeaderRecovery { partition, reports, strategy }
    };
    partitions.iter().map(recovery).collect()
}
