//! Keeping the nodes that missed a `cluster recover` from running a cluster of their own.
//!
//! Every call and every answer to a probe names the latest recovery in its sender's image. A node that hears of a later
//! one than its own decides nothing and follows nobody else, until a leader of the recovered cluster sends it a snapshot.

use raftsman_metadata::{Image, Recovery};
use tokio::sync::watch;

pub(crate) struct Recoveries {
    images: watch::Receiver<Image>,
    heard_of: watch::Sender<Recovery>,
}

impl Recoveries {
    pub(super) fn new(images: watch::Receiver<Image>) -> Self {
        Self { images, heard_of: watch::Sender::default() }
    }

    pub(super) fn own(&self) -> Recovery {
        self.images.borrow().recovery()
    }

    pub(crate) fn latest(&self) -> Recovery {
        self.own().max(*self.heard_of.borrow())
    }

    pub(super) fn hear_of(&self, recovery: Recovery) {
        self.heard_of.send_if_modified(|latest| std::mem::replace(latest, recovery.max(*latest)) < recovery);
    }

    /// Whether this node's image is of a history that a recovery has ended.
    pub(crate) fn is_superseded(&self) -> bool {
        self.own() < self.latest()
    }

    /// The recovery that prevails, if another node was recovered as well as this image's survivor. Raft cannot merge
    /// the two, since neither is ahead.
    pub(crate) fn rival(&self) -> Option<Recovery> {
        let (own, latest) = (self.own(), self.latest());
        (own < latest && own.count == latest.count).then_some(latest)
    }

    /// Whether this node may heed the Raft messages of one whose image has this recovery.
    pub(super) fn admits(&self, sender: Recovery) -> bool {
        sender == self.latest() && self.rival().is_none()
    }

    pub(crate) async fn later_than(&self, known: Recovery) -> Recovery {
        *self.heard_of.subscribe().wait_for(|latest| *latest > known).await.expect("the sender lives as long as self")
    }
}
