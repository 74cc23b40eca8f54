//! One shard, and the log that it is written to and loaded from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use raftsman_coordinator::{
    Answer, CommitRequest, Config, Effects, GroupError, Loader, Now, Record, Reply, Shard, Ticket,
};
use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId};
use raftsman_metadata::Image;
use raftsman_records::{BatchBuilder, Codec, Rules, admit};
use tokio::sync::{Mutex, Notify, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::blocking;
use crate::node::Node;
use crate::replica::Replica;
use crate::settings::group_config;
use crate::view::LocalTopic;

/// A load is usually over by then, and waiting for it is quicker than the client's own retry.
const LOAD_WAIT: Duration = Duration::from_secs(1);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Hosted {
    pub(super) epoch: LeaderEpoch,
    replica: Arc<Replica>,
    images: watch::Receiver<Image>,
    commit_timeout: Duration,
    /// Locked throughout a load. `None` after a failed write, until the shard is loaded again.
    live: Arc<Mutex<Option<Live>>>,
    /// The shard has an earlier deadline, or must be loaded again.
    needs_attention: Notify,
    retired: CancellationToken,
}

struct Live {
    shard: Shard,
    /// The end of the last batch that the shard's state rests on.
    written: Offset,
    last_ticket: u64,
    waiting: HashMap<Ticket, oneshot::Sender<(Answer<Reply>, Offset)>>,
    /// What the timer is set for.
    deadline: Option<Instant>,
}

impl Hosted {
    pub(super) fn start(node: &Node, replica: Arc<Replica>, epoch: LeaderEpoch, topic: &LocalTopic) -> Arc<Self> {
        let hosted = Arc::new(Self {
            epoch,
            replica,
            images: node.controller.images(),
            commit_timeout: node.settings.offsets_commit_timeout,
            live: Arc::default(),
            needs_attention: Notify::new(),
            retired: node.stopping.child_token(),
        });
        let image = node.controller.image();
        let config = group_config(node.layers(&image).topic(&topic.topic.configs));
        // Taken before anyone can ask, so that the first requests wait for the load.
        let loading = hosted.live.clone().try_lock_owned().expect("no one else has the shard yet");
        let this = hosted.clone();
        node.runtime.spawn(async move {
            this.retired.run_until_cancelled(this.run(config, loading)).await;
            this.live.lock().await.take();
        });
        hosted
    }

    /// Whoever still waits is told to find the coordinator again.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    async fn run(&self, config: Config, mut loading: tokio::sync::OwnedMutexGuard<Option<Live>>) {
        let mut has_failed = false;
        loop {
            match self.load(config.clone()).await {
                Ok(live) => *loading = Some(live),
                Err(_) if has_failed || self.replica.led_epoch() != Some(self.epoch) => {}
                Err(error) => {
                    has_failed = true;
                    self.replica.suspect();
                    error!("{}: its groups are unavailable, since it cannot be read: {error}", self.replica.name);
                }
            }
            drop(loading);
            self.keep_time().await;
            sleep(RELOAD_PAUSE).await;
            loading = self.live.clone().lock_owned().await;
        }
    }

    /// Everything in the log is loaded, committed or not: this leader will commit it, or lose the shard.
    async fn load(&self, config: Config) -> std::io::Result<Live> {
        let replica = self.replica.clone();
        let (loader, written) = blocking(move || {
            let (mut loader, mut skipped) = (Loader::default(), 0);
            let written = replica.replay(|batch| {
                let mut records = batch.records();
                while let Ok(Some(record)) = records.next_record() {
                    let (key, topic_id) = (record.key.unwrap_or_default(), topic_id_of(&record));
                    skipped += usize::from(loader.replay(key, record.value, topic_id).is_err());
                }
            })?;
            if skipped > 0 {
                warn!("{}: skipped {skipped} records that are not in a known format", replica.name);
            }
            std::io::Result::Ok((loader, written))
        })
        .await?;
        let image = self.images.borrow().clone();
        let shard = loader.finish(config, image, now(), fastrand::u128(..));
        Ok(Live { shard, written, last_ticket: 0, waiting: HashMap::new(), deadline: None })
    }

    /// Runs the shard's timers and wakes it for each new image, for as long as it is live.
    async fn keep_time(&self) {
        let mut images = self.images.clone();
        loop {
            images.mark_unchanged();
            let stepped = self.step(&mut *self.live.lock().await, |live, now| {
                live.shard.handle_timeout(now);
                live.deadline = live.shard.next_deadline();
                live.deadline
            });
            let Ok((deadline, _)) = stepped else { return };
            tokio::select! {
                () = self.needs_attention.notified() => {}
                Ok(()) = images.changed() => {}
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
            }
        }
    }

    pub(super) async fn ask<T>(&self, request: impl FnOnce(&mut Shard, Now) -> Answer<T>) -> Result<T, ResponseError> {
        let (answer, written) = self.enter(|live, now| request(&mut live.shard, now)).await?;
        self.release(answer, written).await
    }

    pub(super) async fn converse(&self, request: impl FnOnce(&mut Shard, Now, Ticket)) -> Result<Reply, ResponseError> {
        let (sender, reply) = oneshot::channel();
        let hand_in = |live: &mut Live, now| {
            live.last_ticket += 1;
            live.waiting.insert(Ticket(live.last_ticket), sender);
            request(&mut live.shard, now, Ticket(live.last_ticket));
        };
        self.enter(hand_in).await?;
        let (answer, written) = reply.await.map_err(|_| ResponseError::NotCoordinator)?;
        self.release(answer, written).await
    }

    pub(super) async fn commit(
        &self,
        request: &CommitRequest<'_>,
    ) -> Result<Vec<Result<(), GroupError>>, ResponseError> {
        // One that could not be replicated is better refused than written.
        if !self.replica.can_commit_offsets() && self.replica.led_epoch().is_some() {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        self.ask(|shard, now| shard.handle_commit(now, request)).await
    }

    async fn enter<T>(&self, act: impl FnOnce(&mut Live, Now) -> T) -> Result<(T, Offset), ResponseError> {
        let mut live =
            timeout(LOAD_WAIT, self.live.lock()).await.map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
        self.step(&mut live, act)
    }

    /// Lets `act` at the shard, and carries out what that calls for. Also returns how far the log then reaches.
    fn step<T>(
        &self,
        slot: &mut Option<Live>,
        act: impl FnOnce(&mut Live, Now) -> T,
    ) -> Result<(T, Offset), ResponseError> {
        let live = slot.as_mut().ok_or(ResponseError::NotCoordinator)?;
        let now = now();
        // No request meets a shard that knows less of the topics than its handler does.
        let image = self.images.borrow().clone();
        live.shard.handle_image(now, &image);
        let value = act(live, now);
        let Effects { batches, replies, rebalances } = live.shard.take_effects();
        for records in batches {
            let Some(written) = self.append(&records, now.wall) else {
                // The shard is now ahead of its log, and only a load brings the two together again.
                *slot = None;
                self.needs_attention.notify_one();
                return Err(ResponseError::NotCoordinator);
            };
            live.written = written;
        }
        for (ticket, answer) in replies {
            let _ = live.waiting.remove(&ticket).map(|waiter| waiter.send((answer, live.written)));
        }
        for (group, cause) in rebalances {
            info!("group {group:?} is rebalancing, because {cause}");
        }
        if live.shard.next_deadline().is_some_and(|next| live.deadline.is_none_or(|set| next < set)) {
            self.needs_attention.notify_one();
        }
        Ok((value, live.written))
    }

    fn append(&self, records: &[Record], now: Timestamp) -> Option<Offset> {
        let mut builder = BatchBuilder::new(Codec::None);
        for Record { key, value, topic_id } in records {
            let header = topic_id.as_ref().map(|id| (Record::TOPIC_ID_HEADER, Some(&id.0.as_bytes()[..])));
            builder.push_with_headers(now, Some(key), value.as_deref(), header.as_slice());
        }
        // The shard keeps to the size limit itself.
        let batch = admit(builder.finish(), &Rules { max_batch_bytes: usize::MAX, ..Rules::default() }, now);
        self.replica.write_in_epoch(&batch.expect("a built batch is valid"), self.epoch).ok()
    }

    /// Rule 10.
    async fn release<T>(&self, answer: Answer<T>, written: Offset) -> Result<T, ResponseError> {
        let awaited = if answer.wait_for_commit { written } else { Offset(0) };
        let acknowledgement = self.replica.commit_of(awaited, self.epoch).map_err(|error| match error {
            ResponseError::NotEnoughReplicas => ResponseError::CoordinatorNotAvailable,
            _ => ResponseError::NotCoordinator,
        })?;
        if let Some(acknowledgement) = acknowledgement {
            let outcome = timeout(self.commit_timeout, acknowledgement).await;
            outcome.map_err(|_| ResponseError::CoordinatorNotAvailable)?.map_err(|_| ResponseError::NotCoordinator)?;
        }
        Ok(answer.value)
    }
}

fn topic_id_of(record: &raftsman_records::Record) -> Option<TopicId> {
    let (_, value) = record.headers.clone().find(|(name, _)| *name == Record::TOPIC_ID_HEADER)?;
    Some(TopicId::from_u128(u128::from_be_bytes(value?.try_into().ok()?)))
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}
