//! The gRPC services, as the console calls them: in this process, and through the same guard as any other caller.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use raftsman_rpc::admin::cluster_service_server::ClusterService;
use raftsman_rpc::admin::config_service_server::ConfigService;
use raftsman_rpc::admin::group_service_server::GroupService;
use raftsman_rpc::admin::reassignment_service_server::ReassignmentService;
use raftsman_rpc::admin::topic_service_server::TopicService;
use raftsman_rpc::admin::transaction_service_server::TransactionService;
use tonic::{Request, Status};

use super::ErrorPage;
use crate::caller::Caller;
use crate::grpc::Events;

/// The services that pages call. The guard attaches its own to each request.
pub(crate) trait Services:
    ClusterService<WatchClusterStream = Events>
    + ConfigService
    + GroupService
    + ReassignmentService
    + TopicService
    + TransactionService
{
}

/// The services, and whose calls are made of them.
pub(crate) struct Api {
    pub(super) services: &'static dyn Services,
    pub(super) caller: Caller,
}

impl Api {
    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(self.caller.clone());
        request
    }
}

impl<S: Sync> FromRequestParts<S> for Api {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ErrorPage> {
        let services = parts.extensions.get().copied().ok_or_else(|| Status::internal("the route has no guard"))?;
        Ok(Self { services, caller: Caller::of(&parts.extensions)? })
    }
}
