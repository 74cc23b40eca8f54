//! Faults of the bucket.

use tracing::info;

use crate::bucket::Ailment::{Down, Flaky, Full, Hung, LosesAnswers, ReadOnly, Slow};
use crate::chance::{number, pause, percent, pick};
use crate::cluster::Cluster;
use crate::trace::tally;

/// Lets a few ailments pass over the bucket, as all of a cluster's brokers see it or as one does.
pub(crate) async fn disturb_bucket(cluster: &Cluster) {
    for _ in 0..number(0..=3) {
        pause(0..=2000).await;
        let ailment =
            pick(&[Slow, Slow, Down, Hung, Flaky, Flaky, Full, ReadOnly, LosesAnswers, LosesAnswers, LosesAnswers]);
        let machine = percent(25).then(|| pick(&cluster.brokers()).machine);
        info!("FAULT the bucket is {ailment:?} for {}", machine.map_or("all".to_owned(), |machine| machine.name()));
        tally(&format!("faults of the bucket: {ailment:?}"));
        cluster.bucket.ailments.lock().push((ailment, machine));
        pause(0..=pick(&[1000, 5000, 10_000])).await;
        cluster.bucket.ailments.lock().retain(|other| *other != (ailment, machine));
        info!("END of {ailment:?} of the bucket");
    }
}
