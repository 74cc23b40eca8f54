//! `ConfigService`.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use raftsman_decisions::{ConfigEdit, ConfigTarget, Configure};
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_metadata::settings::Scope;
use raftsman_peer::settings::DescribeSettings;
use raftsman_rpc::admin::config_service_server::ConfigService;
use raftsman_rpc::admin::{
    AlterConfigsRequest, AlterConfigsResponse, ListConfigsRequest, ListConfigsResponse, NodeConfig, NodeConfigSource,
    NodeConfigs,
};
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::Reply;
use crate::views;

#[tonic::async_trait]
impl ConfigService for Admin {
    async fn list_configs(&self, request: Request<ListConfigsRequest>) -> Reply<ListConfigsResponse> {
        let ListConfigsRequest { node, names, include_defaults } = request.into_inner();
        let names = names.iter().map(|name| Scope::Startup.names_set_by(name));
        let names =
            names.collect::<Result<Vec<_>, _>>().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let names = BTreeSet::from_iter(names.into_iter().flatten());
        let is_shown = |config: &NodeConfig| match names.is_empty() {
            true => include_defaults || config.source() != NodeConfigSource::Default,
            false => names.contains(&config.name),
        };
        let image = &self.latest_image().await?;
        let nodes = match node {
            Some(id) => vec![known_node(image, id)?],
            None => image.nodes().map(|node| node.id).collect(),
        };
        let describe = |node| async move {
            match self.controller.peers().call(node, DescribeSettings).await {
                Ok(startup) => {
                    let configs = views::configs::of_node(image, node, &startup).into_iter().filter(is_shown);
                    NodeConfigs { node: node.0, configs: configs.collect(), error: String::new() }
                }
                Err(failure) => NodeConfigs { node: node.0, configs: Vec::new(), error: failure.to_string() },
            }
        };
        Ok(Response::new(ListConfigsResponse { nodes: join_all(nodes.into_iter().map(describe)).await }))
    }

    async fn alter_configs(&self, request: Request<AlterConfigsRequest>) -> Reply<AlterConfigsResponse> {
        let AlterConfigsRequest { node, set_configs, delete_configs } = request.into_inner();
        if set_configs.is_empty() && delete_configs.is_empty() {
            return Err(Status::invalid_argument("the request names no setting"));
        }
        let image = self.latest_image().await?;
        let node = node.map(|id| known_node(&image, id)).transpose()?;
        let keys = Vec::from_iter(set_configs.keys().chain(&delete_configs).cloned());
        let edits = delete_configs.into_iter().map(|key| (key, ConfigEdit::Delete));
        let edits = edits.chain(set_configs.into_iter().map(|(key, value)| (key, ConfigEdit::Set(value)))).collect();
        let target = node.map_or(ConfigTarget::AllBrokers, ConfigTarget::Broker);
        let mut warnings = self.submit(Configure { target, edits, replace_all: false, validate_only: false }).await?;
        if node.is_none() {
            warnings.extend(keys.iter().flat_map(|key| unaffected_nodes(&image, key)));
        }
        Ok(Response::new(AlterConfigsResponse { warnings }))
    }
}

/// The operation that sets and deletes some configs of a topic or a group.
pub(super) fn alteration(
    target: ConfigTarget,
    set: &BTreeMap<String, String>,
    delete: &[String],
    validate_only: bool,
) -> Result<Configure, Status> {
    if let Some(key) = delete.iter().find(|key| set.contains_key(*key)) {
        return Err(Status::invalid_argument(format!("config {key:?} is both set and deleted")));
    }
    let set = set.iter().map(|(key, value)| (key.clone(), ConfigEdit::Set(value.clone())));
    let edits = set.chain(delete.iter().map(|key| (key.clone(), ConfigEdit::Delete))).collect();
    Ok(Configure { target, edits, replace_all: false, validate_only })
}

fn known_node(image: &Image, id: i32) -> Result<NodeId, Status> {
    image
        .node(NodeId(id))
        .map(|node| node.id)
        .ok_or_else(|| Status::not_found(format!("node {id} is not in the cluster")))
}

/// A warning for each node whose own value of a setting beats the one for all.
fn unaffected_nodes(image: &Image, key: &str) -> Vec<String> {
    let names = Scope::Broker.names_set_by(key).unwrap_or_default();
    let has_own = |id| image.broker_configs(Some(id)).is_some_and(|own| names.iter().any(|it| own.contains_key(it)));
    let unaffected = image.nodes().filter(|node| has_own(node.id));
    unaffected.map(|node| format!("node {} keeps its own value of {key}", node.id)).collect()
}
