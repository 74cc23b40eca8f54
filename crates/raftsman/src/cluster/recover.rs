//! `raftsman cluster recover`: works on a stopped node's directory, and calls no one.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use chrono::{DateTime, SecondsFormat};
use raftsman_controller::Survivor;
use raftsman_ids::NodeId;
use raftsman_metadata::Partition;
use raftsman_node::DataDir;
use serde::Serialize;

use crate::input;
use crate::output::{Output, commas, counted};

/// How many partitions the text names in one list. JSON has them all.
const NAMED_AT_MOST: usize = 10;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The data directory of the stopped node that is to be the only voter
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Go ahead without asking
    #[arg(long)]
    yes: bool,
}

/// What a recovery keeps, and what it may lose.
#[derive(Serialize)]
struct Plan {
    cluster_id: String,
    node: NodeId,
    is_controller: bool,
    other_controllers: Vec<NodeId>,
    last_term: u64,
    last_index: u64,
    last_decided_at: Option<String>,
    unreadable_entries: u64,
    topics: usize,
    partitions_in_sync: usize,
    partitions_out_of_sync: Vec<String>,
    partitions_elsewhere: Vec<String>,
    recovered: bool,
}

impl Args {
    pub(super) fn run(self, output: Output) -> anyhow::Result<()> {
        let directory = DataDir::open_existing(&self.data_dir)?;
        let cluster = directory.cluster_id().context("the node never joined a cluster, so there is none to recover")?;
        let recovery = directory.prepare_recovery()?;
        let mut plan = Plan::new(cluster.to_string(), directory.key().node, recovery.survivor());
        if !output.is_json() {
            output.result(&plan, Plan::text)?;
        }
        plan.recovered = self.yes || input::is_confirmed()?;
        if plan.recovered {
            recovery.carry_out().context("cannot write the recovered state")?;
        }
        if plan.recovered || output.is_json() {
            output.result(&plan, Plan::next_steps)?;
        }
        ensure!(plan.recovered, "nothing was changed\nAdd --yes to go ahead.");
        Ok(())
    }
}

impl Plan {
    fn new(cluster_id: String, node: NodeId, survivor: &Survivor) -> Self {
        let (image, (last_term, last_index)) = (survivor.image(), survivor.last_entry());
        let is_in_sync =
            |one: &Partition| [&one.isr, &one.elr, &one.last_known_elr].iter().any(|set| set.contains(&node));
        let names = |wanted: &dyn Fn(&Partition) -> bool| {
            let mut partitions = Vec::from_iter(image.partitions().filter(|(_, _, partition)| wanted(partition)));
            partitions.sort_by_key(|(topic, ..)| topic.is_internal());
            Vec::from_iter(partitions.iter().map(|(topic, id, _)| topic.partition_name(id.index).to_string()))
        };
        let decided_at = survivor.last_decided_at().and_then(|at| DateTime::from_timestamp_millis(at.0));
        Self {
            cluster_id,
            node,
            is_controller: image.node(node).is_none_or(|node| node.roles.controller),
            other_controllers: image
                .nodes()
                .filter(|one| one.roles.controller && one.id != node)
                .map(|one| one.id)
                .collect(),
            last_term,
            last_index,
            last_decided_at: decided_at.map(|at| at.to_rfc3339_opts(SecondsFormat::Secs, true)),
            unreadable_entries: survivor.unreadable_entries(),
            topics: image.topics().filter(|topic| !topic.is_internal()).count(),
            partitions_in_sync: names(&is_in_sync).len(),
            partitions_out_of_sync: names(&|one| one.replicas.contains(&node) && !is_in_sync(one)),
            partitions_elsewhere: names(&|one| !one.replicas.contains(&node)),
            recovered: false,
        }
    }

    fn text(&self) -> String {
        let Self { cluster_id, node, last_term, last_index, .. } = self;
        let mut lines = vec![format!("Node {node} will become the only voter of cluster {cluster_id}.")];
        if !self.other_controllers.is_empty() {
            lines.push(format!(
                "The other controllers ({}) lose their votes until they rejoin.",
                commas(&self.other_controllers)
            ));
        }
        let decided = self.last_decided_at.as_ref().map(|at| format!(", and its last decision was made at {at}"));
        lines.push(format!(
            "Its Raft log ends at entry {last_index} of term {last_term}{}.",
            decided.unwrap_or_default()
        ));
        lines.push(format!(
            "It knows of {}, and was in sync for {}.",
            counted(self.topics, "topic"),
            counted(self.partitions_in_sync, "partition")
        ));
        lines.push("\nWhat may be lost:".into());
        lines.push(
            "  Later changes to topics, settings, users and ACLs. The records of topics that it does not know of are set \
             aside, not deleted."
                .into(),
        );
        lines.push(
            "  Later records that only other brokers have, unless those are started within 30 s of this node.".into(),
        );
        lines
            .push("  Records that only a later, longer retention has kept, since the former one applies again.".into());
        if self.unreadable_entries > 0 {
            lines.push(format!(
                "  Its log is damaged, and certainly lacks the last {} of its entries.",
                self.unreadable_entries
            ));
        }
        for (partitions, what, why) in [
            (&self.partitions_out_of_sync, "The latest records", "it was not in sync"),
            (&self.partitions_elsewhere, "All records", "it has no replica"),
        ] {
            if !partitions.is_empty() {
                let (named, rest) = partitions.split_at(partitions.len().min(NAMED_AT_MOST));
                let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
                lines.push(format!(
                    "  {what} of {} where {why}, unless another broker's disk has them: {}{more}",
                    counted(partitions.len(), "partition"),
                    named.join(", ")
                ));
            }
        }
        lines.join("\n")
    }

    fn next_steps(&self) -> String {
        let node = self.node;
        let how = match self.is_controller {
            true => "as before",
            false => "with the controller role, and add it to every node's --voters",
        };
        format!(
            "\nRecovered. Start node {node} {how}.\nThen start the others, with their old directories or empty ones, and \
             wait for `raftsman cluster health`."
        )
    }
}
