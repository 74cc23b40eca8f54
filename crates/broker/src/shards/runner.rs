//! One shard, and the log that it is written to and loaded from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_coordinator::{Now, Response};
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_metadata::Topic;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{CoordinatorShard, ShardContext};
use crate::replica::Replica;
use crate::view::LocalTopic;

/// How long a request waits for a load. One is usually over by then, and waiting for it is quicker than the client's
/// own retry.
const LOAD_WAIT: Duration = Duration::from_secs(1);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

/// Runs one shard for one leader epoch.
pub(crate) struct ShardRunner<M> {
    pub(crate) context: ShardContext,
    pub(crate) replica: Arc<Replica>,
    pub(crate) epoch: LeaderEpoch,
    /// The shard, which is locked throughout a load. It is `None` after a failed write, until the shard is loaded
    /// again.
    loaded: Arc<Mutex<Option<LoadedShard<M>>>>,
    /// The shard has an earlier deadline, or must be loaded again.
    needs_attention: Notify,
    retired: CancellationToken,
}

/// A shard that is in step with its log.
pub(crate) struct LoadedShard<M> {
    pub(crate) machine: M,
    /// The end of the last batch that the shard's state rests on.
    pub(crate) written: Offset,
    /// What the timer is set for.
    deadline: Option<Instant>,
}

impl<M: CoordinatorShard> ShardRunner<M> {
    pub(super) fn start(
        context: &ShardContext,
        replica: Arc<Replica>,
        epoch: LeaderEpoch,
        topic: &LocalTopic,
    ) -> Arc<Self> {
        let runner = Arc::new(Self {
            context: context.clone(),
            replica,
            epoch,
            loaded: Arc::default(),
            needs_attention: Notify::new(),
            retired: context.tasks.stopping.child_token(),
        });
        // Taken before anyone can ask, so that the first requests wait for the load.
        let loading = runner.loaded.clone().try_lock_owned().expect("no one else has the shard yet");
        let (this, topic) = (runner.clone(), topic.topic.clone());
        context.tasks.runtime.spawn(async move {
            this.retired.run_until_cancelled(this.run(&topic, loading)).await;
            this.loaded.lock().await.take();
        });
        runner
    }

    /// Stops the shard. Whoever still waits is told to find the coordinator again.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    /// Runs `task` for as long as this broker leads the shard.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.context.tasks.runtime.spawn(self.retired.clone().run_until_cancelled_owned(task));
    }

    async fn run(self: &Arc<Self>, topic: &Topic, mut loading: OwnedMutexGuard<Option<LoadedShard<M>>>) {
        let mut has_failed = false;
        loop {
            match self.load(topic).await {
                Ok(loaded) => *loading = Some(loaded),
                Err(_) if has_failed || self.replica.led_epoch() != Some(self.epoch) => {}
                Err(error) => {
                    has_failed = true;
                    self.replica.request_scrub();
                    error!("{}: its coordinator is unavailable, since it cannot be read: {error}", self.replica.name);
                }
            }
            self.run_timers(loading).await;
            sleep(RELOAD_PAUSE).await;
            loading = self.loaded.clone().lock_owned().await;
        }
    }

    /// Loads everything in the log, committed or not: this leader will commit it, or lose the shard.
    async fn load(&self, topic: &Topic) -> std::io::Result<LoadedShard<M>> {
        let replica = self.replica.clone();
        let (loader, written) = blocking(move || {
            let ((loader, skipped), written) = replica
                .replay(|(loader, skipped): &mut (M::Loader, usize), batch| *skipped += M::replay(loader, batch))?;
            if skipped > 0 {
                warn!("{}: skipped {skipped} records that are not in a known format", replica.name);
            }
            std::io::Result::Ok((loader, written))
        })
        .await?;
        let image = self.context.cluster.controller.image();
        let settings = self.context.cluster.layers(&image).topic(&topic.configs);
        let machine = M::start(loader, settings, &self.context.budgets, &image, self.now());
        Ok(LoadedShard { machine, written, deadline: None })
    }

    /// Runs the shard's timers and wakes it for each new image, for as long as it is loaded.
    async fn run_timers(self: &Arc<Self>, mut slot: OwnedMutexGuard<Option<LoadedShard<M>>>) {
        let mut images = self.context.cluster.controller.images();
        loop {
            images.mark_unchanged();
            let stepped = self.step(&mut slot, |loaded, now| {
                loaded.machine.handle_timeout(now);
                loaded.deadline = loaded.machine.next_deadline();
                loaded.deadline
            });
            drop(slot);
            let Ok((deadline, _)) = stepped else { return };
            tokio::select! {
                () = self.needs_attention.notified() => {}
                Ok(()) = images.changed() => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(time::now).into()), if deadline.is_some() => {}
            }
            slot = self.loaded.clone().lock_owned().await;
        }
    }

    /// Puts a request to the shard, and returns its answer once that is safe to give (rule 10).
    pub(crate) async fn call<T>(
        self: &Arc<Self>,
        request: impl FnOnce(&mut M, Now) -> Response<T>,
    ) -> Result<T, ResponseError> {
        let (answer, written) = self.enter(|loaded, now| request(&mut loaded.machine, now)).await?;
        self.when_committed(answer, written).await
    }

    /// Runs `act` on the shard, and returns its value with how far the log then reaches.
    pub(crate) async fn enter<T>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut LoadedShard<M>, Now) -> T,
    ) -> Result<(T, Offset), ResponseError> {
        let mut loaded =
            timeout(LOAD_WAIT, self.loaded.lock()).await.map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
        self.step(&mut loaded, act)
    }

    /// Runs `act` on the shard, and carries out what that calls for.
    fn step<T>(
        self: &Arc<Self>,
        slot: &mut Option<LoadedShard<M>>,
        act: impl FnOnce(&mut LoadedShard<M>, Now) -> T,
    ) -> Result<(T, Offset), ResponseError> {
        let loaded = slot.as_mut().ok_or(ResponseError::NotCoordinator)?;
        let now = self.now();
        loaded.machine.handle_image(now, &self.context.cluster.controller.image());
        let value = act(loaded, now);
        let (batches, effects) = loaded.machine.take_work(now.wall);
        for batch in batches {
            let Ok(written) = self.replica.write_in_epoch(&batch.into(), self.epoch) else {
                // The shard is now ahead of its log, and only a load brings the two together again.
                *slot = None;
                self.needs_attention.notify_one();
                return Err(ResponseError::NotCoordinator);
            };
            loaded.written = written;
        }
        loaded.machine.follow_up(effects, self, loaded.written);
        if loaded.machine.next_deadline().is_some_and(|next| loaded.deadline.is_none_or(|set| next < set)) {
            self.needs_attention.notify_one();
        }
        Ok((value, loaded.written))
    }

    /// Refuses a write that could not be replicated, before it changes the shard.
    pub(crate) fn check_writable(&self) -> Result<(), ResponseError> {
        self.check_lease()?;
        let is_writable = self.replica.can_commit() || self.replica.led_epoch().is_none();
        if is_writable { Ok(()) } else { Err(ResponseError::CoordinatorNotAvailable) }
    }

    /// Sends a client to look for its coordinator again, if that may be another broker by now (rule 18).
    pub(crate) fn check_lease(&self) -> Result<(), ResponseError> {
        self.replica.enforce_lease().map_err(|_| ResponseError::NotCoordinator)
    }

    /// Returns the answer once the log is committed up to `written`, if it has to be (rule 10). Every error is one that
    /// a client tries again after, since the write may yet be committed.
    pub(crate) async fn when_committed<T>(&self, answer: Response<T>, written: Offset) -> Result<T, ResponseError> {
        let awaited = if answer.wait_for_commit { written } else { Offset(0) };
        let acknowledgement = self.replica.wait_for_commit(awaited, self.epoch).map_err(|error| match error {
            ResponseError::NotEnoughReplicas => ResponseError::CoordinatorNotAvailable,
            _ => ResponseError::NotCoordinator,
        })?;
        if let Some(acknowledgement) = acknowledgement {
            let outcome = timeout(self.context.commit_timeout, acknowledgement).await;
            outcome.map_err(|_| ResponseError::CoordinatorNotAvailable)?.map_err(|_| ResponseError::NotCoordinator)?;
        }
        Ok(answer.value)
    }

    fn now(&self) -> Now {
        let clock = self.context.cluster.controller.clock();
        Now { instant: time::now(), wall: clock.now(), may_expire: clock.may_expire() }
    }
}
