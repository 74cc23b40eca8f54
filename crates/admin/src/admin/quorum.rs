//! Warns callers that a response may be stale, because this node sees no Raft quorum.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use raftsman_metadata::Image;
use raftsman_rpc::admin::WARNING_HEADER;
use tonic::Status;

use crate::admin::Admin;
use crate::status::refused;

impl Admin {
    /// An image with everything that the cluster had committed when this was called. Without a quorum, it is what this
    /// node last knew.
    pub(crate) async fn latest_image(&self) -> Result<Image, Status> {
        if self.controller.sees_quorum().await {
            let fresh = self.controller.fresh_image().await;
            if fresh.is_ok() || self.controller.sees_quorum().await {
                return fresh.map_err(refused);
            }
        }
        self.image().await
    }

    /// As [`Self::latest_image`], for a call that must not go by a stale one. It fails without a quorum.
    pub(crate) async fn fresh_image(&self) -> Result<Image, Status> {
        self.image().await?;
        self.controller.fresh_image().await.map_err(refused)
    }

    pub(crate) async fn quorum_warning(&self) -> Option<String> {
        let node = self.controller.node_id();
        let warning =
            || format!("node {node} sees no Raft quorum, so this is only what it last knew, and may be stale");
        (!self.controller.sees_quorum().await).then(warning)
    }
}

/// Puts the warning in a gRPC reply's headers. An error gets it too: a topic that is not found here may exist.
pub(crate) async fn warn(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let warning = admin.quorum_warning().await.and_then(|warning| warning.parse().ok());
    warning.into_iter().for_each(|warning| _ = response.headers_mut().insert(WARNING_HEADER, warning));
    response
}
