//! `AclService`.

use raftsman_decisions::{CreateAcls, DeleteAcls};
use raftsman_metadata::acl::{
    AccessControlEntry, Acl, AclFilter, AclOperation, CLUSTER_NAME, EVERYONE, PatternFilter, PatternType, Permission,
    ResourceType, WILDCARD,
};
use raftsman_rpc::admin::acl_service_server::AclService;
use raftsman_rpc::admin::{
    self as api, AclOperation as WireOperation, AclPermission, AclResourceType, CreateAclsRequest, CreateAclsResponse,
    DeleteAclsRequest, DeleteAclsResponse, ListAclsRequest, ListAclsResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::Reply;
use crate::status::refused;

const PERMISSIONS: &[(AclPermission, Permission)] =
    &[(AclPermission::Allow, Permission::Allow), (AclPermission::Deny, Permission::Deny)];
const RESOURCES: &[(AclResourceType, ResourceType)] = &[
    (AclResourceType::Topic, ResourceType::Topic),
    (AclResourceType::Group, ResourceType::Group),
    (AclResourceType::Cluster, ResourceType::Cluster),
    (AclResourceType::TransactionalId, ResourceType::TransactionalId),
];
const OPERATIONS: &[(WireOperation, AclOperation)] = &[
    (WireOperation::All, AclOperation::All),
    (WireOperation::Read, AclOperation::Read),
    (WireOperation::Write, AclOperation::Write),
    (WireOperation::Create, AclOperation::Create),
    (WireOperation::Delete, AclOperation::Delete),
    (WireOperation::Alter, AclOperation::Alter),
    (WireOperation::Describe, AclOperation::Describe),
    (WireOperation::ClusterAction, AclOperation::ClusterAction),
    (WireOperation::DescribeConfigs, AclOperation::DescribeConfigs),
    (WireOperation::AlterConfigs, AclOperation::AlterConfigs),
    (WireOperation::IdempotentWrite, AclOperation::IdempotentWrite),
];

#[tonic::async_trait]
impl AclService for Admin {
    async fn create_acls(&self, request: Request<CreateAclsRequest>) -> Reply<CreateAclsResponse> {
        let wanted = parse_all(request.into_inner().acls)?;
        let acls = wanted.iter().cloned().map(describe).collect();
        self.submit(CreateAcls(wanted)).await?;
        Ok(Response::new(CreateAclsResponse { acls, enforced: self.authorizer.is_on() }))
    }

    async fn list_acls(&self, request: Request<ListAclsRequest>) -> Reply<ListAclsResponse> {
        let ListAclsRequest { principal, resource_type, resource_name } = request.into_inner();
        let filter = AclFilter {
            resource: (resource_type != 0).then(|| decode(RESOURCES, "resource_type", resource_type)).transpose()?,
            pattern: PatternFilter::Match,
            name: Some(resource_name).filter(|name| !name.is_empty()),
            ..AclFilter::default()
        };
        let binds = |acl: &Acl| principal.is_empty() || [&principal, EVERYONE].contains(&&*acl.entry.principal);
        let image = self.latest_image().await?;
        let acls = image.acls().iter().filter(|acl| filter.selects(acl) && binds(acl)).map(describe).collect();
        Ok(Response::new(ListAclsResponse { acls, enforced: self.authorizer.is_on() }))
    }

    async fn delete_acls(&self, request: Request<DeleteAclsRequest>) -> Reply<DeleteAclsResponse> {
        let filters = parse_all(request.into_inner().acls)?.into_iter().map(AclFilter::only).collect();
        let deleted = self.submit(DeleteAcls(filters)).await?;
        Ok(Response::new(DeleteAclsResponse { acls: deleted.into_iter().flatten().map(describe).collect() }))
    }
}

fn parse_all(acls: Vec<api::Acl>) -> Result<Vec<Acl>, Status> {
    if acls.is_empty() {
        return Err(Status::invalid_argument("the request names no ACL"));
    }
    acls.into_iter().map(parse).collect()
}

pub(super) fn parse(given: api::Acl) -> Result<Acl, Status> {
    let host = if given.host.is_empty() { WILDCARD } else { &given.host };
    let entry = AccessControlEntry {
        host: AccessControlEntry::parse_host(host).map_err(|error| Status::invalid_argument(error.to_string()))?,
        principal: given.principal,
        operation: decode(OPERATIONS, "operation", given.operation)?,
        permission: decode(PERMISSIONS, "permission", given.permission)?,
    };
    let resource = decode(RESOURCES, "resource_type", given.resource_type)?;
    let is_unnamed_cluster = resource == ResourceType::Cluster && given.resource_name.is_empty();
    let name = if is_unnamed_cluster { CLUSTER_NAME.into() } else { given.resource_name };
    let acl = Acl {
        resource,
        pattern: if given.prefixed { PatternType::Prefixed } else { PatternType::Literal },
        name,
        entry,
    };
    CreateAcls::check(&acl).map(|()| acl).map_err(refused)
}

pub(super) fn describe(Acl { resource, pattern, name, entry }: Acl) -> api::Acl {
    api::Acl {
        permission: encode(PERMISSIONS, entry.permission),
        host: entry.host_text(),
        principal: entry.principal,
        operation: encode(OPERATIONS, entry.operation),
        resource_type: encode(RESOURCES, resource),
        resource_name: name,
        prefixed: pattern == PatternType::Prefixed,
    }
}

fn decode<T: Copy>(table: &[(impl Into<i32> + Copy, T)], field: &str, number: i32) -> Result<T, Status> {
    let found = table.iter().find(|&&(known, _)| known.into() == number).map(|(_, value)| *value);
    found.ok_or_else(|| Status::invalid_argument(format!("the {field} is missing or unknown")))
}

fn encode<T: PartialEq>(table: &[(impl Into<i32> + Copy, T)], value: T) -> i32 {
    table.iter().find(|(_, known)| *known == value).expect("every value has a number").0.into()
}
