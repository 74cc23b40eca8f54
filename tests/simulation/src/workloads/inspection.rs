//! What operators and their tools ask in the middle of a fault. Any answer will do that can be decoded, but no
//! request may stop a node.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::*;
use raftsman_ids::Timestamp;
use raftsman_rpc::admin::group_service_client::GroupServiceClient;
use raftsman_rpc::admin::record_service_client::RecordServiceClient;
use raftsman_rpc::admin::topic_service_client::TopicServiceClient;
use raftsman_rpc::admin::transaction_service_client::TransactionServiceClient;
use raftsman_rpc::admin::{self as grpc};
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::Context;
use super::members::GROUP;
use super::transactions::IDS;
use crate::chance::{number, pick};
use crate::client::admin::{TOPIC_RESOURCE, answer, channel, cluster_service};
use crate::client::{Client, Consumer, Isolation, Key, Outcome, Partition, text, topic_name};

const MAX_TIMESTAMP: i64 = -3;

pub(super) async fn run(cx: Context) {
    let mut client = cx.client();
    while cx.goes_on_after(0..=1500).await {
        let partition = Partition::new(&pick(&cx.cluster.plan.topics).name, 0);
        match number(0..=4) {
            0 => ask_admin_port(&cx, &partition.topic).await,
            1 => {
                let time = pick(&[MAX_TIMESTAMP, Timestamp::now().0 - number(0..=20_000) as i64]);
                let _ = Consumer::new(cx.client(), &partition, Isolation::Committed)
                    .list_offset(time, Isolation::Committed)
                    .await;
            }
            _ if ask_broker(&mut client, &partition).await.is_err() => client.back_off().await,
            _ => {}
        }
    }
}

async fn ask_broker(client: &mut Client, partition: &Partition) -> Outcome<()> {
    let (topic, groups) = (topic_name(&partition.topic), vec![text(GROUP).into()]);
    match number(0..=12) {
        0 => client
            .call_any(
                3,
                &ApiVersionsRequest::default()
                    .with_client_software_name(text("a"))
                    .with_client_software_version(text("1")),
            )
            .await
            .map(drop),
        1 => client.call_any(1, &DescribeClusterRequest::default()).await.map(drop),
        2 => client.call_any(4, &DescribeLogDirsRequest::default().with_topics(None)).await.map(drop),
        3 => client
            .call_any(0, &DescribeTopicPartitionsRequest::default().with_response_partition_limit(20))
            .await
            .map(drop),
        4 => client.call_any(0, &ListPartitionReassignmentsRequest::default().with_topics(None)).await.map(drop),
        5 => client.call_any(5, &ListGroupsRequest::default()).await.map(drop),
        6 => client.call_any(1, &ListTransactionsRequest::default()).await.map(drop),
        7 => {
            client
                .call_coordinator(Key::Group(GROUP), 5, &DescribeGroupsRequest::default().with_groups(groups.clone()))
                .await?;
            client
                .call_coordinator(Key::Group(GROUP), 0, &ConsumerGroupDescribeRequest::default().with_group_ids(groups))
                .await
                .map(drop)
        }
        8 => {
            let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(IDS[0]).into()]);
            client.call_coordinator(Key::Transaction(IDS[0]), 0, &request).await.map(drop)
        }
        9 => {
            let resource =
                DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(topic.0);
            let request =
                DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
            client.call_any(4, &request.with_include_synonyms(true)).await.map(drop)
        }
        10 => {
            let topic =
                describe_producers_request::TopicRequest::default().with_name(topic).with_partition_indexes(vec![0]);
            client.call_any(0, &DescribeProducersRequest::default().with_topics(vec![topic])).await.map(drop)
        }
        11 => {
            let topic = describe_quorum_request::TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
            let request =
                DescribeQuorumRequest::default().with_topics(vec![topic.with_partitions(vec![Default::default()])]);
            client.call_any(2, &request).await.map(drop)
        }
        _ => {
            let wanted = OffsetForLeaderPartition::default().with_leader_epoch(number(0..=5) as i32);
            let topic = OffsetForLeaderTopic::default().with_topic(topic).with_partitions(vec![wanted]);
            client.call_any(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).await.map(drop)
        }
    }
}

async fn ask_admin_port(cx: &Context, topic: &str) {
    let node = pick(&cx.cluster.nodes()).id;
    let (mut groups, mut topics) =
        (GroupServiceClient::new(channel(&cx.cluster, node)), TopicServiceClient::new(channel(&cx.cluster, node)));
    let _ = match number(0..=6) {
        0 => answer(cluster_service(&cx.cluster, node).check_health(grpc::CheckHealthRequest {})).await.map(drop),
        1 => {
            answer(cluster_service(&cx.cluster, node).rebalance(grpc::RebalanceRequest { dry_run: true, throttle: 0 }))
                .await
                .map(drop)
        }
        2 => answer(groups.list_groups(grpc::ListGroupsRequest::default())).await.map(drop),
        3 => answer(groups.describe_group(grpc::DescribeGroupRequest { id: GROUP.to_owned() })).await.map(drop),
        4 => answer(topics.describe_topic(grpc::DescribeTopicRequest { name: topic.to_owned(), ..Default::default() }))
            .await
            .map(drop),
        5 => answer(search(channel(&cx.cluster, node), topic)).await,
        _ => answer(
            TransactionServiceClient::new(channel(&cx.cluster, node))
                .list_transactions(grpc::ListTransactionsRequest::default()),
        )
        .await
        .map(drop),
    };
}

/// Searches a topic. Whatever faults it meets, a search never goes back in a partition.
async fn search(channel: Channel, topic: &str) -> Result<Response<()>, Status> {
    let request = grpc::SearchRecordsRequest { topic: topic.to_owned(), ..Default::default() };
    let (mut steps, mut reached) =
        (RecordServiceClient::new(channel).search_records(request).await?.into_inner(), BTreeMap::new());
    while let Some(step) = steps.message().await? {
        let from = reached.insert(step.partition, step.next_offset).unwrap_or(0);
        let offsets = step.records.iter().map(|record| record.offset);
        assert!([from - 1].into_iter().chain(offsets).chain([step.next_offset]).is_sorted_by(|a, b| a < b), "{step:?}");
    }
    Ok(Response::new(()))
}
