//! Storing the configs of groups, within the limits on them.

use raftsman_metadata::Change;
use raftsman_metadata::settings::Configs;

use super::{Cause, Draft, Refusal};

/// Every node holds the configs of every group, and they outlive their group.
const MAX_GROUPS: usize = 10_000;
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
    if before.is_empty() && draft.image.configured_groups().len() >= MAX_GROUPS {
        let message = format!("at most {MAX_GROUPS} groups can have configs; unset those of groups that are gone");
        return Err(Cause::InvalidRequest.because(message));
    }
    draft.push(Change::ConfigureGroup(group.to_owned(), configs));
    Ok(())
}
