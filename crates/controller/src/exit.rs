//! Why a node must stop, though no one asked it to.

use raftsman_ids::NodeId;

use crate::raft::{Diverged, Unreadable};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExitReason {
    #[error("this node has been decommissioned")]
    Decommissioned,
    #[error("another process has registered under this node's id")]
    Replaced,
    #[error("the cluster was recovered from node {0} while this node ran; start it again, and it will rejoin")]
    Superseded(NodeId),
    #[error(transparent)]
    Diverged(Diverged),
    #[error(transparent)]
    Unreadable(Unreadable),
    #[error("Raft has stopped: {0}")]
    Failed(String),
}
