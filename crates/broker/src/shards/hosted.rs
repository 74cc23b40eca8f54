//! One shard, and the log that it is written to and loaded from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_coordinator::{Now, Response};
use raftsman_ids::{LeaderEpoch, Offset};
use raftsman_metadata::Topic;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::Machine;
use crate::blocking;
use crate::node::Node;
use crate::replica::Replica;
use crate::view::LocalTopic;

/// A load is usually over by then, and waiting for it is quicker than the client's own retry.
const LOAD_WAIT: Duration = Duration::from_secs(1);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Hosted<M> {
    pub(crate) node: Arc<Node>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) epoch: LeaderEpoch,
    /// Locked throughout a load. `None` after a failed write, until the shard is loaded again.
    live: Arc<Mutex<Option<Live<M>>>>,
    /// The shard has an earlier deadline, or must be loaded again.
    needs_attention: Notify,
    retired: CancellationToken,
}

pub(crate) struct Live<M> {
    pub(crate) machine: M,
    /// The end of the last batch that the shard's state rests on.
    pub(crate) written: Offset,
    /// What the timer is set for.
    deadline: Option<Instant>,
}

impl<M: Machine> Hosted<M> {
    pub(super) fn start(node: &Arc<Node>, replica: Arc<Replica>, epoch: LeaderEpoch, topic: &LocalTopic) -> Arc<Self> {
        let hosted = Arc::new(Self {
            node: node.clone(),
            replica,
            epoch,
            live: Arc::default(),
            needs_attention: Notify::new(),
            retired: node.stopping.child_token(),
        });
        // Taken before anyone can ask, so that the first requests wait for the load.
        let loading = hosted.live.clone().try_lock_owned().expect("no one else has the shard yet");
        let (this, topic) = (hosted.clone(), topic.topic.clone());
        node.runtime.spawn(async move {
            this.retired.run_until_cancelled(this.run(&topic, loading)).await;
            this.live.lock().await.take();
        });
        hosted
    }

    /// Whoever still waits is told to find the coordinator again.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    /// Runs `task` for as long as this broker leads the shard.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.node.runtime.spawn(self.retired.clone().run_until_cancelled_owned(task));
    }

    async fn run(self: &Arc<Self>, topic: &Topic, mut loading: OwnedMutexGuard<Option<Live<M>>>) {
        let mut has_failed = false;
        loop {
            match self.load(topic).await {
                Ok(live) => *loading = Some(live),
                Err(_) if has_failed || self.replica.led_epoch() != Some(self.epoch) => {}
                Err(error) => {
                    has_failed = true;
                    self.replica.request_scrub();
                    error!("{}: its coordinator is unavailable, since it cannot be read: {error}", self.replica.name);
                }
            }
            self.keep_time(loading).await;
            sleep(RELOAD_PAUSE).await;
            loading = self.live.clone().lock_owned().await;
        }
    }

    /// Everything in the log is loaded, committed or not: this leader will commit it, or lose the shard.
    async fn load(&self, topic: &Topic) -> std::io::Result<Live<M>> {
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
        let image = self.node.controller.image();
        let machine = M::start(loader, self.node.layers(&image).topic(&topic.configs), &image, self.now());
        Ok(Live { machine, written, deadline: None })
    }

    /// Runs the shard's timers and wakes it for each new image, for as long as it is live.
    async fn keep_time(self: &Arc<Self>, mut slot: OwnedMutexGuard<Option<Live<M>>>) {
        let mut images = self.node.controller.images();
        loop {
            images.mark_unchanged();
            let stepped = self.step(&mut slot, |live, now| {
                live.machine.handle_timeout(now);
                live.deadline = live.machine.next_deadline();
                live.deadline
            });
            drop(slot);
            let Ok((deadline, _)) = stepped else { return };
            tokio::select! {
                () = self.needs_attention.notified() => {}
                Ok(()) = images.changed() => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
            }
            slot = self.live.clone().lock_owned().await;
        }
    }

    /// Puts a request to the shard, and returns its answer once that is safe to give (rule 10).
    pub(crate) async fn ask<T>(
        self: &Arc<Self>,
        request: impl FnOnce(&mut M, Now) -> Response<T>,
    ) -> Result<T, ResponseError> {
        let (answer, written) = self.enter(|live, now| request(&mut live.machine, now)).await?;
        self.release(answer, written).await
    }

    /// Also returns how far the log then reaches.
    pub(crate) async fn enter<T>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut Live<M>, Now) -> T,
    ) -> Result<(T, Offset), ResponseError> {
        let mut live =
            timeout(LOAD_WAIT, self.live.lock()).await.map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
        self.step(&mut live, act)
    }

    /// Lets `act` at the shard, and carries out what that calls for.
    fn step<T>(
        self: &Arc<Self>,
        slot: &mut Option<Live<M>>,
        act: impl FnOnce(&mut Live<M>, Now) -> T,
    ) -> Result<(T, Offset), ResponseError> {
        let live = slot.as_mut().ok_or(ResponseError::NotCoordinator)?;
        let now = self.now();
        live.machine.handle_image(now, &self.node.controller.image());
        let value = act(live, now);
        let (batches, sequel) = live.machine.take_work(now.wall);
        for batch in batches {
            let Ok(written) = self.replica.write_in_epoch(&batch.into(), self.epoch) else {
                // The shard is now ahead of its log, and only a load brings the two together again.
                *slot = None;
                self.needs_attention.notify_one();
                return Err(ResponseError::NotCoordinator);
            };
            live.written = written;
        }
        live.machine.follow_up(sequel, self, live.written);
        if live.machine.next_deadline().is_some_and(|next| live.deadline.is_none_or(|set| next < set)) {
            self.needs_attention.notify_one();
        }
        Ok((value, live.written))
    }

    /// A write that could not be replicated is better refused than made.
    pub(crate) fn check_writable(&self) -> Result<(), ResponseError> {
        let is_writable = self.replica.can_commit() || self.replica.led_epoch().is_none();
        if is_writable { Ok(()) } else { Err(ResponseError::CoordinatorNotAvailable) }
    }

    /// Rule 10. Every error is one that a client tries again after, since the write may yet be committed.
    pub(crate) async fn release<T>(&self, answer: Response<T>, written: Offset) -> Result<T, ResponseError> {
        let awaited = if answer.wait_for_commit { written } else { Offset(0) };
        let acknowledgement = self.replica.wait_for_commit(awaited, self.epoch).map_err(|error| match error {
            ResponseError::NotEnoughReplicas => ResponseError::CoordinatorNotAvailable,
            _ => ResponseError::NotCoordinator,
        })?;
        if let Some(acknowledgement) = acknowledgement {
            let outcome = timeout(self.node.settings.offsets_commit_timeout, acknowledgement).await;
            outcome.map_err(|_| ResponseError::CoordinatorNotAvailable)?.map_err(|_| ResponseError::NotCoordinator)?;
        }
        Ok(answer.value)
    }

    fn now(&self) -> Now {
        let clock = &self.node.services.clock;
        Now { instant: Instant::now(), wall: clock.now(), may_expire: clock.may_expire() }
    }
}
