//! The group coordinator, on the partitions of `__consumer_offsets` that this broker leads.

mod shard;

use std::time::Duration;

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::groups::{
    CommitRequest, CommittedOffset, DelayedResponse, GroupError, GroupSummary, MirroredOffset, RequestId, Shard,
};
use raftsman_coordinator::shares::ShareState;
use raftsman_coordinator::{Now, Response};
use raftsman_ids::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicPartition};
use raftsman_peer::archive::OffsetsAtCut;
use raftsman_peer::mirror::{CopiedOffset, GroupOffsets};
use raftsman_records::Marker;
use tokio::sync::oneshot;

use crate::replica::TxnVerification;
use crate::shards::{ShardContext, Shards};
use crate::view::View;
use shard::GroupShard;

/// Routes each request to the shard of its group.
pub struct GroupCoordinator {
    shards: Shards<GroupShard>,
}

impl GroupCoordinator {
    pub(crate) fn new(context: ShardContext) -> Self {
        Self { shards: Shards::new(context) }
    }

    pub(crate) fn reconcile(&self, view: &View) {
        self.shards.reconcile(view);
    }

    /// Puts a request to the group's shard, and returns its answer once that is safe to give (rule 10).
    pub async fn call<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now) -> Response<T>,
    ) -> Result<T, ResponseError> {
        self.shards.shard_of(group)?.call(|groups, now| request(&mut groups.shard, now)).await
    }

    /// As [`Self::call`], for a member's heartbeat. A coordinator that may have been replaced refuses it, or the member
    /// would keep partitions that the new one gives to others (rule 18).
    pub async fn heartbeat<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now) -> Response<T>,
    ) -> Result<T, ResponseError> {
        self.shards.shard_of(group)?.check_lease()?;
        self.call(group, request).await
    }

    /// As [`Self::call`], for a request that writes. It is refused before it changes the shard, if it could not be
    /// replicated.
    pub async fn write<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now) -> Response<T>,
    ) -> Result<T, ResponseError> {
        self.shards.shard_of(group)?.check_writable()?;
        self.call(group, request).await
    }

    /// As [`Self::call`], for a JoinGroup or a SyncGroup, whose response may have to wait for the other members.
    pub async fn call_delayed(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now, RequestId),
    ) -> Result<DelayedResponse, ResponseError> {
        let (runner, (sender, reply)) = (self.shards.shard_of(group)?, oneshot::channel());
        let handed_in = runner.enter(|loaded, now| {
            let ticket = loaded.machine.issue_ticket(sender);
            request(&mut loaded.machine.shard, now, ticket);
        });
        handed_in.await?;
        let (answer, written) = reply.await.map_err(|_| ResponseError::NotCoordinator)?;
        runner.when_committed(answer, written).await
    }

    /// Commits offsets. With a verification they belong to that transaction, and wait for its marker.
    pub async fn commit(
        &self,
        request: &CommitRequest<'_>,
        verification: Option<TxnVerification>,
    ) -> Result<Vec<Result<(), GroupError>>, ResponseError> {
        let runner = self.shards.shard_of(request.requester.group)?;
        runner.check_writable()?;
        let entered = runner.enter(|loaded, now| {
            let shard = &mut loaded.machine.shard;
            let Some(verification) = verification else { return Ok(shard.handle_commit(now, request)) };
            // Markers pass through the shard too, so none can come between this check and the append.
            let verified = runner.replica.check_verification(verification).map_err(|error| error.code);
            verified.map(|()| shard.handle_transactional_commit(now, verification.producer, request))
        });
        let (answer, written) = entered.await?;
        runner.when_committed(answer?, written).await
    }

    /// Takes over a group's offsets from a mirror's source, as [`Shard::handle_mirrored_offsets`] does.
    pub async fn copy_offsets(
        &self,
        group: &str,
        offsets: &[MirroredOffset<'_>],
        read_at: Timestamp,
    ) -> Result<Result<bool, GroupError>, ResponseError> {
        self.write(group, |shard, now| shard.handle_mirrored_offsets(now, group, offsets, read_at)).await
    }

    /// Appends a transaction's marker to a partition of `__consumer_offsets`, and tells its shard.
    pub(crate) async fn write_marker(
        &self,
        index: i32,
        marker: Marker,
        only_if_open_since: Option<Offset>,
    ) -> Result<(Offset, LeaderEpoch), ResponseError> {
        let runner = self.shards.shard_at(index)?;
        let entered = runner.enter(|loaded, now| {
            let appended = runner.replica.write_marker(marker, runner.epoch, only_if_open_since)?;
            if !appended.duplicate {
                loaded.written = appended.end_offset;
                loaded.machine.shard.handle_marker(now, marker.producer, marker.outcome);
            }
            Ok((appended.end_offset, runner.epoch))
        });
        entered.await?.0
    }

    pub async fn list(&self) -> Result<Vec<GroupSummary>, ResponseError> {
        self.shards.call_each(|groups| groups.shard.list()).await
    }

    /// The committed offsets and the share states of all the groups here, with the shards that they were read from.
    pub async fn all_offsets(&self) -> Result<OffsetsAtCut, ResponseError> {
        let (runners, image) = (self.shards.led(), self.shards.context.cluster.controller.image());
        let copy = |(partition, committed): (TopicPartition, &CommittedOffset)| {
            let topic = committed.topic_id.or_else(|| Some(image.topic_named(&partition.topic)?.id))?;
            let (offset, metadata) = (committed.offset, committed.metadata.to_string());
            let partition = PartitionId { topic, index: partition.index };
            Some(CopiedOffset { partition, offset, metadata, share_state: None })
        };
        let copy_state = |(partition, state): (PartitionId, &ShareState)| CopiedOffset {
            partition,
            offset: state.start_offset(),
            metadata: String::new(),
            share_state: Some(state.encode().into()),
        };
        let read = |groups: &mut GroupShard, _| {
            let Response { value, wait_for_commit } = groups.shard.all_offsets();
            let value = value.map(|(group, held)| GroupOffsets {
                group: group.into(),
                offsets: held.iter().filter_map(copy).collect(),
            });
            let shared = (groups.shard.all_share_states())
                .map(|(group, states)| GroupOffsets { group: group.into(), offsets: states.map(copy_state).collect() })
                .filter(|group| !group.offsets.is_empty());
            Response { value: Vec::from_iter(value.chain(shared)), wait_for_commit }
        };
        let groups =
            try_join_all(runners.iter().map(|runner| runner.call(read))).await?.into_iter().flatten().collect();
        Ok(OffsetsAtCut { shards: runners.iter().map(|runner| (runner.replica.id, runner.epoch)).collect(), groups })
    }

    /// The groups of each shard that answers within `wait`.
    pub(crate) async fn list_available(&self, wait: Duration) -> Vec<Option<Vec<GroupSummary>>> {
        self.shards.call_each_within(wait, |groups| groups.shard.list()).await
    }
}
