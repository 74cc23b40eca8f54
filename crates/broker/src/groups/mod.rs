//! The group coordinator, on the partitions of `__consumer_offsets` that this broker leads.

pub(crate) mod answers;
mod machine;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use raftsman_coordinator::groups::{CommitRequest, DelayedResponse, GroupError, GroupSummary, RequestId, Shard};
use raftsman_coordinator::{Now, Response};
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_records::Marker;
use tokio::sync::oneshot;

use crate::node::Node;
use crate::replica::TxnVerification;
use crate::shards::Shards;
use crate::view::View;
use machine::GroupShard;

#[derive(Default)]
pub(crate) struct Groups(Shards<GroupShard>);

impl Groups {
    pub(crate) fn reconcile(&self, node: &Arc<Node>, view: &View) {
        self.0.reconcile(node, view);
    }

    /// Puts a request to the group's shard, and returns its answer once that is safe to give (rule 10).
    pub(crate) async fn ask<T>(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now) -> Response<T>,
    ) -> Result<T, ResponseError> {
        self.0.shard_of(group)?.ask(|groups, now| request(&mut groups.shard, now)).await
    }

    /// For a request whose reply may have to wait for the other members.
    pub(crate) async fn converse(
        &self,
        group: &str,
        request: impl FnOnce(&mut Shard, Now, RequestId),
    ) -> Result<DelayedResponse, ResponseError> {
        let (hosted, (sender, reply)) = (self.0.shard_of(group)?, oneshot::channel());
        let handed_in = hosted.enter(|live, now| {
            let ticket = live.machine.issue_ticket(sender);
            request(&mut live.machine.shard, now, ticket);
        });
        handed_in.await?;
        let (answer, written) = reply.await.map_err(|_| ResponseError::NotCoordinator)?;
        hosted.release(answer, written).await
    }

    /// With a verification the offsets belong to that transaction, and wait for its marker.
    pub(crate) async fn commit(
        &self,
        request: &CommitRequest<'_>,
        verification: Option<TxnVerification>,
    ) -> Result<Vec<Result<(), GroupError>>, ResponseError> {
        let hosted = self.0.shard_of(request.requester.group)?;
        hosted.check_writable()?;
        let entered = hosted.enter(|live, now| {
            let shard = &mut live.machine.shard;
            let Some(verification) = verification else { return Ok(shard.handle_commit(now, request)) };
            // Markers pass through the shard too, so none can come between this check and the append.
            let cleared = hosted.replica.check_verification(verification).map_err(|error| error.code);
            cleared.map(|()| shard.handle_transactional_commit(now, verification.producer, request))
        });
        let (answer, written) = entered.await?;
        hosted.release(answer?, written).await
    }

    /// As [`Replica::write_marker`](crate::replica::Replica::write_marker), and tells the partition's shard.
    pub(crate) async fn write_marker(
        &self,
        index: i32,
        marker: Marker,
        only_if_open_since: Option<Offset>,
    ) -> Result<(Offset, LeaderEpoch), ResponseError> {
        let hosted = self.0.shard_at(index)?;
        let entered = hosted.enter(|live, now| {
            let appended = hosted.replica.write_marker(marker, hosted.epoch, only_if_open_since)?;
            if !appended.duplicate {
                live.written = appended.end_offset;
                live.machine.shard.handle_marker(now, marker.producer, marker.outcome);
            }
            Ok((appended.end_offset, hosted.epoch))
        });
        entered.await?.0
    }

    pub(crate) async fn list(&self) -> Result<Vec<GroupSummary>, ResponseError> {
        self.0.ask_each(|groups| groups.shard.list()).await
    }

    /// The groups of each shard that answers within `wait`.
    pub(crate) async fn survey(&self, wait: Duration) -> Vec<Option<Vec<GroupSummary>>> {
        self.0.survey(wait, |groups| groups.shard.list()).await
    }
}
