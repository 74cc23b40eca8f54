//! Fetching from one broker of the source.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use raftsman_broker::{Acknowledgement, Throttle};
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_metadata::Address;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep_until, timeout_at};

use super::partition::{FetchPlan, PartitionCopy};
use super::problem::Problem;
use crate::context::Context;
use crate::source::{Bound, FetchLimits, Fetched, Session, SourceError};

/// The size of a fetch begins at the least, and doubles while responses are full and quick. So a slow link is not timed
/// out, and a long one is kept busy.
const LEAST_FETCH_BYTES: usize = 1 << 20;
const MOST_FETCH_BYTES: usize = 8 << 20;
const QUICK: Duration = Duration::from_secs(1);
/// The source holds a fetch until it has this much, or for this long. So a trickle costs it five requests a second.
const MIN_BYTES: usize = 256 << 10;
const MAX_WAIT: Duration = Duration::from_millis(200);
/// How much may be appended and not yet committed, so that the followers here keep up.
const WINDOW_BYTES: usize = 16 << 20;
/// How long an append counts against the window, so that a partition which cannot commit does not stop the others.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
/// How many log starts are stored at once. Each takes an fsync.
const STARTS_AT_ONCE: usize = 32;

/// What a mirror's fetchers share.
pub(super) struct Shared {
    pub(super) context: Arc<Context>,
    /// The partitions that this broker copies, in order. It is marked as changed whenever one gets a leader.
    pub(super) copies: watch::Sender<Arc<[Arc<PartitionCopy>]>>,
    pub(super) throttle: Throttle,
    pub(super) needs_leaders: Notify,
}

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    broker: Address,
    session: Option<Session>,
    fetch_bytes: usize,
    /// The last partition that got records. The next fetch begins after it, since a broker fills a response in order.
    last_served: Option<PartitionId>,
    uncommitted: VecDeque<(Instant, usize, Acknowledgement)>,
}

type Planned = (Arc<PartitionCopy>, FetchPlan);

impl Fetcher {
    pub(super) fn new(shared: Arc<Shared>, broker: Address) -> Self {
        let (fetch_bytes, uncommitted) = (LEAST_FETCH_BYTES, VecDeque::new());
        Self { shared, broker, session: None, fetch_bytes, last_served: None, uncommitted }
    }

    pub(super) async fn run(mut self) {
        let mut copies = self.shared.copies.subscribe();
        loop {
            self.wait_for_room().await;
            let rate = self.wait_for_throttle().await;
            let all = copies.borrow_and_update().clone();
            let (served, rest) = all.split_at(all.partition_point(|copy| Some(copy.replica.id) <= self.last_served));
            let plan = |copy: &Arc<PartitionCopy>| Some((copy.clone(), copy.plan_fetch(&self.broker)?));
            let planned = Vec::from_iter(rest.iter().chain(served).filter_map(plan));
            if planned.is_empty() {
                let _ = copies.changed().await;
            } else if let Err(error) = self.fetch(&planned, rate).await {
                (self.session, self.fetch_bytes) = (None, LEAST_FETCH_BYTES);
                planned.iter().for_each(|planned| self.fail(planned, error.clone().into()));
            }
        }
    }

    async fn wait_for_room(&mut self) {
        self.uncommitted.retain_mut(|(.., commit)| commit.try_recv() == Err(TryRecvError::Empty));
        let mut bytes: usize = self.uncommitted.iter().map(|(_, bytes, _)| bytes).sum();
        while let Some((appended, size, commit)) = self.uncommitted.pop_front_if(|_| bytes > WINDOW_BYTES) {
            let _ = timeout_at((appended + COMMIT_PATIENCE).into(), commit).await;
            bytes -= size;
        }
    }

    /// Returns the rate, if there is a throttle.
    async fn wait_for_throttle(&self) -> Option<u64> {
        let Shared { context, throttle, .. } = &*self.shared;
        loop {
            let rate = context.cluster().peek_view().image.mirror(context.name())?.throttle?;
            let Some(until) = throttle.blocked_until(time::now(), rate) else { return Some(rate) };
            // The rate may be raised meanwhile.
            sleep_until(until.min(time::now() + QUICK).into()).await;
        }
    }

    async fn fetch(&mut self, planned: &[Planned], rate: Option<u64>) -> Result<(), SourceError> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(self.shared.context.source.connect(&self.broker).await?),
        };
        let max_bytes = rate.map_or(self.fetch_bytes, |rate| (rate as usize / 4).clamp(1, self.fetch_bytes));
        let limits = FetchLimits { min_bytes: MIN_BYTES.min(max_bytes), max_bytes, max_wait: MAX_WAIT };
        let asked_at = time::now();
        let answers = session.fetch(&Vec::from_iter(planned.iter().map(|(_, plan)| &plan.wanted)), limits).await?;
        if answers.iter().all(Option::is_none) {
            // A quota at the source holds the mirror back.
            sleep_until((asked_at + MAX_WAIT).into()).await;
        }
        let bytes: usize = answers.iter().flatten().flatten().map(|fetched| fetched.records.len()).sum();
        rate.into_iter().for_each(|rate| self.shared.throttle.charge(time::now(), bytes, rate));
        if 2 * bytes > self.fetch_bytes && time::since(asked_at) < QUICK {
            self.fetch_bytes = MOST_FETCH_BYTES.min(2 * self.fetch_bytes);
        }

        let mut out_of_range = Vec::new();
        for (planned, answer) in planned.iter().zip(answers) {
            match answer {
                Some(Ok(fetched)) => self.take(planned, fetched, asked_at).await,
                Some(Err(ResponseError::OffsetOutOfRange)) => out_of_range.push(planned),
                Some(Err(error)) => self.fail(planned, SourceError::refusal(error, "Read on the topic").into()),
                None => {}
            }
        }
        self.place(out_of_range).await;
        let moves = Vec::from_iter(planned.iter().filter_map(|(copy, _)| copy.follow_log_start()));
        stream::iter(moves).buffer_unordered(STARTS_AT_ONCE).collect::<()>().await;
        Ok(())
    }

    async fn take(&mut self, planned @ (copy, plan): &Planned, fetched: Fetched, asked_at: Instant) {
        let bytes = fetched.records.len();
        if bytes > 0 {
            self.last_served = Some(copy.replica.id);
        }
        match copy.take(self.shared.context.cluster(), plan, fetched, asked_at).await {
            Ok(commit) => self.uncommitted.extend(commit.map(|commit| (time::now(), bytes, commit))),
            Err(problem) => self.fail(planned, problem),
        }
    }

    /// Finds out whether these partitions asked from before the source's log start, or from past its end.
    async fn place(&self, out_of_range: Vec<&Planned>) {
        let asked = out_of_range.iter().map(|(_, plan)| (plan.wanted.partition.clone(), plan.wanted.leader.clone()));
        let starts = self.shared.context.source.bounds(&Vec::from_iter(asked), Bound::LogStart).await;
        for (planned @ (copy, plan), start) in out_of_range.into_iter().zip(starts) {
            if let Err(problem) = start.map_err(Problem::from).and_then(|start| copy.handle_out_of_range(plan, start)) {
                self.fail(planned, problem);
            }
        }
    }

    fn fail(&self, (copy, plan): &Planned, problem: Problem) {
        copy.handle_failed_fetch(plan, problem);
        self.shared.needs_leaders.notify_one();
    }
}
