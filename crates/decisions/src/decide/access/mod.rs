//! Users and ACLs, and the limits that they share.

mod acls;
mod users;

pub use acls::{CreateAcls, DeleteAcls};
pub use users::{AlterUser, UserEdit};

/// These three limits keep all users and ACLs to a modest part of the largest snapshot.
const MAX_USERS: usize = 20_000;
const MAX_ACLS: usize = 50_000;
const MAX_NAME_BYTES: usize = 512;

fn check_name(what: &str, name: &str) -> Result<(), String> {
    match name {
        "" => Err(format!("{what} is empty")),
        _ if name.len() > MAX_NAME_BYTES => Err(format!("{what} is longer than {MAX_NAME_BYTES} bytes")),
        _ if name.contains(char::is_control) => Err(format!("{what}, {name:?}, holds a control character")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use raftsman_metadata::Image;
    use raftsman_metadata::settings::Configs;

    use crate::decide::{Cause, Facts, Operation, decide};

    pub(super) fn run<O: Operation>(image: &mut Image, operation: &O) -> Result<O::Reply, Cause> {
        let facts = Facts {
            settings: &Configs::new(),
            heartbeating: &BTreeSet::new(),
            health: &Default::default(),
            founding_level: None,
        };
        let decision = decide(image, facts, operation).map_err(|refusal| refusal.cause)?;
        decision.changes.iter().for_each(|change| image.apply(change));
        Ok(decision.reply)
    }
}
