//! The configs of the source's groups.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeConfigsRequest, ListConfigResourcesRequest};
use kafka_protocol::protocol::Request;
use raftsman_metadata::settings::Configs;

use super::{Result, Source, SourceError, check, text};

const GROUP_RESOURCE: i8 = 32;
const FROM_GROUP: i8 = 8;
/// How many groups' configs one request asks for. Each has about 20.
const GROUPS_AT_ONCE: usize = 500;

impl Source {
    /// The groups that have configs, or `None` if the source's ACLs do not let the mirror list them. A source that cannot
    /// list them, as Kafka before 4.1, is taken to have none.
    pub(crate) async fn configured_groups(&self) -> Result<Option<Vec<String>>> {
        let offered = self.call_any(&ApiVersionsRequest::default()).await?.api_keys;
        if !offered.iter().any(|api| api.api_key == ListConfigResourcesRequest::KEY && api.max_version >= 1) {
            return Ok(Some(Vec::new()));
        }
        let request = ListConfigResourcesRequest::default().with_resource_types(vec![GROUP_RESOURCE]);
        let listed = self.call_any(&request).await?;
        match check(listed.error_code) {
            Ok(()) => Ok(Some(listed.config_resources.iter().map(|one| one.resource_name.to_string()).collect())),
            Err(ResponseError::ClusterAuthorizationFailed) => Ok(None),
            Err(error) => Err(SourceError::refusal(error, "DescribeConfigs on the cluster")),
        }
    }

    /// The configs that are set on each of these groups.
    pub(crate) async fn group_configs(&self, groups: &[String]) -> Result<BTreeMap<String, Result<Configs>>> {
        let resource = |group: &String| {
            let resource = DescribeConfigsResource::default().with_resource_type(GROUP_RESOURCE);
            resource.with_resource_name(text(group)).with_configuration_keys(None)
        };
        let mut all = BTreeMap::new();
        for some in groups.chunks(GROUPS_AT_ONCE) {
            let request = DescribeConfigsRequest::default().with_resources(some.iter().map(resource).collect());
            for result in self.call_any(&request).await?.results {
                let own = result.configs.iter().filter(|config| config.config_source == FROM_GROUP);
                let own = own.filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())));
                let allowed =
                    check(result.error_code).map_err(|error| SourceError::refusal(error, "DescribeConfigs on it"));
                all.insert(result.resource_name.to_string(), allowed.map(|()| own.collect()));
            }
        }
        Ok(all)
    }
}
