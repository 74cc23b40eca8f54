//! The transaction coordinator, on the partitions of `__transaction_state` that this broker leads, and its dealings
//! with partitions' leaders. Those go over the peer listener, so no client can forge a marker or a verification.

mod hold;
pub(crate) mod markers;
mod verification;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use raftsman_coordinator::transactions::{
    AddRequest, Effects, EndRequest, LateEnds, Loader, Shard, State, Transaction, TransactionError,
};
use raftsman_coordinator::{Now, ProducerIdAndEpoch, Response};
use raftsman_ids::{Offset, ProducerId, Timestamp, TxnResult};
use raftsman_metadata::settings::Layers;
use raftsman_metadata::{Image, TRANSACTIONS_TOPIC};
use raftsman_peer::archive::LeaderEpochs;
use raftsman_records::{Batch, BatchBuilder};
use tokio::sync::watch;
use tokio::time::{timeout, timeout_at};
use tracing::info;

use crate::producer_ids::ProducerIds;
use crate::settings::transaction_config;
use crate::shards::{Budgets, CoordinatorShard, ShardContext, ShardRunner, Shards, batch_of, replay_records};
use crate::view::View;
pub use hold::CommitHold;
use hold::Holds;
pub use verification::VerificationRequest;

/// How long a request waits for markers. They are usually in by then, and waiting for them is quicker than the client's
/// own retry.
const MARKER_WAIT: Duration = Duration::from_secs(1);

/// Routes each request to the shard of its transactional id.
pub struct TransactionCoordinator {
    shards: Shards<TransactionShard>,
    producer_ids: Arc<ProducerIds>,
    holds: Arc<Holds>,
}

struct TransactionShard {
    shard: Shard,
    late_ends: LateEnds,
    /// Notified each time that a transaction has all its markers.
    completions: watch::Sender<()>,
}

/// What came of an EndTxn.
enum Ending {
    Decided(ProducerIdAndEpoch),
    /// The request may be meant for an earlier transaction.
    Late,
    Held,
}

impl TransactionCoordinator {
    pub(crate) fn new(context: ShardContext, producer_ids: Arc<ProducerIds>) -> Self {
        Self { shards: Shards::new(context), producer_ids, holds: Arc::default() }
    }

    pub(crate) fn reconcile(&self, view: &View) {
        self.shards.reconcile(view);
    }

    /// Puts a request that may write to the id's shard, with a spare producer id if it needs one.
    pub async fn call<T>(
        &self,
        id: &str,
        request: impl Fn(&mut Shard, Now, Option<ProducerId>) -> Response<Result<T, TransactionError>>,
    ) -> Result<T, ResponseError> {
        self.call_shard(id, |machine, now, spare| request(&mut machine.shard, now, spare)).await
    }

    async fn call_shard<T>(
        &self,
        id: &str,
        request: impl Fn(&mut TransactionShard, Now, Option<ProducerId>) -> Response<Result<T, TransactionError>>,
    ) -> Result<T, ResponseError> {
        let runner = self.shards.shard_of(id)?;
        runner.check_writable()?;
        let (mut spare, mut has_waited) = (None, false);
        loop {
            match runner.call(|machine, now| request(machine, now, spare)).await? {
                Err(TransactionError::NeedsProducerId) if spare.is_none() => {
                    spare = Some(self.producer_ids.next().await.ok_or(ResponseError::CoordinatorLoadInProgress)?);
                }
                Err(TransactionError::Concurrent) if !has_waited => {
                    wait_for_markers(&runner, id).await;
                    has_waited = true;
                }
                outcome => return outcome.map_err(|error| error_of(error.code())),
            }
        }
    }

    /// Adds partitions to a transaction. `connection` is when the producer's connection was opened, if the request is
    /// its own and not a partition leader's.
    pub async fn add(&self, request: &AddRequest<'_>, connection: Option<Instant>) -> Result<Timestamp, ResponseError> {
        let add = |machine: &mut TransactionShard, now, _| {
            let answer = machine.shard.handle_add(now, request);
            if let Some(connection) = connection.filter(|_| answer.value.is_ok()) {
                machine.late_ends.handle_add(request.id, request.producer, connection);
            }
            answer
        };
        self.call_shard(request.id, add).await
    }

    /// Ends a transaction. The outcome is sure once it is stored. Waiting a moment more lets the producer read what it
    /// has committed.
    pub async fn end(
        &self,
        request: &EndRequest<'_>,
        connection: Instant,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        let end = |machine: &mut TransactionShard, now, spare| {
            // This is checked under the shard's lock, so no commit slips in behind a hold's look at the shard.
            if request.outcome == TxnResult::Commit && self.holds.held_until().is_some() {
                return Response { value: Ok(Ending::Held), wait_for_commit: false };
            }
            if !request.bumps_epoch && machine.late_ends.refuses(request.id, request.producer, connection) {
                return Response { value: Ok(Ending::Late), wait_for_commit: false };
            }
            let Response { value, wait_for_commit } = machine.shard.handle_end(now, request, spare);
            Response { value: value.map(Ending::Decided), wait_for_commit }
        };
        let next = loop {
            match self.call_shard(request.id, end).await? {
                Ending::Decided(next) => break next,
                Ending::Late => return Err(ResponseError::CoordinatorLoadInProgress),
                Ending::Held => self.holds.released().await,
            }
        };
        self.settle(request.id).await;
        Ok(next)
    }

    /// Decides no commit until the hold is dropped, or `until`. It returns once each commit that was decided before has
    /// all its markers, with the shards of which that is so.
    pub async fn hold_commits(&self, until: Instant) -> Result<(CommitHold, LeaderEpochs), ResponseError> {
        let (hold, runners) = (self.holds.hold(until), self.shards.led());
        let drain = async |runner: &Arc<ShardRunner<TransactionShard>>| {
            let (open, _) = runner.enter(|loaded, _| loaded.machine.shard.list(true).value).await?;
            for (id, _) in open.iter().filter(|(_, open)| open.state == State::Prepare(TxnResult::Commit)) {
                markers_written(runner, id).await?;
            }
            Ok::<_, ResponseError>((runner.replica.id, runner.epoch))
        };
        let drained = timeout_at(until.into(), try_join_all(Vec::from_iter(runners.iter().map(drain)))).await;
        Ok((hold, drained.map_err(|_| ResponseError::RequestTimedOut)??.into_iter().collect()))
    }

    /// Waits a moment for the markers of the id's transaction, if it has been decided.
    pub(crate) async fn settle(&self, id: &str) {
        if let Ok(runner) = self.shards.shard_of(id) {
            wait_for_markers(&runner, id).await;
        }
    }

    pub async fn describe(&self, id: &str) -> Result<Transaction, ResponseError> {
        let found = self.shards.shard_of(id)?.call(|machine, _| machine.shard.describe(id)).await?;
        found.ok_or(ResponseError::TransactionalIdNotFound)
    }

    pub async fn list(&self) -> Result<Vec<(Arc<str>, Transaction)>, ResponseError> {
        self.shards.call_each(|machine| machine.shard.list(false)).await
    }

    /// The transactions of one partition of `__transaction_state`.
    pub(crate) async fn list_shard(
        &self,
        index: i32,
        only_open: bool,
    ) -> Result<Vec<(Arc<str>, Transaction)>, ResponseError> {
        self.shards.shard_at(index)?.call(|machine, _| machine.shard.list(only_open)).await
    }
}

/// Returns once the id has no transaction that lacks markers, or after [`MARKER_WAIT`].
async fn wait_for_markers(runner: &Arc<ShardRunner<TransactionShard>>, id: &str) {
    let _ = timeout(MARKER_WAIT, markers_written(runner, id)).await;
}

async fn markers_written(runner: &Arc<ShardRunner<TransactionShard>>, id: &str) -> Result<(), ResponseError> {
    let watch = |machine: &TransactionShard| machine.shard.is_prepared(id).then(|| machine.completions.subscribe());
    while let (Some(mut completions), _) = runner.enter(|loaded, _| watch(&loaded.machine)).await? {
        let _ = completions.changed().await;
    }
    Ok(())
}

fn error_of(code: i16) -> ResponseError {
    ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError)
}

impl CoordinatorShard for TransactionShard {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Loader = Loader;
    type Effects = Effects;

    fn replay(loader: &mut Loader, batch: Batch<'_>) -> usize {
        replay_records(batch, |key, value, _| loader.replay(key, value))
    }

    fn start(loader: Loader, settings: Layers<'_>, budgets: &Budgets, _: &Image, now: Now) -> Self {
        let config = transaction_config(settings, budgets.transactional_ids.clone(), budgets.transactions.clone());
        let (shard, mut late_ends) = (loader.finish(config, now), LateEnds::default());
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

    fn follow_up(&mut self, effects: Effects, runner: &Arc<ShardRunner<Self>>, written: Offset) {
        for id in effects.timed_out {
            info!("the transaction of {id:?} is aborted, because it has outlasted its timeout");
        }
        for prepared in effects.prepared {
            self.late_ends.handle_decision(&prepared.id);
            runner.spawn(markers::finish(runner.clone(), prepared, written));
        }
    }
}
