//! Comparing a partition's records with its source's.

mod merge;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use raftsman_broker::{CopyExtent, Isolation, PartitionFetch, Replica};
use raftsman_host::task::blocking;
use raftsman_host::time;
use raftsman_ids::{Offset, TopicId};
use raftsman_metadata::MirroredTopic;
use raftsman_peer::Failure;
use raftsman_peer::mirror::{Comparison, Difference};
use raftsman_replication::LogPosition;
use tokio::time::sleep;

use self::merge::{Compaction, Merge, Outcome, Side};
use crate::context::Context;
use crate::source::{Bound, Fetched, Leader, SourceError, Wanted};

/// How much of each side is in memory at a time.
const CHUNK_BYTES: usize = 2 << 20;
/// How long a read of the source is tried again: longer than Kafka takes to replace a leader that has died.
const SOURCE_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a copy that is under way has to reach what the source had when a verification began.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);

/// One partition, and the way to its source.
pub(crate) struct Comparer<'a> {
    context: &'a Context,
    replica: &'a Arc<Replica>,
    source_id: Option<TopicId>,
    is_promoted: bool,
    leader: Option<Leader>,
}

/// Why a comparison ends early.
enum Obstacle {
    /// The source's partition is gone, or has less than was copied.
    Differs(String),
    Failed(Failure),
}

impl<'a> Comparer<'a> {
    pub(crate) fn new(context: &'a Context, replica: &'a Arc<Replica>, topic: &MirroredTopic) -> Self {
        Self { context, replica, source_id: topic.source_id, is_promoted: topic.is_promoted, leader: None }
    }

    /// Compares all that the source has now. A record that has yet to be copied is a difference too.
    pub(crate) async fn verify(mut self) -> Result<Comparison, Failure> {
        let verified = async {
            let start = self.source_start().await?;
            let (target, began) = (self.read_source(start, 1).await?.last_stable_offset, time::now());
            let committed_end = |extent: CopyExtent| extent.end.min(extent.last_stable_offset);
            while !self.is_promoted && committed_end(self.extent()?) < target && time::since(began) < CATCH_UP_WAIT {
                sleep(RETRY_PAUSE / 5).await;
            }
            let end = committed_end(self.extent()?);
            let Comparison { records, difference } = self.compare_twice().await?;
            let fate = if self.is_promoted {
                "were written after the promotion, or left behind"
            } else if end < self.extent()?.high_watermark {
                "cannot be compared while a transaction is open in the copy"
            } else {
                "have yet to be copied"
            };
            let (offset, last) = (end.max(start), target - 1);
            let uncopied =
                || Difference { offset, description: format!("the source's offsets {offset} to {last} {fate}") };
            Ok(Comparison { records, difference: difference.or((offset < target).then(uncopied)) })
        };
        let outcome = verified.await;
        self.conclude(outcome)
    }

    /// Compares what has been copied, up to the last stable offset here.
    pub(crate) async fn check_copied(mut self) -> Result<Comparison, Failure> {
        self.compare_twice().await.map_err(|obstacle| match obstacle {
            // A stale broker can seem so too, and the copier reports it if it lasts.
            Obstacle::Differs(cause) => Failure::Unavailable(cause),
            Obstacle::Failed(failure) => failure,
        })
    }

    fn conclude(&self, outcome: Result<Comparison, Obstacle>) -> Result<Comparison, Failure> {
        outcome.or_else(|obstacle| match obstacle {
            Obstacle::Differs(description) => {
                let offset = self.replica.copy_extent(None).map_err(not_leading)?.start;
                Ok(Comparison { records: 0, difference: Some(Difference { offset, description }) })
            }
            Obstacle::Failed(failure) => Err(failure),
        })
    }

    /// Believes a difference only if it is found again, since compaction or a failover on either side can mimic one.
    async fn compare_twice(&mut self) -> Result<Comparison, Obstacle> {
        let _turn = self.context.comparisons.acquire().await;
        match self.compare().await? {
            same @ Comparison { difference: None, .. } => Ok(same),
            _ => sleep(RETRY_PAUSE).then(|()| self.compare()).await,
        }
    }

    async fn compare(&mut self) -> Result<Comparison, Obstacle> {
        // This side is read first, since it follows the source's log start and so is never seen to be ahead of it.
        let (extent, source_start) = (self.extent()?, self.source_start().await?);
        if extent.start > source_start && !self.is_promoted {
            let description = format!("the source starts at offset {source_start}, and the copy at {}", extent.start);
            return Ok(Comparison { records: 0, difference: Some(Difference { offset: source_start, description }) });
        }
        let offsets = extent.start.max(source_start)..extent.end.min(extent.last_stable_offset);
        let view = self.context.cluster().view();
        let is_compacted = view.topic(self.replica.id.topic).map_err(not_leading)?.settings.log.compact;
        let (mut passes, mut pass, mut first) = (1, 0, None::<Comparison>);
        while pass < passes {
            let compaction = is_compacted.then_some(Compaction { pass, passes, copy_end: extent.end });
            match self.run(Merge::new(offsets.clone(), compaction)).await? {
                Outcome::TooManyKeys => (passes, pass) = (4 * passes, 0),
                Outcome::Compared(found) => {
                    let offset_of = |one: &Comparison| one.difference.as_ref().map_or(Offset(i64::MAX), |it| it.offset);
                    (first, pass) = (first.into_iter().chain([found]).min_by_key(offset_of), pass + 1);
                }
            }
        }
        Ok(first.expect("there is a pass"))
    }

    async fn run(&mut self, mut merge: Merge) -> Result<Outcome, Obstacle> {
        while let Some((side, offset)) = merge.wanted() {
            let chunk = match side {
                Side::Here => self.read_here(offset).await?,
                Side::Source => self.read_source(offset, CHUNK_BYTES).await?,
            };
            let removals_end = self.extent()?.removals_end;
            merge = blocking(move || merge.take(side, chunk, removals_end)).await;
        }
        Ok(merge.finish())
    }

    fn extent(&self) -> Result<CopyExtent, Failure> {
        self.replica.copy_extent(None).map_err(not_leading)
    }

    async fn read_here(&self, end: Offset) -> Result<Fetched, Failure> {
        let position = LogPosition { end, last_epoch: None, reached_epoch: None };
        let wanted = PartitionFetch {
            leader_epoch: None,
            position,
            isolation: Isolation::ReadCommitted,
            takes_empty_batch: true,
            max_remote_bytes: CHUNK_BYTES,
        };
        let read = self.replica.read_patiently(wanted, CHUNK_BYTES).await.map_err(not_leading)?;
        let (aborted, slice) = (read.aborted_transactions(end), read.records);
        let records = blocking(move || {
            let mut records = Vec::new();
            slice.iter().try_for_each(|slice| slice.read_into(&mut records)).map(|()| records.into())
        });
        let records =
            records.await.map_err(|error| Failure::Unavailable(format!("the log cannot be read: {error}")))?;
        let (log_start, last_stable_offset, high_watermark) =
            (read.log_start, read.last_stable_offset, read.high_watermark);
        Ok(Fetched { records, aborted, log_start, last_stable_offset, high_watermark })
    }

    async fn source_start(&mut self) -> Result<Offset, Obstacle> {
        let began = time::now();
        loop {
            match self.try_source_start().await? {
                Ok(start) => return Ok(start),
                Err(error) => self.back_off(began, error).await?,
            }
        }
    }

    async fn try_source_start(&mut self) -> Result<Result<Offset, SourceError>, Obstacle> {
        Ok(match self.find_leader().await? {
            Ok(leader) => {
                self.context.source.bounds(&[(self.replica.name.clone(), leader)], Bound::LogStart).await.remove(0)
            }
            Err(error) => Err(error),
        })
    }

    /// Reads from `offset`. If the source has nothing there, the result has no records and tells on which side it lies.
    async fn read_source(&mut self, offset: Offset, max_bytes: usize) -> Result<Fetched, Obstacle> {
        let began = time::now();
        loop {
            let (partition, topic_id) = (self.replica.name.clone(), self.source_id);
            let fetched = match self.find_leader().await? {
                Ok(leader) => {
                    self.context.source.fetch(&Wanted { partition, topic_id, leader, offset }, max_bytes).await
                }
                Err(error) => Err(error),
            };
            let error = match fetched {
                Ok(Ok(fetched)) if !fetched.records.is_empty() || offset >= fetched.last_stable_offset => {
                    return Ok(fetched);
                }
                Ok(Ok(_)) => SourceError(format!("the source sends nothing from offset {offset}")),
                Ok(Err(ResponseError::OffsetOutOfRange)) => {
                    let log_start = self.source_start().await?;
                    let last_stable_offset = if log_start > offset { Offset(i64::MAX) } else { offset };
                    return Ok(Fetched { log_start, last_stable_offset, ..Fetched::default() });
                }
                Ok(Err(error)) => SourceError::refusal(error, "Read on the topic"),
                Err(error) => error,
            };
            self.back_off(began, error).await?;
        }
    }

    /// The inner error is one that may pass.
    async fn find_leader(&mut self) -> Result<Result<Leader, SourceError>, Obstacle> {
        let name = &self.replica.name;
        if self.leader.is_none() {
            let metadata = self.context.source.metadata(Some(vec![&name.topic])).await;
            self.leader = match metadata.map(|mut found| found.topics.remove(&name.topic)) {
                Ok(Some(Ok(topic))) if topic.replaces(self.source_id) => {
                    return Err(Obstacle::Differs(
                        "the source has deleted the topic, and created another of its name".into(),
                    ));
                }
                Ok(Some(Ok(topic))) => topic.leader(name.index).cloned(),
                Ok(None | Some(Err(ResponseError::UnknownTopicOrPartition))) => {
                    return Err(Obstacle::Differs("the source no longer has the topic".into()));
                }
                Ok(Some(Err(error))) => return Ok(Err(SourceError::refusal(error, "Describe on the topic"))),
                Err(error) => return Ok(Err(error)),
            };
        }
        Ok(self.leader.clone().ok_or_else(|| SourceError::new("the partition has no leader at the source")))
    }

    async fn back_off(&mut self, began: std::time::Instant, error: SourceError) -> Result<(), Failure> {
        self.leader = None;
        if time::since(began) > SOURCE_PATIENCE {
            return Err(error.into());
        }
        sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(crate) fn not_leading(error: ResponseError) -> Failure {
    Failure::Unavailable(format!("the broker answered {error:?}"))
}
