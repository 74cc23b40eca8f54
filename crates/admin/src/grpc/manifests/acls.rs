//! Plans the ACLs to create and to delete.

use std::collections::BTreeSet;

use raftsman_decisions::{CreateAcls, DeleteAcls};
use raftsman_metadata::acl::AclOperation::{Alter, Describe};
use raftsman_metadata::acl::{Acl, AclFilter, Permission};
use raftsman_rpc::admin::{self as api, ManifestAction, ManifestChange, ManifestSection};
use raftsman_security::Resource::Cluster;

use super::plan::{Planner, Subject};
use crate::grpc::acls::parse;

/// The most ACLs that one operation creates, and deletes. The controller takes that many, whatever it holds already.
const CREATED_AT_ONCE: usize = 10_000;
const DELETED_AT_ONCE: usize = 100;

impl Planner {
    pub(super) fn acls(&mut self, given: &[api::Acl]) {
        let all = &Subject::new(ManifestSection::Acls, "ACLs");
        if !self.sees(all, Describe, Cluster, !given.is_empty()) {
            return;
        }
        let wanted = BTreeSet::from_iter(given.iter().filter_map(|acl| self.parse_acl(acl)));
        let before = self.image.clone();
        let mut missing = Vec::from_iter(wanted.iter().filter(|acl| !before.acls().contains(acl)).cloned());
        let is_copied =
            |acl: &Acl| before.mirrors().any(|mirror| !mirror.is_promoted && mirror.copied_acls.contains(acl));
        let others = before.acls().iter().filter(|acl| !wanted.contains(acl) && !is_copied(acl));
        let mut pruned = Vec::from_iter(others.filter(|_| self.prunes_one(all.section)));
        if missing.is_empty() && pruned.is_empty() || !self.needs(all, Alter, Cluster) {
            return;
        }
        // Denials come first and go last, so that no one gains for a moment a right that they have neither before nor after.
        missing.sort_by_key(|acl| acl.entry.permission != Permission::Deny);
        pruned.sort_by_key(|acl| acl.entry.permission == Permission::Deny);
        for acls in missing.chunks(CREATED_AT_ONCE) {
            self.step(all, CreateAcls(acls.to_vec()), |()| changes(ManifestAction::Create, acls));
        }
        for acls in pruned.chunks(DELETED_AT_ONCE) {
            let filters = acls.iter().cloned().map(AclFilter::only).collect();
            self.step(all, DeleteAcls(filters), |_| changes(ManifestAction::Delete, acls));
        }
        let afterwards = self.caller.under(self.image.clone());
        if !(afterwards.may(Alter, Cluster) && afterwards.may(Describe, Cluster)) {
            self.problem(
                all,
                "they would take away your own right to Alter or Describe the cluster, and so to undo this",
            );
        }
        if !self.caller.admin.authorizer.is_on() {
            self.warn(all, "they are not in force until the nodes have authorizer.class.name=StandardAuthorizer");
        }
    }

    fn parse_acl(&mut self, given: &api::Acl) -> Option<Acl> {
        let api::Acl { principal, resource_name, .. } = given;
        let subject = || Subject::new(ManifestSection::Acls, format_args!("ACL of {principal:?} on {resource_name:?}"));
        parse(given.clone()).map_err(|status| self.problem(&subject(), status.message())).ok()
    }
}

fn changes(action: ManifestAction, acls: &[Acl]) -> Vec<ManifestChange> {
    let subject = |acl| Subject::new(ManifestSection::Acls, format_args!("ACL {acl}"));
    acls.iter().map(|acl| subject(acl).change(action, Vec::new())).collect()
}
