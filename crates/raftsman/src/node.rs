//! `raftsman node`: taking a node out of the cluster.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};
use raftsman_rpc::admin::{DecommissionNodeRequest, DescribeClusterResponse, Node, NodeState, RaftMembership};
use tonic::Code;

use crate::admin_client::{self, AdminClient, Refusal};
use crate::moves::{self, POLL_INTERVAL, Throttle, Waiting};
use crate::output::{self, Output, counted};
use crate::{arguments, cluster};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    admin: admin_client::Args,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Move every replica off a node and remove it for good. Its process then exits
    Decommission(Decommission),
}

#[derive(clap::Args)]
struct Decommission {
    /// The node, which may be up or down
    #[arg(value_parser = arguments::node_id)]
    id: i32,
    #[command(flatten)]
    throttle: Throttle,
    #[command(flatten)]
    waiting: Waiting,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let Command::Decommission(decommission) = args.command;
    decommission.run(&mut AdminClient::new(args.admin)?, args.output).await.map_err(|error| {
        if Refusal::is(&error, Code::NotFound) {
            anyhow!("{error}\n`raftsman cluster status` shows the nodes.")
        } else {
            error
        }
    })
}

impl Decommission {
    async fn run(self, admin: &mut AdminClient, output: Output) -> anyhow::Result<()> {
        let id = self.id;
        // The node that leaves may be the only one that the user named.
        for node in cluster::describe(admin).await?.nodes.into_iter().filter(|node| !node.admin_address.is_empty()) {
            admin.fall_back_on(node.admin_address);
        }
        let request = DecommissionNodeRequest { node: Some(id), throttle: self.throttle.rate() };
        let call = async |channel| cluster::client(channel).decommission_node(request).await;
        let mut started = admin.write("raftsman cluster status", call).await?;
        let draining = format!("Node {id} is draining: {} to move.", counted(started.replicas_left, "replica"));
        if self.waiting.no_wait {
            return output.result(&started, |_| draining + " `raftsman reassign list` shows the progress.");
        }
        output::note(draining);
        await_removal(admin, id).await?;
        started.replicas_left = 0;
        output.result(&started, |_| format!("Node {id} is decommissioned."))
    }
}

async fn await_removal(admin: &mut AdminClient, id: i32) -> anyhow::Result<()> {
    moves::follow(admin, |moving| moving.removing.contains(&id)).await?;
    let mut newest = cluster::describe(admin).await?.raft.unwrap_or_default().applied_index;
    let mut known_down = BTreeSet::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let DescribeClusterResponse { nodes, raft, .. } = cluster::describe(admin).await?;
        // A node that has just restarted may answer from old metadata.
        let applied = raft.unwrap_or_default().applied_index;
        if applied < newest {
            continue;
        }
        newest = applied;
        let Some(node) = nodes.iter().find(|node| node.id == id) else { return Ok(()) };
        ensure!(
            node.replica_count == 0,
            "node {id} still holds {}, whose moves were cancelled or replaced\nRun this command again to move them.",
            counted(node.replica_count, "replica")
        );
        let votes = |node: &Node| node.raft_membership() == RaftMembership::Voter;
        let down = nodes.iter().filter(|other| other.id != id && votes(other) && other.state() == NodeState::Down);
        for other in down.filter(|other| votes(node) && known_down.insert(other.id)) {
            output::warn(format_args!("node {} is down, and node {id} may keep its vote until it is back", other.id));
        }
    }
}
