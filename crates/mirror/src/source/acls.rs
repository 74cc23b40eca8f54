//! The source's ACLs, and the names of its SCRAM users.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeUserScramCredentialsRequest};
use raftsman_decisions::CreateAcls;
use raftsman_metadata::acl::{AccessControlEntry, Acl};
use raftsman_wire::acl_codes::{ANY, OPERATIONS, PATTERNS, PERMISSIONS, RESOURCES, value_of};

use super::{Result, Source, SourceError, check};

#[derive(Default)]
pub(crate) struct SourceAcls {
    pub(crate) acls: BTreeSet<Acl>,
    /// The ACLs that have no counterpart here, each as its principal and its resource.
    pub(crate) dropped: Vec<String>,
}

impl Source {
    pub(crate) async fn acls(&self) -> Result<SourceAcls> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let (response, mut all) = (self.call_any(&request).await?, SourceAcls::default());
        check(response.error_code).map_err(|error| match error {
            ResponseError::SecurityDisabled => SourceError::new("the source has no authorizer"),
            error => SourceError::refusal(error, "Describe on the cluster"),
        })?;
        for (resource, entry) in
            response.resources.iter().flat_map(|one| one.acls.iter().map(move |entry| (one, entry)))
        {
            match acl(resource, entry) {
                Some(acl) => _ = all.acls.insert(acl),
                None => {
                    all.dropped.push(format!("{:?} on {:?}", entry.principal.as_str(), resource.resource_name.as_str()))
                }
            }
        }
        Ok(all)
    }

    pub(crate) async fn scram_users(&self) -> Result<Vec<String>> {
        let response = self.call_any(&DescribeUserScramCredentialsRequest::default().with_users(None)).await?;
        check(response.error_code).map_err(|error| SourceError::refusal(error, "Describe on the cluster"))?;
        Ok(response.results.iter().map(|result| result.user.to_string()).collect())
    }
}

fn acl(resource: &DescribeAclsResource, entry: &AclDescription) -> Option<Acl> {
    let acl = Acl {
        resource: value_of(RESOURCES, resource.resource_type)?,
        pattern: value_of(PATTERNS, resource.pattern_type)?,
        name: resource.resource_name.to_string(),
        entry: AccessControlEntry {
            principal: entry.principal.to_string(),
            host: AccessControlEntry::parse_host(&entry.host).ok()?,
            operation: value_of(OPERATIONS, entry.operation)?,
            permission: value_of(PERMISSIONS, entry.permission_type)?,
        },
    };
    CreateAcls::check(&acl).ok().map(|()| acl)
}
