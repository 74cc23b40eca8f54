//! The problems of the bucket, of backups and of restores.

use std::collections::BTreeMap;

use raftsman_rpc::admin::{BrokerBucket, Bucket, Problem, ProblemKind};

const MINUTE_MS: i64 = 60_000;
/// The alerts in `deploy/monitoring` have the same two limits.
const MAX_UPLOAD_LAG_MS: i64 = 10 * MINUTE_MS;
const BACKUP_GRACE_MS: i64 = 5 * MINUTE_MS;
const NAMED_AT_MOST: usize = 10;

pub(crate) fn problems(bucket: &Bucket) -> Vec<Problem> {
    let failures = bucket.brokers.iter().flat_map(|broker| broker.problems.iter().map(move |said| (said, broker)));
    let failures = grouped(failures).map(|(said, nodes)| (ProblemKind::BucketFailing, format!("{nodes}: {said}")));
    let others = [
        (ProblemKind::BucketMisconfigured, disagreement(bucket)),
        (ProblemKind::BucketMisconfigured, lacking(bucket)),
        (ProblemKind::UploadLagging, upload_lag(bucket)),
        (ProblemKind::BackupDamaged, damaged(bucket)),
        (ProblemKind::BackupOverdue, overdue(bucket)),
        (ProblemKind::RestoreUnfinished, unfinished(bucket)),
    ];
    let all = failures.chain(others.into_iter().filter_map(|(kind, message)| Some((kind, message?))));
    all.map(|(kind, message)| Problem { kind: kind.into(), message }).collect()
}

fn disagreement(bucket: &Bucket) -> Option<String> {
    let urls = bucket.brokers.iter().filter(|broker| !broker.url.is_empty()).map(|broker| (&broker.url, broker));
    let urls = Vec::from_iter(grouped(urls).map(|(url, nodes)| format!("{url} on {nodes}")));
    (urls.len() > 1).then(|| format!("the brokers disagree on remote.storage.url: {}", urls.join("; ")))
}

/// With no tiered data this is no problem, so that the rolling restart that brings a bucket finds the cluster healthy.
fn lacking(bucket: &Bucket) -> Option<String> {
    let nodes = nodes(bucket.brokers.iter().filter(|broker| broker.url.is_empty() && bucket.remote_bytes > 0))?;
    Some(format!("remote.storage.url is not set on {nodes}, where the records in the bucket cannot be read"))
}

fn upload_lag(bucket: &Bucket) -> Option<String> {
    let nodes = nodes(bucket.brokers.iter().filter(|broker| broker.upload_lag_ms > MAX_UPLOAD_LAG_MS))?;
    let minutes = bucket.upload_lag_ms / MINUTE_MS;
    Some(format!("uploads to the bucket are up to {minutes} minutes behind on {nodes}, whose disks fill meanwhile"))
}

fn damaged(bucket: &Bucket) -> Option<String> {
    let last = bucket.last_backup.as_ref().filter(|last| last.damaged && !bucket.url.is_empty())?;
    Some(format!("the last backup, {}, is damaged: take another with `raftsman backup create`", last.id))
}

/// If there is no backup yet, the coordinator says why.
fn overdue(bucket: &Bucket) -> Option<String> {
    let interval = Some(bucket.backup_interval_ms).filter(|interval| *interval >= 0 && !bucket.url.is_empty())?;
    let limit = interval.saturating_mul(2).saturating_add(BACKUP_GRACE_MS);
    let minutes = bucket.last_backup.as_ref().filter(|last| last.age_ms > limit)?.age_ms / MINUTE_MS;
    Some(format!("a backup is overdue: the last is {minutes} minutes old, and backup.interval.ms is {interval}"))
}

fn unfinished(bucket: &Bucket) -> Option<String> {
    let subject = match bucket.restoring.len() {
        0 => return None,
        1 => "1 topic is".to_owned(),
        count => format!("{count} topics are"),
    };
    let (named, rest) = bucket.restoring.split_at(bucket.restoring.len().min(NAMED_AT_MOST));
    let named = Vec::from_iter(named.iter().map(|topic| &*topic.name)).join(", ");
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    Some(format!(
        "{subject} not fully restored, and closed to clients: {named}{more}. If `raftsman backup restore` has stopped, \
         the same command resumes it"
    ))
}

/// Each text once, with the nodes that gave it.
fn grouped<'a>(
    texts: impl Iterator<Item = (&'a String, &'a BrokerBucket)>,
) -> impl Iterator<Item = (&'a String, String)> {
    let mut givers = BTreeMap::<_, Vec<_>>::new();
    texts.for_each(|(text, broker)| givers.entry(text).or_default().push(broker));
    givers.into_iter().filter_map(|(text, brokers)| Some((text, nodes(brokers)?)))
}

/// Names brokers as in `node 1` or `nodes 1, 2`, if there are any.
fn nodes<'a>(brokers: impl IntoIterator<Item = &'a BrokerBucket>) -> Option<String> {
    let mut ids = Vec::from_iter(brokers.into_iter().map(|broker| broker.node.to_string()));
    ids.dedup();
    (!ids.is_empty()).then(|| format!("node{} {}", if ids.len() == 1 { "" } else { "s" }, ids.join(", ")))
}

#[cfg(test)]
mod tests {
    use raftsman_rpc::admin::{LastBackup, RestoringTopic};

    use super::*;

    /// The problems of three brokers with an hourly backup, once `upset` has changed something.
    fn messages(upset: impl FnOnce(&mut Bucket)) -> Vec<String> {
        let broker = |node| BrokerBucket { node, url: "s3://a".into(), ..BrokerBucket::default() };
        let (url, brokers) = ("s3://a".into(), [1, 2, 3].map(broker).into());
        let mut bucket = Bucket { url, brokers, backup_interval_ms: 60 * MINUTE_MS, ..Bucket::default() };
        upset(&mut bucket);
        problems(&bucket).into_iter().map(|problem| problem.message).collect()
    }

    fn last(minutes: i64) -> Option<LastBackup> {
        Some(LastBackup { id: "b".into(), age_ms: minutes * MINUTE_MS, ..LastBackup::default() })
    }

    #[test]
    fn what_several_brokers_say_is_said_once() {
        let said = messages(|bucket| {
            bucket.brokers.iter_mut().for_each(|broker| broker.problems.push("it is away".into()));
            bucket.brokers[1].problems.push("it is full".into());
        });
        assert_eq!(said, ["nodes 1, 2, 3: it is away", "node 2: it is full"]);
    }

    #[test]
    fn a_broker_may_lack_the_url_until_there_is_tiered_data() {
        assert!(messages(|bucket| bucket.brokers[2].url.clear()).is_empty());
        let said = messages(|bucket| (bucket.brokers[2].url, bucket.remote_bytes) = (String::new(), 1));
        assert!(said[0].starts_with("remote.storage.url is not set on node 3,"));
        assert_eq!(
            messages(|bucket| bucket.brokers[0].url = "s3://b".into()),
            ["the brokers disagree on remote.storage.url: s3://a on nodes 2, 3; s3://b on node 1"]
        );
    }

    #[test]
    fn uploads_may_lag_by_ten_minutes() {
        let lagging = |lag| messages(|bucket| (bucket.upload_lag_ms, bucket.brokers[1].upload_lag_ms) = (lag, lag));
        assert!(lagging(10 * MINUTE_MS).is_empty());
        assert!(lagging(11 * MINUTE_MS)[0].contains("11 minutes behind on node 2,"));
    }

    #[test]
    fn only_a_scheduled_backup_is_ever_overdue() {
        assert!(messages(|bucket| bucket.last_backup = last(125)).is_empty());
        assert!(messages(|bucket| bucket.last_backup = last(126))[0].starts_with("a backup is overdue"));
        for interval in [-1, i64::MAX] {
            assert!(messages(|it| (it.last_backup, it.backup_interval_ms) = (last(9999), interval)).is_empty());
        }
    }

    #[test]
    fn a_damaged_backup_is_a_problem_while_the_cluster_has_the_bucket() {
        let last_backup = last(1).map(|last| LastBackup { damaged: true, ..last });
        assert!(messages(|bucket| bucket.last_backup.clone_from(&last_backup))[0].contains("b, is damaged"));
        assert!(problems(&Bucket { last_backup, ..Bucket::default() }).is_empty());
    }

    #[test]
    fn an_unfinished_restore_is_a_problem_with_no_bucket_too() {
        let restoring = vec![RestoringTopic { name: "t".into(), backup: "b".into() }; 12];
        let said = &problems(&Bucket { restoring, ..Bucket::default() })[0].message;
        assert!(said.starts_with("12 topics are not fully restored") && said.contains("t and 2 more"), "{said}");
    }
}
