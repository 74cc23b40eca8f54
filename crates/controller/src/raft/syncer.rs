//! The thread that syncs the Raft log, so that a slow disk does not hold up Raft's heartbeats.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use raftsman_host::task::block_on;
use tokio::sync::{mpsc, watch};

use super::LogId;
use super::headroom::outlasting_descriptor_shortage;
use super::synced::{Synced, SyncedFile};
use super::tree::Tree;

pub(super) type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) struct Syncer {
    pub(super) tree: Tree,
    pub(super) file: SyncedFile,
    /// What the tree has been given, and so what the next sync makes durable.
    pub(super) written: Arc<Mutex<Synced>>,
    /// The last entry that the log had before it was damaged, until it has as much again.
    pub(super) lost: Option<LogId>,
    pub(super) awaits_refill: watch::Sender<bool>,
}

impl Syncer {
    /// Serves requests to sync. One sync answers all who were waiting when it began, and after a failure none succeeds.
    pub(super) fn serve(mut self, mut requests: mpsc::UnboundedReceiver<OnSynced>) {
        let mut waiting = Vec::new();
        while block_on(requests.recv_many(&mut waiting, usize::MAX)) > 0 {
            if let Err(error) = outlasting_descriptor_shortage(|| self.sync()) {
                return waiting.into_iter().for_each(|then| then(Err(io::Error::new(error.kind(), error.to_string()))));
            }
            waiting.drain(..).for_each(|then| then(Ok(())));
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        let written = *self.written.lock();
        self.tree.sync()?;
        self.file.store(Synced { last: written.last.max(self.lost), ..written })?;
        if self.lost.take_if(|lost| written.last >= Some(*lost)).is_some() {
            self.awaits_refill.send_replace(false);
        }
        Ok(())
    }
}
