//! Plans the configs of the cluster, and of each node, group and topic.

use std::collections::{BTreeMap, BTreeSet};

use raftsman_decisions::{ConfigEdit, ConfigTarget, Configure, ignored_warning};
use raftsman_ids::NodeId;
use raftsman_metadata::Image;
use raftsman_metadata::acl::AclOperation::{AlterConfigs, DescribeConfigs};
use raftsman_metadata::settings::{Configs, Scope};
use raftsman_rpc::admin::{ManifestAction, ManifestConfigs, ManifestSection};
use raftsman_security::Resource;

use super::plan::{Planner, Subject, differences};

impl Planner {
    pub(super) fn cluster(&mut self, given: &Configs) {
        self.configure(&Subject::new(ManifestSection::Cluster, "the cluster"), &ConfigTarget::AllBrokers, given);
    }

    pub(super) fn nodes(&mut self, given: &BTreeMap<i32, ManifestConfigs>) {
        let none = ManifestConfigs::default();
        for id in BTreeSet::from_iter(self.image.nodes().map(|node| node.id.0).chain(given.keys().copied())) {
            let subject = Subject::new(ManifestSection::Nodes, format_args!("node {id}"));
            self.configure(&subject, &ConfigTarget::Broker(NodeId(id)), &given.get(&id).unwrap_or(&none).configs);
        }
    }

    pub(super) fn groups(&mut self, given: &BTreeMap<String, ManifestConfigs>) {
        let (image, none) = (self.image.clone(), ManifestConfigs::default());
        for id in BTreeSet::from_iter(image.configured_groups().map(|(id, _)| id).chain(given.keys())) {
            let subject = Subject::new(ManifestSection::Groups, format_args!("group {id:?}"));
            self.configure(&subject, &ConfigTarget::Group(id.clone()), &given.get(id).unwrap_or(&none).configs);
        }
    }

    /// Sets the `given` configs of something that exists, and prunes its others.
    pub(super) fn configure(&mut self, subject: &Subject, target: &ConfigTarget, given: &Configs) {
        let (scope, resource, current) = state_of(&self.image, target);
        if !self.sees(subject, DescribeConfigs, resource, !given.is_empty()) {
            return;
        }
        // Whether a secret differs would tell a mere reader whether a guess was right.
        if given.keys().any(|key| is_secret(key)) && !self.needs(subject, AlterConfigs, resource) {
            return;
        }
        let wanted = self.validate(subject, scope, &current, given);
        self.warn_of_overruled(subject, scope, &current, &wanted);
        let mut after = current.clone();
        after.retain(|key, _| {
            let is_named = wanted.contains_key(key) || given.contains_key(key);
            is_named || is_secret(key) || is_copied(&self.image, target, key) || !self.prunes_one(subject.section)
        });
        let deleted =
            current.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), ConfigEdit::Delete));
        // Values that stay are set as well, or an alias such as log.retention.hours would overwrite its setting.
        let set = wanted.iter().map(|(key, value)| (key.clone(), ConfigEdit::Set(value.clone())));
        let edits = deleted.chain(set).collect();
        after.extend(wanted);
        if after != current && self.needs(subject, AlterConfigs, resource) {
            let configure = Configure { target: target.clone(), edits, replace_all: false, validate_only: false };
            let change = subject.change(ManifestAction::Alter, differences(&current, &after));
            self.step(subject, configure, |_| vec![change]);
        }
    }

    /// Warns of a changed alias, such as `log.retention.hours`, that is without effect since its setting is given too.
    fn warn_of_overruled(&mut self, subject: &Subject, scope: Scope, current: &Configs, wanted: &Configs) {
        for (key, value) in wanted.iter().filter(|(key, value)| current.get(*key) != Some(value)) {
            let alone = scope.validate([(key.as_str(), value.as_str())]).map(|alone| alone.configs).unwrap_or_default();
            if let Some((setting, _)) =
                alone.iter().find(|(other, value)| *other != key && wanted.get(*other) != Some(value))
            {
                self.warn(subject, format_args!("{key} has no effect, since {setting} is given too"));
            }
        }
    }

    /// The valid ones of the `given` configs, as they would be stored. Each of the others is a problem.
    pub(super) fn validate(&mut self, subject: &Subject, scope: Scope, current: &Configs, given: &Configs) -> Configs {
        // An earlier release may have stored what this one refuses. To leave that as it is needs no check.
        let is_inherited = |key: &str, value: &str| {
            current.get(key).is_some_and(|stored| stored == value) && scope.validate([(key, value)]).is_err()
        };
        let pairs = given.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let (mut validated, faults) = scope.validate_all(pairs.filter(|(key, value)| !is_inherited(key, value)));
        faults.iter().for_each(|fault| self.problem(subject, fault));
        validated.ignored.iter().for_each(|key| self.warn(subject, ignored_warning(key)));
        for (key, value) in &mut validated.configs {
            if scope.is_already_set(current, key, value) {
                value.clone_from(&current[key]);
            }
        }
        validated.configs
    }
}

fn state_of<'a>(image: &Image, target: &'a ConfigTarget) -> (Scope, Resource<'a>, Configs) {
    let (scope, resource, configs) = match target {
        ConfigTarget::AllBrokers => (Scope::Cluster, Resource::Cluster, image.broker_configs(None)),
        ConfigTarget::Broker(id) => (Scope::Broker, Resource::Cluster, image.broker_configs(Some(*id))),
        ConfigTarget::Group(id) => (Scope::Group, Resource::Group(id), Some(image.group_configs(id))),
        ConfigTarget::Topic(name) => {
            (Scope::Topic, Resource::Topic(name), image.topic_named(name).map(|topic| &topic.configs))
        }
    };
    (scope, resource, configs.cloned().unwrap_or_default())
}

/// An export has no secrets, so a manifest that lacks one does not mean it to go.
fn is_secret(key: &str) -> bool {
    Scope::is_secret(&key.trim().to_ascii_lowercase())
}

/// Whether a config belongs to a mirror or a restore that is under way.
fn is_copied(image: &Image, target: &ConfigTarget, key: &str) -> bool {
    match target {
        ConfigTarget::Topic(name) => {
            image.topic_named(name).is_some_and(|topic| topic.restoring_from.is_some())
                || image.is_mirrored(name)
                    && image.mirrored_topic(name).is_some_and(|copy| copy.copied_configs.contains_key(key))
        }
        ConfigTarget::Group(id) => image
            .mirrors()
            .filter(|mirror| !mirror.is_promoted)
            .any(|mirror| mirror.copied_group_configs.get(id).is_some_and(|copied| copied.contains_key(key))),
        ConfigTarget::AllBrokers | ConfigTarget::Broker(_) => false,
    }
}
