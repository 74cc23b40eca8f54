//! Creating, changing and deleting users.

use raftsman_metadata::acl::{AclOperation, CLUSTER_NAME, Permission, ResourceType};
use raftsman_metadata::{Change, Credential, CredentialOrigin, Credentials, Image, Scram, Superusers};

use super::{MAX_USERS, check_name};
use crate::decide::{Cause, Draft, Operation, Refusal};

const MAX_SALT_BYTES: usize = 256;
/// Kafka's bounds on SCRAM's iterations. A node does this work for each login with PLAIN.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16384;
/// The names that no user can have. The first is anyone who has not logged in, and the second is everyone.
const RESERVED_NAMES: [&str; 2] = ["ANONYMOUS", "*"];

#[derive(Debug)]
pub struct AlterUser {
    pub name: String,
    pub edit: UserEdit,
    pub superusers: Superusers,
}

#[derive(Debug)]
pub enum UserEdit {
    /// Creates a user that does not exist.
    Create(Credentials),
    /// Replaces all that a user has, so that no mechanism keeps the old password.
    Replace(Credentials),
    Delete,
    /// Sets some mechanisms, whether or not the user exists. Of the rest, it keeps those that a client asked for.
    Merge(Credentials),
    Remove(Vec<Scram>),
    /// Creates `sasl.bootstrap.user`, the first time that the cluster is given that name.
    Bootstrap(Credentials),
}

impl Operation for AlterUser {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let Self { name, edit, .. } = self;
        check_name("a user's name", name).map_err(|why| Cause::InvalidCredential.because(why))?;
        let before = draft.image.user(name).cloned();
        let existing =
            || before.clone().ok_or_else(|| Cause::UnknownUser.because(format!("there is no user {name:?}")));
        let after = match edit {
            UserEdit::Create(new) if before.as_ref().is_some_and(|before| before != new) => {
                return Err(Cause::UserExists.because(format!("user {name:?} exists already")));
            }
            UserEdit::Create(_) | UserEdit::Bootstrap(_) if before.is_none() && name.contains(':') => {
                return Err(
                    Cause::InvalidCredential.because("a user's name has no colon: HTTP's logins cannot carry one")
                );
            }
            UserEdit::Create(new) => new.clone(),
            UserEdit::Replace(new) => existing().map(|_| new.clone())?,
            UserEdit::Delete => existing().map(|_| Credentials::new())?,
            UserEdit::Bootstrap(_) if draft.image.bootstrap_users().contains(name) => return Ok(()),
            UserEdit::Bootstrap(new) => {
                let is_due = before.is_none()
                    && !draft.image.has_deleted_old_user(name)
                    && !self.may_have_been_deleted(&draft.image);
                draft.push(Change::NoteBootstrapUser(name.clone()));
                if !is_due {
                    return Ok(());
                }
                new.clone()
            }
            UserEdit::Merge(new) => {
                let kept = before.iter().flatten().filter(|(_, held)| !held.is_from_password());
                kept.map(|(scram, held)| (*scram, superseded(held))).chain(new.clone()).collect()
            }
            UserEdit::Remove(mechanisms) => {
                // Removing the newer credential must not make the older one the newest.
                let all = existing()?;
                let marked = |held: &Credential| if held.may_be_newest(&all) { held.clone() } else { superseded(held) };
                let mut left: Credentials = all.iter().map(|(scram, held)| (*scram, marked(held))).collect();
                for scram in mechanisms {
                    let missing = || Cause::UnknownUser.because(format!("user {name:?} has no {}", scram.name()));
                    left.remove(scram).ok_or_else(missing)?;
                }
                left
            }
        };
        after.values().try_for_each(check_credential)?;
        if after.is_empty() && self.superusers.names.contains(name) && !self.leaves_an_administrator(&draft.image) {
            let advice = "first create another user that super.users names";
            return Err(Cause::Unsafe.because(format!("user {name:?} is the only superuser who can log in; {advice}")));
        }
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

impl AlterUser {
    fn has_another_superuser(&self, image: &Image) -> bool {
        let Superusers { names, one_needs_no_password, .. } = &self.superusers;
        *one_needs_no_password || names.iter().any(|name| *name != self.name && image.user(name).is_some())
    }

    fn leaves_an_administrator(&self, image: &Image) -> bool {
        self.has_another_superuser(image)
            || !self.superusers.acls_are_on && image.users().any(|(name, _)| *name != self.name)
    }

    /// Whether a snapshot of format 1 may hide the bootstrap user's deletion. The sign is that someone has been given its
    /// powers. What all users can do while ACLs are off is no sign, and ends when they are turned on.
    fn may_have_been_deleted(&self, image: &Image) -> bool {
        let mut credentials = image.users().flat_map(|(_, held)| held.values());
        let is_older =
            image.bootstrap_users().is_empty() && credentials.any(|it| it.origin == CredentialOrigin::Unknown);
        let can_alter_users = image.acls().covering(ResourceType::Cluster, CLUSTER_NAME).any(|entry| {
            entry.permission == Permission::Allow && [AclOperation::Alter, AclOperation::All].contains(&entry.operation)
        });
        is_older && (self.has_another_superuser(image) || self.superusers.acls_are_on && can_alter_users)
    }
}

fn superseded(credential: &Credential) -> Credential {
    Credential { origin: CredentialOrigin::Superseded, ..credential.clone() }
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

#[cfg(test)]
mod tests {
    use raftsman_metadata::acl::{AccessControlEntry, Acl, PatternType};

    use super::*;
    use crate::decide::access::tests::run;

    fn salted(scram: Scram, iterations: u32) -> Credentials {
        [(
            scram,
            Credential {
                salt: vec![1],
                iterations,
                stored_key: vec![2],
                server_key: vec![3],
                origin: CredentialOrigin::Client,
            },
        )]
        .into()
    }

    /// Both mechanisms, with a salt such as a node makes.
    fn from_password(origin: CredentialOrigin) -> Credentials {
        let like = salted(Scram::Sha256, 4096).remove(&Scram::Sha256).unwrap();
        Scram::ALL
            .map(|scram| (scram, Credential { salt: vec![1; Credential::SALT_BYTES], origin, ..like.clone() }))
            .into()
    }

    /// Where `admin` and `ops` are superusers.
    fn alter(name: &str, edit: UserEdit) -> AlterUser {
        let names = ["admin", "ops"].map(String::from).into();
        AlterUser { name: name.into(), edit, superusers: Superusers { names, acls_are_on: true, ..Default::default() } }
    }

    fn with_users(names: &[&str], credentials: &Credentials) -> Image {
        let mut image = Image::default();
        names.iter().for_each(|name| image.apply(&Change::PutUser((*name).into(), credentials.clone())));
        image
    }

    fn origins(image: &Image) -> Vec<(Scram, CredentialOrigin)> {
        image.user("ann").unwrap().iter().map(|(scram, held)| (*scram, held.origin)).collect()
    }

    #[test]
    fn setting_one_mechanism_retires_what_a_node_made_and_supersedes_what_a_client_set() {
        use CredentialOrigin::{Client, Password, Superseded, Unknown};
        for origin in [Password, Unknown] {
            let mut image = with_users(&["ann"], &from_password(origin));
            run(&mut image, &alter("ann", UserEdit::Merge(salted(Scram::Sha512, 4096)))).unwrap();
            assert_eq!(origins(&image), [(Scram::Sha512, Client)]);
            run(&mut image, &alter("ann", UserEdit::Merge(salted(Scram::Sha256, 4096)))).unwrap();
            assert_eq!(origins(&image), [(Scram::Sha256, Client), (Scram::Sha512, Superseded)]);
        }
    }

    #[test]
    fn old_credentials_are_all_kept_and_an_older_one_does_not_become_the_newest() {
        use CredentialOrigin::{Superseded, Unknown};
        let javas = [b'a'; Credential::SALT_BYTES];
        for (salt, expected) in [([1; Credential::SALT_BYTES], Superseded), (javas, Unknown)] {
            let mut held = from_password(Unknown);
            held.get_mut(&Scram::Sha256).unwrap().salt = salt.into();
            held.get_mut(&Scram::Sha512).unwrap().salt = b"a client's".into();
            let mut image = with_users(&["ann"], &held);
            assert_eq!(image.user("ann"), Some(&held));
            run(&mut image, &alter("ann", UserEdit::Remove(vec![Scram::Sha512]))).unwrap();
            assert_eq!(origins(&image), [(Scram::Sha256, expected)]);
        }
    }

    #[test]
    fn an_older_cluster_without_acls_gets_a_bootstrap_user_unless_it_deleted_one() {
        for was_deleted in [false, true] {
            let mut image = with_users(&["ann"], &from_password(CredentialOrigin::Unknown));
            let entry = AccessControlEntry {
                principal: "User:ann".into(),
                host: None,
                operation: AclOperation::All,
                permission: Permission::Allow,
            };
            let (resource, pattern) = (ResourceType::Cluster, PatternType::Literal);
            image.apply(&Change::AddAcl(Acl { resource, pattern, name: CLUSTER_NAME.into(), entry }));
            if was_deleted {
                image.apply(&Change::PutUser("admin".into(), from_password(CredentialOrigin::Unknown)));
                image.apply(&Change::RemoveUser("admin".into()));
            }
            let mut bootstrap = alter("admin", UserEdit::Bootstrap(from_password(CredentialOrigin::Password)));
            bootstrap.superusers.acls_are_on = false;
            run(&mut image, &bootstrap).unwrap();
            assert_eq!(image.user("admin").is_none(), was_deleted);
        }
    }

    #[test]
    fn the_only_superuser_who_can_get_in_stays() {
        let held = from_password(CredentialOrigin::Password);
        for edit in [UserEdit::Delete, UserEdit::Remove(Scram::ALL.into())] {
            let mut deletion = alter("admin", edit);
            let outcome = |users, deletion: &AlterUser| run(&mut with_users(users, &held), deletion);
            assert_eq!(outcome(&["admin", "ann"], &deletion), Err(Cause::Unsafe));
            assert_eq!(outcome(&["admin", "ops"], &deletion), Ok(()));
            deletion.superusers.acls_are_on = false;
            assert_eq!(outcome(&["admin"], &deletion), Err(Cause::Unsafe));
            assert_eq!(outcome(&["admin", "ann"], &deletion), Ok(()));
            deletion.superusers.one_needs_no_password = true;
            assert_eq!(outcome(&["admin"], &deletion), Ok(()));
        }
    }

    #[test]
    fn a_bootstrap_user_is_created_once_and_not_where_an_older_cluster_may_have_deleted_it() {
        use CredentialOrigin::{Password, Unknown};
        let is_created = |image: &mut Image, name| {
            run(image, &alter(name, UserEdit::Bootstrap(from_password(Password)))).unwrap();
            image.user(name).is_some()
        };
        for (user, origin, expected) in [("ops", Password, true), ("ann", Unknown, true), ("ops", Unknown, false)] {
            let mut image = with_users(&[user], &from_password(origin));
            assert_eq!(is_created(&mut image, "admin"), expected, "{user} {origin:?}");
            image.apply(&Change::RemoveUser("admin".into()));
            assert!(!is_created(&mut image, "admin") && is_created(&mut image, "rescue"));
        }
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
            let operation = alter("ann", edit);
            assert_eq!(run(&mut image, &operation), outcome, "{operation:?}");
            assert_eq!(Vec::from_iter(image.users().flat_map(|(_, held)| held.keys().copied())), mechanisms);
            assert_eq!(image.user("ann").is_none(), mechanisms.is_empty());
        }
        for name in ["", "*", "ANONYMOUS", "a\nb"] {
            let operation = alter(name, UserEdit::Merge(salted(Sha256, 4096)));
            assert_eq!(run(&mut image, &operation), Err(Cause::InvalidCredential), "{name}");
        }
    }
}
