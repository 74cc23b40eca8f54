//! The thread that writes and syncs the Raft log, so that a slow disk does not hold up Raft's heartbeats.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_decisions::latency::Estimate;
use raftsman_host::task::block_on;
use raftsman_host::time;
use tokio::sync::{mpsc, watch};

use super::LogId;
use super::headroom::{Headroom, outlasting_descriptor_shortage};
use super::synced::{Synced, SyncedFile};
use super::tail::{Tail, Write};
use super::tree::Tree;

/// How many times sled may write an entry: by itself, and again when its page is merged or split.
const WRITE_AMPLIFICATION: u64 = 3;

pub(super) type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) struct Syncer {
    pub(super) tree: Tree,
    pub(super) file: SyncedFile,
    pub(super) headroom: Arc<Headroom>,
    pub(super) tail: Arc<Mutex<Tail>>,
    pub(super) times: Arc<Mutex<SyncTimes>>,
    /// The last entry that the log had before it was damaged, until it has as much again.
    pub(super) lost: Option<LogId>,
    pub(super) awaits_refill: watch::Sender<bool>,
}

/// How long syncs take.
#[derive(Default)]
pub(crate) struct SyncTimes {
    /// When the sync that is under way began.
    pub(crate) began: Option<Instant>,
    finished: Estimate,
}

impl SyncTimes {
    pub(crate) fn usual(&self) -> Duration {
        self.finished.get().unwrap_or_default()
    }
}

impl Syncer {
    /// Serves requests to sync. One sync answers all who were waiting when it began, and after a failure none succeeds.
    pub(super) fn serve(mut self, mut requests: mpsc::UnboundedReceiver<OnSynced>) {
        let mut waiting = Vec::new();
        while block_on(requests.recv_many(&mut waiting, usize::MAX)) > 0 {
            if let Err(error) = self.sync() {
                return waiting.into_iter().for_each(|then| then(Err(io::Error::new(error.kind(), error.to_string()))));
            }
            waiting.drain(..).for_each(|then| then(Ok(())));
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        let began = time::now();
        self.times.lock().began = Some(began);
        let (writes, written) = self.tail.lock().take_unsaved();
        if !writes.is_empty() {
            self.headroom.wait_for(WRITE_AMPLIFICATION * writes.iter().map(Write::size).sum::<u64>())?;
        }
        writes.iter().try_for_each(|write| write.apply(&self.tree))?;
        outlasting_descriptor_shortage(|| self.tree.sync())?;
        self.file.store(Synced { last: written.last.max(self.lost), ..written })?;
        if self.lost.take_if(|lost| written.last >= Some(*lost)).is_some() {
            self.awaits_refill.send_replace(false);
        }
        self.headroom.handle_write();
        self.tail.lock().handle_synced(&writes);
        let mut times = self.times.lock();
        times.began = None;
        if !writes.is_empty() {
            times.finished.record(time::since(began));
        }
        Ok(())
    }
}
