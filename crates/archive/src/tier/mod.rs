//! Tiered storage (KIP-405), for the partitions that this broker leads.

mod lag;
mod partition;
mod rebuild;
mod retention;
mod trimming;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use raftsman_broker::Replica;
use raftsman_bucket::ClusterDir;
use raftsman_metadata::Image;
use tokio::time::{sleep, timeout};

use crate::claim::written_claim;
use crate::context::{Context, Job};
pub(crate) use lag::UploadLag;
pub(crate) use partition::PartitionTier;

const PARTITIONS_AT_ONCE: usize = 8;
/// The pause after a round that failed doubles from this, up to the usual interval.
const FIRST_PAUSE: Duration = Duration::from_millis(125);

/// Checks the bucket, uploads closed segments and takes them off the disks, for as long as the broker runs.
pub(crate) async fn upload_periodically(cx: Arc<Context>) {
    let (mut images, mut pause) = (cx.cluster().controller.images(), FIRST_PAUSE);
    let preconditions = |image: &Image| (cx.is_coordinator(image), image.level(), written_claim(image).cloned());
    loop {
        let before = preconditions(&cx.image());
        let dir = cx.own_dir().await;
        cx.set_problem(Job::Access, dir.as_ref().err().filter(|error| !error.is_overtaken()).map(ToString::to_string));
        let wait = match async { round(&cx, &dir.ok()?).await }.await {
            Some(has_more) => {
                pause = FIRST_PAUSE;
                if has_more { Duration::ZERO } else { cx.interval }
            }
            None => {
                pause = cx.interval.min(2 * pause);
                pause
            }
        };
        let _ = timeout(wait, images.wait_for(|image| preconditions(image) != before)).await;
    }
}

/// Gives each partition one step. Returns whether any has more to do, or `None` if some failed and none has.
async fn round(cx: &Context, dir: &ClusterDir) -> Option<bool> {
    let step = async |replica: Arc<Replica>| {
        let outcome = PartitionTier::new(cx, dir, &replica).step().await;
        (replica, outcome)
    };
    let mut steps =
        stream::iter(Vec::from_iter(led_partitions(cx).into_iter().map(step))).buffer_unordered(PARTITIONS_AT_ONCE);
    let (mut has_more, mut has_failed) = (false, false);
    while let Some((replica, outcome)) = steps.next().await {
        match outcome {
            Ok(more) => has_more |= more,
            Err(error) if error.is_overtaken() => {}
            Err(error) => {
                has_failed = true;
                cx.set_problem(Job::Tier, Some(format!("{} cannot be tiered: {error}", replica.name)));
            }
        }
    }
    if !has_failed {
        cx.set_problem(Job::Tier, None);
    }
    (has_more || !has_failed).then_some(has_more)
}

/// Applies `retention.*` to the partitions that use the bucket. This waits for no upload, so it frees the disks even while
/// the bucket is away.
pub(crate) async fn apply_retention_periodically(cx: Arc<Context>, lag: Arc<UploadLag>) {
    loop {
        sleep(cx.interval).await;
        let replicas = led_partitions(&cx);
        lag.measure(&replicas);
        let is_bucket_slow = AtomicBool::new(false);
        // A partition fails here only for want of its lead or a quorum, and the next round tries it again.
        let trims = Vec::from_iter(replicas.iter().map(|replica| retention::apply(&cx, replica, &is_bucket_slow)));
        stream::iter(trims).buffer_unordered(PARTITIONS_AT_ONCE).count().await;
    }
}

/// The partitions that this broker leads, and that are tiered or still have records in the bucket.
pub(crate) fn led_partitions(cx: &Context) -> Vec<Arc<Replica>> {
    let (view, mut led) = (cx.cluster().view(), Vec::new());
    for local in view.topics() {
        let held = local.topic.partitions.iter().zip(&local.replicas);
        let wanted = held
            .filter(|(it, _)| it.leader == Some(cx.cluster().id) && (local.settings.is_tiered || it.remote.is_some()));
        led.extend(wanted.filter_map(|(_, replica)| replica.clone()));
    }
    led
}
