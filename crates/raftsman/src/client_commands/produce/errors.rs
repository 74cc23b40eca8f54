//! Why records fail, in words that say what to do.

use std::sync::Mutex;
use std::time::Instant;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::client_commands::kafka_client::Warnings;

const NOT_ENOUGH_REPLICAS: &str =
    "NOT_ENOUGH_REPLICAS: fewer replicas are in sync than min.insync.replicas; see `raftsman cluster health`";
/// How librdkafka logs that error, and its twin for records that the leader had already appended.
const TOO_FEW_IN_SYNC: [&str; 2] = ["Not enough in-sync replicas", "insufficient number of in-sync replicas"];

/// Watches a producer's errors and log, to explain why its records fail.
///
/// librdkafka sends refused records again until they time out, and then reports only the timeout. The refusal shows
/// nowhere but in its debug log of brokers, so that log is always on, and is read here.
#[derive(Default)]
pub(crate) struct ProducerErrors {
    warnings: Warnings,
    shows_log: bool,
    /// When a leader last refused a write for lack of in-sync replicas.
    refused_at: Mutex<Option<Instant>>,
}

impl ProducerErrors {
    pub(super) fn of(given: &ClientConfig) -> Self {
        Self { shows_log: given.get("debug").is_some(), ..Self::default() }
    }

    pub(super) fn with_broker_log(given: &ClientConfig) -> ClientConfig {
        let (mut config, contexts) = (given.clone(), given.get("debug").into_iter().chain(["broker"]));
        config.set("debug", contexts.collect::<Vec<_>>().join(",")).set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    /// Says why a record failed that was handed to librdkafka at `sent`.
    pub(crate) fn explain(&self, error: &KafkaError, sent: Instant) -> String {
        use RDKafkaErrorCode::*;
        let was_refused = self.refused_at.lock().expect("no holder panics").is_some_and(|at| at >= sent);
        match error.rdkafka_error_code() {
            Some(MessageTimedOut | RequestTimedOut | PurgeQueue | PurgeInflight) if was_refused => {
                format!(
                    "not acknowledged, though perhaps written, while writes were refused with {NOT_ENOUGH_REPLICAS}"
                )
            }
            _ => explain(error),
        }
    }
}

impl ClientContext for ProducerErrors {
    fn error(&self, error: KafkaError, reason: &str) {
        self.warnings.error(error, reason);
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "REQERR" && TOO_FEW_IN_SYNC.iter().any(|words| message.contains(words)) {
            *self.refused_at.lock().expect("no holder panics") = Some(Instant::now());
            self.warnings.once(&format!("writes are refused with {NOT_ENOUGH_REPLICAS}"));
        }
        if self.shows_log {
            self.warnings.log(level, facility, message);
        }
    }
}

pub(crate) fn explain(error: &KafkaError) -> String {
    use RDKafkaErrorCode::*;
    match error.rdkafka_error_code() {
        Some(MessageTimedOut | RequestTimedOut) => {
            "not acknowledged in time, though perhaps written; `raftsman cluster health` shows whether the partition \
             lacks a leader or in-sync replicas"
        }
        Some(NotEnoughReplicas) => NOT_ENOUGH_REPLICAS,
        Some(NotEnoughReplicasAfterAppend) => {
            "NOT_ENOUGH_REPLICAS_AFTER_APPEND: written, but to fewer replicas than min.insync.replicas; see `raftsman \
             cluster health`"
        }
        Some(MessageSizeTooLarge) => "too large for the topic's max.message.bytes, or for -X message.max.bytes",
        Some(TopicAuthorizationFailed | ClusterAuthorizationFailed) => {
            "no ACL allows writing to the topic; a superuser can grant that with `raftsman acl add --producer`"
        }
        Some(PurgeQueue | PurgeInflight) => "not acknowledged before the interrupt, though perhaps written",
        Some(other) => return other.to_string(),
        None => return error.to_string(),
    }
    .into()
}
