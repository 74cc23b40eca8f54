//! `raftsman cluster elect-leaders`.

use anyhow::ensure;
use clap::value_parser;
use raftsman_ids::TopicName;
use raftsman_rpc::admin::{ElectLeadersRequest, ElectLeadersResponse, Election};

use super::client;
use crate::admin_client::AdminClient;
use crate::output::{Output, counted, or_else, table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Give each partition that has no leader to its fullest live replica. This may lose acknowledged records
    #[arg(long)]
    unclean: bool,
    /// Only for this topic
    #[arg(long)]
    topic: Option<TopicName>,
    /// Only for these partitions of it
    #[arg(short, long, requires = "topic", value_name = "P,...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    partition: Vec<i32>,
}

impl Args {
    pub(super) async fn run(self, mut admin: AdminClient, output: Output) -> anyhow::Result<()> {
        let topic = self.topic.as_deref().unwrap_or_default().into();
        let elected =
            elect(&mut admin, ElectLeadersRequest { unclean: self.unclean, topic, partitions: self.partition }).await?;
        output.result(&elected, |elected| match &elected.elections[..] {
            [] if self.unclean => "No election is needed: the partitions have leaders.".into(),
            [] => "No election is needed: the preferred replicas lead.".into(),
            elections => table(["TOPIC", "PARTITION", "LEADER", "RESULT"], elections.iter().map(row)),
        })?;
        let failed = failures(&elected);
        ensure!(failed == 0, "{} failed\n`raftsman cluster health` shows what is down.", counted(failed, "election"));
        Ok(())
    }
}

pub(super) async fn elect(
    admin: &mut AdminClient,
    request: ElectLeadersRequest,
) -> anyhow::Result<ElectLeadersResponse> {
    admin.write("raftsman topic describe", async |channel| client(channel).elect_leaders(request).await).await
}

pub(super) fn failures(elected: &ElectLeadersResponse) -> usize {
    elected.elections.iter().filter(|election| !election.error.is_empty()).count()
}

fn row(election: &Election) -> [String; 4] {
    let result = if election.error.is_empty() { "elected" } else { &election.error };
    [election.topic.clone(), election.partition.to_string(), or_else(election.leader, "none"), result.into()]
}
