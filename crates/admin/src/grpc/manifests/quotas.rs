//! Plans the quotas to set and to remove.

use std::collections::BTreeMap;

use raftsman_decisions::AlterQuotas;
use raftsman_metadata::acl::AclOperation::{AlterConfigs, DescribeConfigs};
use raftsman_metadata::quota::QuotaEntity;
use raftsman_rpc::admin::{EntityQuotas, ManifestAction, ManifestSection};
use raftsman_security::Resource::Cluster;

use super::plan::{Planner, Subject, differences};
use crate::grpc::quotas::{by_key, parsed};

impl Planner {
    pub(super) fn quotas(&mut self, given: &[EntityQuotas]) {
        let all = Subject::new(ManifestSection::Quotas, "quotas");
        if !self.sees(&all, DescribeConfigs, Cluster, !given.is_empty()) {
            return;
        }
        let mut wanted = BTreeMap::new();
        for EntityQuotas { entity, quotas } in given {
            let entity = parsed(entity.clone());
            if wanted.insert(entity.clone(), quotas.clone()).is_some() {
                self.problem(&all, format_args!("{entity} is given twice"));
            }
        }
        self.image.quotas().iter().for_each(|(entity, _)| _ = wanted.entry(entity.clone()).or_default());
        wanted.into_iter().for_each(|(entity, rates)| self.quotas_of(entity, rates));
    }

    fn quotas_of(&mut self, entity: QuotaEntity, wanted: BTreeMap<String, f64>) {
        let subject = &Subject::new(ManifestSection::Quotas, format_args!("quotas of {entity}"));
        let current = self.image.quotas().of(&entity).map(by_key).unwrap_or_default();
        let mut after = current.clone();
        after.retain(|key, _| wanted.contains_key(key) || !self.prunes_one(subject.section));
        after.extend(wanted);
        let values = differences(&current, &after);
        if !values.is_empty() && self.needs(subject, AlterConfigs, Cluster) {
            let edits = values.iter().map(|value| (value.name.clone(), after.get(&value.name).copied())).collect();
            let alter = AlterQuotas { entity, edits, validate_only: false };
            self.step(subject, alter, |()| vec![subject.change(ManifestAction::Alter, values)]);
        }
    }
}
