//! The source's groups and their committed offsets or start offsets, whichever protocol their members speak.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsResponse, ListGroupsRequest, OffsetFetchRequest, OffsetFetchResponse,
};
use raftsman_ids::{Offset, TopicPartition};
use raftsman_metadata::OFFSETS_TOPIC;

use super::{Result, Source, SourceError, SourceMetadata, check};

/// The protocol type of a share group (KIP-932).
const SHARE_GROUP: &str = "share";

#[derive(Default)]
pub(crate) struct SourceGroups {
    /// Each group's offsets, with their metadata.
    pub(crate) offsets: BTreeMap<String, BTreeMap<TopicPartition, (Offset, String)>>,
    /// The offsets that an open transaction may yet change, which the source does not give.
    pub(crate) unstable: Vec<(String, TopicPartition)>,
    pub(crate) with_members: BTreeSet<String>,
    /// The groups whose offsets are start offsets. Kafka tells nothing of the records beyond those.
    pub(crate) share_groups: BTreeSet<String>,
    /// Why groups may be missing.
    pub(crate) problems: Vec<String>,
}

impl Source {
    /// Reads the groups that are `wanted` from each broker that coordinates any.
    pub(crate) async fn groups(
        &self,
        metadata: &SourceMetadata,
        wanted: &(impl Fn(&str) -> bool + Sync),
    ) -> SourceGroups {
        let of_broker = async |broker| {
            let listing = self.call(broker, &ListGroupsRequest::default()).await?;
            check(listing.error_code).map_err(|error| SourceError::refusal(error, "Describe on the cluster"))?;
            let listed = listing.groups.into_iter().filter(|group| wanted(&group.group_id));
            let (shared, others): (Vec<_>, Vec<_>) = listed.partition(|group| &*group.protocol_type == SHARE_GROUP);
            let request = OffsetFetchRequest::default().with_topics(None).with_require_stable(true);
            let requests =
                Vec::from_iter(others.iter().map(|group| request.clone().with_group_id(group.group_id.clone())));
            let committed = others.into_iter().zip(self.call_all(broker, &requests).await?);
            let start_offsets = self.start_offsets(metadata, broker, &shared).await;
            Ok::<_, SourceError>((committed, start_offsets.map(|described| shared.into_iter().zip(described))))
        };
        let mut all = SourceGroups::default();
        for outcome in join_all(Vec::from_iter(metadata.brokers.iter().map(of_broker))).await {
            let outcome =
                outcome.inspect_err(|error| all.problems.push(format!("some groups cannot be read: {error}")));
            let Ok((committed, shared)) = outcome else { continue };
            for (group, offsets) in committed {
                let added = all.add(&group.group_id, offsets);
                all.note(&group, added);
            }
            let shared =
                shared.inspect_err(|error| all.problems.push(format!("some share groups cannot be read: {error}")));
            for (group, offsets) in shared.into_iter().flatten() {
                let added = all.add_share_group(&group.group_id, offsets);
                all.note(&group, added);
            }
        }
        // No broker lists the groups of a partition that has no leader.
        if metadata.topics.get(OFFSETS_TOPIC).into_iter().flatten().any(|topic| topic.leaders.contains(&None)) {
            all.problems.push(format!("some groups cannot be read: {OFFSETS_TOPIC} lacks a leader at the source"));
        }
        all
    }
}

impl SourceGroups {
    /// Notes whether a group has members, and whether its offsets could be read.
    fn note(&mut self, group: &ListedGroup, added: Result<(), ResponseError>) {
        let id = group.group_id.to_string();
        if let Err(error) = added {
            let cause = SourceError::refusal(error, "Describe on it");
            self.problems.push(format!("group {id:?} cannot be read: {cause}"));
        }
        self.with_members.extend((!["Empty", "Dead"].contains(&group.group_state.as_str())).then_some(id));
    }

    fn add_share_group(
        &mut self,
        group: &str,
        response: DescribeShareGroupOffsetsResponse,
    ) -> Result<(), ResponseError> {
        self.share_groups.insert(group.to_owned());
        let described = response.groups.into_iter().next().ok_or(ResponseError::UnknownServerError)?;
        match check(described.error_code) {
            Err(ResponseError::GroupIdNotFound) => return Ok(()),
            outcome => outcome?,
        }
        for topic in described.topics {
            let Ok(name) = topic.topic_name.parse::<raftsman_ids::TopicName>() else { continue };
            for found in topic.partitions {
                let partition = TopicPartition { topic: name.clone(), index: found.partition_index };
                match check(found.error_code) {
                    Err(ResponseError::UnknownTopicOrPartition) => {}
                    Err(error) => return Err(error),
                    Ok(()) if found.start_offset < 0 => {}
                    Ok(()) => {
                        let start = (Offset(found.start_offset), String::new());
                        self.offsets.entry(group.to_owned()).or_default().insert(partition, start);
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, group: &str, response: OffsetFetchResponse) -> Result<(), ResponseError> {
        match check(response.error_code) {
            Err(ResponseError::GroupIdNotFound) => return Ok(()),
            outcome => outcome?,
        }
        for topic in response.topics {
            let Ok(name) = topic.name.parse::<raftsman_ids::TopicName>() else { continue };
            for found in topic.partitions {
                let partition = TopicPartition { topic: name.clone(), index: found.partition_index };
                match check(found.error_code) {
                    Err(ResponseError::UnstableOffsetCommit) => self.unstable.push((group.to_owned(), partition)),
                    Err(error) => return Err(error),
                    Ok(()) if found.committed_offset < 0 => {}
                    Ok(()) => {
                        let committed =
                            (Offset(found.committed_offset), found.metadata.unwrap_or_default().to_string());
                        self.offsets.entry(group.to_owned()).or_default().insert(partition, committed);
                    }
                }
            }
        }
        Ok(())
    }
}
