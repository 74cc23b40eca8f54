//! What a new mirror would copy, and what it could not.

use std::collections::BTreeMap;

use raftsman_broker::Cluster;
use raftsman_ids::{TopicName, TopicPartition};
use raftsman_metadata::Mirror;
use raftsman_metadata::settings::AUTHORIZER_CLASS_NAME;
use raftsman_peer::mirror::{Survey, SurveyedTopic};
use raftsman_peer::{Failure, Pattern};

use crate::selection::{Described, describe_topics};
use crate::source::{Bound, Source, SourceMetadata};

pub(crate) async fn survey(cluster: &Cluster, mirror: &Mirror) -> Result<Survey, Failure> {
    let (topics, groups) = (Pattern::new(&mirror.topics)?, Pattern::new(&mirror.groups)?);
    let known_id = Some(&*mirror.source_cluster_id).filter(|id| !id.is_empty());
    let (source, image) = (Source::new(&mirror.source, known_id), cluster.controller.image());
    let metadata = source.metadata_with_rights().await?;
    if metadata.cluster_id == cluster.cluster_id {
        return Err(Failure::Invalid("the source is this cluster itself".into()));
    }
    // A bootstrap address may answer where the addresses that the brokers advertise do not.
    if let Some(first) = metadata.brokers.first()
        && let Err(error) = source.connect_to_any(&metadata.brokers).await
    {
        return Err(Failure::InUse(format!("the source's brokers advertise addresses such as {first}, and {error}")));
    }
    let (mut described, mut notes) = (Vec::new(), Vec::new());
    let is_readable = |name: &TopicName| metadata.topics[name].as_ref().is_ok_and(|topic| topic.is_readable);
    for (name, outcome) in
        describe_topics(&source, &metadata, |name| topics.matches(name), cluster.layers(&image)).await?
    {
        let refuse =
            |cause| Failure::InUse(format!("topic {name} cannot be copied: {cause}; or leave it out with --topics"));
        described.push(outcome.map_err(|error| refuse(error.0))?);
        is_readable(&name)
            .then_some(())
            .ok_or_else(|| refuse("the source's ACLs must allow the mirror Read on it".into()))?;
    }
    let is_wanted = |group: &str| groups.matches(group);
    let (records, sizes, groups, users, acls) = tokio::join!(
        count_offsets(&source, &metadata, &described),
        source.sizes(&metadata.brokers),
        source.groups(&metadata, &is_wanted),
        source.scram_users(),
        source.acls(),
    );

    notes.extend(groups.problems);
    let (started, unstarted) = groups.share_groups.into_iter().partition(|group| groups.offsets.contains_key(group));
    notes.extend(listing(
        "these share groups get only their start offsets, so what they have finished beyond those is delivered again",
        started,
    ));
    notes.extend(listing(
        "these share groups have no start offsets at the source, so there are none to copy",
        unstarted,
    ));
    match users {
        Ok(mut users) => {
            users.retain(|user| image.user(user).is_none());
            notes.extend(listing(
                "SCRAM passwords cannot be copied, so give these users theirs with `raftsman user create`",
                users,
            ));
        }
        Err(error) => notes.push(format!("SCRAM passwords cannot be copied, and the users cannot be listed: {error}")),
    }
    let acls = match (acls, mirror.copies_acls) {
        (Ok(found), true) => {
            notes.extend(listing("these ACLs have no counterpart here", found.dropped));
            let is_enforced = !cluster.layers(&image).text(AUTHORIZER_CLASS_NAME).is_empty();
            notes.extend(
                (!is_enforced).then(|| "the ACLs have no effect here until authorizer.class.name is set".into()),
            );
            found.acls.len()
        }
        (Err(error), true) => return Err(Failure::InUse(format!("the ACLs cannot be copied: {error}"))),
        (found, false) => {
            notes.extend(
                found
                    .is_ok_and(|found| !found.acls.is_empty())
                    .then(|| "the source has ACLs, which only --acls copies".into()),
            );
            0
        }
    };
    let has_copied_topic =
        |offsets: &&BTreeMap<TopicPartition, _>| offsets.keys().any(|one| topics.matches(&one.topic));
    let surveyed = described.into_iter().map(|Described { topic, dropped_configs }| SurveyedTopic {
        records: records.get(&topic.name).copied().flatten(),
        bytes: sizes.as_ref().ok().and_then(|sizes| sizes.get(&*topic.name).copied()),
        topic,
        dropped_configs,
    });
    let (topics, groups) = (surveyed.collect(), groups.offsets.values().filter(has_copied_topic).count());
    Ok(Survey { cluster_id: metadata.cluster_id, brokers: metadata.brokers, topics, groups, acls, notes })
}

/// How many offsets each topic spans, or `None` if one of its partitions does not tell.
async fn count_offsets(
    source: &Source,
    metadata: &SourceMetadata,
    topics: &[Described],
) -> BTreeMap<TopicName, Option<u64>> {
    let (mut counts, mut partitions) = (BTreeMap::new(), Vec::new());
    for name in topics.iter().map(|described| &described.topic.name) {
        let leaders = metadata.topics[name].as_ref().map_or(&[][..], |topic| &topic.leaders);
        counts.insert(name.clone(), (!leaders.contains(&None)).then_some(0_u64));
        let led = (0..).zip(leaders).filter_map(|(index, leader)| Some((index, leader.clone()?)));
        partitions.extend(led.map(|(index, leader)| (TopicPartition { topic: name.clone(), index }, leader)));
    }
    let (starts, ends) =
        (source.bounds(&partitions, Bound::LogStart).await, source.bounds(&partitions, Bound::HighWatermark).await);
    for (((partition, _), start), end) in partitions.into_iter().zip(starts).zip(ends) {
        let span = start.ok().zip(end.ok()).map(|(start, end)| (end - start).max(0).unsigned_abs());
        counts
            .entry(partition.topic)
            .and_modify(|count| *count = count.zip(span).map(|(sum, more)| sum.saturating_add(more)));
    }
    counts
}

fn listing(what: &str, items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| format!("{what}: {}", items.join(", ")))
}
