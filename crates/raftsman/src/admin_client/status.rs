//! What a failed call means: a refusal by the node, or an outcome that is unknown.

use std::error::Error;
use std::time::Duration;

use tokio::time::timeout;
use tonic::{Code, Status};

use crate::client_security::NO_RIGHT_HINT;

/// A node's own answer that a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    code: Code,
    message: String,
}

impl Refusal {
    /// Adds advice to a refusal of the caller's identity or rights.
    pub(super) fn new(status: &Status, login_hint: &str) -> Self {
        let (code, cause) = (status.code(), cause(status));
        let message = match code {
            Code::Unauthenticated => format!("{cause}\n{login_hint}"),
            Code::PermissionDenied => format!("{cause}\n{NO_RIGHT_HINT}"),
            Code::Unimplemented => {
                "the node runs a release that lacks this call; docs/upgrades.md says how to upgrade it".into()
            }
            _ => cause,
        };
        Self { code, message }
    }

    pub(crate) fn is(error: &anyhow::Error, code: Code) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.code == code)
    }
}

pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let silence = |_| Status::deadline_exceeded(format!("no answer in {} s", limit.as_secs()));
    timeout(limit, call).await.map_err(silence)?
}

/// Whether the call may have taken effect. A status with a source was made on this side, by a broken connection.
pub(super) fn outcome_is_unknown(status: &Status) -> bool {
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown)
}

/// The innermost error, which says "Connection refused" where the outer ones say "transport error".
pub(super) fn cause(status: &Status) -> String {
    match std::iter::successors(status.source(), |&error| error.source()).last() {
        Some(innermost) => innermost.to_string(),
        None if status.message().is_empty() => status.code().description().into(),
        None => status.message().into(),
    }
}
