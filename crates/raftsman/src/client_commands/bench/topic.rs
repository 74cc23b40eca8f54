//! The benchmark's own topic. No other is ever written to or deleted.

use anyhow::{Context, bail};
use clap::value_parser;
use raftsman_ids::TopicName;
use rdkafka::error::RDKafkaErrorCode;

use crate::client_commands::interrupt::Interrupt;
use crate::client_commands::kafka_client::{Brokers, CLUSTER_DEFAULT, TopicAdmin};
use crate::client_security::NO_RIGHT_HINT;
use crate::{arguments, output};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The topic")]
pub(super) struct Args {
    /// Its name, which no topic may have yet [default: raftsman-bench- and a random suffix]
    #[arg(long, value_name = "NAME")]
    topic: Option<TopicName>,
    /// How many partitions
    #[arg(short, long, value_name = "N", default_value_t = 6, value_parser = value_parser!(i32).range(1..))]
    pub(super) partitions: i32,
    /// How many replicas of each [default: the cluster's default.replication.factor]
    #[arg(short, long, value_name = "R", value_parser = value_parser!(i32).range(1..))]
    replication_factor: Option<i32>,
    /// Set a topic config, such as min.insync.replicas=2; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = arguments::config)]
    config: Vec<(String, String)>,
    /// Do not delete it at the end
    #[arg(long)]
    keep: bool,
}

/// A topic that the cluster has said it created for this run. It is deleted on drop.
pub(super) struct ScratchTopic {
    admin: TopicAdmin,
    name: String,
    keep: bool,
}

impl ScratchTopic {
    pub(super) fn create(args: &Args, brokers: &Brokers, interrupt: &Interrupt) -> anyhow::Result<Self> {
        let admin = TopicAdmin::connect(brokers, interrupt)?;
        let random = || format!("raftsman-bench-{:08x}", fastrand::u32(..));
        let name = args.topic.as_ref().map_or_else(random, TopicName::to_string);
        let replicas = args.replication_factor.unwrap_or(CLUSTER_DEFAULT);
        let unsure = || format!("cannot tell whether topic {name} was created; if it was, it is empty and stays");
        match admin.create(&name, args.partitions, replicas, &args.config).with_context(unsure)? {
            Ok(()) => Ok(Self { admin, name, keep: args.keep }),
            Err(RDKafkaErrorCode::TopicAlreadyExists) => bail!(
                "topic {name} exists, and the benchmark writes only to a topic of its own\nGive --topic a new name, \
                 or leave it out."
            ),
            Err(cause @ RDKafkaErrorCode::RequestTimedOut) => bail!("{}: {cause}", unsure()),
            Err(RDKafkaErrorCode::TopicAuthorizationFailed) => {
                bail!("no ACL allows creating topic {name}\n{NO_RIGHT_HINT}")
            }
            Err(cause) => bail!("cannot create topic {name}: {cause}"),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }
}

impl Drop for ScratchTopic {
    fn drop(&mut self) {
        if self.keep {
            return;
        }
        let deleted = self.admin.delete(&self.name).and_then(|answer| Ok(answer?));
        if let Err(error) = deleted {
            output::warn(format_args!("topic {} is left for you to delete: {error:#}", self.name));
        }
    }
}
