//! Keeping the nodes that missed a `cluster recover` from running a cluster of their own.
//!
//! Every Raft message and every answer to a probe names the latest recovery in its sender's image. A node that hears of a later
//! one than its own decides nothing and follows nobody else, until a leader of the recovered cluster sends it a snapshot.

use std::io;
use std::path::{Path, PathBuf};

use raftsman_codec::Proto;
use raftsman_host::task::spawn_blocking;
use raftsman_metadata::{ClusterRecovery, Image};
use tokio::sync::watch;

use crate::files::RECOVERY;

pub(crate) struct Recoveries {
    images: watch::Receiver<Image>,
    directory: PathBuf,
    heard_of: watch::Sender<ClusterRecovery>,
    stored: watch::Sender<ClusterRecovery>,
}

impl Recoveries {
    /// Reads what the node had heard of. This blocks.
    pub(crate) fn open(directory: &Path, images: watch::Receiver<Image>) -> io::Result<Self> {
        let stored = Option::from_proto(RECOVERY.read_unless_damaged(directory)?)?.unwrap_or_default();
        Ok(Self {
            images,
            directory: directory.to_owned(),
            heard_of: watch::Sender::new(stored),
            stored: watch::Sender::new(stored),
        })
    }

    pub(crate) fn own(&self) -> ClusterRecovery {
        self.images.borrow().recovery()
    }

    pub(crate) fn latest(&self) -> ClusterRecovery {
        self.own().max(*self.heard_of.borrow())
    }

    pub(crate) fn hear_of(&self, recovery: ClusterRecovery) {
        self.heard_of.send_if_modified(|latest| std::mem::replace(latest, recovery.max(*latest)) < recovery);
    }

    /// Stores each recovery that this node hears of. It ends only if that fails.
    pub(crate) async fn keep_stored(&self) -> io::Result<()> {
        loop {
            let known = *self.stored.borrow();
            let (latest, directory) = (first_above(&self.heard_of, known).await, self.directory.clone());
            spawn_blocking(move || RECOVERY.replace(&directory, &latest.to_proto())).await??;
            self.stored.send_replace(latest);
        }
    }

    /// Resolves once a later recovery than `known` is stored.
    pub(crate) async fn later_than(&self, known: ClusterRecovery) -> ClusterRecovery {
        first_above(&self.stored, known).await
    }

    /// Whether this node's image is of a history that a recovery has ended.
    pub(crate) fn is_superseded(&self) -> bool {
        self.own() < self.latest()
    }

    /// The recovery that prevails, if another node was recovered as well as this image's survivor. Raft cannot merge
    /// the two, since neither is ahead.
    pub(crate) fn rival(&self) -> Option<ClusterRecovery> {
        let (own, latest) = (self.own(), self.latest());
        (own < latest && own.count == latest.count).then_some(latest)
    }

    /// Whether this node may heed the Raft messages of one whose image has this recovery.
    pub(crate) fn admits(&self, sender: ClusterRecovery) -> bool {
        sender == self.latest() && self.rival().is_none()
    }
}

async fn first_above(recoveries: &watch::Sender<ClusterRecovery>, known: ClusterRecovery) -> ClusterRecovery {
    *recoveries.subscribe().wait_for(|latest| *latest > known).await.expect("the sender outlives the wait")
}
