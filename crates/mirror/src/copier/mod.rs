//! Copying the records of the mirrored partitions that this broker leads. Its followers copy it as they would any leader.

mod fetcher;
mod partition;
mod problem;
mod progress;
mod seam;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftsman_broker::{Throttle, View};
use raftsman_host::time;
use raftsman_ids::PartitionId;
use raftsman_metadata::Address;
use raftsman_peer::mirror::CopyReport;
use tokio::sync::{Notify, watch};
use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

use self::fetcher::{Fetcher, Shared};
use self::partition::PartitionCopy;
use crate::context::Context;

/// How often the leaders at the source are looked up when nothing fails. A leader that hangs fails no fetch for long.
const METADATA_INTERVAL: Duration = Duration::from_secs(3);

/// One mirror's partitions on this broker.
pub(crate) struct Copier(Arc<Shared>);

type Task = AbortOnDropHandle<()>;

impl Copier {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let (copies, throttle) = (watch::Sender::default(), Throttle::new(time::now()));
        Self(Arc::new(Shared { context, copies, throttle, needs_leaders: Notify::new() }))
    }

    pub(crate) fn report(&self) -> Vec<CopyReport> {
        let (copies, image) = (self.0.copies.borrow().clone(), self.0.context.cluster().controller.image());
        copies.iter().filter_map(|copy| copy.report(&image)).collect()
    }

    /// Keeps a fetcher going for each broker of the source that leads any of the partitions.
    pub(crate) async fn run(&self) {
        let Shared { context, copies, needs_leaders, .. } = &*self.0;
        let (mut fetchers, mut checks) = (BTreeMap::<Address, Task>::new(), BTreeMap::<PartitionId, Task>::new());
        let mut refresh_at = time::now();
        loop {
            let (view, now) = (context.cluster().view(), time::now());
            let led = self.led_in(&view);
            copies.send_replace(led.clone());
            let due = led.iter().filter(|copy| refresh_at <= now || copy.retry_at().is_some_and(|at| at <= now));
            self.find_leaders(due.collect()).await;
            if refresh_at <= now {
                refresh_at = time::now() + METADATA_INTERVAL;
            }

            let leaders = BTreeSet::from_iter(led.iter().filter_map(|copy| Some(copy.leader()?.address)));
            fetchers.retain(|broker, _| leaders.contains(broker));
            for broker in leaders {
                fetchers.entry(broker.clone()).or_insert_with(|| spawn(Fetcher::new(self.0.clone(), broker).run()));
            }
            copies.send_modify(|_| {});
            checks.retain(|_, check| !check.is_finished());
            for copy in led.iter().filter(|copy| copy.is_due_for_check(&view.image)) {
                checks.entry(copy.replica.id).or_insert_with(|| spawn(copy.clone().check(context.clone())));
            }

            let wake_at = led.iter().filter_map(|copy| copy.retry_at()).fold(refresh_at, std::cmp::min);
            tokio::select! {
                _ = context.cluster().view_since(view.image.version() + 1) => {}
                () = needs_leaders.notified() => {}
                () = sleep_until(wake_at.into()) => {}
            }
        }
    }

    /// The copies that the view calls for, in order of partition. Those that go on keep their state.
    fn led_in(&self, view: &View) -> Arc<[Arc<PartitionCopy>]> {
        let mut known = BTreeMap::from_iter(self.0.copies.borrow().iter().map(|copy| (copy.replica.id, copy.clone())));
        let mut led = Vec::new();
        for topic in view.image.topics_of_mirror(self.0.context.name()).filter(|topic| !topic.is_promoted) {
            for replica in view.topic(topic.id).into_iter().flat_map(|local| local.replicas.iter().flatten()) {
                let Some(epoch) = replica.led_epoch().filter(|epoch| epoch.is_mirrored()) else { continue };
                let same =
                    known.remove(&replica.id).filter(|copy| copy.epoch == epoch && Arc::ptr_eq(&copy.replica, replica));
                led.push(same.unwrap_or_else(|| Arc::new(PartitionCopy::new(replica.clone(), epoch, topic.source_id))));
            }
        }
        led.sort_by_key(|copy| copy.replica.id);
        led.into()
    }

    async fn find_leaders(&self, copies: Vec<&Arc<PartitionCopy>>) {
        let topics = BTreeSet::from_iter(copies.iter().map(|copy| &copy.replica.name.topic));
        if !topics.is_empty() {
            let metadata = self.0.context.source.metadata(Some(topics.into_iter().collect())).await;
            copies.iter().for_each(|copy| copy.handle_metadata(metadata.as_ref()));
        }
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Task {
    AbortOnDropHandle::new(tokio::spawn(task))
}
