//! A consumer that commits how far it has read, each time as a new group, so that no commit hides another.

use raftsman_host::simulated::elapsed;

use super::mirrored::{partitions_of, poll};
use super::promises::Bookmark;
use super::{Context, Workloads};
use crate::chance::pick;
use crate::client::{Consumer, Isolation, Membership, Partition};

impl Workloads {
    pub(crate) fn add_bookmarks(&mut self) {
        let partitions = Vec::from_iter(partitions_of(&self.context.cluster).map(|(_, partition)| partition));
        self.tasks.spawn(run(self.context.clone(), pick(&partitions)));
    }
}

async fn run(cx: Context, partition: Partition) {
    let mut consumer = Consumer::new(cx.client(), &partition, Isolation::Committed);
    while cx.goes_on_after(0..=if cx.is_hurried() { 100 } else { 2500 }).await {
        if poll(&mut consumer).await.is_empty() {
            continue;
        }
        let (group, offset) = (format!("bookmark{}", cx.promises.lock().bookmarks.len()), consumer.position);
        let confirmed_at =
            consumer.client.commit(&group, &Membership::NONE, &partition, offset).await.ok().map(|()| elapsed());
        cx.promises.lock().bookmarks.push(Bookmark { group, partition: partition.clone(), offset, confirmed_at });
        if confirmed_at.is_none() {
            consumer.client.back_off().await;
        }
    }
}
