//! The operations that take a cluster to a manifest. Each is first decided on a copy of the image, by the code that the
//! Raft leader will run, so its check sees the effect of those before it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use raftsman_decisions::health::ClusterHealth;
use raftsman_decisions::{Facts, Operation, check_feature, decide};
use raftsman_ids::TopicId;
use raftsman_metadata::Image;
use raftsman_metadata::acl::AclOperation;
use raftsman_metadata::settings::{Configs, Layers, Scope};
use raftsman_peer::operations::RemoteOperation;
use raftsman_rpc::admin::{ApplyManifestResponse, ManifestAction, ManifestChange, ManifestSection, ValueChange};
use raftsman_security::Resource;
use tonic::Status;

use crate::admin::Admin;
use crate::caller::Caller;
use crate::rights::Right;
use crate::views::losses::losses;

/// A request can hold millions of mistakes.
const MAX_PROBLEMS: usize = 1000;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
    problems: Vec<String>,
    warnings: BTreeSet<String>,
    /// How many things are left in place only because pruning was not asked for.
    kept: i32,
    losses: Vec<String>,
    /// The topics to delete. One that is created again under its name makes another plan.
    topic_ids: Vec<TopicId>,
}

/// One operation, with what it changes.
pub(super) struct Step {
    pub(super) changes: Vec<ManifestChange>,
    pub(super) submit: Box<dyn FnOnce(Admin) -> BoxFuture<'static, Result<(), Status>> + Send>,
}

pub(super) struct Planner {
    pub(super) caller: Caller,
    /// The cluster as it will be after the steps so far.
    pub(super) image: Image,
    settings: Configs,
    /// The sections that list all there is to be of their kind.
    sections: Vec<ManifestSection>,
    prune: bool,
    plan: Plan,
}

/// What a change or a problem is about.
pub(super) struct Subject {
    pub(super) section: ManifestSection,
    pub(super) name: String,
}

impl Plan {
    pub(super) fn describe(&self) -> ApplyManifestResponse {
        let steps = if self.problems.is_empty() { &self.steps[..] } else { &[] };
        let changes = Vec::from_iter(steps.iter().flat_map(|step| step.changes.clone()));
        let mut digest = DefaultHasher::new();
        changes.iter().for_each(|change| digest.write(&change.encode_length_delimited_to_vec()));
        self.topic_ids.hash(&mut digest);
        ApplyManifestResponse {
            losses: self.losses.clone(),
            problems: self.problems.clone(),
            changes,
            plan_id: format!("{:016x}", digest.finish()),
            kept: self.kept,
            warnings: self.warnings.iter().cloned().collect(),
            ..ApplyManifestResponse::default()
        }
    }
}

impl Planner {
    pub(super) fn new(
        caller: Caller,
        image: Image,
        settings: Configs,
        sections: Vec<ManifestSection>,
        prune: bool,
    ) -> Self {
        Self { caller, image, settings, sections, prune, plan: Plan::default() }
    }

    /// `before` is the image that planning began with.
    pub(super) fn finish(mut self, before: &Image) -> Plan {
        let inherited = |image| Layers::new(&self.settings).running(image, None);
        for old in before.topics().filter(|topic| self.caller.sees_topic(&topic.name)) {
            let Some(new) = self.image.topic(old.id) else {
                self.plan.topic_ids.push(old.id);
                continue;
            };
            let losses = losses(inherited(before).topic(&old.configs), inherited(&self.image).topic(&new.configs));
            self.plan.losses.extend(losses.iter().map(|loss| format!("topic {}: {loss}", old.name)));
        }
        self.plan
    }

    fn covers(&self, section: ManifestSection) -> bool {
        self.sections.contains(&section)
    }

    /// Whether to delete one thing that the manifest leaves out.
    pub(super) fn prunes_one(&mut self, section: ManifestSection) -> bool {
        self.plan.kept += i32::from(self.covers(section) && !self.prune);
        self.covers(section) && self.prune
    }

    /// Whether the caller has a right. To lack it is a problem.
    pub(super) fn needs(&mut self, subject: &Subject, operation: AclOperation, resource: Resource<'_>) -> bool {
        self.caller.needs(operation, resource).map_err(|denied| self.problem(subject, denied.message())).is_ok()
    }

    /// As [`Self::needs`], for a change that a single call makes too.
    pub(super) fn requires(&mut self, subject: &Subject, right: Right<'_>) -> bool {
        self.caller.require(right).map_err(|denied| self.problem(subject, denied.message())).is_ok()
    }

    /// Whether there are as many problems as are reported, so that no more need be sought.
    pub(super) fn is_hopeless(&self) -> bool {
        self.plan.problems.len() == MAX_PROBLEMS
    }

    /// Whether the caller may see something. That is needed if the manifest `names` it. Otherwise it is only left alone.
    pub(super) fn sees(&mut self, subject: &Subject, right: AclOperation, resource: Resource<'_>, names: bool) -> bool {
        if names { self.needs(subject, right, resource) } else { self.caller.may(right, resource) }
    }

    pub(super) fn problem(&mut self, subject: &Subject, problem: impl Display) {
        if self.plan.problems.len() < MAX_PROBLEMS {
            self.plan.problems.push(format!("{}: {problem}", subject.name));
        }
    }

    pub(super) fn warn(&mut self, subject: &Subject, warning: impl Display) {
        self.plan.warnings.insert(format!("{}: {warning}", subject.name));
    }

    /// Says why something that the manifest leaves out is not deleted, to a caller who expects it to be.
    pub(super) fn spare(&mut self, subject: &Subject, why: impl Display) {
        if self.prune && self.covers(subject.section) {
            self.warn(subject, why);
        }
    }

    /// Adds an operation to the plan unless it would be refused. `changes` describes it, given its reply.
    pub(super) fn step<O: RemoteOperation>(
        &mut self,
        subject: &Subject,
        operation: O,
        changes: impl FnOnce(O::Reply) -> Vec<ManifestChange>,
    ) {
        if let Some(reply) = self.rehearse(subject, &operation) {
            let submit = move |admin: Admin| async move { admin.submit(operation).await.map(drop) }.boxed();
            self.plan.steps.push(Step { changes: changes(reply), submit: Box::new(submit) });
        }
    }

    fn rehearse<O: Operation>(&mut self, subject: &Subject, operation: &O) -> Option<O::Reply> {
        // Only the Raft leader knows who is alive and well. That decides where replicas go, and not whether they can.
        let (heartbeating, health) = (&BTreeSet::new(), &ClusterHealth::default());
        let facts = Facts { settings: &self.settings, heartbeating, health, founding_level: None };
        let decided =
            check_feature(&self.image, operation.feature()).and_then(|()| decide(&self.image, facts, operation));
        let decision = decided.map_err(|refusal| self.problem(subject, refusal)).ok()?;
        decision.changes.iter().for_each(|change| self.image.apply(change));
        decision.warnings.iter().for_each(|warning| self.warn(subject, warning));
        Some(decision.reply)
    }
}

impl Subject {
    pub(super) fn new(section: ManifestSection, name: impl Display) -> Self {
        Self { section, name: name.to_string() }
    }

    pub(super) fn change(&self, action: ManifestAction, values: Vec<ValueChange>) -> ManifestChange {
        ManifestChange { action: action.into(), section: self.section.into(), subject: self.name.clone(), values }
    }
}

/// The values that differ between two sets of configs or quotas.
pub(super) fn differences<V: PartialEq + ToString>(
    before: &BTreeMap<String, V>,
    after: &BTreeMap<String, V>,
) -> Vec<ValueChange> {
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let change = |key: &String| {
        let shown = |value: &V| if Scope::is_secret(key) { "<hidden>".to_owned() } else { value.to_string() };
        ValueChange { name: key.clone(), before: before.get(key).map(shown), after: after.get(key).map(shown) }
    };
    keys.into_iter().filter(|key| before.get(*key) != after.get(*key)).map(change).collect()
}
