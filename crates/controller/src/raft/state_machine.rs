//! Applies committed entries to the image.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use raftsman_decisions::events::{self, Event, History, HistoryEntry};
use raftsman_host::time;
use raftsman_ids::Timestamp;
use raftsman_metadata::Image;
use tokio::sync::watch;

use super::Diverged;
use super::headroom::{Headroom, outlasting_descriptor_shortage, outlasting_full_disk};
use super::{Applied, Proposal, Replies, Snapshot, SnapshotFile, Types};

pub(crate) struct StateMachine {
    applied: Snapshot,
    file: Arc<SnapshotFile>,
    images: watch::Sender<Image>,
    history: watch::Sender<History>,
    pub(super) replies: Arc<Mutex<Replies>>,
}

impl StateMachine {
    pub(super) fn open(
        directory: &Path,
        headroom: Arc<Headroom>,
        images: watch::Sender<Image>,
        history: watch::Sender<History>,
    ) -> io::Result<Self> {
        let file = SnapshotFile::open(directory, headroom)?;
        let blank = || Snapshot { meta: SnapshotMetaOf::<Types>::default(), snapshot: Image::default() };
        let applied = file.current().unwrap_or_else(blank);
        let machine = Self { applied, file: Arc::new(file), images, history, replies: Arc::default() };
        machine.publish_snapshot();
        Ok(machine)
    }

    fn publish_snapshot(&self) {
        self.images.send_replace(self.applied.snapshot.clone());
        let index = self.applied.meta.last_log_id.map_or(0, |id| id.index);
        self.history.send_modify(|history| history.restart_at(index));
    }

    /// Tells of an election, since a leader's first entry is blank.
    fn apply_blank(&self, id: LogIdOf<Types>) -> Applied {
        let events = vec![Event::RaftLeader { node: id.leader_id.node_id.node, term: id.leader_id.term }];
        let reason = "a majority of the voters chose it".to_owned();
        self.tell(HistoryEntry { index: id.index, at: Timestamp::now(), reason, author: None, events });
        false
    }

    fn tell(&self, entry: HistoryEntry) {
        if !entry.events.is_empty() {
            self.history.send_modify(|history| history.push(entry));
        }
    }

    fn apply_proposal(&mut self, index: u64, proposal: Proposal) -> Applied {
        let Proposal { based_on, level: _, reason, author, changes, decided_at, reply } = proposal;
        let image = &mut self.applied.snapshot;
        if based_on != image.version() {
            return false;
        }
        let events = events::of(image, &changes, author.is_some());
        changes.iter().for_each(|change| image.apply(change));
        reply.into_iter().for_each(|reply| self.replies.lock().insert(time::now(), reply));
        self.images.send_replace(image.clone());
        self.tell(HistoryEntry { index, at: decided_at, reason, author, events });
        true
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Image;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.meta.last_log_id, self.applied.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.meta.last_log_id = Some(entry.log_id);
            let applied = match entry.payload {
                EntryPayload::Blank => self.apply_blank(entry.log_id),
                EntryPayload::Normal(proposal) if proposal.based_on > self.applied.snapshot.version() => {
                    return Err(io::Error::other(Diverged));
                }
                EntryPayload::Normal(proposal) => self.apply_proposal(entry.log_id.index, proposal),
                EntryPayload::Membership(membership) => {
                    self.applied.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                    false
                }
            };
            if let Some(responder) = responder {
                responder.send(applied);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { snapshot: self.applied.clone(), file: self.file.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        self.applied = Snapshot { meta: meta.clone(), snapshot: image };
        self.get_snapshot_builder().await.build_snapshot().await?;
        self.publish_snapshot();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.file.current())
    }
}

pub(crate) struct SnapshotBuilder {
    snapshot: Snapshot,
    file: Arc<SnapshotFile>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (file, snapshot) = (self.file.clone(), self.snapshot.clone());
        outlasting_full_disk(move || outlasting_descriptor_shortage(|| file.replace(snapshot.clone()))).await?;
        Ok(self.snapshot.clone())
    }
}
