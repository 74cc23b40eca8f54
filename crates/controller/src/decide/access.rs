//! Users and ACLs.

use raftsman_metadata::acl::{Acl, AclFilter, CLUSTER_NAME, Pattern, ResourceKind};
use raftsman_metadata::{Change, Credential, Credentials, Scram};
use serde::{Deserialize, Serialize};

use super::{Cause, Draft, Operation, Refusal};

/// With these three, all users and ACLs together stay a modest part of the largest snapshot.
const MAX_USERS: usize = 20_000;
const MAX_ACLS: usize = 50_000;
const MAX_NAME_BYTES: usize = 512;
const MAX_SALT_BYTES: usize = 256;
/// Each filter is held against every ACL.
const MAX_FILTERS: usize = 1000;
/// Kafka's bounds. A node does this work for each login with PLAIN.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16384;
/// The first is anyone who has not logged in, and the second is everyone.
const RESERVED_NAMES: [&str; 2] = ["ANONYMOUS", "*"];

#[derive(Debug, Serialize, Deserialize)]
pub struct AlterUser {
    pub name: String,
    pub edit: UserEdit,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum UserEdit {
    /// For a user that does not exist.
    Create(Credentials),
    /// Replaces all that a user has, so that no mechanism keeps the old password.
    Replace(Credentials),
    Delete,
    /// Sets some mechanisms and leaves the rest, whether or not the user exists.
    Merge(Credentials),
    Remove(Vec<Scram>),
}

impl Operation for AlterUser {
    const NAME: &str = "AlterUser";
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let Self { name, edit } = self;
        check_name("a user's name", name).map_err(|why| Cause::InvalidCredential.because(why))?;
        let before = draft.image.user(name).cloned();
        let existing =
            || before.clone().ok_or_else(|| Cause::UnknownUser.because(format!("there is no user {name:?}")));
        let after = match edit {
            UserEdit::Create(new) if before.as_ref().is_some_and(|before| before != new) => {
                return Err(Cause::UserExists.because(format!("user {name:?} exists already")));
            }
            UserEdit::Create(_) if name.contains(':') => {
                return Err(
                    Cause::InvalidCredential.because("a user's name has no colon: HTTP's logins cannot carry one")
                );
            }
            UserEdit::Create(new) => new.clone(),
            UserEdit::Replace(new) => existing().map(|_| new.clone())?,
            UserEdit::Delete => existing().map(|_| Credentials::new())?,
            UserEdit::Merge(new) => {
                before.iter().flatten().chain(new).map(|(scram, one)| (*scram, one.clone())).collect()
            }
            UserEdit::Remove(mechanisms) => mechanisms.iter().try_fold(existing()?, |mut left, scram| {
                let missing = || Cause::UnknownUser.because(format!("user {name:?} has no {}", scram.name()));
                left.remove(scram).map(|_| left).ok_or_else(missing)
            })?,
        };
        after.values().try_for_each(check_credential)?;
        if before.is_none() && RESERVED_NAMES.contains(&name.as_str()) {
            return Err(Cause::InvalidCredential.because(format!("{name:?} has a meaning of its own in ACLs")));
        }
        if before.is_none() && draft.image.users().len() >= MAX_USERS {
            return Err(Cause::InvalidRequest.because(format!("a cluster has at most {MAX_USERS} users")));
        }
        if after != before.unwrap_or_default() {
            let name = name.clone();
            draft.push(if after.is_empty() { Change::RemoveUser(name) } else { Change::PutUser(name, after) });
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "a user was changed".to_owned()
    }
}

fn check_credential(Credential { salt, iterations, .. }: &Credential) -> Result<(), Refusal> {
    if !ITERATIONS.contains(iterations) {
        let (least, most) = ITERATIONS.into_inner();
        return Err(Cause::InvalidCredential.because(format!("the iterations must be from {least} to {most}")));
    }
    if !(1..=MAX_SALT_BYTES).contains(&salt.len()) {
        return Err(Cause::InvalidCredential.because(format!("the salt must have from 1 to {MAX_SALT_BYTES} bytes")));
    }
    Ok(())
}

fn check_name(what: &str, name: &str) -> Result<(), String> {
    match name {
        "" => Err(format!("{what} is empty")),
        _ if name.len() > MAX_NAME_BYTES => Err(format!("{what} is longer than {MAX_NAME_BYTES} bytes")),
        _ if name.contains(char::is_control) => Err(format!("{what}, {name:?}, holds a control character")),
        _ => Ok(()),
    }
}

/// Creates all of them or none. One that exists already is no error.
#[derive(Debug, Serialize, Deserialize)]
pub struct CreateAcls(pub Vec<Acl>);

impl CreateAcls {
    /// Refuses an ACL that could never match a request: were it a denial, its author would think it in force.
    pub fn check(acl: &Acl) -> Result<(), Refusal> {
        let checked = || {
            check_name("the resource's name", &acl.name)?;
            check_name("the principal", &acl.rule.principal)?;
            if acl.rule.principal.strip_prefix("User:").is_none_or(str::is_empty) {
                return Err(format!("the principal is {:?}, and must be User:NAME or User:*", acl.rule.principal));
            }
            if acl.resource == ResourceKind::Cluster && (acl.pattern, &*acl.name) != (Pattern::Literal, CLUSTER_NAME) {
                return Err(format!("the cluster's only name is the literal {CLUSTER_NAME}"));
            }
            Ok(())
        };
        checked().map_err(|why| Cause::InvalidRequest.because(why))
    }
}

impl Operation for CreateAcls {
    const NAME: &str = "CreateAcls";
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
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

#[derive(Debug, Serialize, Deserialize)]
pub struct DeleteAcls(pub Vec<AclFilter>);

impl Operation for DeleteAcls {
    const NAME: &str = "DeleteAcls";
    /// What each filter removed. An ACL that several select is listed under the first.
    type Reply = Vec<Vec<Acl>>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Self::Reply, Refusal> {
        if self.0.len() > MAX_FILTERS {
            return Err(Cause::InvalidRequest.because(format!("a request has at most {MAX_FILTERS} filters")));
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
    use std::collections::BTreeSet;

    use raftsman_metadata::Image;
    use raftsman_metadata::acl::{Action, Permission, Rule};
    use raftsman_metadata::settings::Configs;

    use super::*;
    use crate::decide::{Facts, decide};

    fn run<O: Operation>(image: &mut Image, operation: &O) -> Result<O::Reply, Cause> {
        let facts = Facts { settings: &Configs::new(), heartbeating: &BTreeSet::new() };
        let decision = decide(image, facts, operation).map_err(|refusal| refusal.cause)?;
        decision.changes.iter().for_each(|change| image.apply(change));
        Ok(decision.reply)
    }

    fn salted(scram: Scram, iterations: u32) -> Credentials {
        [(scram, Credential { salt: vec![1], iterations, stored_key: vec![2], server_key: vec![3] })].into()
    }

    #[test]
    fn a_user_lasts_as_long_as_it_has_a_credential() {
        use Scram::{Sha256, Sha512};
        let mut image = Image::default();
        for (edit, outcome, mechanisms) in [
            (UserEdit::Replace(salted(Sha256, 4096)), Err(Cause::UnknownUser), &[][..]),
            (UserEdit::Create(salted(Sha256, 4095)), Err(Cause::InvalidCredential), &[]),
            (UserEdit::Create(salted(Sha256, 4096)), Ok(()), &[Sha256]),
            (UserEdit::Create(salted(Sha256, 4096)), Ok(()), &[Sha256]),
            (UserEdit::Create(salted(Sha256, 8192)), Err(Cause::UserExists), &[Sha256]),
            (UserEdit::Merge(salted(Sha512, 4096)), Ok(()), &[Sha256, Sha512]),
            (UserEdit::Replace(salted(Sha512, 8192)), Ok(()), &[Sha512]),
            (UserEdit::Remove(vec![Sha512, Sha256]), Err(Cause::UnknownUser), &[Sha512]),
            (UserEdit::Remove(vec![Sha512]), Ok(()), &[]),
            (UserEdit::Delete, Err(Cause::UnknownUser), &[]),
        ] {
            let operation = AlterUser { name: "ann".into(), edit };
            assert_eq!(run(&mut image, &operation), outcome, "{operation:?}");
            assert_eq!(Vec::from_iter(image.users().flat_map(|(_, held)| held.keys().copied())), mechanisms);
            assert_eq!(image.user("ann").is_none(), mechanisms.is_empty());
        }
        for name in ["", "*", "ANONYMOUS", "a\nb"] {
            let operation = AlterUser { name: name.into(), edit: UserEdit::Merge(salted(Sha256, 4096)) };
            assert_eq!(run(&mut image, &operation), Err(Cause::InvalidCredential), "{name}");
        }
    }

    #[test]
    fn acls_are_created_all_or_none_and_deleted_once() {
        let acl = |principal: &str| {
            let rule =
                Rule { principal: principal.into(), host: None, action: Action::Read, permission: Permission::Deny };
            Acl { resource: ResourceKind::Topic, pattern: Pattern::Literal, name: "t".into(), rule }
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
