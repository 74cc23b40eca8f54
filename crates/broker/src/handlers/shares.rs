//! Calls about share groups, to this broker as their coordinator or as a partition's leader.

use std::sync::Arc;

use raftsman_coordinator::groups::{GroupError, ShareStateRead, ShareStateWrite};
use raftsman_coordinator::shares::ShareState;
use raftsman_peer::broker::{
    AppendDeadLetters, ReadShareState, ResumeDeadLetters, ShareStateUpdate, StoredShareState, WriteShareState,
};
use raftsman_peer::{Failure, Handler};
use raftsman_records::{ValidationRules, validate_within};
use raftsman_replication::Acks;

use super::unavailable;
use crate::broker::Broker;

impl Handler<ReadShareState> for Broker {
    async fn handle(self: Arc<Self>, request: ReadShareState) -> Result<Vec<Result<StoredShareState, i16>>, Failure> {
        let ReadShareState { group, partitions } = request;
        let read = self.groups.write(&group, |shard, now| shard.handle_read_share_state(now, &group, &partitions));
        let encode = |ShareStateRead { state_epoch, state }| StoredShareState {
            state_epoch,
            state: state.map(|state| state.encode().into()),
        };
        let outcomes = read.await.map_err(unavailable)?.into_iter();
        Ok(outcomes.map(|outcome| outcome.map(encode).map_err(GroupError::code)).collect())
    }
}

impl Handler<WriteShareState> for Broker {
    async fn handle(
        self: Arc<Self>,
        WriteShareState { group, updates }: WriteShareState,
    ) -> Result<Vec<bool>, Failure> {
        let decode = |ShareStateUpdate { partition, state_epoch, sequence, state }| {
            let state = state.map(|state| ShareState::decode(&state)).transpose();
            let state = state.map_err(|error| Failure::Invalid(error.to_string()))?;
            Ok(ShareStateWrite { partition, state_epoch, sequence, state })
        };
        let writes = updates.into_iter().map(decode).collect::<Result<_, Failure>>()?;
        let written = self.groups.write(&group, |shard, now| shard.handle_write_share_state(now, &group, writes));
        written.await.map_err(unavailable)
    }
}

impl Handler<ResumeDeadLetters> for Broker {
    async fn handle(self: Arc<Self>, ResumeDeadLetters { group, partition }: ResumeDeadLetters) -> Result<(), Failure> {
        self.shares.load(&group, partition).map_err(unavailable)
    }
}

impl Handler<AppendDeadLetters> for Broker {
    async fn handle(self: Arc<Self>, AppendDeadLetters { partition, batch }: AppendDeadLetters) -> Result<(), Failure> {
        let topic = self.cluster.view().topic(partition.topic).map_err(unavailable)?.clone();
        let replica = topic.replica(partition.index).map_err(unavailable)?;
        // The record was within its own topic's limit, and to refuse it here would stall its group for good.
        let rules = ValidationRules { max_batch_bytes: usize::MAX, ..topic.settings.rules.clone() };
        let now = self.services.clock.now();
        let validated =
            self.services.decompression.read(move |allowance| validate_within(batch.clone(), &rules, now, allowance));
        let batch = validated.await.map_err(|error| Failure::Invalid(error.to_string()))?;
        let written = replica.write(&batch, None, Acks::All, now);
        let written = written.map_err(|error| error.message.map_or(unavailable(error.code), Failure::Unavailable))?;
        let Some(acknowledgement) = written.acknowledgement else { return Ok(()) };
        acknowledgement.await.map_err(|_| Failure::Unavailable(format!("{} could not commit the batch", replica.name)))
    }
}
