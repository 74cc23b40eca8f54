//! The transaction coordinator, on the partitions of `__transaction_state` that this broker leads, and its dealings
//! with partitions' leaders. Those go over the peer listener, so no client can forge a marker or a verification.

pub(crate) mod answers;
mod late_ends;
mod markers;
mod verification;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_coordinator::transactions::{
    AddRequest, Effects, EndRequest, Loader, Shard, Transaction, TransactionError,
};
use raftsman_coordinator::{Now, ProducerIdAndEpoch, Response};
use raftsman_ids::{Offset, ProducerId, Timestamp};
use raftsman_metadata::settings::Layers;
use raftsman_metadata::{Image, TRANSACTIONS_TOPIC};
use raftsman_records::{Batch, BatchBuilder};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::info;

use crate::node::Node;
use crate::settings::transaction_config;
use crate::shards::{Hosted, Machine, Shards, batch_of, replay_records};
use crate::view::View;
use late_ends::LateEnds;
pub(crate) use verification::{VerificationRequest, verify};

/// Markers are usually in by then, and waiting for them is quicker than the client's own retry.
const ENDING_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Transactions(Shards<TransactionShard>);

struct TransactionShard {
    shard: Shard,
    late_ends: LateEnds,
    /// Told each time that a transaction has all its markers.
    completions: watch::Sender<()>,
}

impl Transactions {
    pub(crate) fn reconcile(&self, node: &Arc<Node>, view: &View) {
        self.0.reconcile(node, view);
    }

    /// Puts a request that may write to the id's shard, with a spare producer id if it needs one.
    pub(crate) async fn ask<T>(
        &self,
        id: &str,
        request: impl Fn(&mut Shard, Now, Option<ProducerId>) -> Response<Result<T, TransactionError>>,
    ) -> Result<T, ResponseError> {
        self.ask_machine(id, |machine, now, spare| request(&mut machine.shard, now, spare)).await
    }

    async fn ask_machine<T>(
        &self,
        id: &str,
        request: impl Fn(&mut TransactionShard, Now, Option<ProducerId>) -> Response<Result<T, TransactionError>>,
    ) -> Result<T, ResponseError> {
        let hosted = self.0.shard_of(id)?;
        hosted.check_writable()?;
        let (mut spare, mut has_waited) = (None, false);
        loop {
            match hosted.ask(|machine, now| request(machine, now, spare)).await? {
                Err(TransactionError::NeedsProducerId) if spare.is_none() => {
                    spare =
                        Some(hosted.node.producer_ids.next().await.ok_or(ResponseError::CoordinatorLoadInProgress)?);
                }
                Err(TransactionError::Concurrent) if !has_waited => {
                    wait_for_markers(&hosted, id).await;
                    has_waited = true;
                }
                outcome => return outcome.map_err(|error| error_of(error.code())),
            }
        }
    }

    /// `connection` is when the producer's was opened, if the request is its own and not a partition leader's.
    pub(crate) async fn add(
        &self,
        request: &AddRequest<'_>,
        connection: Option<Instant>,
    ) -> Result<Timestamp, ResponseError> {
        let add = |machine: &mut TransactionShard, now, _| {
            let answer = machine.shard.handle_add(now, request);
            if let Some(connection) = connection.filter(|_| answer.value.is_ok()) {
                machine.late_ends.handle_add(request.id, request.producer, connection);
            }
            answer
        };
        self.ask_machine(request.id, add).await
    }

    /// The outcome is sure once it is stored. Waiting a moment more lets the producer read what it has committed.
    pub(crate) async fn end(
        &self,
        request: &EndRequest<'_>,
        connection: Instant,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        let end = |machine: &mut TransactionShard, now, spare| {
            if !request.bumps_epoch && machine.late_ends.refuses(request.id, request.producer, connection) {
                return Response { value: Ok(None), wait_for_commit: false };
            }
            let Response { value, wait_for_commit } = machine.shard.handle_end(now, request, spare);
            Response { value: value.map(Some), wait_for_commit }
        };
        let next = self.ask_machine(request.id, end).await?.ok_or(ResponseError::CoordinatorLoadInProgress)?;
        self.settle(request.id).await;
        Ok(next)
    }

    async fn settle(&self, id: &str) {
        if let Ok(hosted) = self.0.shard_of(id) {
            wait_for_markers(&hosted, id).await;
        }
    }

    pub(crate) async fn describe(&self, id: &str) -> Result<Transaction, ResponseError> {
        let found = self.0.shard_of(id)?.ask(|machine, _| machine.shard.describe(id)).await?;
        found.ok_or(ResponseError::TransactionalIdNotFound)
    }

    pub(crate) async fn list(&self) -> Result<Vec<(Arc<str>, Transaction)>, ResponseError> {
        self.0.ask_each(|machine| machine.shard.list(false)).await
    }
}

/// Returns once the id has no transaction that lacks markers, or after [`ENDING_WAIT`].
async fn wait_for_markers(hosted: &Arc<Hosted<TransactionShard>>, id: &str) {
    let _ = timeout(ENDING_WAIT, async {
        let watch = |machine: &TransactionShard| machine.shard.is_prepared(id).then(|| machine.completions.subscribe());
        while let Ok((Some(mut completions), _)) = hosted.enter(|live, _| watch(&live.machine)).await {
            let _ = completions.changed().await;
        }
    })
    .await;
}

fn error_of(code: i16) -> ResponseError {
    ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError)
}

impl Machine for TransactionShard {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Loader = Loader;
    type Sequel = Effects;

    fn replay(loader: &mut Loader, batch: Batch<'_>) -> usize {
        replay_records(batch, |key, value, _| loader.replay(key, value))
    }

    fn start(loader: Loader, settings: Layers<'_>, _: &Image, now: Now) -> Self {
        let (shard, mut late_ends) = (loader.finish(transaction_config(settings), now), LateEnds::default());
        // Any connection from before the load may carry the end of an earlier transaction.
        for (id, open) in shard.list(true).value {
            late_ends.handle_add(&id, open.producer, now.instant);
        }
        Self { shard, late_ends, completions: watch::Sender::default() }
    }

    fn handle_timeout(&mut self, now: Now) {
        self.shard.handle_timeout(now);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.shard.next_deadline()
    }

    fn take_work(&mut self, now: Timestamp) -> (Vec<BatchBuilder>, Effects) {
        let effects = self.shard.take_effects();
        (effects.records.chunks(1).map(|record| batch_of(record, now)).collect(), effects)
    }

    fn follow_up(&mut self, effects: Effects, hosted: &Arc<Hosted<Self>>, written: Offset) {
        for id in effects.timed_out {
            info!("the transaction of {id:?} is aborted, because it has outlasted its timeout");
        }
        for ending in effects.prepared {
            self.late_ends.handle_decision(&ending.id);
            hosted.spawn(markers::finish(hosted.clone(), ending, written));
        }
    }
}
