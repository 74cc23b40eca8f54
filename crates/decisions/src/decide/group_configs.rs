//! Storing the configs of groups within the limits on them, and copying them from a mirror's source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftsman_metadata::settings::{Configs, Scope};
use raftsman_metadata::{Change, Mirror};

use super::{Cause, Draft, Operation, Refusal};

/// Every node holds the configs of every group, and they outlive their group.
pub const MAX_CONFIGURED_GROUPS: usize = 10_000;
const MAX_GROUP_ID_BYTES: usize = 1000;

/// Replaces a group's configs.
pub(super) fn put(draft: &mut Draft<'_>, group: &str, configs: Configs) -> Result<(), Refusal> {
    if !(1..=MAX_GROUP_ID_BYTES).contains(&group.len()) {
        let message =
            format!("the id of a group with configs has 1 to {MAX_GROUP_ID_BYTES} bytes, not {}", group.len());
        return Err(Cause::InvalidRequest.because(message));
    }
    let before = draft.image.group_configs(group);
    if *before == configs {
        return Ok(());
    }
    if before.is_empty() && draft.image.configured_groups().len() >= MAX_CONFIGURED_GROUPS {
        let message =
            format!("at most {MAX_CONFIGURED_GROUPS} groups can have configs; unset those of groups that are gone");
        return Err(Cause::InvalidRequest.because(message));
    }
    draft.push(Change::ConfigureGroup(group.to_owned(), configs));
    Ok(())
}

/// Follows the changes to the configs of a source's groups since they were last copied. A value that was given here stays.
#[derive(Debug)]
pub struct CopyGroupConfigs {
    pub mirror: String,
    /// The configs of each of the mirror's groups that has any. They need not be within this cluster's bounds.
    pub groups: BTreeMap<String, Configs>,
}

impl Operation for CopyGroupConfigs {
    /// The groups whose configs cannot be stored, each with the reason.
    type Reply = Vec<(String, String)>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Self::Reply, Refusal> {
        let (mirror, none, mut refused) = (draft.mirror_named(&self.mirror)?, Configs::new(), Vec::new());
        if mirror.is_promoted {
            return Ok(refused);
        }
        let mut copied = mirror.copied_group_configs.clone();
        for group in BTreeSet::from_iter(mirror.copied_group_configs.keys().chain(self.groups.keys())) {
            let [before, now] = [&mirror.copied_group_configs, &self.groups].map(|all| all.get(group).unwrap_or(&none));
            if before == now {
                continue;
            }
            match follow(draft, group, before, now) {
                Ok(()) if now.is_empty() => _ = copied.remove(group),
                Ok(()) => _ = copied.insert(group.clone(), now.clone()),
                Err(refusal) => refused.push((group.clone(), refusal.message)),
            }
        }
        if copied != mirror.copied_group_configs {
            draft.push(Change::PutMirror(Arc::new(Mirror { copied_group_configs: copied, ..Mirror::clone(&mirror) })));
        }
        Ok(refused)
    }

    fn reason(&self) -> String {
        format!("mirror {} copied the configs of its source's groups", self.mirror)
    }
}

/// Changes a group's configs as the source has changed them, from `before` to `now`.
fn follow(draft: &mut Draft<'_>, group: &str, before: &Configs, now: &Configs) -> Result<(), Refusal> {
    let mut configs = Scope::Group.validate(now.iter().map(|(key, value)| (&**key, &**value)))?.configs;
    let here = draft.image.group_configs(group);
    configs.retain(|key, _| here.get(key) == before.get(key));
    configs.extend(here.clone().into_iter().filter(|(key, value)| before.get(key) != Some(value)));
    put(draft, group, configs)
}
