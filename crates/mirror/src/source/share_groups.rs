//! The start offsets of the source's share groups.
//!
//! Kafka reports a start offset that trails the last acknowledgements, and a lag that does not. So a partition with no lag
//! starts at its end instead.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse};
use raftsman_ids::{Offset, TopicPartition};
use raftsman_metadata::Address;

use super::{Bound, Result, Source, SourceMetadata};

impl Source {
    /// Describes the offsets of share groups that `broker` coordinates, in the same order.
    pub(super) async fn start_offsets(
        &self,
        metadata: &SourceMetadata,
        broker: &Address,
        groups: &[ListedGroup],
    ) -> Result<Vec<DescribeShareGroupOffsetsResponse>> {
        // A source with no share groups need not serve the request.
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        let requests = Vec::from_iter(groups.iter().map(|group| {
            let asked = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group.group_id.clone());
            DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked.with_topics(None)])
        }));
        let mut earlier = self.call_all(broker, &requests).await?;
        let drained = BTreeSet::from_iter(without_lag(&mut earlier).map(|(name, _)| name));
        let led = Vec::from_iter(drained.into_iter().filter_map(|name| {
            let leader = metadata.topics.get(&name.topic)?.as_ref().ok()?.leader(name.index)?;
            Some((name, leader.clone()))
        }));
        if led.is_empty() {
            return Ok(earlier);
        }
        let ends = self.bounds(&led, Bound::HighWatermark).await;
        let ends = led.into_iter().zip(ends).filter_map(|((name, _), end)| Some((name, end.ok()?))).collect();
        // Only a lag that is read after an end shows that all before that end is finished.
        let mut later = self.call_all(broker, &requests).await?;
        skip_finished(&mut later, &ends);
        Ok(later)
    }
}

fn skip_finished(described: &mut [DescribeShareGroupOffsetsResponse], ends: &BTreeMap<TopicPartition, Offset>) {
    for (name, start) in without_lag(described) {
        *start = ends.get(&name).map_or(*start, |end| end.0.max(*start));
    }
}

/// The partitions in which a group has finished every record, each with its start offset.
fn without_lag(
    described: &mut [DescribeShareGroupOffsetsResponse],
) -> impl Iterator<Item = (TopicPartition, &mut i64)> {
    let topics = described.iter_mut().flat_map(|response| &mut response.groups).flat_map(|group| &mut group.topics);
    topics.flat_map(|topic| {
        let name = topic.topic_name.parse().ok();
        let drained =
            topic.partitions.iter_mut().filter(|one| one.error_code == 0 && one.start_offset >= 0 && one.lag == 0);
        drained.filter_map(move |one| {
            Some((TopicPartition { topic: Option::clone(&name)?, index: one.partition_index }, &mut one.start_offset))
        })
    })
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::describe_share_group_offsets_response::*;
    use kafka_protocol::protocol::StrBytes;

    use super::*;

    #[test]
    fn only_a_partition_with_no_lag_moves_to_its_end() {
        let partitions = (0..).zip([(100, 0), (100, 1), (100, -1), (-1, 0), (130, 0)]).map(|(index, (start, lag))| {
            let partition = DescribeShareGroupOffsetsResponsePartition::default().with_partition_index(index);
            partition.with_start_offset(start).with_lag(lag)
        });
        let topic = DescribeShareGroupOffsetsResponseTopic::default().with_topic_name(StrBytes::from("t").into());
        let group = DescribeShareGroupOffsetsResponseGroup::default()
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let mut described = [DescribeShareGroupOffsetsResponse::default().with_groups(vec![group])];
        let ends = (0..5).map(|index| (TopicPartition { topic: "t".parse().unwrap(), index }, Offset(120)));
        skip_finished(&mut described, &ends.collect());
        let starts = described[0].groups[0].topics[0].partitions.iter().map(|one| one.start_offset);
        assert_eq!(Vec::from_iter(starts), [120, 100, 100, -1, 130]);
    }
}
