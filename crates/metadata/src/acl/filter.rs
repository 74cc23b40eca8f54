use serde::{Deserialize, Serialize};

use super::{Acl, Action, Pattern, Permission, ResourceKind, Rule, WILDCARD};

/// Selects ACLs to list or delete. A field that is `None` selects all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AclFilter {
    pub resource: Option<ResourceKind>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub action: Option<Action>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PatternFilter {
    #[default]
    Any,
    Only(Pattern),
    /// Those that bear on a resource of the filter's name: its own, its prefixes' and the wildcard's.
    Covering,
}

impl AclFilter {
    pub fn only(Acl { resource, pattern, name, rule }: Acl) -> Self {
        Self {
            resource: Some(resource),
            pattern: PatternFilter::Only(pattern),
            name: Some(name),
            host: Some(rule.host_text()),
            principal: Some(rule.principal),
            action: Some(rule.action),
            permission: Some(rule.permission),
        }
    }

    pub fn selects(&self, acl: &Acl) -> bool {
        let rule = &acl.rule;
        self.resource.is_none_or(|resource| resource == acl.resource)
            && self.action.is_none_or(|action| action == rule.action)
            && self.permission.is_none_or(|permission| permission == rule.permission)
            && self.selects_name(acl)
            && self.principal.as_ref().is_none_or(|principal| *principal == rule.principal)
            && self.host.as_ref().is_none_or(|host| Rule::parse_host(host).is_ok_and(|host| host == rule.host))
    }

    fn selects_name(&self, acl: &Acl) -> bool {
        match (self.pattern, &self.name, acl.pattern) {
            (PatternFilter::Only(wanted), _, pattern) if wanted != pattern => false,
            (_, None, _) => true,
            (PatternFilter::Covering, Some(name), Pattern::Literal) => acl.name == *name || acl.name == WILDCARD,
            (PatternFilter::Covering, Some(name), Pattern::Prefixed) => name.starts_with(&acl.name),
            (_, Some(name), _) => acl.name == *name,
        }
    }
}
