//! The course of a run with a bucket: a cluster tiers its topics and is backed up through faults, and the backups are
//! restored into a second cluster, or in place of the topics.

mod contents;
mod operator;
mod restores;

use tracing::info;

use self::operator::Operator;
use crate::chance::{number, pause, percent, shuffled};
use crate::cluster::Cluster;
use crate::faults::{Fault, Faults, disturb_bucket};
use crate::plan::Plan;
use crate::progress::{PROGRESS_TIME, await_health, check_writes};
use crate::scenario::{create_topics, episode};
use crate::workloads::restored::Original;
use crate::workloads::{Context, Workloads};

/// How many of a run's backups are restored.
const MAX_RESTORES: usize = 4;

pub(crate) async fn play() {
    let (plan, target) = Plan::draw_backed_up();
    info!("the source: {plan:?}");
    info!("the target: {target:?}");
    let source = Cluster::start(plan);
    create_topics(&source).await;
    let mut workloads = Workloads::start(&source);
    workloads.add_bookmarks();
    let (cx, operator) = (workloads.context.clone(), Operator::new(&source));
    let faults = Faults::new(cx.clone());

    let trouble = async {
        pause(1000..=5000).await;
        for _ in 0..if percent(25) { 2 } else { 1 } {
            tokio::join!(episode(&source, &faults), disturb_bucket(&source));
        }
    };
    operator.back_up_during(&cx, trouble).await;
    await_health(&source).await;
    operator.back_up_among_commits(&cx).await;
    workloads.finish().await;
    let original = Original::read(&cx).await;
    operator.check_schedule().await;
    operator.check_sweep(false).await;
    operator.check_backups().await;

    let (cx, faults, _disaster) = match target {
        Some(plan) => {
            let disaster = faults.take_all_down(&[Fault::Kill, Fault::PowerCut]).await;
            let cx = Context::new(&Cluster::start_with(plan, source.bucket.clone()));
            await_health(&cx.cluster).await;
            (cx.clone(), Faults::new(cx), Some(disaster))
        }
        None => (cx, faults, None),
    };
    source.bucket.settle().await;
    let mut backups = shuffled(operator.restorable().await);
    // The first may be any. The others are those that were asked for, since more is known of them.
    let others = backups.split_off(1);
    let (asked, unasked): (Vec<_>, Vec<_>) = others.into_iter().partition(|backup| !backup.taken.start.is_zero());
    backups.extend(asked.into_iter().chain(unasked).take(MAX_RESTORES - 1));
    let stormy = number(0..=backups.len() - 1);
    for (round, backup) in backups.iter().enumerate() {
        restores::delete_topics(&cx.cluster).await;
        restores::restore(&cx, &operator.url(), backup, (round == stormy).then_some(&faults)).await;
        original.check(&cx, backup).await;
        if round == stormy {
            restores::perhaps_restart(&cx.cluster, &faults).await;
            original.check_new_producers(&cx).await;
        }
    }
    check_writes(&cx.cluster, PROGRESS_TIME).await;
    if cx.cluster.plan.bucket_prefix().is_some() {
        Operator::new(&cx.cluster).check_sweep(true).await;
    }
}
