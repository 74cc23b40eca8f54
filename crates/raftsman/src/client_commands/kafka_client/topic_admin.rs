//! Creates and deletes one topic over the Kafka protocol.

use std::time::Duration;

use anyhow::{Context, bail};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::{Brokers, NO_AUTO_CREATION, Warnings, bad_option, consumer};
use crate::client_commands::interrupt::Interrupt;

/// In place of a number of partitions or replicas, leaves it to the cluster.
pub(crate) const CLUSTER_DEFAULT: i32 = -1;
/// How long the cluster has to create or delete the topic.
const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The first version of CreateTopics that takes the cluster's default replication factor. DeleteTopics has it too.
const VERSION: i16 = 4;

/// The cluster's answer about the topic. The outer error is for a request that got none.
pub(crate) type Answer = anyhow::Result<Result<(), RDKafkaErrorCode>>;

pub(crate) enum TopicAdmin {
    /// This one follows every `-X` option.
    Librdkafka(AdminClient<Warnings>),
    /// For a login by token, since the `rdkafka` crate cannot give one to its admin client.
    Direct(Brokers),
}

impl TopicAdmin {
    /// Waits until the cluster answers.
    pub(crate) fn connect(brokers: &Brokers, interrupt: &Interrupt) -> anyhow::Result<Self> {
        let config = brokers.config(&[NO_AUTO_CREATION]);
        if brokers.has_token() {
            brokers.metadata(consumer(&config)?.client(), None, interrupt)?;
            return Ok(Self::Direct(brokers.clone()));
        }
        let admin: AdminClient<_> = config.create_with_context(Warnings::default()).map_err(bad_option)?;
        brokers.metadata(admin.inner(), None, interrupt)?;
        Ok(Self::Librdkafka(admin))
    }

    pub(crate) fn create(&self, name: &str, partitions: i32, replicas: i32, configs: &[(String, String)]) -> Answer {
        match self {
            Self::Librdkafka(admin) => {
                let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
                topic.config = configs.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
                outcome(admin.create_topics([&topic], &options()))
            }
            Self::Direct(brokers) => {
                let config = |(key, value): &(String, String)| {
                    CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
                };
                let topic = CreatableTopic::default()
                    .with_name(text(name).into())
                    .with_num_partitions(partitions)
                    .with_replication_factor(replicas.try_into().unwrap_or(i16::MAX))
                    .with_configs(configs.iter().map(config).collect());
                let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(timeout_ms());
                of_code(call(brokers, &request)?.topics.first().map(|topic| topic.error_code))
            }
        }
    }

    pub(crate) fn delete(&self, name: &str) -> Answer {
        match self {
            Self::Librdkafka(admin) => outcome(admin.delete_topics(&[name], &options())),
            Self::Direct(brokers) => {
                let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name).into()]);
                let response = call(brokers, &request.with_timeout_ms(timeout_ms()))?;
                of_code(response.responses.first().map(|topic| topic.error_code))
            }
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT)).operation_timeout(Some(ADMIN_TIMEOUT))
}

fn outcome(call: impl Future<Output = KafkaResult<Vec<TopicResult>>>) -> Answer {
    let mut answers = Builder::new_current_thread().build()?.block_on(call)?;
    Ok(answers.pop().context("the answer names no topic")?.map(drop).map_err(|(_, cause)| cause))
}

fn call<R: Request>(brokers: &Brokers, request: &R) -> anyhow::Result<R::Response> {
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut connection = brokers.connect_directly().await?;
        Ok(timeout(ADMIN_TIMEOUT, connection.call(VERSION, request)).await??)
    })
}

fn of_code(code: Option<i16>) -> Answer {
    match code {
        None => bail!("the answer names no topic"),
        Some(0) => Ok(Ok(())),
        Some(code) => Ok(Err(RDKafkaRespErr::try_from(i32::from(code)).map_or(RDKafkaErrorCode::Unknown, Into::into))),
    }
}

fn timeout_ms() -> i32 {
    ADMIN_TIMEOUT.as_millis() as i32
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}
