//! Reading and changing client quotas (KIP-546).

use kafka_protocol::messages::alter_client_quotas_request::EntryData as Alteration;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
};
use raftsman_decisions::{AlterQuotas, Cause, Refusal};
use raftsman_metadata::quota::{EntityName, QuotaEntity, Rates};

use crate::caller::Call;
use crate::translate::{quota_result, repeats, status, text};

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub(super) async fn describe(call: &Call<'_>, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let view = call.cluster.view();
    let entries = Filter::new(&request).map(|filter| {
        Vec::from_iter(view.image.quotas().iter().filter(|(entity, _)| filter.matches(entity)).map(entry))
    });
    let (error_code, message) = status(&entries);
    DescribeClientQuotasResponse::default()
        .with_error_code(error_code)
        .with_error_message(message)
        .with_entries(entries.ok())
}

struct Filter<'a> {
    /// The types of the parts that an entity must have.
    parts: Vec<&'a str>,
    /// The names that some of those must have.
    names: QuotaEntity,
    /// Whether an entity may have no other parts.
    is_strict: bool,
}

impl<'a> Filter<'a> {
    fn new(request: &'a DescribeClientQuotasRequest) -> Result<Self, Refusal> {
        let (mut parts, mut names) = (Vec::new(), QuotaEntity::default());
        for ComponentData { entity_type, match_type, _match: name, .. } in &request.components {
            let part = entity_type.as_str();
            let cause = if part.is_empty() { Cause::InvalidRequest } else { Cause::UnsupportedLevel };
            *names.part_mut(part).ok_or_else(|| cause.because(unknown_type(part)))? = match (*match_type, name) {
                _ if parts.contains(&part) => return Err(invalid(format!("{part} is in the filter twice"))),
                (MATCH_NAME, Some(_)) | (MATCH_DEFAULT, None) => Some(EntityName::new(name.as_deref())),
                (MATCH_ANY, None) => None,
                _ => return Err(invalid(format!("match type {match_type} does not fit the name given for {part}"))),
            };
            parts.push(part);
        }
        if parts.len() > 1 && parts.contains(&QuotaEntity::IP) {
            return Err(invalid("a filter for an ip cannot name a user or a client id too".into()));
        }
        Ok(Self { parts, names: names.canonical(), is_strict: request.strict })
    }

    fn matches(&self, entity: &QuotaEntity) -> bool {
        entity.includes(&self.names)
            && self.parts.iter().all(|wanted| entity.parts().any(|(part, _)| part == *wanted))
            && (!self.is_strict || entity.parts().count() == self.parts.len())
    }
}

fn entry((entity, rates): (&QuotaEntity, &Rates)) -> EntryData {
    let parts = entity.parts().map(|(part, name)| {
        EntityData::default().with_entity_type(part.into()).with_entity_name(name.name().map(text))
    });
    let values = rates.iter().map(|(kind, rate)| ValueData::default().with_key(kind.key().into()).with_value(*rate));
    EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}

pub(super) async fn alter(call: &Call<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let check_once = repeats(&request.entries, |entry| entity(entry).ok());
    let operations = request.entries.iter().map(|entry| {
        let entity = entity(entry)?;
        check_once(entry)?;
        let edits = entry.ops.iter().map(|op| (op.key.to_string(), (!op.remove).then_some(op.value)));
        Ok(AlterQuotas { entity, edits: edits.collect(), validate_only: request.validate_only })
    });
    let outcomes = call.submit_each(operations.collect()).await;
    let results = request.entries.iter().zip(outcomes).map(|(entry, outcome)| quota_result(entry, status(&outcome)));
    AlterClientQuotasResponse::default().with_entries(results.collect())
}

fn entity(alteration: &Alteration) -> Result<QuotaEntity, Refusal> {
    let mut entity = QuotaEntity::default();
    for given in &alteration.entity {
        let part = given.entity_type.as_str();
        let name = entity.part_mut(part).ok_or_else(|| invalid(unknown_type(part)))?;
        if name.replace(EntityName::new(given.entity_name.as_deref())).is_some() {
            return Err(invalid(format!("{part} is in the entity twice")));
        }
    }
    Ok(entity.canonical())
}

fn unknown_type(part: &str) -> String {
    format!("{part:?} is no type of entity: there are user, client-id and ip")
}

fn invalid(message: String) -> Refusal {
    Cause::InvalidRequest.because(message)
}
