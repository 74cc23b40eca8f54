use serde::{Deserialize, Serialize};

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnResult {
    Abort,
    Commit,
}
