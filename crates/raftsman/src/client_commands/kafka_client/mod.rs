//! What `produce`, `consume` and `bench` share: librdkafka's settings, its warnings, and first contact with a cluster.

mod direct;
mod security;
pub(crate) mod token;
mod topic_admin;

use std::collections::HashSet;
use std::error::Error;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};
use raftsman_metadata::Address;
use raftsman_wire::Connection;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, ClientContext};

pub(crate) use self::direct::DirectConnector;
pub(crate) use self::topic_admin::{CLUSTER_DEFAULT, TopicAdmin};
use crate::client_commands::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::client_security::{NO_RIGHT_HINT, cannot_connect};
use crate::{arguments, output};

/// The Kafka addresses of `raftsman dev`.
const DEV_ADDRESSES: &str = "127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094";
/// How long the brokers have to give a first answer.
pub(crate) const CONTACT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one broker has. librdkafka turns from a frozen broker to the next only when asked again.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a topic that was just created may take to reach the broker that is asked.
const NEW_TOPIC_GRACE: Duration = Duration::from_secs(1);

const COMMON_DEFAULTS: [(&str, &str); 2] = [
    ("client.id", "raftsman"),
    // A client that a stale broker has sent to a dead leader would otherwise not refresh for five minutes.
    ("topic.metadata.refresh.interval.ms", "10000"),
];

/// Without this option, a producer creates any topic whose metadata it requests.
pub(crate) const NO_AUTO_CREATION: (&str, &str) = ("allow.auto.create.topics", "false");

/// librdkafka's second names for options that have a default here. Given both names, it would keep either value.
const ALIASES: [(&str, &str); 5] = [
    ("compression.codec", "compression.type"),
    ("request.required.acks", "acks"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("sasl.mechanisms", security::MECHANISM),
];

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Kafka addresses of one or more nodes
    #[arg(short, long, env = "RAFTSMAN_BOOTSTRAP_SERVER", value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(value_parser = arguments::address, default_value = DEV_ADDRESSES)]
    bootstrap_server: Vec<String>,
    /// Set a librdkafka option, such as compression.type=zstd; may be repeated
    #[arg(short = 'X', value_name = "OPTION=VALUE", value_parser = arguments::key_value)]
    options: Vec<(String, String)>,
    #[command(flatten)]
    security: security::Args,
}

/// Where the brokers are and how to get in, with whatever else the user has set.
#[derive(Clone)]
pub(crate) struct Brokers(ClientConfig);

impl Args {
    /// Reads the files that the flags name, and may ask for a password.
    pub(crate) fn open(&self) -> anyhow::Result<Brokers> {
        let mut given = ClientConfig::new();
        given.set("bootstrap.servers", self.bootstrap_server.join(","));
        for (key, value) in &self.options {
            given.set(ALIASES.iter().find(|(alias, _)| alias == key).map_or(key.as_str(), |(_, name)| name), value);
        }
        self.security.fill_in(&mut given)?;
        Ok(Brokers(given))
    }
}

impl Brokers {
    /// The user's options, over a command's defaults.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.0.clone();
        for &(key, value) in defaults.iter().chain(&COMMON_DEFAULTS) {
            if config.get(key).is_none() {
                config.set(key, value);
            }
        }
        if config.get("debug").is_some() {
            config.set_log_level(RDKafkaLogLevel::Debug);
        }
        config
    }

    pub(crate) fn direct_connector(&self) -> anyhow::Result<DirectConnector> {
        DirectConnector::new(&self.0)
    }

    /// Whether the brokers are those that a command turns to when it is told of none.
    pub(crate) fn are_default(&self) -> bool {
        self.0.get("bootstrap.servers") == Some(DEV_ADDRESSES)
    }

    pub(crate) fn has_token(&self) -> bool {
        self.0.get(token::SOURCE).is_some()
    }

    /// Connects to the first of the brokers that answers, without librdkafka.
    pub(crate) async fn connect_directly(&self) -> anyhow::Result<Connection> {
        let (direct, mut failure) = (self.direct_connector()?, anyhow!("no broker answered"));
        for address in self.addresses() {
            match tokio::time::timeout(CONTACT_TIMEOUT, direct.connect(&address)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => failure = cannot_connect(address, error),
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn addresses(&self) -> Vec<Address> {
        self.0.get("bootstrap.servers").unwrap_or_default().split(',').flat_map(str::parse).collect()
    }

    /// Fails on a wrong password or certificate, which librdkafka would retry for ever.
    fn check_access(&self) -> anyhow::Result<()> {
        let Ok(direct) = self.direct_connector() else { return Ok(()) };
        direct.check_access(self.addresses())
    }

    /// Waits for any broker to describe one topic, or all.
    pub(crate) fn metadata(
        &self,
        client: &Client<impl ClientContext>,
        topic: Option<&str>,
        interrupt: &Interrupt,
    ) -> anyhow::Result<Metadata> {
        let start = Instant::now();
        loop {
            ensure!(!interrupt.is_raised(), "interrupted while waiting for the cluster");
            if let Ok(metadata) = client.fetch_metadata(topic, ATTEMPT_TIMEOUT) {
                return Ok(metadata);
            }
            self.check_access()?;
            ensure!(
                start.elapsed() < CONTACT_TIMEOUT,
                "no broker answered in {} s\nStart a cluster with `raftsman dev`, or give its Kafka addresses in \
             --bootstrap-server or RAFTSMAN_BOOTSTRAP_SERVER.",
                CONTACT_TIMEOUT.as_secs()
            );
            thread::sleep(CHECK_INTERVAL);
        }
    }

    /// Waits for the cluster to say how many partitions a topic has, and checks that `wanted` is one of them.
    pub(crate) fn partition_count(
        &self,
        client: &Client<impl ClientContext>,
        topic: &str,
        wanted: Option<i32>,
        interrupt: &Interrupt,
    ) -> anyhow::Result<i32> {
        let start = Instant::now();
        let mut first_answer = None;
        let count = loop {
            let metadata = self.metadata(client, Some(topic), interrupt)?;
            let may_be_new = first_answer.get_or_insert_with(Instant::now).elapsed() < NEW_TOPIC_GRACE;
            let found = metadata.topics().first();
            match (
                found.and_then(|found| found.error()).map(Into::into),
                found.map_or(0, |found| found.partitions().len()),
            ) {
                (None, count @ 1..) => break i32::try_from(count)?,
                (None | Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) if may_be_new => {}
                (None | Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) => {
                    return Err(MissingTopic::new(client, topic).into());
                }
                (Some(RDKafkaErrorCode::LeaderNotAvailable), _) if start.elapsed() < CONTACT_TIMEOUT => {}
                (Some(RDKafkaErrorCode::TopicAuthorizationFailed), _) => {
                    bail!("no ACL allows the use of topic {topic}\n{NO_RIGHT_HINT}")
                }
                (Some(error), _) => bail!("cannot use topic {topic}: {error}\nSee `raftsman cluster health`."),
            }
            thread::sleep(CHECK_INTERVAL);
        };
        if let Some(wanted) = wanted {
            ensure!(wanted < count, "topic {topic} has no partition {wanted}: its last is {}", count - 1);
        }
        Ok(count)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("topic {topic} does not exist{suggestion}\nCreate it with `raftsman topic create {topic}`.")]
pub(crate) struct MissingTopic {
    topic: String,
    suggestion: String,
}

impl MissingTopic {
    fn new(client: &Client<impl ClientContext>, topic: &str) -> Self {
        let all = client.fetch_metadata(None, ATTEMPT_TIMEOUT);
        let names = all.iter().flat_map(Metadata::topics).filter(|one| one.error().is_none()).map(|one| one.name());
        let suggestion = arguments::nearest(topic, names).map(|near| format!("; did you mean {near}?"));
        Self { topic: topic.into(), suggestion: suggestion.unwrap_or_default() }
    }
}

/// Makes a consumer, and gives it the command's token if there is one.
pub(crate) fn consumer(config: &ClientConfig) -> anyhow::Result<BaseConsumer<Warnings>> {
    let consumer: BaseConsumer<_> = config.create_with_context(Warnings::default()).map_err(bad_option)?;
    // librdkafka asks for the token only when it is polled, and connects to no broker until it has one.
    let start = Instant::now();
    let is_waiting = || !consumer.context().has_asked_for_token.load(Ordering::Relaxed);
    while config.get(token::SOURCE).is_some() && is_waiting() && start.elapsed() < ATTEMPT_TIMEOUT {
        drop(consumer.poll(Duration::from_millis(1)));
    }
    Ok(consumer)
}

/// Explains why librdkafka made no client.
pub(crate) fn bad_option(error: KafkaError) -> anyhow::Error {
    let cause = match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause,
        other => other.to_string(),
    };
    anyhow!("{cause}\n-X takes the options in librdkafka's CONFIGURATION.md.")
}

/// Passes on librdkafka's errors as warnings, each once: it repeats them for as long as it retries.
#[derive(Default)]
pub(crate) struct Warnings {
    said: Mutex<HashSet<String>>,
    has_asked_for_token: AtomicBool,
    /// Whether the consumer holds what its group last assigned to it, be that nothing.
    pub(crate) is_assigned: AtomicBool,
}

impl Warnings {
    pub(crate) fn once(&self, warning: &str) {
        let warning = without_timings(warning);
        if self.said.lock().expect("no holder panics").insert(warning.into()) {
            output::warn(warning);
        }
    }
}

impl ClientContext for Warnings {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, source: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.has_asked_for_token.store(true, Ordering::Relaxed);
        token::current(source)
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // The reader itself acts on these.
        let is_handled = matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::PartitionEOF | RDKafkaErrorCode::GroupAuthorizationFailed)
        );
        // Without --group the coordinator is a formality. With it, the same broker is reported under its own name.
        if !is_handled && !reason.starts_with("GroupCoordinator") {
            self.once(reason);
        }
    }

    /// Prints only what `-X debug=...` asks for. Anything graver reaches `error` too.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(level, RDKafkaLogLevel::Debug) {
            output::note(format_args!("{facility}: {message}"));
        }
    }
}

impl ConsumerContext for Warnings {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.is_assigned.store(matches!(rebalance, Rebalance::Assign(_)), Ordering::Relaxed);
    }
}

/// Drops the timings and counts that make each repetition differ.
fn without_timings(warning: &str) -> &str {
    warning.split_once(" (after ").map_or(warning, |(gist, _)| gist)
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, Command, FromArgMatches};

    use super::*;

    fn config(flags: &str, defaults: &[(&str, &str)]) -> ClientConfig {
        let matches = Args::augment_args(Command::default().no_binary_name(true)).get_matches_from(flags.split(' '));
        Args::from_arg_matches(&matches).unwrap().open().unwrap().config(defaults)
    }

    #[test]
    fn an_option_beats_a_default_under_either_of_its_names() {
        for name in ["acks", "request.required.acks"] {
            let config = config(&format!("-X {name}=1"), &[("acks", "all")]);
            assert_eq!((config.get("acks"), config.get("request.required.acks")), (Some("1"), None));
        }
    }

    #[test]
    fn an_option_beats_a_flag() {
        let config = config("--user ann -X sasl.password=secret -X sasl.mechanisms=PLAIN", &[]);
        let values = ["sasl.username", "sasl.password", "sasl.mechanism"].map(|option| config.get(option));
        assert_eq!(values, ["ann", "secret", "PLAIN"].map(Some));
    }

    #[test]
    fn a_repeated_warning_reads_the_same() {
        let warning = "n1:9092/1: Connection refused (after 3ms in state CONNECT, 4 identical error(s) suppressed)";
        assert_eq!(without_timings(warning), "n1:9092/1: Connection refused");
    }
}
