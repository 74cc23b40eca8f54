//! The fetches on one connection of a follower, and whose turn it is to be sent records.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::Offset;
use raftsman_replication::FetchPosition;
use raftsman_wire::RecordRange;
use tokio::task::coop::consume_budget;

use crate::cluster::Cluster;
use crate::replica::{
    Cursor, Follower, FollowerLink, FollowerRead, Interest, Services, Subscription, Watcher, file_ranges,
};
use crate::stream::{
    FetchEnd, FetchEndCause, FetchId, FetchStart, FollowerFrame, FollowerHello, LeaderFrame, ReadOffer,
};

/// How many partitions of one connection may be read from the disk at once.
const MAX_COLD_READS: usize = 4;
/// How often the fetches that have nothing new to report are counted as going on.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(400);

type ReadOutcome = Result<FollowerRead, FetchEndCause>;

pub(super) struct Feeds {
    cluster: Arc<Cluster>,
    services: Arc<Services>,
    link: Arc<FollowerLink>,
    max_partition_bytes: usize,
    watcher: Arc<Watcher>,
    by_id: HashMap<FetchId, Feed>,
    /// The feeds that may have something to send. One that is served goes to the back, so none starves another.
    ready: VecDeque<FetchId>,
    /// The feeds whose next records are not in memory, and that wait for a turn to read them.
    cold: VecDeque<FetchId>,
    cold_reads: FuturesUnordered<BoxFuture<'static, (FetchId, ReadOutcome)>>,
    throttled: Vec<FetchId>,
    throttled_until: Option<Instant>,
    renewed_at: Instant,
}

/// The leader's side of one fetch.
struct Feed {
    subscription: Subscription,
    /// Where the follower last said that it was.
    reported: FetchPosition,
    offer: Option<ReadOffer>,
    /// Where its log will end once it has all that was sent.
    next: Offset,
    /// The high watermark, the log start and the call for syncs that it was last sent.
    told: Option<(Offset, Offset, bool)>,
    state: FeedState,
    /// Whether the follower has taken all that it was sent. Until it has, a backlog goes one piece at a time, since
    /// the follower may have to refuse it.
    is_proven: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FeedState {
    CaughtUp,
    /// The feed is in one of the queues, or is being read.
    Queued,
    AwaitingProof,
}

/// The next frame, as it is put together.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) frame: LeaderFrame,
    pub(super) records: Vec<RecordRange>,
    pub(super) bytes: usize,
}

impl Feeds {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        services: Arc<Services>,
        hello: &FollowerHello,
        watcher: Arc<Watcher>,
    ) -> Self {
        let follower = Follower { node: hello.node, broker_epoch: hello.broker_epoch };
        Self {
            cluster,
            services,
            link: Arc::new(FollowerLink::new(follower, hello.max_silence)),
            max_partition_bytes: hello.max_partition_bytes,
            watcher,
            by_id: HashMap::new(),
            ready: VecDeque::new(),
            cold: VecDeque::new(),
            cold_reads: FuturesUnordered::new(),
            throttled: Vec::new(),
            throttled_until: None,
            renewed_at: time::now(),
        }
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn throttled_until(&self) -> Option<Instant> {
        self.throttled_until
    }

    /// Takes in a frame that the follower sent no earlier than `sent_after`.
    pub(super) async fn handle_frame(
        &mut self,
        now: Instant,
        frame: FollowerFrame,
        sent_after: Instant,
        draft: &mut Draft,
    ) {
        self.link.handle_frame(now);
        frame.stops.iter().for_each(|id| _ = self.by_id.remove(id));
        for start in frame.starts {
            // Thousands of partitions take long enough to starve the thread's other work.
            consume_budget().await;
            let (id, offer) = (start.fetch, start.offer);
            self.start(start, sent_after).unwrap_or_else(|cause| self.end(id, cause, draft));
            self.handle_offer(id, offer);
        }
        for progress in frame.progress {
            consume_budget().await;
            self.handle_progress(progress.fetch, progress.at, sent_after, draft);
            self.handle_offer(progress.fetch, progress.offer);
        }
        for (id, at) in self.due_for_renewal() {
            consume_budget().await;
            self.handle_progress(id, at, sent_after, draft);
        }
    }

    fn start(
        &mut self,
        FetchStart { fetch, partition, at, .. }: FetchStart,
        sent_after: Instant,
    ) -> Result<(), FetchEndCause> {
        let replica = self.cluster.peek_view().replica(partition)?.clone();
        let subscription = replica.subscribe_as(Interest::Sender, &self.watcher, fetch);
        subscription.replica.handle_fetch(self.link.follower, at, sent_after)?;
        let (next, state) = (at.position.end, FeedState::Queued);
        let feed = Feed { subscription, reported: at, offer: None, next, told: None, state, is_proven: false };
        self.by_id.insert(fetch, feed);
        self.ready.push_back(fetch);
        Ok(())
    }

    fn handle_progress(&mut self, id: FetchId, at: FetchPosition, sent_after: Instant, draft: &mut Draft) {
        let Some(feed) = self.by_id.get_mut(&id) else { return };
        feed.reported = at;
        feed.is_proven |= feed.told.is_some() && at.position.end == feed.next;
        if feed.is_proven && feed.state == FeedState::AwaitingProof {
            feed.state = FeedState::Queued;
            self.ready.push_back(id);
        }
        match feed.subscription.replica.handle_fetch(self.link.follower, at, sent_after) {
            Ok(()) => {}
            Err(refusal @ FetchEndCause::Refused { .. }) => self.end(id, refusal, draft),
            // The follower may have gone on since, so it cannot be told to truncate from there.
            Err(_) => self.end(id, FetchEndCause::Overtaken, draft),
        }
    }

    fn handle_offer(&mut self, id: FetchId, offer: Option<ReadOffer>) {
        let Some(feed) = self.by_id.get_mut(&id).filter(|feed| feed.offer != offer) else { return };
        feed.offer = offer;
        feed.subscription.set_offer(offer, &self.link);
        // A first consumer may be waiting for a high watermark that was held back.
        if offer.is_some_and(|offer| offer.has_consumers) {
            self.wake(id);
        }
    }

    /// The fetches whose replicas must hear that the follower is still there, though it has not moved. Compaction waits
    /// for those that are behind (rule 15), and without word from the Raft leader every lease needs its fetch (rule 18).
    fn due_for_renewal(&mut self) -> Vec<(FetchId, FetchPosition)> {
        let now = time::now();
        if now - self.renewed_at < RENEWAL_INTERVAL {
            return Vec::new();
        }
        self.renewed_at = now;
        let ids = match self.cluster.lease.is_in_doubt(now) {
            true => Vec::from_iter(self.by_id.keys()),
            false => Vec::from_iter(self.ready.iter().chain(&self.cold).chain(&self.throttled)),
        };
        ids.into_iter().filter_map(|id| Some((*id, self.by_id.get(id)?.reported))).collect()
    }

    pub(super) fn take_news(&mut self) {
        self.watcher.clone().take_news(|id| self.wake(id));
    }

    fn wake(&mut self, id: FetchId) {
        if let Some(feed) = self.by_id.get_mut(&id).filter(|feed| feed.state == FeedState::CaughtUp) {
            feed.state = FeedState::Queued;
            self.ready.push_back(id);
        }
    }

    /// Looks again at the feeds that a throttle holds back, whose rate may also have been raised.
    pub(super) fn retry_throttled(&mut self) {
        self.throttled_until = None;
        self.ready.extend(self.throttled.drain(..));
    }

    /// Gives the feeds that are ready a turn each, until the draft has `room` bytes of records or a piece more.
    pub(super) async fn fill(&mut self, draft: &mut Draft, room: usize) {
        for _ in 0..self.ready.len() {
            let Some(id) = self.ready.pop_front_if(|_| draft.bytes < room) else { break };
            let Some((feed, cursor)) = self.cursor_of(id) else { continue };
            match feed.subscription.replica.read_tail_for(cursor).transpose() {
                Some(outcome) => self.take_read(id, outcome, draft),
                None => self.cold.push_back(id),
            }
            consume_budget().await;
        }
        while let Some(id) = self.cold.pop_front_if(|_| room > 0 && self.cold_reads.len() < MAX_COLD_READS) {
            let Some((feed, cursor)) = self.cursor_of(id) else { continue };
            let replica = feed.subscription.replica.clone();
            self.cold_reads.push(blocking(move || (id, replica.read_for(cursor))).boxed());
        }
    }

    /// Adds the outcome of the next cold read to the draft. `None` if there is no such read. Safe to cancel.
    pub(super) async fn finish_cold_read(&mut self, draft: &mut Draft) -> Option<()> {
        let (id, outcome) = self.cold_reads.next().await?;
        self.take_read(id, outcome, draft);
        // News that came during the read was not noted, since the feed counted as queued.
        self.wake(id);
        Some(())
    }

    fn cursor_of(&self, id: FetchId) -> Option<(&Feed, Cursor)> {
        let (feed, node, max_bytes) = (self.by_id.get(&id)?, self.link.follower.node, self.max_partition_bytes);
        Some((feed, Cursor { fetch: id, node, reported: feed.reported, next: feed.next, max_bytes }))
    }

    fn take_read(&mut self, id: FetchId, outcome: ReadOutcome, draft: &mut Draft) {
        let Some(feed) = self.by_id.get_mut(&id) else { return };
        let FollowerRead { piece, records, has_more, throttled_until } = match outcome {
            Ok(read) => read,
            Err(cause) => return self.end(id, cause, draft),
        };
        let told = Some((piece.high_watermark, piece.log_start, piece.awaits_syncs));
        if std::mem::replace(&mut feed.told, told) != told || records.is_some() {
            feed.next = piece.end;
            draft.bytes += piece.record_bytes;
            draft.frame.pieces.push(piece);
            draft.records.extend(records.into_iter().flat_map(file_ranges));
        }
        if let Some(until) = throttled_until {
            self.throttled.push(id);
            self.throttled_until = Some(self.throttled_until.map_or(until, |earlier| earlier.min(until)));
        } else if has_more && !feed.is_proven {
            feed.state = FeedState::AwaitingProof;
        } else if has_more {
            self.ready.push_back(id);
        } else {
            feed.state = FeedState::CaughtUp;
        }
    }

    fn end(&mut self, fetch: FetchId, cause: FetchEndCause, draft: &mut Draft) {
        self.by_id.remove(&fetch);
        let errors = &self.services.meters.replica_fetch_errors;
        match cause {
            FetchEndCause::Refused { code } => errors.count(code),
            FetchEndCause::BelowStart { .. } => errors.count(ResponseError::OffsetOutOfRange.code()),
            FetchEndCause::Diverged { .. } | FetchEndCause::Overtaken => {}
        }
        draft.frame.ends.push(FetchEnd { fetch, cause });
    }
}

impl Draft {
    pub(super) fn clear(&mut self) {
        self.frame.pieces.clear();
        self.frame.ends.clear();
        self.records.clear();
        self.bytes = 0;
    }
}
