//! The result of a transaction.

use serde::{Deserialize, Serialize};

/// How a transaction ends. The variants' names are stored, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TxnResult {
    Abort,
    Commit,
}
