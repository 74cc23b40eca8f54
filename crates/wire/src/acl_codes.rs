//! The numbers by which the protocol names the parts of an ACL.

use raftsman_metadata::acl::{AclOperation, PatternType, Permission, ResourceType};

/// In a filter, the code that selects every value.
pub const ANY: i8 = 1;

pub const RESOURCES: &[(i8, ResourceType)] = &[
    (2, ResourceType::Topic),
    (3, ResourceType::Group),
    (4, ResourceType::Cluster),
    (5, ResourceType::TransactionalId),
];
pub const PATTERNS: &[(i8, PatternType)] = &[(3, PatternType::Literal), (4, PatternType::Prefixed)];
pub const PERMISSIONS: &[(i8, Permission)] = &[(2, Permission::Deny), (3, Permission::Allow)];
/// An operation's code is also its bit in `authorized_operations`.
pub const OPERATIONS: &[(i8, AclOperation)] = &[
    (2, AclOperation::All),
    (3, AclOperation::Read),
    (4, AclOperation::Write),
    (5, AclOperation::Create),
    (6, AclOperation::Delete),
    (7, AclOperation::Alter),
    (8, AclOperation::Describe),
    (9, AclOperation::ClusterAction),
    (10, AclOperation::DescribeConfigs),
    (11, AclOperation::AlterConfigs),
    (12, AclOperation::IdempotentWrite),
];

pub fn value_of<T: Copy>(table: &[(i8, T)], code: i8) -> Option<T> {
    table.iter().find(|(known, _)| *known == code).map(|(_, value)| *value)
}

pub fn code_of<T: PartialEq>(table: &[(i8, T)], value: T) -> i8 {
    table.iter().find(|(_, known)| *known == value).expect("every value has a code").0
}
