//! Who may use the admin port, and for what. Nothing but health checks and the console's assets is served past it.
//!
//! `visitor` finds out who is asking, and `calls` and `pages` say which right each gRPC call and HTTP route needs.

mod calls;
mod host;
mod pages;
mod visitor;

use axum::extract::FromRequestParts;
use axum::http::Extensions;
use axum::http::request::Parts;
use raftsman_metadata::Image;
use raftsman_metadata::acl::AclOperation;
use raftsman_rpc::admin::Group;
use raftsman_security::{Access, Identity, Resource};
use tonic::Status;

pub(crate) use self::calls::Guarded;
pub(crate) use self::pages::pages;
pub(crate) use self::visitor::{Visitor, identify};
use crate::admin::Admin;
use crate::console::Failed;

/// Who made a request, with the users and ACLs as they were when it came.
#[derive(Clone)]
pub(crate) struct Caller {
    admin: Admin,
    identity: Identity,
    has_logged_in: bool,
    image: Image,
}

impl Caller {
    fn of(request: &Extensions) -> Result<Self, Status> {
        request.get().cloned().ok_or_else(|| Status::internal("the caller was not identified"))
    }

    /// With the users and ACLs of now, for a call that lasts.
    fn again(&self) -> Result<Self, Status> {
        let image = self.admin.controller.image();
        if self.has_logged_in && !image.has_kept_user(self.identity.principal.name(), self.image.version()) {
            return Err(Status::unauthenticated("the user has been deleted"));
        }
        Ok(Self { image, ..self.clone() })
    }

    /// A denial is logged.
    fn needs(&self, operation: AclOperation, resource: Resource<'_>) -> Result<(), Status> {
        self.access().check(operation, resource).map_err(|denied| Status::permission_denied(denied.to_string()))
    }

    /// For leaving things out of an answer.
    pub(crate) fn may(&self, operation: AclOperation, resource: Resource<'_>) -> bool {
        self.access().allows(operation, resource)
    }

    pub(crate) fn sees_topic(&self, name: &str) -> bool {
        self.may(AclOperation::Describe, Resource::Topic(name))
    }

    /// As in Kafka, whoever may describe the cluster finds every group in a list.
    pub(crate) fn lists_group(&self, id: &str) -> bool {
        self.may(AclOperation::Describe, Resource::Cluster) || self.may(AclOperation::Describe, Resource::Group(id))
    }

    /// Leaves out the topics that it may not see.
    pub(crate) fn narrow_group(&self, group: &mut Group) {
        if !self.access().is_unrestricted() {
            crate::groups::narrow(group, |topic| self.sees_topic(topic));
        }
    }

    fn access(&self) -> Access<'_> {
        self.admin.authorizer.access(self.image.acls(), &self.identity)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Failed;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failed> {
        Ok(Self::of(&parts.extensions)?)
    }
}
