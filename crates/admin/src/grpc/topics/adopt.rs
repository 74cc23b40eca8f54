//! `TopicService.AdoptTopic`: makes a topic of the stray partition directories that brokers have set aside.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use raftsman_decisions::{CreateTopic, Layout, StrayPaths};
use raftsman_ids::{NodeId, TopicId};
use raftsman_metadata::INTERNAL_TOPICS;
use raftsman_peer::broker::{DescribeLogDir, StrayDirectory};
use raftsman_rpc::admin::{AdoptTopicRequest, AdoptTopicResponse, AdoptedDirectory, TopicSummary};
use tonic::Status;

use crate::admin::Admin;

/// The configs of an adopted topic. Its former ones are unknown, and the default retention could delete what was just
/// rescued.
const KEEP_EVERYTHING: [(&str, &str); 2] = [("retention.ms", "-1"), ("retention.bytes", "-1")];

pub(super) async fn adopt(admin: &Admin, request: AdoptTopicRequest) -> Result<AdoptTopicResponse, Status> {
    let chosen = choose(list(admin).await?, &request)?;
    let needed = chosen.keys().map(|(index, _)| index.saturating_add(1)).max().unwrap_or(0);
    let (name, validate_only) =
        (if request.name.is_empty() { request.from } else { request.name }, request.validate_only);
    if INTERNAL_TOPICS.contains(&name.as_str()) {
        let message = format!(
            "the cluster keeps its own {name}; adopt the directories under another name to read them, or remove them"
        );
        return Err(Status::invalid_argument(message));
    }
    if request.partitions != 0 && request.partitions < needed {
        let message = format!("the directories need {needed} partitions, and {} were asked for", request.partitions);
        return Err(Status::invalid_argument(message));
    }
    let count = request.partitions.max(needed);
    let mut strays: BTreeMap<i32, StrayPaths> = BTreeMap::new();
    for (&(index, node), stray) in &chosen {
        strays.entry(index).or_default().push((node, stray.path.clone()));
    }
    let empty = count as usize - strays.len();

    let mut configs: BTreeMap<String, String> = KEEP_EVERYTHING.map(|(key, value)| (key.into(), value.into())).into();
    configs.extend(request.configs.into_iter().map(|(key, value)| (key.trim().to_lowercase(), value)));
    let (layout, configs) = (Layout::Adopted { partitions: count, strays }, configs.into_iter().collect());
    let create = CreateTopic { layout, configs, validate_only, ..CreateTopic::named(&name) };
    let mut created = admin.submit(create).await?;
    created
        .warnings
        .extend((empty > 0).then(|| format!("{empty} of the partitions have no directory, and begin empty")));

    let topic = TopicSummary {
        name,
        id: if validate_only { String::new() } else { created.id.to_string() },
        partition_count: count,
        replication_factor: created.replication_factor as i32,
        internal: false,
        restoring_from: String::new(),
    };
    let describe = |((partition, node), stray): ((i32, NodeId), StrayDirectory)| AdoptedDirectory {
        partition,
        node: node.0,
        path: stray.path,
    };
    let directories = chosen.into_iter().map(describe).collect();
    Ok(AdoptTopicResponse { topic: Some(topic), directories, warnings: created.warnings })
}

/// Lists every broker's stray directories. All must answer, since any of them may have the fullest copy.
async fn list(admin: &Admin) -> Result<Vec<(NodeId, StrayDirectory)>, Status> {
    let image = admin.image().await?;
    let asked =
        image.brokers().map(async |node| {
            let log_dir =
                admin.controller.peers().call(node.id, DescribeLogDir).await.map_err(|silence| {
                    Status::failed_precondition(format!("every broker must be up, and {silence}"))
                })?;
            Ok::<_, Status>(log_dir.strays.into_iter().map(|stray| (node.id, stray)))
        });
    Ok(try_join_all(asked).await?.into_iter().flatten().collect())
}

/// The directories of one former topic, by partition and broker. Of two on one broker, the later to be set aside wins.
fn choose(
    mut strays: Vec<(NodeId, StrayDirectory)>,
    request: &AdoptTopicRequest,
) -> Result<BTreeMap<(i32, NodeId), StrayDirectory>, Status> {
    let id_of = |stray: &StrayDirectory| stray.topic_id.unwrap_or_default();
    let from = &request.from;
    strays.retain(|(_, stray)| *stray.partition.topic == *from);
    if !request.topic_id.is_empty() {
        let wanted: TopicId = request.topic_id.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?;
        strays.retain(|(_, stray)| id_of(stray) == wanted);
    }
    let ids: BTreeSet<String> = strays.iter().map(|(_, stray)| id_of(stray).to_string()).collect();
    match ids.len() {
        0 => Err(Status::not_found(format!("no broker has set aside such a directory of topic {from:?}"))),
        1 => Ok(strays.into_iter().map(|(node, stray)| ((stray.partition.index, node), stray)).collect()),
        _ => Err(Status::failed_precondition(format!(
            "the directories named {from:?} are of several topics; choose one by its topic id: {}",
            Vec::from_iter(ids).join(", ")
        ))),
    }
}
