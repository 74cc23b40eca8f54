//! The manifest that describes an image.

use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_metadata::acl::AclOperation::{Describe, DescribeConfigs};
use raftsman_metadata::settings::{Configs, Scope};
use raftsman_rpc::admin::{ExportManifestResponse, Manifest, ManifestConfigs, ManifestSection, ManifestTopic};
use raftsman_security::Resource::{Cluster, Group, Topic};

use crate::caller::Caller;
use crate::grpc::{acls, quotas};

pub(super) fn export(caller: &Caller, image: &Image) -> ExportManifestResponse {
    let (mut manifest, mut hidden, mut secrets) = (Manifest::default(), Vec::new(), Vec::new());

    if caller.may(DescribeConfigs, Cluster) {
        manifest.cluster = settings(image, None, &mut secrets);
        let of_node = |id: NodeId| (id.0, ManifestConfigs { configs: settings(image, Some(id), &mut secrets) });
        manifest.nodes = image.nodes().map(|node| node.id).map(of_node).collect();
        manifest.nodes.retain(|_, node| !node.configs.is_empty());
        manifest.quotas = image.quotas().iter().map(quotas::described).collect();
        manifest
            .sections
            .extend([ManifestSection::Cluster, ManifestSection::Nodes, ManifestSection::Quotas].map(i32::from));
    } else {
        hidden.push("the nodes' settings and the quotas, which need DescribeConfigs on the cluster");
    }

    let topics = || image.topics().filter(|topic| !topic.is_internal());
    for topic in
        topics().filter(|topic| caller.sees_topic(&topic.name) && caller.may(DescribeConfigs, Topic(&topic.name)))
    {
        let (partitions, replication_factor) = (topic.partitions.len() as i32, topic.replication_factor() as i32);
        let described = ManifestTopic { partitions, replication_factor, configs: topic.configs.clone() };
        manifest.topics.insert(topic.name.to_string(), described);
    }
    if manifest.topics.len() == topics().count() {
        manifest.push_sections(ManifestSection::Topics);
    } else {
        hidden.push("some topics, each of which needs Describe and DescribeConfigs");
    }

    let groups = image.configured_groups().filter(|(id, _)| caller.may(DescribeConfigs, Group(id)));
    manifest.groups = groups.map(|(id, configs)| (id.clone(), ManifestConfigs { configs: configs.clone() })).collect();
    if manifest.groups.len() == image.configured_groups().len() {
        manifest.push_sections(ManifestSection::Groups);
    } else {
        hidden.push("the configs of some groups, each of which needs DescribeConfigs");
    }

    if caller.may(Describe, Cluster) {
        manifest.acls = image.acls().iter().map(acls::describe).collect();
        manifest.push_sections(ManifestSection::Acls);
    } else {
        hidden.push("the ACLs, which need Describe on the cluster");
    }
    ExportManifestResponse { manifest: Some(manifest), hidden: hidden.into_iter().map(String::from).collect(), secrets }
}

/// The dynamic settings of one node or of all, less the secret ones, whose names are added to `secrets`.
fn settings(image: &Image, node: Option<NodeId>, secrets: &mut Vec<String>) -> Configs {
    let all = image.broker_configs(node).cloned().unwrap_or_default();
    let (secret, shown): (Configs, Configs) = all.into_iter().partition(|(key, _)| Scope::is_secret(key));
    let owner = node.map_or("the cluster".to_owned(), |id| format!("node {id}"));
    secrets.extend(secret.keys().map(|key| format!("{key} of {owner}")));
    shown
}
