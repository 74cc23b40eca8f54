//! The work of a mirror's coordinator: copying the topics and the groups' offsets, the configs of both, and the ACLs.

mod completion;
mod group_configs;
mod offsets;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_decisions::{CopyAcls, SourceTopic, SyncMirroredTopics};
use raftsman_host::time;
use raftsman_ids::TopicName;
use raftsman_metadata::Image;
use raftsman_peer::mirror::{SyncReport, coordinator_of};
use raftsman_peer::{Failure, Pattern};
use tokio::time::sleep;
use tracing::warn;

use crate::context::Context;
use crate::selection::describe_topics;
use crate::source::{SourceError, SourceMetadata};

/// The pause between rounds is ten times what the last took, within these bounds, so a large source is asked less often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A mirror's problems are logged no more often than this.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

pub(crate) struct Syncer {
    context: Arc<Context>,
    topics: Pattern,
    groups: Pattern,
    last_round: Mutex<LastRound>,
    /// Held for a round, and for a whole promotion, so that no older reading of the source lands after a newer.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct LastRound {
    report: SyncReport,
    offsets_read_at: Option<Instant>,
}

impl Syncer {
    pub(crate) fn new(context: Arc<Context>) -> Result<Self, Failure> {
        let (topics, groups) = (Pattern::new(&context.mirror.topics)?, Pattern::new(&context.mirror.groups)?);
        Ok(Self { context, topics, groups, last_round: Mutex::default(), turn: Default::default() })
    }

    /// `None` unless this broker is the coordinator.
    pub(crate) fn report(&self) -> Option<SyncReport> {
        let LastRound { report, offsets_read_at } = &*self.last_round.lock();
        self.is_coordinator().then(|| SyncReport { offsets_age: offsets_read_at.map(time::since), ..report.clone() })
    }

    pub(crate) async fn run(&self) {
        let mut warned_at: Option<Instant> = None;
        loop {
            let (began, cluster) = (time::now(), self.context.cluster());
            let version = cluster.view().image.version();
            if !self.is_coordinator() {
                *self.last_round.lock() = LastRound::default();
                cluster.view_since(version + 1).await;
                continue;
            }
            let problems =
                self.round().await.unwrap_or_else(|error| vec![format!("the source cannot be read: {error}")]);
            if let Some(first) =
                problems.first().filter(|_| warned_at.is_none_or(|at| time::since(at) > WARNING_INTERVAL))
            {
                let (name, first) = (self.context.name(), first.replace(char::is_control, " "));
                warn!("mirror {name}: {first}; `raftsman mirror status` shows more");
                warned_at = Some(time::now());
            }
            let pause = if problems.is_empty() { 10 * time::since(began) } else { time::since(began) };
            self.last_round.lock().report.problems = problems;
            sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    fn is_coordinator(&self) -> bool {
        let cluster = self.context.cluster();
        coordinator_of(&cluster.view().image, self.context.name()) == Some(cluster.id)
    }

    fn image(&self) -> Image {
        self.context.cluster().controller.image()
    }

    /// Copies everything once, and returns what could not be.
    async fn round(&self) -> Result<Vec<String>, SourceError> {
        let _turn = self.turn.lock().await;
        let metadata = self.context.source.metadata(None).await?;
        let mut problems = self.copy_topics(&metadata, &self.topics).await?;
        problems.extend(self.copy_acls().await.err());
        let of_configs = self.copy_group_configs().await.map_err(|problem| problems.push(problem)).unwrap_or_default();
        let (read_at, reading) = (time::now(), self.read_offsets(&metadata, &self.topics).await);
        let reports = self.reports(&self.image()).await;
        let copied = self.copy_offsets(&reading, &reports).await;
        let mut last = self.last_round.lock();
        if reading.groups.problems.is_empty() && copied.problems.is_empty() {
            last.offsets_read_at = Some(read_at);
        }
        (last.report.groups, last.report.notes) = (reading.groups.offsets.len(), [copied.notes, of_configs].concat());
        Ok(problems.into_iter().chain(reading.groups.problems).chain(copied.problems).collect())
    }

    /// Creates, grows and configures the mirror's topics that are `chosen`. Returns what could not be done.
    async fn copy_topics(&self, metadata: &SourceMetadata, chosen: &Pattern) -> Result<Vec<String>, SourceError> {
        let (cluster, image, mirror) = (self.context.cluster(), self.image(), self.context.name());
        let copy_of = |name: &str| image.mirrored_topic(name).filter(|copy| copy.mirror == mirror);
        let wanted = |name: &TopicName| {
            self.topics.matches(name) && chosen.matches(name) && copy_of(name).is_none_or(|copy| !copy.is_promoted)
        };
        let is_due = |topic: &SourceTopic| match copy_of(&topic.name).zip(image.topic_named(&topic.name)) {
            Some((copy, _)) if topic.replaces(copy) => false,
            Some((copy, local)) => topic.configs != copy.copied_configs || topic.partitions > local.partitions.len(),
            None => true,
        };
        let (mut due, mut refused) = (Vec::new(), Vec::new());
        for (name, described) in describe_topics(&self.context.source, metadata, wanted, cluster.layers(&image)).await?
        {
            match described {
                Ok(described) => due.extend(Some(described.topic).filter(is_due)),
                Err(error) => refused.push((name.to_string(), error.0)),
            }
        }
        if !due.is_empty() {
            match cluster.submit(SyncMirroredTopics { mirror: mirror.to_owned(), topics: due }).await {
                Ok(more) => refused.extend(more),
                Err(refusal) => return Ok(vec![format!("the topics cannot be brought into line: {refusal}")]),
            }
        }
        Ok(refused.into_iter().map(|(topic, cause)| format!("topic {topic} cannot be copied: {cause}")).collect())
    }

    async fn copy_acls(&self) -> Result<(), String> {
        let Some(mirror) = self.image().mirror(self.context.name()).filter(|mirror| mirror.copies_acls).cloned() else {
            return Ok(());
        };
        let problem = |cause: String| format!("the ACLs cannot be copied: {cause}");
        let acls = self.context.source.acls().await.map_err(|error| problem(error.0))?.acls;
        if acls != mirror.copied_acls {
            let copied = self.context.cluster().submit(CopyAcls { mirror: mirror.name.clone(), acls }).await;
            copied.map_err(|refusal| problem(refusal.message))?;
        }
        Ok(())
    }
}
