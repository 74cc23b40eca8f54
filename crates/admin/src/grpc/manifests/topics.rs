//! Plans the topics to create, to grow and to delete.

use std::collections::BTreeMap;

use raftsman_decisions::{AddPartitions, ConfigTarget, CreateTopic, DeleteTopic, Layout};
use raftsman_metadata::acl::AclOperation::Describe;
use raftsman_metadata::settings::{Configs, Scope};
use raftsman_metadata::{INTERNAL_TOPICS, Topic};
use raftsman_rpc::admin::{ManifestAction, ManifestSection, ManifestTopic, ValueChange};
use raftsman_security::Resource;

use super::plan::{Planner, Subject, differences};
use crate::rights::Right;

impl Planner {
    pub(super) fn topic(&mut self, name: &str, given: &ManifestTopic) {
        let subject = &subject(name);
        if INTERNAL_TOPICS.contains(&name) {
            return self.problem(subject, "the cluster keeps this topic for itself, so leave it out");
        }
        if self.is_hopeless() || !self.needs(subject, Describe, Resource::Topic(name)) {
            return;
        }
        match self.image.topic_named(name).cloned() {
            None => self.create(subject, name, given),
            Some(topic) => {
                self.resize(subject, &topic, given);
                self.configure(subject, &ConfigTarget::Topic(name.to_owned()), &given.configs);
            }
        }
    }

    /// Prunes the topics that are not among those `given`.
    pub(super) fn other_topics(&mut self, given: &BTreeMap<String, ManifestTopic>) {
        for topic in self.image.clone().topics() {
            if given.contains_key(&*topic.name) || topic.is_internal() || !self.caller.sees_topic(&topic.name) {
                continue;
            }
            let subject = &subject(&topic.name);
            if self.image.is_mirrored(&topic.name) {
                self.spare(subject, "it is mirrored, and so is not pruned");
            } else if topic.restoring_from.is_some() {
                self.spare(subject, "it is being restored, and so is not pruned");
            } else if self.prunes_one(subject.section) && self.requires(subject, Right::DeleteTopic(&topic.name)) {
                self.step(subject, DeleteTopic(topic.id), |()| {
                    vec![subject.change(ManifestAction::Delete, Vec::new())]
                });
            }
        }
    }

    fn create(&mut self, subject: &Subject, name: &str, given: &ManifestTopic) {
        let configs = self.validate(subject, Scope::Topic, &Configs::new(), &given.configs);
        if !self.requires(subject, Right::CreateTopic(name)) {
            return;
        }
        let count = |count: i32| (count != 0).then_some(count);
        let layout =
            Layout::Counts { partitions: count(given.partitions), replication_factor: count(given.replication_factor) };
        let create = CreateTopic { layout, configs: configs.into_iter().collect(), ..CreateTopic::named(name) };
        self.step(subject, create, |created| {
            let mut values = vec![
                size("partitions", None, created.partitions),
                size("replication_factor", None, created.replication_factor),
            ];
            values.extend(differences(&Configs::new(), &created.configs));
            vec![subject.change(ManifestAction::Create, values)]
        });
    }

    fn resize(&mut self, subject: &Subject, topic: &Topic, given: &ManifestTopic) {
        let (has, factor) = (topic.partitions.len(), topic.replication_factor());
        if ![0, factor as i32].contains(&given.replication_factor) {
            let wanted = given.replication_factor;
            let problem =
                format!("its replication factor is {factor}, not {wanted}; change that with `raftsman reassign`");
            self.problem(subject, problem);
        }
        let total = given.partitions;
        if total != 0 && total < has as i32 {
            self.problem(subject, format_args!("it has {has} partitions, not {total}, and the count can only rise"));
        } else if total > has as i32 && self.requires(subject, Right::AddPartitions(&topic.name)) {
            let grow = AddPartitions { topic: topic.name.to_string(), total, assigned: None, validate_only: false };
            let change = subject.change(ManifestAction::Alter, vec![size("partitions", Some(has), total)]);
            self.step(subject, grow, |()| vec![change]);
        }
    }
}

fn subject(name: &str) -> Subject {
    Subject::new(ManifestSection::Topics, format_args!("topic {}", name.escape_debug()))
}

fn size(name: &str, before: Option<usize>, after: impl ToString) -> ValueChange {
    ValueChange { name: name.into(), before: before.map(|count| count.to_string()), after: Some(after.to_string()) }
}
