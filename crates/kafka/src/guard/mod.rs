//! Authorisation: which request needs which right, as in Kafka. No handler knows of it.
//!
//! A guard takes out of a request what the caller may not ask. Once the handler has answered the rest, the guard adds
//! its refusals to the response, and takes out what the caller may not see.

mod cluster;
mod groups;
mod metadata;
mod offsets;
mod records;
mod shares;
mod topics;
mod transactions;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Request, StrBytes};
use raftsman_metadata::Image;
use raftsman_metadata::acl::AclOperation;
use raftsman_security::{Access, Resource};
use raftsman_wire::acl_codes::OPERATIONS;

use crate::caller::{Call, Caller};
use crate::translate::text;

pub(crate) use groups::MemberAuthorizer;
pub(crate) use records::{check_fetch, may_transact, topic_to_write, topic_to_write_by_id};

const CLUSTER_DENIED: ResponseError = ResponseError::ClusterAuthorizationFailed;
const GROUP_DENIED: ResponseError = ResponseError::GroupAuthorizationFailed;
const TOPIC_DENIED: ResponseError = ResponseError::TopicAuthorizationFailed;
const TRANSACTION_DENIED: ResponseError = ResponseError::TransactionalIdAuthorizationFailed;

pub(crate) trait Guarded: Request {
    /// Takes out of the request what the caller may not ask. `Err` is the whole response, and then the handler does not
    /// run.
    fn screen(&mut self, gate: &Gate<'_>) -> Screening<Self::Response>;
}

/// What to change in the response once the handler has run, or else the whole response.
type Screening<R> = Result<Amendment<R>, R>;
type Amendment<R> = Box<dyn FnOnce(&mut R, &Gate<'_>) + Send>;

/// One caller's rights, as of one image.
pub(crate) struct Gate<'a> {
    call: &'a Call<'a>,
    image: &'a Image,
    access: Access<'a>,
}

pub(crate) async fn around<R: Guarded, F: Future<Output = R::Response>>(
    call: &Call<'_>,
    mut request: R,
    handler: impl FnOnce(R) -> F,
) -> R::Response {
    if is_unrestricted(call) {
        return handler(request).await;
    }
    let amendment = match Gate::with(call, |gate| request.screen(gate)) {
        Ok(amendment) => amendment,
        Err(refusal) => return refusal,
    };
    let mut response = handler(request).await;
    Gate::with(call, |gate| amendment(&mut response, gate));
    response
}

/// Whether no ACL binds the caller.
fn is_unrestricted(caller: &Caller) -> bool {
    !caller.authorizer.restricts(&caller.identity.principal)
}

impl Gate<'_> {
    fn with<T>(call: &Call<'_>, judge: impl FnOnce(&Gate<'_>) -> T) -> T {
        let image = &call.cluster.controller.image();
        judge(&Gate { call, image, access: call.authorizer.access(image.acls(), &call.identity) })
    }

    /// Whether the caller may not do this to something that it asked for by name. A denial is logged.
    fn denies(&self, operation: AclOperation, resource: Resource<'_>) -> bool {
        self.access.check(operation, resource).is_err()
    }

    fn shows(&self, resource: Resource<'_>) -> bool {
        self.access.allows(AclOperation::Describe, resource)
    }

    /// Screens a request that needs one right, and is then answered whole.
    fn require<R>(
        &self,
        operation: AclOperation,
        resource: Resource<'_>,
        refusal: impl FnOnce(i16) -> R,
    ) -> Screening<R> {
        if self.denies(operation, resource) { Err(refusal(denial(resource).code())) } else { unamended() }
    }

    /// Takes the items that are denied out of a request.
    fn withhold<T>(&self, items: &mut Vec<T>, operation: AclOperation, resource: fn(&T) -> Resource<'_>) -> Vec<T> {
        items.extract_if(.., |item| self.denies(operation, resource(item))).collect()
    }

    /// Narrows a response's `authorized_operations`, if they were asked for.
    fn narrow(&self, operations: &mut i32, resource: Resource<'_>) {
        for &(code, operation) in OPERATIONS {
            if *operations > 0 && *operations & 1 << code != 0 && !self.access.allows(operation, resource) {
                *operations &= !(1 << code);
            }
        }
    }
}

fn unamended<R>() -> Screening<R> {
    Ok(Box::new(|_, _| ()))
}

fn amended<R>(amendment: impl FnOnce(&mut R, &Gate<'_>) + Send + 'static) -> Screening<R> {
    Ok(Box::new(amendment))
}

/// Adds refusals to one of the response's lists.
fn adding<R: 'static, T: Send + 'static>(
    list: fn(&mut R) -> &mut Vec<T>,
    refusals: impl IntoIterator<Item = T>,
) -> Screening<R> {
    let refusals = Vec::from_iter(refusals);
    amended(move |response, _| list(response).extend(refusals))
}

fn denial(resource: Resource<'_>) -> ResponseError {
    match resource {
        Resource::Cluster => CLUSTER_DENIED,
        Resource::Topic(_) => TOPIC_DENIED,
        Resource::Group(_) => GROUP_DENIED,
        Resource::TransactionalId(_) => TRANSACTION_DENIED,
    }
}

fn needs(right: &str) -> Option<StrBytes> {
    Some(text(&format!("Authorization failed: it needs {right}")))
}
