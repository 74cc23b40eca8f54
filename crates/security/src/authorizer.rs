//! Authorization: whether a principal may do something, decided as Kafka's `StandardAuthorizer` does.

use std::fmt;

use raftsman_metadata::Superusers;
use raftsman_metadata::acl::{
    AccessControlEntry, AclOperation, Acls, CLUSTER_NAME, EVERYONE, PatternType, Permission, ResourceType,
};
use raftsman_metadata::settings::{
    ALLOW_EVERYONE_IF_NO_ACL_FOUND, AUTHORIZER_CLASS_NAME, Layers, SASL_BOOTSTRAP_PASSWORD,
    SASL_BOOTSTRAP_PASSWORD_FILE, SASL_BOOTSTRAP_USER, SUPER_USERS,
};

use crate::audit::AuditLog;
use crate::{Identity, Principal, SetupError};

const CLASS: &str = "StandardAuthorizer";
const KAFKA_PACKAGE: &str = "org.apache.kafka.metadata.authorizer.";
/// A character that no ACL's name holds, so that only prefixes and the wildcard cover a name that ends in it.
const UNNAMED: char = '\0';

/// A node's authorization settings, which with the cluster's ACLs decide who may do what.
#[derive(Default)]
pub struct Authorizer {
    is_on: bool,
    superusers: Vec<Principal>,
    /// Whether a listener lets a superuser in without a password.
    superuser_needs_no_password: bool,
    allow_everyone_if_no_acl: bool,
    audit: AuditLog,
}

/// What one caller may do, as of one image.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    authorizer: &'a Authorizer,
    acls: &'a Acls,
    identity: &'a Identity,
    is_unrestricted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(String);

impl Authorizer {
    pub fn new(settings: Layers<'_>) -> Result<Self, SetupError> {
        let class = settings.text(AUTHORIZER_CLASS_NAME);
        let is_on = class.strip_prefix(KAFKA_PACKAGE).unwrap_or(class).eq_ignore_ascii_case(CLASS);
        if !is_on && !class.is_empty() {
            return Err(SetupError::new(format!("authorizer.class.name is {class:?}, and only {CLASS} is built in")));
        }
        let listed = settings.text(SUPER_USERS).split(';').map(str::trim).filter(|item| !item.is_empty()).map(|item| {
            // A certificate's subject has commas of its own, so they cannot separate.
            Principal::parse(item).filter(|_| !item.replace(' ', "").contains(",User:")).ok_or_else(|| {
                SetupError::new(format!("super.users holds {item:?}: expected User:NAME, with ';' between them"))
            })
        });
        let has_first =
            [SASL_BOOTSTRAP_PASSWORD, SASL_BOOTSTRAP_PASSWORD_FILE].map(|one| settings.text(one)) != ["", ""];
        let first = has_first.then(|| Ok(Principal::named(settings.text(SASL_BOOTSTRAP_USER))));
        Ok(Self {
            is_on,
            superusers: listed.chain(first).collect::<Result<_, _>>()?,
            allow_everyone_if_no_acl: settings.flag(ALLOW_EVERYONE_IF_NO_ACL_FOUND),
            ..Self::default()
        })
    }

    /// Records whether any superuser `gets_in` without a password.
    pub(crate) fn with_passwordless(self, gets_in: impl Fn(&Self, &Principal) -> bool) -> Self {
        Self { superuser_needs_no_password: self.superusers.iter().any(|one| gets_in(&self, one)), ..self }
    }

    pub fn superusers(&self) -> Superusers {
        Superusers {
            names: self.superusers.iter().map(|superuser| superuser.name().to_owned()).collect(),
            one_needs_no_password: self.superuser_needs_no_password,
            acls_are_on: self.is_on,
        }
    }

    /// Whether ACLs are enforced. If not, everyone who gets in may do everything.
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Whether ACLs apply to this principal.
    pub fn restricts(&self, principal: &Principal) -> bool {
        self.is_on && !self.is_superuser(principal)
    }

    pub(crate) fn is_superuser(&self, principal: &Principal) -> bool {
        self.superusers.iter().any(|listed| principal.matches(listed.as_str()))
    }

    pub fn access<'a>(&'a self, acls: &'a Acls, identity: &'a Identity) -> Access<'a> {
        Access { authorizer: self, acls, identity, is_unrestricted: !self.restricts(&identity.principal) }
    }
}

impl Access<'_> {
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    /// Authorizes an operation on a resource that the caller named, and logs a denial.
    pub fn check(&self, operation: AclOperation, resource: Resource<'_>) -> Result<(), Denied> {
        if self.allows(operation, resource) {
            return Ok(());
        }
        let denied = Denied(format!("{} may not {operation:?} {resource}", self.identity));
        self.authorizer.audit.log(format_args!("denied: {denied}"));
        Err(denied)
    }

    /// Whether the operation is allowed. This is for filtering a list, so a denial is not logged.
    pub fn allows(&self, operation: AclOperation, resource: Resource<'_>) -> bool {
        let (kind, name) = resource.parts();
        self.allows_named(operation, kind, name)
    }

    /// Whether the caller may do this to any resource of the kind (KIP-679).
    pub fn allows_some(&self, operation: AclOperation, kind: ResourceType) -> bool {
        let is_allowed_by = |pattern| {
            self.acls
                .of_kind(kind, pattern)
                .filter(|(_, entry)| self.is_allowed_by(entry, operation))
                .map(|(name, _)| name)
        };
        let allows_beneath = |prefix: &str| self.allows_named(operation, kind, &format!("{prefix}{UNNAMED}"));
        allows_beneath("")
            || is_allowed_by(PatternType::Literal).any(|name| self.allows_named(operation, kind, name))
            || is_allowed_by(PatternType::Prefixed).any(allows_beneath)
    }

    fn allows_named(&self, operation: AclOperation, kind: ResourceType, name: &str) -> bool {
        if self.is_unrestricted {
            return true;
        }
        let (mut is_covered, mut is_allowed) = (false, false);
        for entry in self.acls.covering(kind, name) {
            if self.is_denied_by(entry, operation) {
                return false;
            }
            is_covered = true;
            is_allowed |= self.is_allowed_by(entry, operation);
        }
        is_allowed || !is_covered && self.authorizer.allow_everyone_if_no_acl
    }

    fn is_denied_by(&self, entry: &AccessControlEntry, operation: AclOperation) -> bool {
        entry.permission == Permission::Deny
            && [operation, AclOperation::All].contains(&entry.operation)
            && self.is_bound_by(entry)
    }

    /// Whether an ACL allows the operation. The right to do something implies the right to see what it is done to. A
    /// denial implies nothing.
    fn is_allowed_by(&self, entry: &AccessControlEntry, operation: AclOperation) -> bool {
        let is_implied = matches!(
            (entry.operation, operation),
            (AclOperation::All, _)
                | (
                    AclOperation::Read | AclOperation::Write | AclOperation::Delete | AclOperation::Alter,
                    AclOperation::Describe
                )
                | (AclOperation::AlterConfigs, AclOperation::DescribeConfigs)
        );
        entry.permission == Permission::Allow && (entry.operation == operation || is_implied) && self.is_bound_by(entry)
    }

    fn is_bound_by(&self, entry: &AccessControlEntry) -> bool {
        (entry.principal == EVERYONE || self.identity.principal.matches(&entry.principal))
            && entry.host.is_none_or(|host| host == self.identity.host.to_canonical())
    }
}

impl<'a> Resource<'a> {
    fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Group(name) => write!(f, "group {name:?}"),
            Self::TransactionalId(name) => write!(f, "transactional id {name:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::acl::Acl;
    use raftsman_metadata::acl::AclOperation::*;
    use raftsman_metadata::settings::Configs;
    use raftsman_metadata::{Change, Image};

    use super::*;

    const ON: (&str, &str) = ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    const OPEN: (&str, &str) = ("allow.everyone.if.no.acl.found", "true");

    fn authorizer(settings: &[(&str, &str)]) -> Result<Authorizer, SetupError> {
        Authorizer::new(Layers::new(&Configs::from_iter(
            settings.iter().map(|&(key, value)| (key.into(), value.into())),
        )))
    }

    /// An image with ACLs that are written as `+ann@host topic`, where `-` denies and a name that ends in `…` is a
    /// prefix.
    fn image(acls: &[(&str, AclOperation)]) -> Image {
        let mut image = Image::default();
        for &(text, operation) in acls {
            let (who, name) = text[1..].split_once(' ').unwrap();
            let (user, host) = who.split_once('@').unwrap_or((who, "*"));
            let permission = if text.starts_with('+') { Permission::Allow } else { Permission::Deny };
            let pattern = if name.ends_with('…') { PatternType::Prefixed } else { PatternType::Literal };
            let entry = AccessControlEntry {
                principal: format!("User:{user}"),
                host: AccessControlEntry::parse_host(host).unwrap(),
                operation,
                permission,
            };
            let name = name.trim_end_matches('…').into();
            image.apply(&Change::AddAcl(Acl { resource: ResourceType::Topic, pattern, name, entry }));
        }
        image
    }

    fn ann() -> Identity {
        Identity { principal: Principal::named("ann"), host: "::ffff:10.0.0.1".parse().unwrap() }
    }

    #[test]
    fn decisions_are_kafkas() {
        for (settings, acls, operation, expected) in [
            (&[][..], &[("-ann orders", All)][..], Read, true),
            (&[ON], &[], Read, false),
            (&[ON], &[("+ann orders", Read)], Read, true),
            (&[ON], &[("+ann orders", Read)], Write, false),
            (&[ON], &[("+ann orders", Write)], Describe, true),
            (&[ON], &[("+ann orders", Create)], Describe, false),
            (&[ON], &[("+ann orders", AlterConfigs)], DescribeConfigs, true),
            (&[ON], &[("+ann order", Read), ("+bob orders", Read), ("+ann orders2…", Read)], Read, false),
            (&[ON], &[("+ann ord…", Read)], Read, true),
            (&[ON], &[("+* *", All)], Delete, true),
            (&[ON], &[("+ann orders", All), ("-* o…", Read)], Read, false),
            (&[ON], &[("+ann orders", Read), ("-ann orders", Read)], Describe, true),
            (&[ON], &[("+ann@10.0.0.1 orders", Read), ("-ann@10.0.0.2 orders", Read)], Read, true),
            (&[ON], &[("+ann@10.0.0.2 orders", Read)], Read, false),
            (&[ON, OPEN], &[("+bob other", Read)], Read, true),
            (&[ON, OPEN], &[("+bob o…", Write)], Read, false),
            (&[ON, ("super.users", "User:CN=a,O=b; User:ann")], &[("-ann *", All)], Read, true),
            (&[ON, ("sasl.bootstrap.user", "ann")], &[], Read, false),
            (&[ON, ("sasl.bootstrap.user", "ann"), ("sasl.bootstrap.password", "x")], &[], Read, true),
        ] {
            let (authorizer, image, ann) = (authorizer(settings).unwrap(), image(acls), ann());
            let access = authorizer.access(image.acls(), &ann);
            assert_eq!(access.check(operation, Resource::Topic("orders")).is_ok(), expected, "{operation:?} {acls:?}");
        }
    }

    #[test]
    fn each_spelling_of_a_subject_counts() {
        let ann = Identity { principal: Principal::spelled("java", ["stored".into()]), ..ann() };
        for (settings, acls, expected) in [
            (&[ON][..], &[("+stored t", Read)][..], true),
            (&[ON], &[("+java t", Read)], true),
            (&[ON], &[("+java t", Read), ("-stored t", Read)], false),
            (&[ON], &[("+stored t", Read), ("-java t", Read)], false),
            (&[ON, ("super.users", "User:stored")], &[], true),
            (&[ON, ("super.users", "User:java")], &[], true),
        ] {
            let (authorizer, image) = (authorizer(settings).unwrap(), image(acls));
            assert_eq!(authorizer.access(image.acls(), &ann).allows(Read, Resource::Topic("t")), expected, "{acls:?}");
        }
    }

    #[test]
    fn some_name_is_allowed_unless_denials_cover_all() {
        for (acls, expected) in [
            (&[("+bob a", Write), ("+ann a", Read)][..], false),
            (&[("+ann *", Write), ("-ann a…", Write)], true),
            (&[("+ann a…", Write), ("-ann a", Write)], true),
            (&[("+ann ab…", Write), ("+ann ac", Write), ("-ann a…", All)], false),
        ] {
            let (authorizer, image, ann) = (authorizer(&[ON]).unwrap(), image(acls), ann());
            assert_eq!(
                authorizer.access(image.acls(), &ann).allows_some(Write, ResourceType::Topic),
                expected,
                "{acls:?}"
            );
        }
    }

    #[test]
    fn a_setting_that_would_be_misread_is_refused() {
        for setting in
            [("authorizer.class.name", "com.example.Own"), ("super.users", "ann"), ("super.users", "User:a, User:b")]
        {
            assert!(authorizer(&[setting]).is_err_and(|error| error.to_string().contains(setting.0)));
        }
    }
}
