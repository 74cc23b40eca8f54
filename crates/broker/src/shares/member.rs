//! What a share session does: acquiring records, and acknowledging them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use raftsman_coordinator::shares::{AcknowledgeError, AcknowledgementBatch, AcquiredRecords, Demand, NextRead};
use raftsman_host::time;
use raftsman_ids::{Offset, PartitionId};
use raftsman_metadata::settings::ShareSettings;
use tokio::time::timeout_at;

use super::group::LedGroup;
use super::partition::{LedPartition, ReadPlan, Stored};
use super::reader::Found;
use crate::replica::{Isolation, PartitionFetch, ReadScope, Signal, Subscription, Watcher, WriteError};

/// How long an acknowledgement waits to be stored: longer than a coordinator's failover, and shorter than clients wait.
const STORE_TIMEOUT: Duration = Duration::from_secs(15);

/// One member of a share group, as this broker knows it.
#[derive(Clone)]
pub struct ShareMember {
    group: Arc<LedGroup>,
    id: Arc<str>,
}

/// A member's interest in one partition, until it is dropped.
pub struct ShareSubscription {
    member: ShareMember,
    partition: Arc<LedPartition>,
    subscription: Subscription,
    since: Instant,
}

pub enum Acquisition {
    Records {
        batches: Bytes,
        acquired: Vec<AcquiredRecords>,
    },
    /// The read had only gaps, or records that do not fit in this response.
    TryAgain,
    /// There are records once the lease is renewed, which takes one commit. The watcher is told.
    Unleased,
    /// There may be records once the state is loaded or a download done. The watcher is told.
    Pending,
    /// The watcher is told when that changes.
    Nothing,
}

/// Acknowledgements that have been taken, and may not be stored yet.
pub struct PendingAcknowledgement {
    stored: Stored,
    deadline: Instant,
}

impl ShareMember {
    pub(super) fn new(group: Arc<LedGroup>, id: Arc<str>) -> Self {
        Self { group, id }
    }

    pub fn lock_duration(&self) -> Duration {
        self.group.settings().lock_duration
    }

    /// Has `watcher` told whenever the partition may have records for the member.
    pub fn subscribe(
        &self,
        id: PartitionId,
        watcher: &Arc<Watcher>,
        slot: usize,
    ) -> Result<ShareSubscription, ResponseError> {
        let (partition, since) = (self.group.partition(id)?, time::now());
        let subscription = partition.replica.subscribe(watcher, slot);
        partition.add_member(Signal::new(watcher, &subscription));
        Ok(ShareSubscription { member: self.clone(), partition, subscription, since })
    }

    pub fn acknowledge(
        &self,
        id: PartitionId,
        batches: &[AcknowledgementBatch],
    ) -> Result<PendingAcknowledgement, WriteError> {
        let (partition, settings, now) = (self.group.partition(id)?, self.group.settings(), time::now());
        let outcome = partition.update(&settings, |machine| machine.acknowledge(now, &self.id, batches, &settings));
        let first = batches.first().map_or(Offset(0), |batch| batch.offsets.start);
        outcome.unwrap_or(Err(AcknowledgeError::NotHeld(first))).map_err(|error| {
            let code = match error {
                AcknowledgeError::OutOfOrder | AcknowledgeError::NotDelivered(_) => ResponseError::InvalidRequest,
                AcknowledgeError::NotHeld(_) | AcknowledgeError::RenewalDisabled => ResponseError::InvalidRecordState,
            };
            WriteError::new(code, error.to_string())
        })?;
        Ok(PendingAcknowledgement { stored: partition.when_stored(), deadline: now + STORE_TIMEOUT })
    }

    /// Releases all the records that the member holds.
    pub fn depart(&self) {
        let settings = self.group.settings();
        for partition in self.group.partitions() {
            partition.update(&settings, |machine| machine.handle_departure(&self.id, &settings));
        }
    }
}

impl PendingAcknowledgement {
    /// Waits until the acknowledgements are replicated (rule 20). After an error they may hold, or not.
    pub async fn confirmed(self) -> Result<(), WriteError> {
        let outcome = timeout_at(self.deadline.into(), self.stored).await.map_err(|_| {
            WriteError::new(
                ResponseError::CoordinatorNotAvailable,
                "the group's coordinator has not stored them in time",
            )
        })?;
        outcome.map_err(|_| ResponseError::NotLeaderOrFollower.into())
    }
}

impl ShareSubscription {
    /// Locks records for a request that `arrived` then. Only a response's first records may take more than `max_bytes`.
    pub async fn acquire(
        &self,
        arrived: Instant,
        demand: &mut Demand,
        max_bytes: usize,
    ) -> Result<Acquisition, ResponseError> {
        let (Self { member, partition, .. }, settings) = (self, self.member.group.settings());
        let (replica, mut reader) = (&partition.replica, partition.reader.lock().await);
        loop {
            let NextRead { from, records } = match partition.plan_read(self.since, arrived, &settings)? {
                ReadPlan::Leased(next) => next,
                ReadPlan::Unleased(next) if next.from < self.end(&settings)? => {
                    partition.renew_lease();
                    return Ok(Acquisition::Unleased);
                }
                ReadPlan::Loading => return Ok(Acquisition::Pending),
                ReadPlan::Unleased(_) | ReadPlan::Full => return Ok(Acquisition::Nothing),
            };
            let log_start = replica.earliest(Some(partition.epoch))?.offset;
            if from < log_start {
                partition.update(&settings, |machine| machine.handle_log_start(log_start));
                continue;
            }
            let bytes = reader.bytes_for(records.min(demand.records())).min(max_bytes);
            let wanted = PartitionFetch::for_share_group(from, partition.epoch, isolation(&settings), bytes);
            let read = match reader.read(replica, wanted, bytes, partition.member_count()).await? {
                Found::Batches(read) => read,
                Found::Downloading => return Ok(Acquisition::Pending),
                // Retention may have passed the offset meanwhile.
                Found::Nothing if from < replica.earliest(Some(partition.epoch))?.offset => continue,
                Found::Nothing => return Ok(Acquisition::Nothing),
            };
            let found = read.part(from, max_bytes, !demand.has_records());
            let acquired = partition
                .update(&settings, |machine| machine.acquire(time::now(), &member.id, &found, demand, &settings));
            let Some(acquired) = acquired.filter(|acquired| !acquired.is_empty()) else {
                return Ok(Acquisition::TryAgain);
            };
            let batches = read.batches_of(&acquired);
            replica.count_consumed(batches.len());
            return Ok(Acquisition::Records { batches, acquired });
        }
    }

    /// Whether only a new subscription can have records, as after a change of leader.
    pub fn has_ended(&self) -> bool {
        self.partition.has_ended()
    }

    /// Begins to renew the lease, if [`Self::acquire`] would have to.
    pub fn prepare(&self, arrived: Instant) {
        let settings = self.member.group.settings();
        if let Ok(ReadPlan::Unleased(next)) = self.partition.plan_read(self.since, arrived, &settings)
            && self.end(&settings).is_ok_and(|end| next.from < end)
        {
            self.partition.renew_lease();
        }
    }

    /// How many bytes the member could be sent, counted no further than about `enough`.
    pub async fn available_bytes(&self, enough: usize) -> Result<usize, ResponseError> {
        let (partition, settings) = (&self.partition, self.member.group.settings());
        let from = match partition.plan_read(self.since, time::now(), &settings)? {
            ReadPlan::Leased(next) | ReadPlan::Unleased(next) => next.from,
            ReadPlan::Loading | ReadPlan::Full => return Ok(0),
        };
        let wanted = PartitionFetch::for_share_group(from, partition.epoch, isolation(&settings), 0);
        let reading = partition.replica.read(wanted, &ReadScope::default(), enough.saturating_mul(2), true).await?;
        let size = reading.records.as_ref().map_or(0, |records| records.size());
        Ok(if reading.is_urgent() || reading.is_downloading { enough } else { size })
    }

    fn end(&self, settings: &ShareSettings) -> Result<Offset, ResponseError> {
        Ok(self.partition.replica.latest(Some(self.partition.epoch), isolation(settings))?.offset)
    }
}

impl Drop for ShareSubscription {
    fn drop(&mut self) {
        self.partition.remove_member(&self.subscription);
    }
}

fn isolation(settings: &ShareSettings) -> Isolation {
    Isolation::committed_if(settings.read_committed)
}
