//! `raftsman cluster`: the nodes, the Raft group, what is wrong with them, and their balance.

mod elect;
mod rebalance;
mod recover;
mod upgrade;
mod watch;

use anyhow::ensure;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::{
    CheckHealthRequest, CheckHealthResponse, DescribeClusterRequest, DescribeClusterResponse, MAX_MESSAGE_BYTES, Node,
    NodeRole, NodeState, RaftMembership,
};

use crate::admin_client::{self, AdminClient, Channel};
use crate::backup;
use crate::client_security::NO_RIGHT_HINT;
use crate::output::{self, Output, commas, counted, or_else, table};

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
    /// Show the Raft leader, and each node's state, version, addresses and share of the partitions
    Status,
    /// Exit 0 if every node is up and every partition fully replicated; otherwise say what is wrong
    Health,
    /// Print each change of a node, leader, ISR or epoch with its reason, as it happens, until Ctrl-C
    Watch(watch::Args),
    /// Move partitions until the brokers have even shares of replicas, bytes and leaders
    Rebalance(rebalance::Args),
    /// Hand the lead to preferred replicas or, with --unclean, bring offline partitions back
    ElectLeaders(elect::Args),
    /// Raise the metadata level, once every node runs a release that supports it
    Upgrade(upgrade::Args),
    /// Make a stopped node the only voter, when most controllers' disks are lost for good
    Recover(recover::Args),
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let admin = || AdminClient::new(args.admin);
    match args.command {
        Command::Status => status(admin()?, args.output).await,
        Command::Health => health(admin()?, args.output).await,
        Command::Watch(watch) => watch.run(admin()?, args.output).await,
        Command::Rebalance(rebalance) => rebalance.run(admin()?, args.output).await,
        Command::ElectLeaders(elect) => elect.run(admin()?, args.output).await,
        Command::Upgrade(upgrade) => upgrade.run(admin()?, args.output).await,
        Command::Recover(recover) => recover.run(args.output),
    }
}

pub(crate) fn client(channel: Channel) -> ClusterServiceClient<Channel> {
    ClusterServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub(crate) async fn describe(admin: &mut AdminClient) -> anyhow::Result<DescribeClusterResponse> {
    let cluster = admin.read(async |channel| client(channel).describe_cluster(DescribeClusterRequest {}).await).await?;
    ensure!(cluster.raft.is_some(), "only those who may Describe the cluster see its nodes\n{NO_RIGHT_HINT}");
    Ok(cluster)
}

async fn status(mut admin: AdminClient, output: Output) -> anyhow::Result<()> {
    let cluster = describe(&mut admin).await?;
    output.result(&cluster, status_text)?;
    if !cluster.has_quorum {
        output::warn(no_quorum_advice(&cluster));
    }
    Ok(())
}

async fn health(mut admin: AdminClient, output: Output) -> anyhow::Result<()> {
    let call = async |channel| client(channel).check_health(CheckHealthRequest {}).await;
    let health = admin.read(call).await?;
    output.result(&health, health_text)?;
    ensure!(
        health.healthy,
        "the cluster has {}\n`raftsman cluster status` shows the nodes, and `raftsman topic describe` the partitions.",
        counted(health.problems.len(), "problem")
    );
    Ok(())
}

fn status_text(cluster: &DescribeClusterResponse) -> String {
    let raft = cluster.raft.unwrap_or_default();
    let header = [
        "NODE", "STATE", "ROLES", "RAFT", "RACK", "REPLICAS", "LEADERS", "CLIENTS", "PEER", "ADMIN", "VERSION",
        "LEVELS",
    ];
    format!(
        "Cluster: {}  RaftLeader: {}  Quorum: {}  MetadataLevel: {}\nAnsweredBy: {}  Term: {}  Committed: {}  Applied: {}\n\n{}",
        if cluster.cluster_id.is_empty() { "none" } else { &cluster.cluster_id },
        or_else(cluster.raft_leader, "none"),
        if cluster.has_quorum { "yes" } else { "no" },
        if cluster.metadata_level > 0 { cluster.metadata_level.to_string() } else { "unknown".into() },
        cluster.answering_node,
        raft.term,
        raft.commit_index,
        raft.applied_index,
        table(header, cluster.nodes.iter().map(|node| node_row(node, cluster.raft_leader))),
    )
}

fn node_row(node: &Node, raft_leader: i32) -> [String; 12] {
    let state = match node.state() {
        NodeState::Up => "up",
        NodeState::Down => "down",
        NodeState::Stopping => "stopping",
        NodeState::Unspecified => "",
    };
    let roles = node.roles().map(|role| match role {
        NodeRole::Broker => "broker",
        NodeRole::Controller => "controller",
        NodeRole::Unspecified => "unknown",
    });
    // Votes follow the controller role, with a delay.
    let raft = match (node.raft_membership(), node.roles().any(|role| role == NodeRole::Controller)) {
        _ if node.id == raft_leader => "leader",
        (RaftMembership::Learner, _) if node.draining => "learner",
        (RaftMembership::Voter, true) => "voter",
        (RaftMembership::Voter, false) => "leaving",
        (_, true) => "joining",
        (RaftMembership::Learner, false) => "learner",
        (RaftMembership::Unspecified, false) => "",
    };
    let clients = match &node.listeners[..] {
        [only] => only.address.clone(),
        several => commas(several.iter().map(|listener| format!("{}://{}", listener.name, listener.address))),
    };
    let levels = match (node.min_metadata_level, node.max_metadata_level) {
        (_, 0) => String::new(),
        (lowest, highest) if lowest == highest => lowest.to_string(),
        (lowest, highest) => format!("{lowest}-{highest}"),
    };
    [
        node.id.to_string(),
        if node.draining { format!("{state},draining") } else { state.into() },
        commas(roles),
        raft.into(),
        node.rack.clone(),
        node.replica_count.to_string(),
        node.leader_count.to_string(),
        clients,
        node.peer_address.clone(),
        node.admin_address.clone(),
        node.version.clone(),
        levels,
    ]
}

fn no_quorum_advice(cluster: &DescribeClusterResponse) -> String {
    let voters: Vec<_> = cluster.nodes.iter().filter(|node| node.raft_membership() == RaftMembership::Voter).collect();
    let needed = match voters.len() {
        0 => "every node in --voters is".into(),
        count => format!("{} of the voters {} are", count / 2 + 1, commas(voters.iter().map(|node| node.id))),
    };
    format!(
        "node {} sees no Raft quorum, so this is only what it last knew\nA leader takes writes only while all of its \
         ISR is up, no leader can be elected, and no topic changed. Start the stopped nodes, or repair the network between them, \
         until {needed} in touch.",
        cluster.answering_node
    )
}

fn health_text(health: &CheckHealthResponse) -> String {
    let headline = if health.healthy { "Healthy" } else { "Unhealthy" };
    let text = health.problems.iter().fold(headline.into(), |text: String, problem| text + "\n  " + &problem.message);
    health.bucket.iter().fold(text, |text, bucket| text + "\n" + &backup::figures(bucket))
}

#[cfg(test)]
mod tests {
    use raftsman_rpc::admin::{Bucket, Listener};

    use super::*;

    fn cluster() -> DescribeClusterResponse {
        let node = |id, state: NodeState| Node {
            id,
            roles: vec![NodeRole::Broker.into(), NodeRole::Controller.into()],
            state: state.into(),
            raft_membership: RaftMembership::Voter.into(),
            listeners: vec![Listener { name: "PLAINTEXT".into(), address: format!("n{id}:9092") }],
            version: format!("0.{id}"),
            min_metadata_level: 1,
            max_metadata_level: id,
            ..Node::default()
        };
        let nodes = vec![node(1, NodeState::Up), node(2, NodeState::Down), node(3, NodeState::Stopping)];
        DescribeClusterResponse { raft_leader: 1, answering_node: 1, nodes, ..Default::default() }
    }

    #[test]
    fn status_has_a_row_for_each_node() {
        assert_eq!(
            status_text(&cluster()).lines().skip(3).collect::<Vec<_>>(),
            [
                "NODE  STATE     ROLES              RAFT    RACK  REPLICAS  LEADERS  CLIENTS  PEER  ADMIN  VERSION  LEVELS",
                "1     up        broker,controller  leader  -     0         0        n1:9092  -     -      0.1      1",
                "2     down      broker,controller  voter   -     0         0        n2:9092  -     -      0.2      1-2",
                "3     stopping  broker,controller  voter   -     0         0        n3:9092  -     -      0.3      1-3",
            ]
        );
    }

    #[test]
    fn health_has_the_figures_of_a_bucket_only_if_there_is_one() {
        let mut health = CheckHealthResponse { healthy: true, ..Default::default() };
        assert_eq!(health_text(&health), "Healthy");
        health.bucket = Some(Bucket { url: "s3://b".into(), ..Bucket::default() });
        assert_eq!(health_text(&health), "Healthy\nBucket: s3://b  UploadLag: 0s (0 B)  LastBackup: none");
    }

    #[test]
    fn the_advice_counts_a_majority() {
        assert!(no_quorum_advice(&cluster()).ends_with("until 2 of the voters 1,2,3 are in touch."));
    }
}
