//! The clients. Each works until it is told to stop, and then checks the cluster against all that it was told.

mod administration;
mod audit;
mod bookmarks;
mod commits;
mod compaction;
mod inspection;
mod members;
pub(crate) mod mirrored;
mod promises;
pub(crate) mod queue;
mod quotas;
mod records;
pub(crate) mod restored;
mod single_writes;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftsman_host::simulated::elapsed;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::promises::Promises;
use crate::chance::{pause, percent};
use crate::client::{Client, Consumer, Isolation, Partition, Record};
use crate::cluster::Cluster;
use crate::ledger::Ledger;
use crate::plan::Purpose;
use crate::progress::{RECOVERY_TIME, within};

/// What each client is given.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) cluster: Arc<Cluster>,
    stop: CancellationToken,
    /// No one writes until then, so that epochs pass without a batch.
    quiet_until: Arc<Mutex<Duration>>,
    /// Transactions follow each other closely until then, so that a backup's cut meets some.
    hurried_until: Arc<Mutex<Duration>>,
    promises: Arc<Mutex<Promises>>,
}

pub(crate) struct Workloads {
    pub(crate) context: Context,
    tasks: JoinSet<()>,
}

impl Workloads {
    pub(crate) fn start(cluster: &Arc<Cluster>) -> Self {
        let context = Context::new(cluster);
        let (mut tasks, cx) = (JoinSet::new(), || context.clone());
        for topic in &cluster.plan.topics {
            let partitions = (0..topic.partitions).map(|index| Partition::new(&topic.name, index));
            match topic.purpose {
                Purpose::Transactions => _ = tasks.spawn(transactions::run(cx(), partitions.collect())),
                Purpose::DeadLetters => _ = tasks.spawn(queue::run(cx(), partitions.collect())),
                Purpose::Compacted => {
                    partitions.for_each(|partition| _ = tasks.spawn(compaction::run(cx(), partition)))
                }
                purpose => partitions.for_each(|partition| {
                    _ = tasks.spawn(records::run(cx(), Ledger::new(cluster, partition, purpose)))
                }),
            }
        }
        if percent(50) {
            tasks.spawn(commits::run(cx()));
        }
        if percent(40) {
            tasks.spawn(members::run(cx()));
        }
        if percent(50) {
            tasks.spawn(administration::run(cx()));
        }
        if percent(30) {
            tasks.spawn(inspection::run(cx()));
        }
        if percent(30) {
            tasks.spawn(quotas::run(cx()));
        }
        Self { context, tasks }
    }

    /// Stops the clients, on a cluster that is sound again, and waits for their checks.
    pub(crate) async fn finish(self) {
        self.context.stop.cancel();
        let finished = tokio::time::timeout(4 * RECOVERY_TIME, self.tasks.join_all()).await;
        finished.expect("the clients cannot finish their requests, though all faults are over");
    }
}

impl Context {
    pub(crate) fn new(cluster: &Arc<Cluster>) -> Self {
        let (stop, quiet_until, hurried_until, promises) = Default::default();
        Self { cluster: cluster.clone(), stop, quiet_until, hurried_until, promises }
    }

    pub(crate) fn hurry(&self, length: Duration) {
        *self.hurried_until.lock() = elapsed() + length;
    }

    fn is_hurried(&self) -> bool {
        elapsed() < *self.hurried_until.lock()
    }

    pub(crate) fn keep_quiet(&self, length: Duration) {
        *self.quiet_until.lock() = elapsed() + length;
    }

    fn client(&self) -> Client {
        Client::new(&self.cluster)
    }

    /// Waits for some milliseconds and for any lull, and returns whether to go on.
    async fn goes_on_after(&self, millis: std::ops::RangeInclusive<usize>) -> bool {
        let lull = self.quiet_until.lock().saturating_sub(elapsed());
        let waiting = async {
            tokio::time::sleep(lull).await;
            pause(millis).await;
        };
        self.stop.run_until_cancelled(waiting).await.is_some()
    }

    /// A partition's log start, and all that a consumer is given from there.
    async fn read_all(&self, partition: &Partition, isolation: Isolation) -> (i64, Vec<Record>) {
        let read = || async {
            let outcome = Consumer::new(self.client(), partition, isolation).in_any_rack().read_all().await;
            outcome.map_err(|error| error.to_string())
        };
        within(RECOVERY_TIME, &format!("{partition} to be read to its end"), read).await
    }

    /// A group's offset, once its coordinator gives it.
    async fn committed(&self, group: &str, partition: &Partition) -> Option<i64> {
        let fetch = || async { self.client().committed(group, partition).await.map_err(|error| error.to_string()) };
        within(RECOVERY_TIME, &format!("the offset of group {group}"), fetch).await
    }

    /// Waits until `check` accepts what each replica's disk holds from `start` on.
    async fn check_replicas(&self, partition: &Partition, start: i64, check: impl Fn(&[Record]) -> Result<(), String>) {
        let compare = || async {
            let mut client = self.client();
            let metadata = client
                .metadata(client.any_broker(), Some(&partition.topic))
                .await
                .map_err(|error| error.to_string())?;
            let (_, state) =
                crate::client::partitions_in(&metadata).find(|(found, _)| found == partition).ok_or("no metadata")?;
            state.replica_nodes.iter().try_for_each(|node| {
                let records = crate::replicas::records_on(&self.cluster.node(node.0), partition, start)?;
                check(&records).map_err(|fault| format!("on node {}, {fault}", node.0))
            })
        };
        within(RECOVERY_TIME, &format!("the replicas of {partition} to agree"), compare).await;
    }
}
