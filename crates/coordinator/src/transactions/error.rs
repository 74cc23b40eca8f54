//! The transaction coordinator's errors.

/// Why a request was refused. Each has the code of Kafka's error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(i16)]
pub enum TransactionError {
    /// Sent as UNKNOWN_SERVER_ERROR, since Kafka has no code for this case.
    #[error("the transaction has too many partitions to store")]
    TooLargeToStore = -1,
    /// Tells the shell to repeat the call with an unused producer id. If it has none, the client is told that the
    /// coordinator is loading.
    #[error("a new producer id is needed")]
    NeedsProducerId = 14,
    #[error("the transactional id is empty or too long")]
    InvalidId = 42,
    #[error("there are too many transactional ids; reuse them, or lower transactional.id.expiration.ms")]
    TooManyIds = 44,
    #[error("no transaction is open, or it has ended the other way")]
    InvalidState = 48,
    #[error("the producer id does not belong to the transactional id, which may have expired")]
    UnknownProducer = 49,
    #[error("the timeout is not between 1 and transaction.max.timeout.ms")]
    InvalidTimeout = 50,
    #[error("the last transaction is still ending")]
    Concurrent = 51,
    #[error("a newer instance has the transactional id, or the transaction was aborted for taking too long")]
    Fenced = 90,
    #[error("the transactional id does not exist")]
    NotFound = 105,
    #[error("the partition was not added to an open transaction")]
    NotInTransaction = 120,
}

impl TransactionError {
    pub fn code(self) -> i16 {
        self as i16
    }
}
