//! `raftsman topic delete-records`.

use anyhow::ensure;
use clap::value_parser;
use raftsman_ids::TopicName;
use raftsman_rpc::admin::delete_records_request::Records;
use raftsman_rpc::admin::{DeleteRecordsRequest, LogStart};

use super::{client, describe_command};
use crate::admin_client::AdminClient;
use crate::output::{Output, counted, or_else, table};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("records").required(true))]
pub(super) struct Args {
    name: TopicName,
    /// Only from these partitions [default: all]
    #[arg(short, long, value_name = "P,...", value_delimiter = ',', value_parser = value_parser!(i32).range(0..))]
    partition: Vec<i32>,
    /// Delete the records before this offset
    #[arg(long, group = "records", value_name = "N", value_parser = value_parser!(i64).range(0..))]
    before_offset: Option<i64>,
    /// Delete every record. New ones carry on from the same offsets
    #[arg(long, group = "records")]
    all: bool,
}

impl Args {
    pub(super) async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let records = Some(self.before_offset.map_or(Records::All(self.all), Records::BeforeOffset));
        let request = DeleteRecordsRequest { name: self.name.to_string(), partitions: self.partition, records };
        let check = describe_command(&self.name) + " --replicas";
        let deleted = admin.write(&check, async |channel| client(channel).delete_records(request).await).await?;
        let row = |one: &LogStart| {
            [self.name.to_string(), one.partition.to_string(), or_else(one.log_start_offset, ""), one.error.clone()]
        };
        let header = ["TOPIC", "PARTITION", "LOG-START-OFFSET", "ERROR"];
        output.result(&deleted, |deleted| table(header, deleted.partitions.iter().map(row)))?;
        let failed = deleted.partitions.iter().filter(|one| !one.error.is_empty()).count();
        ensure!(failed == 0, "the deletion failed in {}\n`{check}` shows each log.", counted(failed, "partition"));
        Ok(())
    }
}
