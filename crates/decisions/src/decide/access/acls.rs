//! Creating and deleting ACLs.

use raftsman_metadata::Change;
use raftsman_metadata::acl::{Acl, AclFilter, CLUSTER_NAME, PatternType, ResourceType};

use super::{MAX_ACLS, check_name};
use crate::decide::{Cause, Draft, Operation, Refusal};

/// The most filters in one request, since each is held against every ACL.
const MAX_FILTERS: usize = 1000;
/// The most such comparisons in one request, since every other decision waits for them. It allows 100 filters at least.
const MAX_COMPARISONS: usize = 100 * MAX_ACLS;
/// The most ACLs that one request creates, since they are one Raft entry.
const MAX_NEW_ACLS: usize = 10_000;

/// Creates all of these ACLs or none. One that exists already is no error.
#[derive(Debug)]
pub struct CreateAcls(pub Vec<Acl>);

impl CreateAcls {
    /// Refuses an ACL that could never match a request: were it a denial, its author would think it in force.
    pub fn check(acl: &Acl) -> Result<(), Refusal> {
        let checked = || {
            check_name("the resource's name", &acl.name)?;
            check_name("the principal", &acl.entry.principal)?;
            if acl.entry.principal.strip_prefix("User:").is_none_or(str::is_empty) {
                return Err(format!("the principal is {:?}, and must be User:NAME or User:*", acl.entry.principal));
            }
            if acl.resource == ResourceType::Cluster
                && (acl.pattern, &*acl.name) != (PatternType::Literal, CLUSTER_NAME)
            {
                return Err(format!("the cluster's only name is the literal {CLUSTER_NAME}"));
            }
            Ok(())
        };
        checked().map_err(|why| Cause::InvalidRequest.because(why))
    }
}

impl Operation for CreateAcls {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        if self.0.len() > MAX_NEW_ACLS {
            return Err(Cause::InvalidRequest.because(format!("a request creates at most {MAX_NEW_ACLS} ACLs")));
        }
        for acl in &self.0 {
            Self::check(acl)?;
            if draft.image.acls().contains(acl) {
                continue;
            }
            if draft.image.acls().count() >= MAX_ACLS {
                return Err(Cause::InvalidRequest.because(format!("a cluster has at most {MAX_ACLS} ACLs")));
            }
            draft.push(Change::AddAcl(acl.clone()));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "ACLs were created".to_owned()
    }
}

#[derive(Debug)]
pub struct DeleteAcls(pub Vec<AclFilter>);

impl Operation for DeleteAcls {
    /// The ACLs that each filter removed. An ACL that several select is listed under the first.
    type Reply = Vec<Vec<Acl>>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Self::Reply, Refusal> {
        let most = MAX_FILTERS.min(MAX_COMPARISONS / draft.image.acls().count().max(1));
        if self.0.len() > most {
            return Err(Cause::InvalidRequest.because(format!("a request has at most {most} filters")));
        }
        let mut removed = vec![Vec::new(); self.0.len()];
        for acl in draft.image.acls().clone().iter() {
            if let Some(first) = self.0.iter().position(|filter| filter.selects(&acl)) {
                draft.push(Change::RemoveAcl(acl.clone()));
                removed[first].push(acl);
            }
        }
        Ok(removed)
    }

    fn reason(&self) -> String {
        "ACLs were deleted".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use raftsman_metadata::Image;
    use raftsman_metadata::acl::{AccessControlEntry, AclOperation, Permission};

    use super::*;
    use crate::decide::access::tests::run;

    #[test]
    fn rule_19_the_work_of_one_request_for_acls_is_bounded() {
        let (operation, permission) = (AclOperation::Read, Permission::Allow);
        let entry = AccessControlEntry { principal: "User:ann".into(), host: None, operation, permission };
        let (resource, pattern) = (ResourceType::Topic, PatternType::Literal);
        let acl = |number: usize| Acl { resource, pattern, name: number.to_string(), entry: entry.clone() };
        let (mut image, acls) = (Image::default(), |count| CreateAcls((0..count).map(acl).collect()));
        assert_eq!(run(&mut image, &acls(MAX_NEW_ACLS + 1)), Err(Cause::InvalidRequest));
        run(&mut image, &acls(MAX_NEW_ACLS)).unwrap();
        let filters = |count| DeleteAcls(vec![AclFilter::default(); count]);
        assert_eq!(run(&mut image, &filters(501)), Err(Cause::InvalidRequest));
        assert_eq!(run(&mut image, &filters(500)).unwrap()[0].len(), MAX_NEW_ACLS);
    }

    #[test]
    fn acls_are_created_all_or_none_and_deleted_once() {
        let acl = |principal: &str| {
            let entry = AccessControlEntry {
                principal: principal.into(),
                host: None,
                operation: AclOperation::Read,
                permission: Permission::Deny,
            };
            Acl { resource: ResourceType::Topic, pattern: PatternType::Literal, name: "t".into(), entry }
        };
        let (mut image, [ann, bob]) = (Image::default(), ["User:ann", "User:bob"].map(acl));
        assert_eq!(run(&mut image, &CreateAcls(vec![ann.clone(), acl("bob")])), Err(Cause::InvalidRequest));
        assert_eq!(run(&mut image, &CreateAcls(vec![ann.clone(), bob.clone(), ann.clone()])), Ok(()));
        assert_eq!(image.acls().count(), 2);
        let filters =
            vec![AclFilter { principal: Some("User:bob".into()), ..Default::default() }, AclFilter::default()];
        assert_eq!(run(&mut image, &DeleteAcls(filters)), Ok(vec![vec![bob], vec![ann]]));
        assert_eq!(image.acls().count(), 0);
    }
}
