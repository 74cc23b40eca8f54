//! The parts of the drill. Each gets a new cluster.

mod failures;
mod operations;
mod tools;

use crate::cluster::{COMBINED, Cluster, Layout, SPLIT_ROLES};

pub(crate) const DRILLS: &[Drill] = &[
    Drill { name: "tools", layout: COMBINED, run: tools::create_and_describe },
    Drill { name: "failover", layout: COMBINED, run: failures::lose_leaders },
    Drill { name: "min-isr", layout: COMBINED, run: failures::fall_below_the_minimum },
    Drill { name: "coordinator", layout: COMBINED, run: failures::kill_the_coordinator },
    Drill { name: "two-brokers-killed", layout: SPLIT_ROLES, run: failures::kill_two_brokers },
    Drill { name: "rolling-restart", layout: COMBINED, run: operations::restart_each_node },
    Drill { name: "two-nodes-stopped", layout: COMBINED, run: operations::stop_two_nodes },
    Drill { name: "reassignment", layout: COMBINED, run: operations::move_a_partition },
];

#[derive(Clone)]
pub(crate) struct Drill {
    pub(crate) name: &'static str,
    pub(crate) layout: Layout,
    pub(crate) run: fn(&Cluster) -> anyhow::Result<()>,
}

/// A topic in which each node leads one partition, and which can lose any one node.
const DURABLE: &str = "--replica-assignment 1:2:3,2:3:1,3:1:2 -c min.insync.replicas=2";
/// The same topic, but one node is enough for writes.
const AVAILABLE: &str = "--replica-assignment 1:2:3,2:3:1,3:1:2 -c min.insync.replicas=1";
/// A topic for killing nodes 1 and 2: librdkafka can hang if a broker dies just after it has taken a lead.
const THIRD_IS_NEXT: &str = "--replica-assignment 1:3:2,2:3:1,3:1:2 -c min.insync.replicas=1";
