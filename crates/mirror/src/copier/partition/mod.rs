//! One partition's copy, for as long as this broker leads it in one epoch.

mod checking;
mod reporting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use raftsman_broker::{Acknowledgement, Cluster, CopyExtent, Replica};
use raftsman_decisions::MarkUnchecked;
use raftsman_host::time;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId};
use raftsman_metadata::{Address, Image};
use raftsman_records::{BatchBuilder, Header};
use tracing::{debug, warn};

use super::problem::{Problem, unreadable};
use super::progress::Progress;
use super::seam::{self, Seam};
use crate::source::{Fetched, Leader, SourceError, SourceMetadata, Wanted};

/// The pause after a failure doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(2);
/// How much is appended before the thread serves others.
const RUN_BYTES: usize = 1 << 20;

pub(super) struct PartitionCopy {
    pub(super) replica: Arc<Replica>,
    pub(super) epoch: LeaderEpoch,
    source_id: Option<TopicId>,
    state: Mutex<State>,
    /// Held while a response is taken, since the fetchers of an old and a new leader may each have one.
    turn: tokio::sync::Mutex<()>,
}

struct State {
    leader: Option<Leader>,
    /// Whether the source is known to go on from where the copy ends. Any failure, and any new leader, puts that in doubt.
    is_joined: bool,
    /// Whether the source was seen to have lost or changed what was copied.
    is_parted: bool,
    source_start: Offset,
    problem: Option<Problem>,
    pause: Duration,
    retry_at: Instant,
    /// Whether the image's mark of an unchecked partition is later than any check that has begun.
    is_marked: bool,
    /// Where an open transaction at the source has held the copy, and since when.
    held_at: Option<(Offset, Instant)>,
    newest_timestamp: Option<Timestamp>,
    progress: Progress,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct FetchPlan {
    pub(super) wanted: Wanted,
    /// Where the copy ends. The fetch begins before that to join the source, and after it to skip what has been deleted.
    end: Offset,
}

impl PartitionCopy {
    pub(super) fn new(replica: Arc<Replica>, epoch: LeaderEpoch, source_id: Option<TopicId>) -> Self {
        let state = State {
            leader: None,
            is_joined: false,
            is_parted: false,
            source_start: Offset(0),
            problem: None,
            pause: FIRST_PAUSE,
            retry_at: time::now(),
            is_marked: false,
            held_at: None,
            newest_timestamp: None,
            progress: Progress::new(time::now()),
        };
        Self { replica, epoch, source_id, state: Mutex::new(state), turn: Default::default() }
    }

    pub(super) fn leader(&self) -> Option<Leader> {
        self.state.lock().leader.clone()
    }

    /// When to look for the source's leader, if the copy has none and can go on.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.leader.is_none() && !state.has_missed_deletion()).then_some(state.retry_at)
    }

    pub(super) fn handle_metadata(&self, metadata: Result<&SourceMetadata, &SourceError>) {
        let (name, mut state) = (&self.replica.name, self.state.lock());
        let found = match metadata.map(|found| found.topics.get(&name.topic)) {
            Ok(Some(Ok(topic))) if topic.replaces(self.source_id) => {
                // A source that is fetched from by name would serve the new topic as if it were the old.
                let cause = "the source has deleted the topic, and created another of its name";
                return self.fail(&mut state, Problem::Diverged(cause.into()));
            }
            Ok(Some(Ok(topic))) => {
                topic.leader(name.index).ok_or(Problem::Passing("it has no leader at the source".into()))
            }
            Ok(None | Some(Err(ResponseError::UnknownTopicOrPartition))) => {
                Err(Problem::Diverged("the source no longer has the topic".into()))
            }
            Ok(Some(Err(error))) => Err(SourceError::refusal(*error, "Describe on the topic").into()),
            Err(error) => Err(error.clone().into()),
        };
        // Metadata may be stale, so a leader that works is given up only for a later one.
        match (found, &state.leader) {
            _ if state.has_missed_deletion() => {}
            (Ok(found), Some(known)) if found.epoch < known.epoch || found == known => {}
            (Ok(found), _) => (state.leader, state.is_joined) = (Some(found.clone()), false),
            (Err(_), Some(_)) => {}
            (Err(problem), None) => self.fail(&mut state, problem),
        }
    }

    /// What to fetch from this broker, if it leads the partition at the source.
    pub(super) fn plan_fetch(&self, broker: &Address) -> Option<FetchPlan> {
        let state = self.state.lock();
        let leader = state.leader.clone().filter(|leader| leader.address == *broker)?;
        let CopyExtent { start, end, .. } = self.extent().ok()?;
        let has_seam = !state.is_joined && end > start.max(state.source_start);
        let offset = if has_seam { end - 1 } else { end.max(state.source_start) };
        Some(FetchPlan {
            wanted: Wanted { partition: self.replica.name.clone(), topic_id: self.source_id, leader, offset },
            end,
        })
    }

    pub(super) fn handle_failed_fetch(&self, plan: &FetchPlan, problem: Problem) {
        let mut state = self.state.lock();
        if state.leader.as_ref() == Some(&plan.wanted.leader) {
            self.fail(&mut state, problem);
        }
    }

    pub(super) fn handle_out_of_range(&self, plan: &FetchPlan, source_start: Offset) -> Result<(), Problem> {
        let (mut state, end) = (self.state.lock(), plan.end);
        match &state.problem {
            // What the source has lost stays here, even once its retention has passed those offsets.
            Some(diverged @ Problem::Diverged(_)) if state.is_parted => Err(diverged.clone()),
            _ if source_start <= plan.wanted.offset => {
                state.is_parted = true;
                Err(Problem::Diverged(format!(
                    "the source has lost records that were copied: it ends before offset {end}"
                )))
            }
            _ => {
                if source_start > end && end > Offset(0) {
                    let last = source_start - 1;
                    warn!("{}: the source deleted offsets {end} to {last} before they were copied", self.replica.name);
                }
                state.source_start = source_start;
                Ok(())
            }
        }
    }

    /// Appends what was fetched. Returns what resolves once that is committed.
    pub(super) async fn take(
        &self,
        cluster: &Cluster,
        plan: &FetchPlan,
        fetched: Fetched,
        asked_at: Instant,
    ) -> Result<Option<Acknowledgement>, Problem> {
        let _turn = self.turn.lock().await;
        if self.plan_fetch(&plan.wanted.leader.address).as_ref() != Some(plan) {
            return Ok(None);
        }
        let (from, end) = (plan.wanted.offset, plan.end);
        let batches =
            seam::whole_batches(&fetched.records, fetched.high_watermark).map_err(|error| unreadable(from, error))?;
        let config = cluster.peek_view().topic(self.replica.id.topic)?.settings.log.clone();
        let mut is_in_doubt = false;
        if from < end {
            let Some((_, first)) = batches.first() else { return self.wait_for_seam(end, &fetched).map(|()| None) };
            is_in_doubt = self.join(end, first, config.compact).await? == Seam::Compacted;
        }
        let new = &batches[batches.partition_point(|(_, batch)| batch.end_offset() <= end)..];
        if new.first().is_some_and(|(_, first)| first.base_offset() < end) {
            return Err(self.part(format!("the source has other records than were copied, from before offset {end}")));
        }

        // A tombstone that the copy has not seen was written after it was last complete, and lasts delete.retention.ms.
        let complete_as_of = self.state.lock().progress.complete_as_of();
        let is_late = complete_as_of.is_none_or(|complete| time::since(complete) >= config.delete_retention);
        is_in_doubt |=
            config.compact && is_late && from <= end && end > self.extent()?.start && seam::has_gap(end, new);
        if is_in_doubt && !self.state.lock().is_marked {
            let from = if new.is_empty() { end - 1 } else { end };
            let marked = cluster.submit(MarkUnchecked { partition: self.replica.id, from }).await;
            marked.map_err(|refusal| Problem::Passing(refusal.message))?;
            self.state.lock().is_marked = true;
        }

        // The marker of a transaction that is open here may lie in what was skipped, so its records go first. A later
        // marker of the same producer would otherwise decide them.
        if from > end && self.replica.has_open_mirrored_transaction() {
            self.replica.advance_start(end).await?;
            if self.extent()?.start < end {
                return Err(Problem::Passing("the records that the source has deleted are still here".into()));
            }
        }
        let commit = match new {
            // The source has deleted all that it had. An empty batch takes the copy to the same end.
            [] if from > end && from == fetched.high_watermark => {
                self.replica.append_mirrored(&BatchBuilder::placeholder(from - 1), self.epoch)?.1
            }
            _ => self.append(&fetched.records, new).await?,
        };
        self.note_success(&fetched, new.last().map(|(_, last)| last), asked_at).map(|()| commit)
    }

    /// The response had no room for the last batch, or the source does not show it.
    fn wait_for_seam(&self, end: Offset, fetched: &Fetched) -> Result<(), Problem> {
        match fetched.last_stable_offset {
            theirs if theirs < end => {
                Err(Problem::Passing(format!("the source ends at offset {theirs}, and the copy at {end}")))
            }
            _ => Ok(()),
        }
    }

    async fn join(&self, end: Offset, fetched: &Header, is_compacted: bool) -> Result<Seam, Problem> {
        let last = self
            .replica
            .header_at(end - 1)
            .await
            .map_err(|error| Problem::Passing(format!("the log cannot be read: {error}")))?;
        let last = last.ok_or_else(|| Problem::Passing("the log start has moved".into()))?;
        self.state.lock().newest_timestamp = Some(last.max_timestamp());
        match seam::compare(&last, fetched, is_compacted) {
            Seam::Differs => {
                Err(self
                    .part(format!("the source has other records than were copied, at offset {}", last.base_offset())))
            }
            seam => Ok(seam),
        }
    }

    async fn append(
        &self,
        records: &[u8],
        mut batches: &[(usize, Header)],
    ) -> Result<Option<Acknowledgement>, Problem> {
        let mut commit = None;
        while let Some(&(start, _)) = batches.first() {
            let (position, last) = batches[batches.partition_point(|(position, _)| position - start < RUN_BYTES) - 1];
            let end;
            (end, commit) = self.replica.append_mirrored(&records[start..position + last.size()], self.epoch)?;
            batches = &batches[batches.iter().take_while(|(_, batch)| batch.end_offset() <= end).count()..];
            tokio::task::yield_now().await;
        }
        Ok(commit)
    }

    fn note_success(&self, fetched: &Fetched, newest: Option<&Header>, asked_at: Instant) -> Result<(), Problem> {
        let CopyExtent { start, end, high_watermark, last_stable_offset, .. } = self.extent()?;
        let is_settled = fetched.last_stable_offset == fetched.high_watermark && fetched.high_watermark == end;
        if is_settled && start >= fetched.log_start && self.replica.has_open_mirrored_transaction() {
            let cause = "the source compacted a transaction's marker away before it was copied";
            return Err(Problem::MissedDeletion(format!(
                "{cause}: the transaction at offset {last_stable_offset} never ends here"
            )));
        }
        let state = &mut *self.state.lock();
        (state.is_joined, state.is_parted, state.problem, state.pause) = (true, false, None, FIRST_PAUSE);
        state.source_start = state.source_start.max(fetched.log_start);
        state.newest_timestamp = newest.map(Header::max_timestamp).or(state.newest_timestamp);
        state.progress.handle_fetch(asked_at, fetched.high_watermark, state.owed_from(high_watermark));
        let is_held = end >= fetched.last_stable_offset && end < fetched.high_watermark;
        state.held_at = is_held.then(|| state.held_at.filter(|(at, _)| *at == end).unwrap_or((end, asked_at)));
        Ok(())
    }

    /// What moves the log start to the source's, if it is behind that and can move.
    pub(super) fn follow_log_start(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (target, replica) =
            (Some(self.state.lock()).filter(|state| state.is_joined)?.source_start, self.replica.clone());
        let CopyExtent { start, high_watermark, .. } = self.extent().ok()?;
        (start < target.min(high_watermark)).then_some(async move { _ = replica.advance_start(target).await })
    }

    fn mark(&self, image: &Image) -> Option<Offset> {
        image.mirrored_topic(&self.replica.name.topic)?.unchecked.get(&self.replica.id.index).copied()
    }

    fn extent(&self) -> Result<CopyExtent, ResponseError> {
        self.replica.copy_extent(Some(self.epoch))
    }

    /// Notes that the source's records are no longer those that were copied.
    fn part(&self, cause: String) -> Problem {
        self.state.lock().is_parted = true;
        Problem::Diverged(cause)
    }

    fn fail(&self, state: &mut State, problem: Problem) {
        let name = &self.replica.name;
        (state.leader, state.is_joined, state.retry_at) = (None, false, time::now() + state.pause);
        state.pause = LAST_PAUSE.min(2 * state.pause);
        match (&state.problem, &problem) {
            (Some(Problem::MissedDeletion(_)), _) | (Some(Problem::Diverged(_)), Problem::Passing(_)) => return,
            (Some(known), _) if *known == problem => {}
            (_, Problem::Passing(cause)) => debug!("{name}: the mirror waits, because {cause}"),
            (_, Problem::Diverged(cause) | Problem::MissedDeletion(cause)) => {
                warn!("{name}: the mirror has stopped, because {cause}")
            }
        }
        state.problem = Some(problem);
    }
}

impl State {
    /// Offsets that the source has deleted are not owed, but for the last: the copy must still reach the source's end.
    fn owed_from(&self, high_watermark: Offset) -> Offset {
        high_watermark.max(self.source_start - 1)
    }

    fn has_missed_deletion(&self) -> bool {
        matches!(self.problem, Some(Problem::MissedDeletion(_)))
    }
}
