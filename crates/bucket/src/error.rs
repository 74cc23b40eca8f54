//! Why the bucket did not do what was asked.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BucketError {
    /// The store is away, slow, full or refusing. The same call may work later.
    #[error("{url} does not work: {cause}")]
    Unavailable { url: String, cause: String },
    #[error("object {0} is missing")]
    Missing(String),
    #[error("object {path} is damaged: {fault}")]
    Damaged { path: String, fault: String },
    #[error("a newer release wrote object {0}; run that release")]
    Newer(String),
}

impl BucketError {
    /// Whether the object is gone for good, so that it is no use to ask again.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Damaged { .. })
    }

    pub(crate) fn damaged(path: &impl ToString, fault: impl ToString) -> Self {
        Self::Damaged { path: path.to_string(), fault: fault.to_string() }
    }
}

pub(crate) type Result<T, E = BucketError> = std::result::Result<T, E>;
