//! Changing the settings of topics, groups and brokers while they run.

use std::collections::BTreeSet;

use raftsman_ids::NodeId;
use raftsman_metadata::settings::{
    CLEANUP_POLICY, Configs, ERRORS_DEADLETTERQUEUE_TOPIC_NAME, ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX,
    LOCAL_RETENTION_BYTES, LOCAL_RETENTION_MS, MAX_COMPACTION_LAG_MS, MIN_COMPACTION_LAG_MS, MIN_INSYNC_REPLICAS,
    REMOTE_STORAGE_ENABLE, REMOTE_STORAGE_URL, RETENTION_BYTES, RETENTION_MS, Scope, Validated, check_group_bounds,
};
use raftsman_metadata::{Change, Feature, Topic};

use super::{Cause, Draft, Operation, Refusal, bucket, group_configs};

#[derive(Debug)]
pub struct Configure {
    pub target: ConfigTarget,
    pub edits: Vec<(String, ConfigEdit)>,
    /// Whether what the edits do not name returns to its default.
    pub replace_all: bool,
    pub validate_only: bool,
}

#[derive(Clone, Debug)]
pub enum ConfigTarget {
    Topic(String),
    Broker(NodeId),
    AllBrokers,
    Group(String),
}

#[derive(Debug)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    Subtract(String),
}

impl ConfigEdit {
    fn text(&self) -> &str {
        match self {
            Self::Set(text) | Self::Append(text) | Self::Subtract(text) => text,
            Self::Delete => "",
        }
    }
}

impl Operation for Configure {
    /// The reply holds warnings.
    type Reply = Vec<String>;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<Vec<String>, Refusal> {
        match &self.target {
            ConfigTarget::Topic(name) => self.configure_topic(draft, name)?,
            ConfigTarget::Broker(node) => self.configure_brokers(draft, Some(*node))?,
            ConfigTarget::AllBrokers => self.configure_brokers(draft, None)?,
            ConfigTarget::Group(name) => self.configure_group(draft, name)?,
        }
        if self.validate_only {
            draft.changes.clear();
        }
        Ok(draft.warnings.clone())
    }

    fn reason(&self) -> String {
        "settings were changed".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        if matches!(self.target, ConfigTarget::Group(_)) {
            return Some(Feature::GROUP_CONFIGS);
        }
        let sets_level = |(key, edit): &(String, ConfigEdit)| key == "log.level" && matches!(edit, ConfigEdit::Set(_));
        self.edits.iter().any(sets_level).then_some(Feature::LOG_LEVEL)
    }
}

impl Configure {
    fn configure_topic(&self, draft: &mut Draft<'_>, name: &str) -> Result<(), Refusal> {
        let topic = draft.topic_named(name)?;
        let Validated { configs, ignored } = self.edit(draft, Scope::Topic, &topic.configs)?;
        check_consistent(draft, &configs)?;
        bucket::follow_configs(draft, &topic, &configs);
        check_compaction(draft, &*draft.topic_named(name)?, &configs)?;
        if configs != topic.configs || min_insync_replicas(draft, &configs) != topic.min_insync_replicas {
            put_topic_configs(draft, &topic, configs);
        }
        draft.warnings = warnings(&*draft.topic_named(name)?, &ignored);
        Ok(())
    }

    fn configure_brokers(&self, draft: &mut Draft<'_>, node: Option<NodeId>) -> Result<(), Refusal> {
        if let Some(id) = node.filter(|id| draft.image.node(*id).is_none()) {
            return Err(Cause::InvalidRequest.because(format!("node {id} is not in the cluster")));
        }
        let current = draft.image.broker_configs(node).cloned().unwrap_or_default();
        let scope = if node.is_some() { Scope::Broker } else { Scope::Cluster };
        let Validated { configs, ignored } = self.edit(draft, scope, &current)?;
        draft.warnings = ignored.iter().map(|key| ignored_warning(key)).collect();
        draft.push(Change::ConfigureBrokers(node, configs));
        follow_default_minimum(draft);
        Ok(())
    }

    fn configure_group(&self, draft: &mut Draft<'_>, name: &str) -> Result<(), Refusal> {
        let Validated { configs, ignored } = self.edit(draft, Scope::Group, draft.image.group_configs(name))?;
        check_group_bounds(draft.settings().group(&configs))?;
        draft.warnings = ignored.iter().map(|key| ignored_warning(key)).collect();
        let layers = draft.settings().group(&configs);
        let (topic, prefix) =
            (layers.text(ERRORS_DEADLETTERQUEUE_TOPIC_NAME), layers.text(ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX));
        let unusable = (!topic.is_empty() && !topic.starts_with(prefix)).then(|| {
            format!("topic {topic:?} can take no dead letters, since its name does not begin with {prefix:?}")
        });
        draft.warnings.extend(unusable);
        group_configs::put(draft, name, configs)
    }

    fn edit(&self, draft: &Draft<'_>, scope: Scope, current: &Configs) -> Result<Validated, Refusal> {
        let mut configs = if self.replace_all { Configs::new() } else { current.clone() };
        let mut given = Vec::new();
        for (earlier, (key, edit)) in self.edits.iter().enumerate() {
            scope.check_size(earlier, key, edit.text())?;
            let value = match edit {
                ConfigEdit::Set(value) => value.clone(),
                ConfigEdit::Delete => {
                    scope.unset(&mut configs, key)?;
                    continue;
                }
                ConfigEdit::Append(items) | ConfigEdit::Subtract(items) => {
                    let mut list: Vec<&str> = items_of(current_list(draft, scope, current, key)?).collect();
                    let named: BTreeSet<String> = items_of(items).map(str::to_ascii_lowercase).collect();
                    list.retain(|listed| !named.contains(&listed.to_ascii_lowercase()));
                    list.extend(items_of(items).filter(|_| matches!(edit, ConfigEdit::Append(_))));
                    list.join(",")
                }
            };
            given.push((key.as_str(), value));
        }
        let validated = scope.validate(given.iter().map(|(key, value)| (*key, value.as_str())))?;
        configs.extend(validated.configs);
        scope.check_count(&configs)?;
        Ok(Validated { configs, ignored: validated.ignored })
    }
}

fn current_list<'a>(draft: &'a Draft<'_>, scope: Scope, current: &'a Configs, key: &str) -> Result<&'a str, Refusal> {
    let setting = scope.setting(key)?;
    if !setting.kind.is_list() {
        return Err(Cause::InvalidConfig.because(format!("{key} is not a list, so it can only be set or deleted")));
    }
    let own = setting.node_name().filter(|_| scope != Scope::Topic).and_then(|name| current.get(name));
    Ok(own.map_or_else(|| draft.settings().topic(current).text(setting), String::as_str))
}

fn items_of(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn min_insync_replicas(draft: &Draft<'_>, configs: &Configs) -> usize {
    draft.settings().topic(configs).size(MIN_INSYNC_REPLICAS)
}

/// Brings topics that inherit `min.insync.replicas` into line with its default.
pub(super) fn follow_default_minimum(draft: &mut Draft<'_>) {
    for topic in draft.image.clone().topics() {
        if topic.min_insync_replicas != min_insync_replicas(draft, &topic.configs) {
            put_topic_configs(draft, topic, topic.configs.clone());
        }
    }
}

pub(super) fn put_topic_configs(draft: &mut Draft<'_>, topic: &Topic, configs: Configs) {
    let min_insync_replicas = min_insync_replicas(draft, &configs);
    draft.push(Change::ConfigureTopic { topic: topic.id, configs, min_insync_replicas });
    for (id, partition) in topic.partitions() {
        if partition.minimum_isr(min_insync_replicas) != partition.minimum_isr(topic.min_insync_replicas) {
            let _ = draft.try_edit(id, |partition| {
                partition.clear_elr();
                Ok(())
            });
        }
    }
}

pub(super) fn check_consistent(draft: &Draft<'_>, configs: &Configs) -> Result<(), Refusal> {
    let settings = draft.settings().topic(configs);
    let (least, most) = (settings.number(MIN_COMPACTION_LAG_MS), settings.number(MAX_COMPACTION_LAG_MS));
    if least > most {
        let message = format!("min.compaction.lag.ms ({least}) is above max.compaction.lag.ms ({most})");
        return Err(Cause::InvalidConfig.because(message));
    }
    if settings.flag(REMOTE_STORAGE_ENABLE) { check_tiered(draft, configs) } else { Ok(()) }
}

fn check_tiered(draft: &Draft<'_>, configs: &Configs) -> Result<(), Refusal> {
    let (settings, refuse) = (draft.settings().topic(configs), |why: &str| Err(Cause::InvalidConfig.because(why)));
    if !has_bucket(draft) {
        return refuse("remote.storage.enable needs a bucket: set remote.storage.url on every node");
    }
    if settings.lists(CLEANUP_POLICY, "compact") {
        return refuse("a compacted topic stays whole on the disks, so it cannot have remote.storage.enable");
    }
    for (local, whole) in [(LOCAL_RETENTION_BYTES, RETENTION_BYTES), (LOCAL_RETENTION_MS, RETENTION_MS)] {
        let limit = |setting| settings.limit(setting).unwrap_or(u64::MAX);
        if settings.text(local) != local.default && limit(local) > limit(whole) {
            let [local, whole] =
                [local, whole].map(|one| format!("{} ({})", one.topic_name().unwrap_or_default(), settings.text(one)));
            return refuse(&format!("{local} keeps more than {whole}"));
        }
    }
    Ok(())
}

/// Refuses to compact a topic that has records in the bucket, where a tombstone could not reach them.
fn check_compaction(draft: &Draft<'_>, topic: &Topic, configs: &Configs) -> Result<(), Refusal> {
    let has_remote = topic.partitions.iter().flat_map(|it| &it.remote).any(|remote| remote.manifest.is_some());
    if has_remote && draft.settings().topic(configs).lists(CLEANUP_POLICY, "compact") {
        let message = format!("topic {} still has records in the bucket, and so cannot be compacted", topic.name);
        return Err(Cause::InvalidConfig.because(message));
    }
    Ok(())
}

/// Whether the cluster has a bucket. A controller that is no broker may know of it only from the image.
pub(super) fn has_bucket(draft: &Draft<'_>) -> bool {
    !draft.settings().text(REMOTE_STORAGE_URL).is_empty() || draft.image.bucket().claim.is_some()
}

pub(super) fn warnings(topic: &Topic, ignored: &[String]) -> Vec<String> {
    let (name, minimum, replicas) = (&topic.name, topic.min_insync_replicas, topic.replication_factor());
    let too_high = (minimum > replicas).then(|| {
        format!("min.insync.replicas of {name} is {minimum}, above its replication factor, so it acts as {replicas}")
    });
    ignored.iter().map(|key| ignored_warning(key)).chain(too_high).collect()
}

pub fn ignored_warning(key: &str) -> String {
    format!("{key} has no meaning here, and is ignored")
}
