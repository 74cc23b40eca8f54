//! `raftsman cluster rebalance`.

use raftsman_rpc::admin::{
    BrokerBalance, BrokerLoad, ElectLeadersRequest, PlannedMove, RebalanceRequest, RebalanceResponse,
};

use super::{client, elect};
use crate::admin_client::AdminClient;
use crate::moves::{self, Throttle, Waiting};
use crate::output::{self, Output, byte_size, commas, counted, table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show each move of the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    throttle: Throttle,
    #[command(flatten)]
    waiting: Waiting,
}

impl Args {
    pub(super) async fn run(self, mut admin: AdminClient, output: Output) -> anyhow::Result<()> {
        let request = RebalanceRequest { dry_run: self.dry_run, throttle: self.throttle.rate() };
        let call = async |channel| client(channel).rebalance(request).await;
        if self.dry_run {
            return output.result(&admin.read(call).await?, |plan| text(plan, true));
        }
        output.result(&admin.write("raftsman reassign list", call).await?, |plan| text(plan, false))?;
        if self.waiting.no_wait {
            output::note(
                "`raftsman reassign list` shows the progress. Afterwards, run `raftsman cluster elect-leaders`.",
            );
            return Ok(());
        }
        // The plan counts on the moves that were under way before it, too.
        moves::follow(&mut admin, |_| true).await?;
        let elected = elect::elect(&mut admin, ElectLeadersRequest::default()).await?;
        let failed = elect::failures(&elected);
        if failed > 0 {
            output::warn(format_args!("the preferred replica is down or behind for {}", counted(failed, "partition")));
        }
        output::note(format_args!("Done, after {}.", counted(elected.elections.len() - failed, "leader election")));
        Ok(())
    }
}

fn text(plan: &RebalanceResponse, dry_run: bool) -> String {
    let brokers = table(["NODE", "REPLICAS", "LEADERS", "BYTES"], plan.brokers.iter().map(broker_row));
    if plan.moves.is_empty() {
        return format!("{brokers}\n\nThe brokers are balanced: there is nothing to move.");
    }
    let copies: usize =
        plan.moves.iter().map(|one| one.to.iter().filter(|node| !one.from.contains(node)).count()).sum();
    let work = format!(
        "{}, and copy {} ({})",
        counted(plan.moves.len(), "partition"),
        counted(copies, "replica"),
        byte_size(plan.moves.iter().map(|one| one.bytes_to_copy).sum::<i64>())
    );
    if dry_run {
        let moves = table(["TOPIC", "PARTITION", "FROM", "TO", "TO-COPY"], plan.moves.iter().map(move_row));
        format!("{moves}\n\n{brokers}\n\nThe plan would change {work}.")
    } else {
        format!("{brokers}\n\nStarted to change {work}.")
    }
}

fn move_row(one: &PlannedMove) -> [String; 5] {
    [one.topic.clone(), one.partition.to_string(), commas(&one.from), commas(&one.to), byte_size(one.bytes_to_copy)]
}

fn broker_row(broker: &BrokerBalance) -> [String; 4] {
    let change = |show: fn(BrokerLoad) -> String| {
        let [before, after] = [broker.before, broker.after].map(|load| show(load.unwrap_or_default()));
        if before == after { before } else { format!("{before} -> {after}") }
    };
    [
        broker.node.to_string(),
        change(|load| load.replicas.to_string()),
        change(|load| load.preferred_leaders.to_string()),
        change(|load| byte_size(load.bytes)),
    ]
}
