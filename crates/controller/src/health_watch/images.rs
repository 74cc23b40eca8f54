//! The latest image that a node knows of, which is its Raft log's unless it has had to borrow another node's (rule 18).
//!
//! Every image is committed, so it is as safe to act on from one source as from the other. A node that Raft does not
//! reach thus still learns that it was replaced, gives up its roles, and sends its clients to the new leaders. Raft
//! itself, and so every decision, goes by the log alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftsman_host::time;
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_peer::controller::{CheckInResponse, ReadImage};
use raftsman_peer::{Failure, Handler};
use tokio::task::JoinHandle;
use tracing::info;

use crate::controller::Shared;
use crate::exit::ExitReason;
use crate::raft::Diverged;

/// After this long with no answer from a Raft leader, any node's later image is taken at once.
const LEADER_SILENCE: Duration = Duration::from_millis(1500);
/// While the Raft leader answers, its entries get this long to arrive, since they cost far less than an image.
const ENTRY_WAIT: Duration = Duration::from_secs(2);
/// A new Raft leader may have yet to apply what the last one committed, and needs far less than this for that.
const NEW_LEADER_WAIT: Duration = Duration::from_secs(30);

/// Passes on each image of the Raft log, unless a later one has been borrowed.
pub(super) async fn follow_log(shared: Arc<Shared>) {
    let mut logged = shared.images.clone();
    loop {
        let image = logged.borrow_and_update().clone();
        shared.latest_image.send_if_modified(|latest| {
            let is_news = !is_later(latest, &image);
            if is_news {
                *latest = image;
            }
            is_news
        });
        if logged.changed().await.is_err() {
            return;
        }
    }
}

/// Whether `image` goes on from where `other` ends. No node borrows across a `cluster recover`.
fn is_later(image: &Image, other: &Image) -> bool {
    image.recovery() == other.recovery() && image.version() > other.version()
}

#[derive(Default)]
pub(super) struct Borrower(Mutex<BorrowerState>);

#[derive(Default)]
struct BorrowerState {
    leader_answered_at: Option<Instant>,
    /// A version that the Raft leader has and this node lacks, and since when.
    missing: Option<(u64, Instant)>,
    /// Since when the Raft leader has had less than this node has borrowed.
    ahead_since: Option<Instant>,
    borrowing: Option<JoinHandle<()>>,
}

impl Borrower {
    /// Borrows `node`'s image if that is later, and Raft is not about to bring it.
    pub(super) fn handle_news(&self, shared: &Arc<Shared>, node: NodeId, news: &CheckInResponse) {
        let (state, now, latest) = (&mut *self.0.lock(), time::now(), shared.latest_image());
        // Only its own Raft log can show a node that its registration is in the cluster's history.
        if shared.epoch.get().is_none() || news.recovery != latest.recovery() {
            return;
        }
        let (is_leader, is_ahead) = (news.notice.is_some(), news.image_version > latest.version());
        let has_borrowed = latest.version() > shared.images.borrow().version();
        state.missing.take_if(|(version, _)| *version <= latest.version());
        let is_due = if is_leader {
            if state.leader_answered_at.replace(now).is_some_and(|before| now - before >= LEADER_SILENCE) {
                state.ahead_since = None;
            }
            // The metadata has gone back in time, as it does when most voters are restored from copies (rule 14).
            let is_lost = has_borrowed && news.image_version < latest.version();
            state.ahead_since = is_lost.then(|| state.ahead_since.unwrap_or(now));
            if state.ahead_since.is_some_and(|since| now - since >= NEW_LEADER_WAIT) {
                shared.exit(ExitReason::Diverged(Diverged));
            }
            is_ahead && (has_borrowed || now - state.missing.get_or_insert((news.image_version, now)).1 >= ENTRY_WAIT)
        } else {
            is_ahead && now - *state.leader_answered_at.get_or_insert(now) >= LEADER_SILENCE
        };
        if is_due && state.borrowing.as_ref().is_none_or(JoinHandle::is_finished) {
            state.borrowing = Some(tokio::spawn(borrow(shared.clone(), node)));
        }
    }
}

async fn borrow(shared: Arc<Shared>, lender: NodeId) {
    let Ok(image) = shared.peers.call(lender, ReadImage).await else { return };
    let logged = shared.logged_image();
    if !is_later(&image, &logged) || !shared.config.node.levels().contains(image.level()) {
        return;
    }
    let mut is_first = false;
    shared.latest_image.send_if_modified(|latest| {
        let is_news = is_later(&image, latest);
        if is_news {
            is_first = !is_later(latest, &logged);
            *latest = image;
        }
        is_news
    });
    if is_first {
        info!("taking the cluster's metadata from node {lender}, since Raft has not brought it");
    }
}

impl Shared {
    /// The latest image from either source. The log's is read too, since it is passed on a moment late.
    pub(crate) fn latest_image(&self) -> Image {
        let (latest, logged) = (self.latest_image.borrow(), self.images.borrow());
        if is_later(&latest, &logged) { latest.clone() } else { logged.clone() }
    }
}

impl Handler<ReadImage> for Shared {
    async fn handle(self: Arc<Self>, _: ReadImage) -> Result<Image, Failure> {
        Ok(self.logged_image())
    }
}
