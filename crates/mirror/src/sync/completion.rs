//! Showing that topics are complete, before they are promoted.
//!
//! A mirror cannot stop the source's clients, so it looks for proof that they have stopped: the ends of the partitions
//! and the groups' offsets stand still for a while, and all of them are here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_host::time;
use raftsman_ids::{Offset, PartitionId, TopicId, TopicPartition};
use raftsman_metadata::{Image, Topic};
use raftsman_peer::mirror::{Completion, CopyReport, CopyState, MirrorReports};
use raftsman_peer::{Failure, Pattern};
use tokio::time::{sleep_until, timeout};

use super::Syncer;
use crate::source::{Bound, SourceError, SourceMetadata};

/// How long the source must stand still. It outlasts a producer's linger and a write's way to its followers.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// One look at both clusters.
struct Attempt {
    completion: Completion,
    source: SourceState,
}

/// What must stand still at the source.
#[derive(PartialEq, Eq)]
struct SourceState {
    ends: BTreeMap<TopicPartition, Offset>,
    offsets: BTreeMap<String, BTreeMap<TopicPartition, (Offset, String)>>,
}

impl Syncer {
    /// Copies the last of the topics that match, until they are shown to be complete or `patience` runs out.
    pub(crate) async fn complete(&self, topics: Option<&str>, patience: Duration) -> Result<Completion, Failure> {
        let chosen = topics.map_or_else(|| Ok(self.topics.clone()), Pattern::new)?;
        let mut last = Err(SourceError::new("it does not answer"));
        let is_complete = timeout(patience, self.attempt_until_complete(&chosen, &mut last)).await.is_ok();
        let image = self.image();
        if topics.is_some() && !image.topics_of_mirror(self.context.name()).any(|topic| chosen.matches(&topic.name)) {
            return Err(Failure::NotFound(format!("no topic of mirror {} matches", self.context.name())));
        }
        match last {
            Ok(completion) if is_complete || !completion.missing.is_empty() => Ok(completion),
            Ok(completion) => {
                Ok(Completion { missing: vec!["the source was not seen to stand still".into()], ..completion })
            }
            Err(error) => Ok(self.last_known(&image, &chosen, error).await),
        }
    }

    async fn attempt_until_complete(&self, chosen: &Pattern, last: &mut Result<Completion, SourceError>) {
        let _turn = self.turn.lock().await;
        let mut still_since: Option<(Instant, SourceState)> = None;
        let mut last_change = None;
        loop {
            let began = time::now();
            let mut retry_at = began + RETRY_PAUSE;
            match self.attempt(chosen).await {
                Ok(Attempt { mut completion, source }) => {
                    if still_since.as_ref().is_none_or(|(_, earlier)| *earlier != source) {
                        last_change = still_since.as_ref().map(|(_, earlier)| source.change_since(earlier));
                        still_since = Some((time::now(), source));
                    }
                    let quiet_at = still_since.as_ref().map_or(began, |(since, _)| *since + QUIET_PERIOD);
                    if completion.missing.is_empty() {
                        if began >= quiet_at {
                            return *last = Ok(completion);
                        }
                        retry_at = quiet_at;
                    }
                    completion.missing.splice(..0, last_change.clone().filter(|_| began < quiet_at));
                    *last = Ok(completion);
                }
                Err(error) => *last = Err(error),
            }
            sleep_until(retry_at.into()).await;
        }
    }

    async fn attempt(&self, chosen: &Pattern) -> Result<Attempt, SourceError> {
        let metadata = self.context.source.metadata(None).await?;
        let mut missing = self.copy_topics(&metadata, chosen).await?;
        missing.extend(self.copy_acls().await.err());
        let of_configs = self.copy_group_configs().await.map_err(|problem| missing.push(problem)).unwrap_or_default();
        let (reading, image) = (self.read_offsets(&metadata, chosen).await, self.image());
        let topics = self.mirrored(&image, chosen);
        let ends = self.read_ends(&metadata, &topics).await;
        let reports = self.reports(&image).await;
        for (id, name) in partitions_of(&topics) {
            let lack = match (reports.partitions.get(&id), ends.get(&name)) {
                (Some(CopyReport { state: CopyState::Copying, high_watermark, .. }), Some(Ok(end)))
                    if high_watermark == end =>
                {
                    continue;
                }
                (Some(report), Some(Ok(end))) => describe_lack(report, Some(*end - report.high_watermark)),
                (Some(report @ CopyReport { state: CopyState::Stopped, .. }), _) => describe_lack(report, None),
                (Some(report), Some(Err(error))) => {
                    format!("{}, and its end cannot be read: {error}", describe_lack(report, None))
                }
                (Some(report), None) => format!("{}, and it has no leader at the source", describe_lack(report, None)),
                (None, _) => "it has no leader here that answers".into(),
            };
            missing.push(format!("{name}: {lack}"));
        }

        let copied = self.copy_offsets(&reading, &reports).await;
        let (groups, mut notes) = (reading.groups, [copied.notes, of_configs].concat());
        let unstable = groups
            .unstable
            .iter()
            .map(|(group, name)| format!("{name}: an open transaction holds the offset of group {group:?}"));
        missing.extend(groups.problems.into_iter().chain(copied.problems).chain(unstable));
        let reading_on = groups.with_members.iter().filter(|group| groups.offsets.contains_key(*group));
        notes.extend(reading_on.map(|group| format!("group {group:?} still has members at the source")));
        let ends = ends.into_iter().filter_map(|(name, end)| Some((name, end.ok()?))).collect();
        Ok(Attempt {
            completion: Completion { topics: ids_of(&topics), missing, notes },
            source: SourceState { ends, offsets: groups.offsets },
        })
    }

    async fn read_ends(
        &self,
        metadata: &SourceMetadata,
        topics: &[Arc<Topic>],
    ) -> BTreeMap<TopicPartition, Result<Offset, SourceError>> {
        let led = Vec::from_iter(partitions_of(topics).filter_map(|(_, name)| {
            let leader = metadata.topics.get(&name.topic)?.as_ref().ok()?.leader(name.index)?;
            Some((name, leader.clone()))
        }));
        let ends = self.context.source.bounds(&led, Bound::HighWatermark).await;
        led.into_iter().map(|(name, _)| name).zip(ends).collect()
    }

    /// What the brokers last knew to be missing, for a source that cannot be read.
    async fn last_known(&self, image: &Image, chosen: &Pattern, error: SourceError) -> Completion {
        let (topics, reports) = (self.mirrored(image, chosen), self.reports(image).await);
        let mut missing = vec![format!("the source cannot be read: {error}")];
        let silence = partitions_of(&topics)
            .filter_map(|(id, _)| reports.partitions.get(&id).filter(|report| report.lag == Some(0)));
        missing.extend(
            silence
                .map(|report| report.lag_time.as_secs())
                .max()
                .map(|seconds| format!("whatever was written to the source in the last {} s", seconds + 1)),
        );
        missing.push(match reports.sync.and_then(|sync| sync.offsets_age) {
            Some(age) => format!("whatever its groups committed in the last {} s", age.as_secs() + 1),
            None => {
                "whatever its groups committed since their offsets were last copied, at a time that is not known".into()
            }
        });
        for (id, name) in partitions_of(&topics) {
            match reports.partitions.get(&id) {
                Some(CopyReport { lag: Some(0), state: CopyState::Copying | CopyState::Waiting, .. }) => {}
                Some(report) => missing
                    .push(format!("{name}: {}", describe_lack(&CopyReport { problem: None, ..report.clone() }, None))),
                None => missing.push(format!("{name}: it has no leader here that answers")),
            }
        }
        Completion { topics: ids_of(&topics), missing, notes: Vec::new() }
    }

    /// The chosen topics that have yet to be promoted.
    fn mirrored(&self, image: &Image, chosen: &Pattern) -> Vec<Arc<Topic>> {
        let copies =
            image.topics_of_mirror(self.context.name()).filter(|copy| !copy.is_promoted && chosen.matches(&copy.name));
        copies.filter_map(|copy| image.topic(copy.id).cloned()).collect()
    }

    pub(super) async fn reports(&self, image: &Image) -> MirrorReports {
        self.context.cluster().controller.peers().report_mirror(image, self.context.name()).await
    }
}

impl SourceState {
    fn change_since(&self, earlier: &Self) -> String {
        let written = self.ends.iter().find(|(name, end)| earlier.ends.get(name).is_some_and(|before| before != *end));
        let committed = self.offsets.iter().find(|(group, offsets)| earlier.offsets.get(*group) != Some(offsets));
        match (written, committed) {
            (Some((name, _)), _) => format!("{name}: producers still write to it at the source; stop them first"),
            (_, Some((group, _))) => format!("group {group:?} still commits at the source; stop its consumers first"),
            _ => "the source's partitions or groups are still changing".into(),
        }
    }
}

/// What a partition lacks: `lag` offsets if that has just been measured, and otherwise what its leader last knew.
fn describe_lack(report: &CopyReport, lag: Option<i64>) -> String {
    let lack = match (lag, report.lag) {
        (Some(lag), _) => format!("{} offsets have yet to be copied", lag.max(0)),
        (None, Some(lag)) => format!("{lag} offsets were last known to be missing"),
        (None, None) => "its leader here has never heard where the source ends".into(),
    };
    match (report.state, &report.problem) {
        (CopyState::Checking, _) => format!("{lack}, and it has yet to rule out that it missed a tombstone"),
        (_, Some(problem)) => format!("{lack}, and {problem}"),
        (_, None) => lack,
    }
}

fn partitions_of(topics: &[Arc<Topic>]) -> impl Iterator<Item = (PartitionId, TopicPartition)> {
    topics.iter().flat_map(|topic| topic.partitions().map(|(id, _)| (id, topic.partition_name(id.index))))
}

fn ids_of(topics: &[Arc<Topic>]) -> BTreeSet<TopicId> {
    topics.iter().map(|topic| topic.id).collect()
}
