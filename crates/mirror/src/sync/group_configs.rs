//! Copying the groups' configs.

use std::collections::BTreeMap;

use raftsman_decisions::{CopyGroupConfigs, MAX_CONFIGURED_GROUPS};
use raftsman_metadata::settings::{Configs, Scope};

use super::Syncer;
use crate::source::SourceError;

/// More notes than this are counted and not listed, since one missing right can give every group a note.
const MAX_NOTES: usize = 10;

impl Syncer {
    /// Returns notes on what is left behind, which holds up no promotion, or else a problem that does.
    pub(super) async fn copy_group_configs(&self) -> Result<Vec<String>, String> {
        let mut notes = self
            .follow_group_configs()
            .await
            .map_err(|error| format!("the groups' configs cannot be copied: {error}"))?;
        let more = notes.split_off(notes.len().min(MAX_NOTES)).len();
        notes.extend((more > 0).then(|| format!("there are {more} more notes on the groups' configs")));
        Ok(notes)
    }

    async fn follow_group_configs(&self) -> Result<Vec<String>, SourceError> {
        let Some(mirror) = self.image().mirror(self.context.name()).cloned() else { return Ok(Vec::new()) };
        let Some(mut names) = self.context.source.configured_groups().await? else {
            let right = "the source's ACLs must allow the mirror DescribeConfigs on the cluster";
            return Ok(vec![format!("any configs that groups have are not copied: {right}")]);
        };
        names.retain(|group| self.groups.matches(group));
        names.sort();
        let (mut groups, mut notes) = (BTreeMap::new(), Vec::new());
        if names.len() > MAX_CONFIGURED_GROUPS {
            notes.push(format!("the configs of only {MAX_CONFIGURED_GROUPS} of {} groups are copied", names.len()));
            names.truncate(MAX_CONFIGURED_GROUPS);
        }
        let left_behind = |group: &str, cause: &str| format!("the configs of group {group:?} are not copied: {cause}");
        let mut described = self.context.source.group_configs(&names).await?;
        for group in names {
            let configs = match described.remove(&group).unwrap_or_else(|| Err(SourceError::new("none were given"))) {
                Ok(configs) => valid_here(&group, &configs, &mut notes),
                Err(error) => {
                    notes.push(left_behind(&group, &error.0));
                    mirror.copied_group_configs.get(&group).cloned().unwrap_or_default()
                }
            };
            groups.extend((!configs.is_empty()).then_some((group, configs)));
        }
        if groups != mirror.copied_group_configs {
            let copied = self.context.cluster().submit(CopyGroupConfigs { mirror: mirror.name.clone(), groups }).await;
            notes.extend(copied.map_err(SourceError::new)?.iter().map(|(group, cause)| left_behind(group, cause)));
        }
        Ok(notes)
    }
}

/// The configs that this cluster knows, in their one spelling. Each of the others gets a note.
fn valid_here(group: &str, configs: &Configs, notes: &mut Vec<String>) -> Configs {
    let (valid, faults) = Scope::Group.validate_all(configs.iter().map(|(key, value)| (&**key, &**value)));
    notes.extend(faults.iter().map(|fault| format!("a config of group {group:?} is not copied: {fault}")));
    valid.configs
}
