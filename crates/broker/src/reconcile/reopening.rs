//! Brings failed replicas back once their disk works again (rule 11). [`ReopenSchedule`] sets the pace.

use std::sync::Arc;
use std::time::Duration;

use raftsman_decisions::ReadmitReplicas;
use raftsman_host::task::spawn_blocking_on;
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_replication::{FailedReplica, ReopenRound, ReopenSchedule};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use super::Reconciler;
use crate::replica::{Recovered, Replica};

/// A round begins to create no further log after this long, since new images wait for it.
const MAX_ROUND_TIME: Duration = Duration::from_millis(100);

type Recoveries = Vec<(Arc<Replica>, Option<Recovered>)>;

#[derive(Default)]
pub(crate) struct Reopening {
    pub(super) schedule: ReopenSchedule,
    /// The failed replicas whose logs are being opened, each with its log if that works.
    recovery: Option<oneshot::Receiver<Recoveries>>,
    /// The latest request to readmit replicas. The next waits for it, and names again those that it left out.
    readmission: Option<AbortOnDropHandle<()>>,
}

impl Reconciler {
    /// Runs one round of reopening and readmitting. It blocks.
    pub(super) fn reopen_failed(&mut self) {
        let recovered = self.take_recovered();
        self.start_trials(recovered);
        let (began, view, own) = (time::now(), &self.view, self.cluster.id);
        let ReopenRound { reopen, readmit } = self.reopening.schedule.poll_round(began, |id| {
            let is_failed = view.image.partition(id)?.failed.contains(&own);
            is_failed.then(|| view.replica(id).map_or(FailedReplica::Offline, |replica| replica.failed_state()))
        });
        self.readmit(readmit);
        let (failed, unopened): (Vec<_>, Vec<_>) = reopen.into_iter().partition(|id| self.view.replica(*id).is_ok());
        self.begin_recovery(&failed);
        let in_time = unopened.into_iter().take_while(|_| time::since(began) < MAX_ROUND_TIME);
        let opened = Vec::from_iter(in_time.filter_map(|id| self.open_again(id)));
        self.start_trials(opened);
    }

    /// Opens these replicas' logs as after a power cut, unless others are still being opened. That may take long on a bad
    /// disk, so new images do not wait for it.
    fn begin_recovery(&mut self, failed: &[PartitionId]) {
        if self.reopening.recovery.is_some() || failed.is_empty() {
            return;
        }
        let with_config = |id: &PartitionId| {
            Some((self.view.replica(*id).ok()?.clone(), self.view.topic(id.topic).ok()?.settings.log.clone()))
        };
        let (failed, disk) = (Vec::from_iter(failed.iter().filter_map(with_config)), self.disk.clone());
        let (sender, outcomes) = oneshot::channel();
        self.reopening.recovery = Some(outcomes);
        spawn_blocking_on(&self.tasks.runtime, move || {
            let recover = |(replica, config): (Arc<Replica>, _)| {
                let recovered = disk.reopen(&replica, config).inspect_err(|error| replica.record_failure(error));
                (replica, recovered.ok())
            };
            let _ = sender.send(failed.into_iter().map(recover).collect());
        });
    }

    /// New replicas for the logs that have been recovered, unless their partitions have left this broker meanwhile.
    fn take_recovered(&mut self) -> Vec<Arc<Replica>> {
        let Some(outcomes) = self.reopening.recovery.as_mut().and_then(|recovery| recovery.try_recv().ok()) else {
            return Vec::new();
        };
        self.reopening.recovery = None;
        let replace = |(failed, recovered): (Arc<Replica>, Option<Recovered>)| {
            self.view.replica(failed.id).ok().filter(|current| Arc::ptr_eq(current, &failed))?;
            self.reopening.schedule.handle_attempt(time::now(), failed.id);
            let settings = self.view.topic(failed.id.topic).ok()?.settings.clone();
            Some(Replica::new(failed.id, failed.name.clone(), recovered?, settings, self.services.clone()))
        };
        outcomes.into_iter().filter_map(replace).collect()
    }

    /// Tries again to open or create a log that never had a replica.
    fn open_again(&mut self, id: PartitionId) -> Option<Arc<Replica>> {
        self.reopening.schedule.handle_attempt(time::now(), id);
        let local = self.view.topic(id.topic).ok()?.clone();
        self.open(&local.topic, id, &local.settings)
    }

    /// Puts reopened replicas in the view, and gives them their roles.
    fn start_trials(&mut self, replicas: Vec<Arc<Replica>>) {
        if replicas.is_empty() {
            return;
        }
        replicas.iter().for_each(|replica| self.view.replace(replica.clone()));
        // The scrubber looks a replica up in the view, and may be called as soon as the replica has a role.
        self.cluster.publish(Arc::new(self.view.clone()));
        for replica in replicas {
            let local = self.view.topic(replica.id.topic).expect("the view holds the replica");
            let partition = local.topic.partition(replica.id.index).expect("a replica has a partition");
            replica.assign(&local.topic, partition, &local.settings, Duration::ZERO);
            replica.start_trial_sync();
            self.fetchers.notify(&replica);
        }
        self.fetchers.release();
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
