//! Each node checks in with every other, twice a second. That shows which links are cut, brings word from the Raft
//! leader, and tells a node that its image is out of date. Calls go round a cut link, through a node that has both ends
//! in reach.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftsman_host::time;
use raftsman_ids::NodeId;
use raftsman_peer::controller::{CheckIn, CheckInResponse};
use raftsman_peer::{Failure, Handler};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::images::Borrower;
use crate::controller::Shared;

pub(super) const INTERVAL: Duration = Duration::from_millis(500);

/// Keeps a task for each registered node. This one is among them, since it may be the Raft leader.
pub(super) async fn run(shared: Arc<Shared>) {
    let (mut tasks, borrower) = (BTreeMap::new(), Arc::new(Borrower::default()));
    let mut images = shared.latest_image.subscribe();
    loop {
        let image = images.borrow_and_update().clone();
        tasks.retain(|node, _| image.node(*node).is_some());
        for node in image.nodes() {
            let start = || tokio::spawn(keep_in_touch(shared.clone(), borrower.clone(), node.id));
            tasks.entry(node.id).or_insert_with(|| AbortOnDropHandle::new(start()));
        }
        {
            let mut own = shared.health.own.lock();
            own.calling_since.retain(|node, _| tasks.contains_key(node));
            own.admitted.retain(|node, _| tasks.contains_key(node));
            own.unreached_by.retain(|node, _| tasks.contains_key(node));
        }
        if images.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_in_touch(shared: Arc<Shared>, borrower: Arc<Borrower>, node: NodeId) {
    loop {
        let (asked_at, now) = (time::now(), shared.running_time());
        shared.health.own.lock().calling_since.entry(node).or_insert(now);
        let answer = shared.peers.call_directly(node, CheckIn { caller: shared.key().node }).await;
        note(&shared, node, asked_at, &answer);
        if let Ok(news) = answer {
            borrower.handle_news(&shared, node, &news);
        }
        sleep(INTERVAL.saturating_sub(time::since(asked_at))).await;
    }
}

fn note(shared: &Shared, node: NodeId, asked_at: Instant, answer: &Result<CheckInResponse, Failure>) {
    let own = &mut *shared.health.own.lock();
    // A node of an older release does not know the call, and shows by saying so that it can be reached.
    if matches!(answer, Ok(_) | Err(Failure::Unsupported(_))) {
        own.calling_since.remove(&node);
    }
    own.admitted.remove(&node);
    own.unreached_by.remove(&node);
    let Ok(CheckInResponse { image_version, sickness, notice, unreached, .. }) = answer else { return };
    own.unreached_by.insert(node, unreached.clone());
    own.admitted.extend(sickness.map(|sickness| (node, sickness)));
    if let Some(notice) = notice.as_ref().filter(|_| own.notice.as_ref().is_none_or(|(_, last)| *last < asked_at)) {
        own.notice = Some((notice.clone(), asked_at));
        own.awaited.get_or_insert((*image_version, asked_at));
    }
}

/// Chooses a relay for each node that this one does not reach, and gives up those that are no longer needed.
pub(super) fn choose_relays(shared: &Shared, relayed: &mut Vec<NodeId>) {
    let own = shared.health.own.lock();
    let unreached = own.condition.unreached(shared.health.timeouts);
    for node in relayed.iter().chain(&unreached) {
        let can_relay = |(relay, beyond_it): &(&NodeId, &Vec<NodeId>)| {
            ![shared.key().node, *node].contains(relay) && !unreached.contains(relay) && !beyond_it.contains(node)
        };
        let relay = own.unreached_by.iter().find(can_relay).filter(|_| unreached.contains(node));
        shared.peers.set_relay(*node, relay.map(|(relay, _)| *relay));
    }
    *relayed = unreached;
}

impl Handler<CheckIn> for Shared {
    async fn handle(self: Arc<Self>, CheckIn { caller }: CheckIn) -> Result<CheckInResponse, Failure> {
        let image = self.logged_image();
        Ok(CheckInResponse {
            image_version: image.version(),
            recovery: image.recovery(),
            sickness: self.health.evident_sickness(),
            unreached: self.health.condition().unreached(self.health.timeouts),
            notice: self.leads_quorum().then(|| self.health.judged.lock().notice_for(caller, &image)),
        })
    }
}
