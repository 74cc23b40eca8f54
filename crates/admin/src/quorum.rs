//! Telling callers that an answer may be out of date, because this node sees no Raft quorum.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use raftsman_rpc::admin::WARNING_HEADER;

use crate::admin::Admin;

impl Admin {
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
