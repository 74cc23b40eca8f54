//! Holding back commits for a backup's cut, so that no transaction has markers on both sides of it.

use std::sync::Arc;
use std::time::Instant;

use raftsman_host::time;
use tokio::sync::watch;
use tokio::time::timeout_at;

/// When each hold that is in force runs out.
#[derive(Default)]
pub(super) struct Holds(watch::Sender<Vec<Instant>>);

/// Keeps a broker's coordinator from deciding any commit, until it is dropped or runs out.
pub struct CommitHold {
    holds: Arc<Holds>,
    until: Instant,
}

impl Holds {
    pub(super) fn hold(self: &Arc<Self>, until: Instant) -> CommitHold {
        self.0.send_modify(|holds| holds.push(until));
        CommitHold { holds: self.clone(), until }
    }

    /// When commits may be decided again at the latest, if they may not now.
    pub(super) fn held_until(&self) -> Option<Instant> {
        self.0.borrow().iter().copied().max().filter(|until| time::now() < *until)
    }

    pub(super) async fn released(&self) {
        let mut changes = self.0.subscribe();
        while let Some(until) = self.held_until() {
            let _ = timeout_at(until.into(), changes.changed()).await;
        }
    }
}

impl CommitHold {
    pub fn is_in_force(&self) -> bool {
        time::now() < self.until
    }
}

impl Drop for CommitHold {
    fn drop(&mut self) {
        self.holds.0.send_modify(|holds| {
            if let Some(place) = holds.iter().position(|until| *until == self.until) {
                holds.swap_remove(place);
            }
        });
    }
}
