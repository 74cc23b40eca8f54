//! Listing, creating and deleting ACLs.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;
use raftsman_decisions::{Cause, CreateAcls, DeleteAcls, Refusal};
use raftsman_metadata::acl::{AccessControlEntry, Acl, AclFilter, PatternFilter};
use raftsman_wire::acl_codes::{ANY, OPERATIONS, PATTERNS, PERMISSIONS, RESOURCES, code_of, value_of};

use crate::caller::Call;
use crate::translate::{status, text};

/// In a filter, the pattern type that selects every ACL which covers a name.
const MATCH: i8 = 2;

/// An error code and its message.
type Status = (i16, Option<StrBytes>);

pub(super) async fn describe(call: &Call<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let selected = async {
        let filter = checked(call, filter(&asked))?;
        let image = call.cluster.controller.fresh_image().await.map_err(failure)?;
        Ok(Vec::from_iter(image.acls().iter().filter(|acl| filter.selects(acl))))
    };
    let acls = match selected.await {
        Ok(acls) => acls,
        Err((code, message)) => {
            return DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
        }
    };
    let is_same_resource =
        |one: &Acl, next: &Acl| (one.resource, one.pattern, &one.name) == (next.resource, next.pattern, &next.name);
    let resources = acls.chunk_by(is_same_resource).map(|acls| {
        let entries = acls.iter().map(|Acl { entry, .. }| {
            AclDescription::default()
                .with_principal(text(&entry.principal))
                .with_host(text(&entry.host_text()))
                .with_operation(code_of(OPERATIONS, entry.operation))
                .with_permission_type(code_of(PERMISSIONS, entry.permission))
        });
        DescribeAclsResource::default()
            .with_resource_type(code_of(RESOURCES, acls[0].resource))
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(code_of(PATTERNS, acls[0].pattern))
            .with_acls(entries.collect())
    });
    DescribeAclsResponse::default().with_error_message(None).with_resources(resources.collect())
}

pub(super) async fn create(call: &Call<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let acls = Vec::from_iter(request.creations.iter().map(|asked| checked(call, acl(asked))));
    let valid = Vec::from_iter(acls.iter().flatten().cloned());
    let outcome = status(&if valid.is_empty() { Ok(()) } else { call.submit(CreateAcls(valid)).await });
    let results = acls.into_iter().map(|acl| {
        let (code, message) = acl.err().unwrap_or_else(|| outcome.clone());
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) async fn delete(call: &Call<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let filters = Vec::from_iter(request.filters.iter().map(|asked| checked(call, filter(asked))));
    let valid = Vec::from_iter(filters.iter().flatten().cloned());
    let outcome = if valid.is_empty() { Ok(Vec::new()) } else { call.submit(DeleteAcls(valid)).await };
    let (outcome, mut removed) = (status(&outcome), outcome.into_iter().flatten());
    let results = filters.into_iter().map(|filter| {
        let matching = filter.as_ref().ok().and_then(|_| removed.next()).into_iter().flatten().map(describe_removed);
        let (code, message) = filter.err().unwrap_or_else(|| outcome.clone());
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(matching.collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn describe_removed(Acl { resource, pattern, name, entry }: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(code_of(RESOURCES, resource))
        .with_resource_name(text(&name))
        .with_pattern_type(code_of(PATTERNS, pattern))
        .with_principal(text(&entry.principal))
        .with_host(text(&entry.host_text()))
        .with_operation(code_of(OPERATIONS, entry.operation))
        .with_permission_type(code_of(PERMISSIONS, entry.permission))
}

/// Refuses the request if ACLs are off. Kafka's tools rely on this error to tell that no ACL is in force.
fn checked<T>(call: &Call<'_>, translated: Result<T, Refusal>) -> Result<T, Status> {
    if !call.authorizer.is_on() {
        return Err((ResponseError::SecurityDisabled.code(), Some(text("ACLs are off: set authorizer.class.name"))));
    }
    translated.map_err(failure)
}

fn failure(refusal: Refusal) -> Status {
    status(&Err::<(), _>(refusal))
}

fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    let entry = AccessControlEntry {
        principal: asked.principal.to_string(),
        host: AccessControlEntry::parse_host(&asked.host)
            .map_err(|error| Cause::InvalidRequest.because(error.to_string()))?,
        operation: decode(OPERATIONS, "operation", asked.operation)?,
        permission: decode(PERMISSIONS, "permission", asked.permission_type)?,
    };
    let acl = Acl {
        resource: decode(RESOURCES, "resource type", asked.resource_type)?,
        pattern: decode(PATTERNS, "pattern type", asked.resource_pattern_type)?,
        name: asked.resource_name.to_string(),
        entry,
    };
    CreateAcls::check(&acl).map(|()| acl)
}

fn filter(asked: &DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    let owned = |given: &Option<StrBytes>| given.as_deref().map(str::to_owned);
    Ok(AclFilter {
        resource: decode_unless_any(RESOURCES, "resource type", asked.resource_type_filter)?,
        pattern: match asked.pattern_type_filter {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(decode(PATTERNS, "pattern type", code)?),
        },
        name: owned(&asked.resource_name_filter),
        principal: owned(&asked.principal_filter),
        host: owned(&asked.host_filter),
        operation: decode_unless_any(OPERATIONS, "operation", asked.operation)?,
        permission: decode_unless_any(PERMISSIONS, "permission", asked.permission_type)?,
    })
}

fn decode<T: Copy>(table: &[(i8, T)], what: &str, code: i8) -> Result<T, Refusal> {
    value_of(table, code)
        .ok_or_else(|| Cause::InvalidRequest.because(format!("no ACL here can have the {what} {code}")))
}

fn decode_unless_any<T: Copy>(table: &[(i8, T)], what: &str, code: i8) -> Result<Option<T>, Refusal> {
    (code != ANY).then(|| decode(table, what, code)).transpose()
}
