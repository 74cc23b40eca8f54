//! Reading and changing the settings of topics, groups and brokers.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use raftsman_decisions::{Cause, ConfigEdit, ConfigTarget, Configure, Refusal, default_replication_factor};
use raftsman_metadata::Image;
use raftsman_metadata::settings::{DEFAULT_REPLICATION_FACTOR, Kind, Layers, Scope, Setting, Source};

use crate::caller::Call;
use crate::protocol::{GROUP_RESOURCE, TOPIC_RESOURCE};
use crate::translate::{distinct, repeats, status, text};

const BROKER_RESOURCE: i8 = 4;
const BROKER_LOGGER_RESOURCE: i8 = 8;
const CLIENT_METRICS_RESOURCE: i8 = 16;

/// Any id names a group with configs, so without this a short request could ask for gigabytes of defaults.
const MAX_DESCRIBED_GROUPS: usize = 10_000;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn describe_configs(call: &Call<'_>, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let view = call.cluster.view();
    let resources =
        distinct(std::mem::take(&mut request.resources), |asked| (asked.resource_type, asked.resource_name.clone()));
    let mut groups = 0;
    let results = resources.into_iter().map(|resource| {
        groups += usize::from(resource.resource_type == GROUP_RESOURCE);
        let outcome = if resource.resource_type == GROUP_RESOURCE && groups > MAX_DESCRIBED_GROUPS {
            Err(Cause::InvalidRequest.because(format!("a request describes at most {MAX_DESCRIBED_GROUPS} groups")))
        } else {
            describe(call, &view.image, &resource, &request)
        };
        let (error_code, message) = status(&outcome);
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name);
        result.with_error_code(error_code).with_error_message(message).with_configs(outcome.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(
    call: &Call<'_>,
    image: &Image,
    resource: &DescribeConfigsResource,
    request: &DescribeConfigsRequest,
) -> Result<Vec<DescribeConfigsResourceResult>, Refusal> {
    let own = call.cluster.layers(image);
    let (scope, layers) = match target(resource.resource_type, &resource.resource_name)? {
        ConfigTarget::Topic(name) => {
            name.parse::<raftsman_ids::TopicName>()?;
            (Scope::Topic, own.topic(&image.topic_named(&name).ok_or_else(|| Refusal::unknown_topic(&name))?.configs))
        }
        ConfigTarget::Broker(node) if node == call.cluster.id => (Scope::Broker, own),
        ConfigTarget::Broker(node) => {
            return Err(
                Cause::InvalidRequest.because(format!("this is broker {}: ask broker {node} itself", call.cluster.id))
            );
        }
        ConfigTarget::AllBrokers => (Scope::Cluster, own.running(image, None)),
        ConfigTarget::Group(name) => (Scope::Group, own.group(image.group_configs(&name))),
    };
    let keys = resource.configuration_keys.iter().flatten().map(StrBytes::as_str).collect::<HashSet<_>>();
    let is_listed = |(name, setting): &(&str, &Setting)| {
        (keys.is_empty() || keys.contains(name))
            && (scope != Scope::Cluster || layers.resolve(setting).0 == Source::Cluster)
    };
    let mut described = Vec::from_iter(
        scope
            .settings()
            .filter(is_listed)
            .map(|(name, setting)| describe_setting(scope, name, setting, layers, request)),
    );
    // Tools ask for the factor that they read here, so it is the one that a topic would get.
    let factor = described.iter_mut().find(|one| DEFAULT_REPLICATION_FACTOR.node_name() == Some(&one.name));
    if let Some(described) = factor {
        described.value = Some(text(&default_replication_factor(image, layers).to_string()));
    }
    let others = layers.others(scope).filter(|(name, ..)| keys.is_empty() || keys.contains(name));
    described.extend(others.map(|other| describe_other(other, request)));
    Ok(described)
}

/// Describes what was given under a name that the table lacks.
fn describe_other(
    (name, source, value): (&str, Source, &str),
    request: &DescribeConfigsRequest,
) -> DescribeConfigsResourceResult {
    let (value, source) = ((!Scope::is_secret(name)).then(|| text(value)), source_code(source));
    let itself = DescribeConfigsSynonym::default().with_name(text(name)).with_value(value.clone()).with_source(source);
    DescribeConfigsResourceResult::default()
        .with_name(text(name))
        .with_is_sensitive(value.is_none())
        .with_value(value)
        .with_config_source(source)
        .with_synonyms(Vec::from_iter(request.include_synonyms.then_some(itself)))
        .with_config_type(type_code(&Kind::Text))
}

fn describe_setting(
    scope: Scope,
    name: &str,
    setting: &Setting,
    layers: Layers<'_>,
    request: &DescribeConfigsRequest,
) -> DescribeConfigsResourceResult {
    let ((source, value), is_secret) = (layers.resolve(setting), setting.kind == Kind::Secret);
    let shown = |value| (!is_secret).then(|| text(value));
    let synonyms = layers.values(setting).filter(|_| request.include_synonyms).map(|(source, name, value)| {
        DescribeConfigsSynonym::default()
            .with_name(text(name))
            .with_value(shown(value))
            .with_source(source_code(source))
    });
    DescribeConfigsResourceResult::default()
        .with_name(text(name))
        .with_value(shown(value))
        .with_is_sensitive(is_secret)
        .with_read_only(scope != Scope::Group && setting.is_read_at_startup())
        .with_config_source(source_code(source))
        .with_synonyms(synonyms.collect())
        .with_config_type(type_code(&setting.kind))
        .with_documentation(request.include_documentation.then(|| text(setting.doc())))
}

pub(super) fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::Broker => 2,
        Source::Cluster => 3,
        Source::Startup => 4,
        Source::Default => 5,
        Source::Group => 8,
    }
}

fn type_code(kind: &Kind) -> i8 {
    match kind {
        Kind::Flag => 1,
        Kind::OneOf(_) | Kind::AddressLimits | Kind::ResetStrategy | Kind::UserTopic | Kind::Text => 2,
        Kind::Int(_) | Kind::Between(..) => 3,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::SomeOf(_) | Kind::AnyOf(_) | Kind::Replicas => 7,
        Kind::Secret => 9,
    }
}

fn target(resource_type: i8, name: &str) -> Result<ConfigTarget, Refusal> {
    match (resource_type, name) {
        (TOPIC_RESOURCE, name) => Ok(ConfigTarget::Topic(name.to_owned())),
        (GROUP_RESOURCE, "") => Err(Cause::InvalidRequest.because("a group's id cannot be empty")),
        (GROUP_RESOURCE, name) => Ok(ConfigTarget::Group(name.to_owned())),
        (BROKER_RESOURCE, "") => Ok(ConfigTarget::AllBrokers),
        (BROKER_RESOURCE, id) => id
            .parse()
            .map(ConfigTarget::Broker)
            .map_err(|_| Cause::InvalidRequest.because(format!("{id:?} is not a broker id"))),
        (other, _) => Err(Cause::InvalidRequest
            .because(format!("resource type {other} has no configs: only topics, groups and brokers do"))),
    }
}

/// Lists what has configs (KIP-1142). There are no loggers or subscriptions to clients' metrics, and version 0 asks only
/// for the latter.
pub(super) async fn list_resources(
    call: &Call<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    const TYPES: [i8; 5] =
        [GROUP_RESOURCE, CLIENT_METRICS_RESOURCE, BROKER_LOGGER_RESOURCE, BROKER_RESOURCE, TOPIC_RESOURCE];
    let (asked, view) = (&request.resource_types, call.cluster.view());
    if asked.iter().any(|kind| !TYPES.contains(kind)) {
        return ListConfigResourcesResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let names = |kind| -> Vec<StrBytes> {
        match kind {
            GROUP_RESOURCE => view.image.configured_groups().map(|(group, _)| text(group)).collect(),
            BROKER_RESOURCE => {
                view.image.brokers().filter(|node| node.is_active()).map(|node| text(&node.id.to_string())).collect()
            }
            TOPIC_RESOURCE => view.image.topics().map(|topic| text(&topic.name)).collect(),
            _ => Vec::new(),
        }
    };
    let kinds = TYPES.into_iter().filter(|kind| call.version > 0 && (asked.is_empty() || asked.contains(kind)));
    let resources = kinds.flat_map(|kind| {
        names(kind)
            .into_iter()
            .map(move |name| ConfigResource::default().with_resource_type(kind).with_resource_name(name))
    });
    ListConfigResourcesResponse::default().with_config_resources(resources.collect())
}

pub(super) async fn alter_configs(call: &Call<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let check_once = repeats(&request.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let operations = request.resources.iter().map(|resource| {
        check_once(resource)?;
        resource.configs.iter().try_for_each(repeats(&resource.configs, |config| config.name.clone()))?;
        let edits = resource.configs.iter().map(|config| edit(&config.name, SET, config.value.as_deref()));
        let target = target(resource.resource_type, &resource.resource_name)?;
        Ok(Configure {
            target,
            edits: edits.collect::<Result<_, _>>()?,
            replace_all: true,
            validate_only: request.validate_only,
        })
    });
    let outcomes = call.submit_each(operations.collect()).await;
    let responses = request.resources.iter().zip(outcomes).map(|(resource, outcome)| {
        let (error_code, message) = status(&outcome);
        let response = alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(error_code)
            .with_error_message(message);
        response.with_resource_type(resource.resource_type).with_resource_name(resource.resource_name.clone())
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub(super) async fn incremental_alter_configs(
    call: &Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let check_once = repeats(&request.resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let operations = request.resources.iter().map(|resource| {
        check_once(resource)?;
        resource.configs.iter().try_for_each(repeats(&resource.configs, |config| config.name.clone()))?;
        let edits = resource
            .configs
            .iter()
            .map(|config| edit(&config.name, config.config_operation, config.value.as_deref()))
            .collect::<Result<_, _>>()?;
        let target = target(resource.resource_type, &resource.resource_name)?;
        Ok(Configure { target, edits, replace_all: false, validate_only: request.validate_only })
    });
    let outcomes = call.submit_each(operations.collect()).await;
    let responses = request.resources.iter().zip(outcomes).map(|(resource, outcome)| {
        let (error_code, message) = status(&outcome);
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(error_code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn edit(name: &str, operation: i8, value: Option<&str>) -> Result<(String, ConfigEdit), Refusal> {
    let edit = match (operation, value.map(str::to_owned)) {
        (SET, Some(value)) => ConfigEdit::Set(value),
        (DELETE, _) => ConfigEdit::Delete,
        (APPEND, Some(items)) => ConfigEdit::Append(items),
        (SUBTRACT, Some(items)) => ConfigEdit::Subtract(items),
        (SET | APPEND | SUBTRACT, None) => return Err(Cause::InvalidRequest.because(format!("{name:?} has no value"))),
        (other, _) => return Err(Cause::InvalidRequest.because(format!("{other} is not a config operation"))),
    };
    Ok((name.to_owned(), edit))
}
