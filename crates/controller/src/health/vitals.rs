//! What the broker and the controller tell each other of the node's health.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_decisions::health::DiskRoom;
use raftsman_host::time;
use raftsman_ids::NodeId;
use tokio::sync::watch;

/// The broker's signs of life, and the Raft leader's last word. Neither side ever waits here for the other, since it
/// is a broker that hangs which they must reveal.
pub struct Vitals {
    applied_version: AtomicU64,
    syncs_begun: AtomicU64,
    syncs_ended: AtomicU64,
    /// How many pulses there have been, and what the last one said.
    pulse: Mutex<(u64, DiskRoom)>,
    started_at: Instant,
    /// When the broker's replicas were last known to be up to date, in milliseconds after `started_at`.
    word_at: AtomicU64,
    sick_followers: watch::Sender<Vec<NodeId>>,
}

impl Vitals {
    /// How often the broker calls [`Self::handle_pulse`].
    pub const PULSE_INTERVAL: Duration = Duration::from_millis(500);

    pub(super) fn new() -> Self {
        Self {
            applied_version: AtomicU64::new(0),
            syncs_begun: AtomicU64::new(0),
            syncs_ended: AtomicU64::new(0),
            pulse: Mutex::default(),
            started_at: time::now(),
            word_at: AtomicU64::new(0),
            sick_followers: watch::Sender::default(),
        }
    }

    /// The broker's replicas show the image of this version.
    pub fn handle_applied(&self, version: u64) {
        self.applied_version.store(version, Relaxed);
    }

    /// The broker's threads still serve their tasks.
    pub fn handle_pulse(&self, disk_room: DiskRoom) {
        let mut pulse = self.pulse.lock();
        *pulse = (pulse.0 + 1, disk_room);
    }

    /// Runs a sync that a commit waits for. The disk counts as hung while some are under way and none ends.
    pub async fn watch_sync<T>(&self, sync: impl Future<Output = T>) -> T {
        struct Ending<'a>(&'a AtomicU64);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, Relaxed);
            }
        }
        self.syncs_begun.fetch_add(1, Relaxed);
        let _ending = Ending(&self.syncs_ended);
        sync.await
    }

    /// How long ago the broker was last known to have all that a Raft leader with a quorum had decided (rule 18).
    pub fn since_leader_contact(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.started_at + Duration::from_millis(self.word_at.load(Relaxed)))
    }

    /// The nodes that this broker's leaders should not wait for (rule 17).
    pub fn sick_followers(&self) -> watch::Receiver<Vec<NodeId>> {
        self.sick_followers.subscribe()
    }

    pub(crate) fn applied_version(&self) -> u64 {
        self.applied_version.load(Relaxed)
    }

    /// How many syncs have ended, and whether any is under way.
    pub(crate) fn syncs(&self) -> (u64, bool) {
        let ended = self.syncs_ended.load(Relaxed);
        (ended, ended < self.syncs_begun.load(Relaxed))
    }

    pub(crate) fn pulse(&self) -> (u64, DiskRoom) {
        *self.pulse.lock()
    }

    pub(crate) fn handle_leader_contact(&self, at: Instant) {
        self.word_at.fetch_max(at.saturating_duration_since(self.started_at).as_millis() as u64, Relaxed);
    }

    pub(crate) fn set_sick_followers(&self, nodes: &[NodeId]) {
        if *self.sick_followers.borrow() != nodes {
            self.sick_followers.send_replace(nodes.to_vec());
        }
    }
}
