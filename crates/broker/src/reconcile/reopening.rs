//! Brings failed replicas back once their disk works again (rule 11). [`ReopenSchedule`] sets the pace.

use std::sync::Arc;
use std::time::Duration;

use raftsman_decisions::ReadmitReplicas;
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_replication::{FailedReplica, ReopenRound, ReopenSchedule};
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use super::Reconciler;
use crate::replica::Replica;

/// A round begins to reopen no further log after this long, since new images wait for it.
const MAX_ROUND_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Reopening {
    pub(super) schedule: ReopenSchedule,
    /// The latest request to readmit replicas. The next waits for it, and names again those that it left out.
    readmission: Option<AbortOnDropHandle<()>>,
}

impl Reconciler {
    /// Runs one round of reopening and readmitting. It blocks.
    pub(super) fn reopen_failed(&mut self) {
        let (began, view, own) = (time::now(), &self.view, self.cluster.id);
        let ReopenRound { reopen, readmit } = self.reopening.schedule.poll_round(began, |id| {
            let is_failed = view.image.partition(id)?.failed.contains(&own);
            is_failed.then(|| view.replica(id).map_or(FailedReplica::Offline, |replica| replica.failed_state()))
        });
        self.readmit(readmit);

        let in_time = reopen.into_iter().take_while(|_| time::since(began) < MAX_ROUND_TIME);
        let attempts = Vec::from_iter(in_time.map(|id| self.reopen(id)));
        if attempts.is_empty() {
            return;
        }
        // The scrubber looks a replica up in the view, and may be called as soon as the replica has a role.
        self.cluster.publish(Arc::new(self.view.clone()));
        for replica in attempts.into_iter().flatten() {
            let local = self.view.topic(replica.id.topic).expect("the view holds the replica");
            let partition = local.topic.partition(replica.id.index).expect("a replica has a partition");
            replica.assign(&local.topic, partition, &local.settings, Duration::ZERO);
            replica.start_first_sync();
            self.fetchers.notify(replica.followed_leader(), &replica);
        }
        self.fetchers.release();
    }

    /// Opens a failed replica's log as after a power cut, and puts a new replica in the view.
    fn reopen(&mut self, id: PartitionId) -> Option<Arc<Replica>> {
        self.reopening.schedule.handle_attempt(time::now(), id);
        let local = self.view.topic(id.topic).ok()?.clone();
        let replica = match local.replica(id.index) {
            Ok(failed) => {
                let reopened = self.disk.reopen(failed, local.settings.log.clone());
                let recovered = reopened.inspect_err(|error| failed.record_failure(error)).ok()?;
                Replica::new(id, failed.name.clone(), recovered, local.settings.clone(), self.services.clone())
            }
            Err(_) => self.open(&local.topic, id, &local.settings)?,
        };
        self.view.replace(replica.clone());
        Some(replica)
    }

    fn readmit(&mut self, partitions: Vec<PartitionId>) {
        let is_waiting = self.reopening.readmission.as_ref().is_some_and(|request| !request.is_finished());
        let Some(first) = partitions.first().and_then(|id| self.view.replica(*id).ok()).filter(|_| !is_waiting) else {
            return;
        };
        let (cluster, first, count) = (self.cluster.clone(), first.name.clone(), partitions.len());
        let request = self.tasks.runtime.spawn(async move {
            let readmit = ReadmitReplicas { node: cluster.id, broker_epoch: cluster.epoch, partitions };
            if cluster.submit(readmit).await.is_ok() {
                info!("{count} replicas that had failed work again, {first} among them");
            }
        });
        self.reopening.readmission = Some(AbortOnDropHandle::new(request));
    }
}
