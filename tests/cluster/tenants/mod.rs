//! Many teams on one cluster: quotas, the list of clients, the audit trail, and the nodes' settings.

mod audit;
mod clients;
mod quotas;
mod settings;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use raftsman_tests::requests::text;

/// Sets a quota, or removes it. An entity is written as in `user=ann,client-id`, where no name means the default.
pub(crate) fn alter_quota(entity: &str, key: &str, rate: Option<f64>) -> AlterClientQuotasRequest {
    let parts = parts(entity)
        .map(|(part, name)| EntityData::default().with_entity_type(text(part)).with_entity_name(name.map(text)));
    let op = OpData::default().with_key(text(key)).with_value(rate.unwrap_or_default()).with_remove(rate.is_none());
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(vec![op]);
    AlterClientQuotasRequest::default().with_entries(vec![entry])
}

/// Asks for the quotas of the entities that have these parts. The name `*` matches any.
pub(crate) fn quotas(filter: &str) -> DescribeClientQuotasRequest {
    let components = parts(filter).map(|(part, name)| {
        let (match_type, name) = match name {
            Some("*") => (2, None),
            Some(name) => (0, Some(text(name))),
            None => (1, None),
        };
        ComponentData::default().with_entity_type(text(part)).with_match_type(match_type).with_match(name)
    });
    DescribeClientQuotasRequest::default().with_components(components.collect())
}

fn parts(entity: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let parts = entity.split(',').filter(|part| !part.is_empty());
    parts.map(|part| part.split_once('=').map_or((part, None), |(part, name)| (part, Some(name))))
}
