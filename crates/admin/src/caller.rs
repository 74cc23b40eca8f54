//! Who made a request, and what the ACLs let them do and see.

use std::collections::BTreeSet;
use std::time::Instant;

use axum::http::Extensions;
use futures_util::{StreamExt, stream};
use raftsman_host::time;
use raftsman_metadata::acl::AclOperation;
use raftsman_metadata::{Author, Image};
use raftsman_rpc::admin::{Group, GroupSummary};
use raftsman_security::{Access, Identity, Resource};
use tonic::Status;

use crate::admin::Admin;
use crate::views;

/// How many groups are described at once, to learn which topics their totals hold.
const GROUPS_AT_ONCE: usize = 16;

/// The principal behind a request, with the users and ACLs as they were when it arrived.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) admin: Admin,
    identity: Identity,
    has_logged_in: bool,
    image: Image,
    /// When the token expires that the request came with.
    expires: Option<Instant>,
}

impl Caller {
    pub(crate) fn new(admin: Admin, identity: Identity, has_logged_in: bool, image: Image) -> Self {
        Self { admin, identity, has_logged_in, image, expires: None }
    }

    pub(crate) fn until(self, expires: Option<Instant>) -> Self {
        Self { expires, ..self }
    }

    pub(crate) fn expires(&self) -> Option<Instant> {
        self.expires
    }

    /// The caller that the guard has attached to a request. Its token was checked with the headers, which the body may
    /// have followed much later.
    pub(crate) fn of(request: &Extensions) -> Result<Self, Status> {
        let caller: &Self = request.get().ok_or_else(|| Status::internal("the caller was not identified"))?;
        caller.check_expiry().map(|()| caller.clone())
    }

    fn check_expiry(&self) -> Result<(), Status> {
        match self.expires {
            Some(expires) if expires <= time::now() => Err(Status::unauthenticated("the token has expired")),
            _ => Ok(()),
        }
    }

    /// The same caller under the current users and ACLs, for a streaming call.
    pub(crate) fn refreshed(&self) -> Result<Self, Status> {
        self.check_expiry()?;
        let image = self.admin.controller.image();
        if self.has_logged_in && !image.has_kept_user(self.identity.principal.name(), self.image.version()) {
            return Err(Status::unauthenticated("the user has been deleted"));
        }
        Ok(self.under(image))
    }

    /// The same caller under the ACLs of another image.
    pub(crate) fn under(&self, image: Image) -> Self {
        Self { image, ..self.clone() }
    }

    /// The name of the caller's principal, unless it is anonymous.
    pub(crate) fn name(&self) -> Option<&str> {
        (!self.identity.principal.is_anonymous()).then(|| self.identity.principal.name())
    }

    /// The handle through which to make this caller's changes.
    pub(crate) fn acting_admin(&self) -> Admin {
        let Identity { principal, host } = &self.identity;
        self.admin.acting_for(Author { principal: principal.as_str().to_owned(), host: host.to_canonical() })
    }

    /// Requires an operation on a resource, and logs a denial.
    pub(crate) fn needs(&self, operation: AclOperation, resource: Resource<'_>) -> Result<(), Status> {
        self.access().check(operation, resource).map_err(|denied| Status::permission_denied(denied.to_string()))
    }

    /// Whether an operation is allowed. It logs nothing, and serves to filter a response.
    pub(crate) fn may(&self, operation: AclOperation, resource: Resource<'_>) -> bool {
        self.access().allows(operation, resource)
    }

    pub(crate) fn sees_topic(&self, name: &str) -> bool {
        self.may(AclOperation::Describe, Resource::Topic(name))
    }

    /// Whether a list of groups may show this one. As in Kafka, Describe on the cluster shows every group.
    pub(crate) fn lists_group(&self, id: &str) -> bool {
        self.may(AclOperation::Describe, Resource::Cluster) || self.may(AclOperation::Describe, Resource::Group(id))
    }

    /// Removes from a group's description the topics that the caller may not describe.
    pub(crate) fn hide_topics_of(&self, group: &mut Group) {
        if !self.access().is_unrestricted() {
            views::groups::hide_topics(group, |topic| self.sees_topic(topic));
        }
    }

    /// Takes the topics that the caller may not describe out of the groups' totals, and returns the groups that had any.
    /// Describe on the cluster shows every lag, in the metrics.
    pub(crate) async fn hide_lag_of(&self, summaries: &mut [GroupSummary]) -> BTreeSet<String> {
        if self.may(AclOperation::Describe, Resource::Cluster) {
            return BTreeSet::new();
        }
        let hide = async |summary: &mut GroupSummary| {
            let unknown = Group { total_lag: -1, ..Group::default() };
            let mut group = views::groups::describe(&self.admin, &summary.id).await.unwrap_or(unknown);
            if group.total_lag >= 0 && group.partitions.iter().all(|partition| self.sees_topic(&partition.topic)) {
                return None;
            } else if group.total_lag >= 0 {
                self.hide_topics_of(&mut group);
            }
            summary.total_lag = group.total_lag;
            summary.uncommitted_partitions = group.uncommitted_partitions;
            summary.uncounted_partitions = group.uncounted_partitions;
            summary.dead_letters = group.dead_letters;
            Some(summary.id.clone())
        };
        let hidden = stream::iter(Vec::from_iter(summaries.iter_mut().map(hide))).buffer_unordered(GROUPS_AT_ONCE);
        hidden.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    pub(crate) fn access(&self) -> Access<'_> {
        self.admin.authorizer.access(self.image.acls(), &self.identity)
    }
}
