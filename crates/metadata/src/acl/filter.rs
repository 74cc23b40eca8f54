//! Choosing among ACLs.

use super::{AccessControlEntry, Acl, AclOperation, PatternType, Permission, ResourceType, WILDCARD};

/// Selects ACLs to list or delete. A field that is `None` selects all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AclFilter {
    pub resource: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<AclOperation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PatternFilter {
    #[default]
    Any,
    Only(PatternType),
    /// The ACLs that apply to a resource of the filter's name: its own, its prefixes' and the wildcard's.
    Match,
}

impl AclFilter {
    pub fn only(Acl { resource, pattern, name, entry }: Acl) -> Self {
        Self {
            resource: Some(resource),
            pattern: PatternFilter::Only(pattern),
            name: Some(name),
            host: Some(entry.host_text()),
            principal: Some(entry.principal),
            operation: Some(entry.operation),
            permission: Some(entry.permission),
        }
    }

    pub fn selects(&self, acl: &Acl) -> bool {
        let entry = &acl.entry;
        self.resource.is_none_or(|resource| resource == acl.resource)
            && self.operation.is_none_or(|operation| operation == entry.operation)
            && self.permission.is_none_or(|permission| permission == entry.permission)
            && self.selects_name(acl)
            && self.principal.as_ref().is_none_or(|principal| *principal == entry.principal)
            && self
                .host
                .as_ref()
                .is_none_or(|host| AccessControlEntry::parse_host(host).is_ok_and(|host| host == entry.host))
    }

    fn selects_name(&self, acl: &Acl) -> bool {
        match (self.pattern, &self.name, acl.pattern) {
            (PatternFilter::Only(wanted), _, pattern) if wanted != pattern => false,
            (_, None, _) => true,
            (PatternFilter::Match, Some(name), PatternType::Literal) => acl.name == *name || acl.name == WILDCARD,
            (PatternFilter::Match, Some(name), PatternType::Prefixed) => name.starts_with(&acl.name),
            (_, Some(name), _) => acl.name == *name,
        }
    }
}
