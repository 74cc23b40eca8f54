//! All that can happen in a run.

use std::collections::BTreeSet;
use std::rc::Rc;

use raftsman_decisions::{ElectionStrategy, IsrChange, LogReport};
use raftsman_ids::{BrokerEpoch, IncarnationId, NodeId, Offset};
use raftsman_metadata::{Change, Node};
use raftsman_replication::{FetchGrant, FetchPosition};

use crate::log::{Log, Record, SyncJob, Write};

#[derive(Clone, Debug)]
pub(crate) enum Event {
    Tick,
    /// A fault that is aimed at one node, or at any.
    Fault(Option<NodeId>),
    Start(NodeId),
    Broker(NodeId, ToBroker),
    Controller(ToController),
    Produced(Produced),
}

#[derive(Clone, Debug)]
pub(crate) enum ToBroker {
    /// Raft has brought the node this far through the committed images.
    Image(usize),
    DescribeLog {
        recovery: u64,
        image: usize,
    },
    Replica(ToReplica),
}

#[derive(Clone, Debug)]
pub(crate) enum ToReplica {
    Produce(Produce),
    Fetch(Fetch),
    Fetched(Fetched),
    Synced(SyncJob),
}

/// Batches that a client pipelines on one connection.
#[derive(Clone, Debug)]
pub(crate) struct Produce {
    pub(crate) writes: Vec<Write>,
    pub(crate) acks_all: bool,
}

/// The answer to an `acks=all` batch.
#[derive(Clone, Debug)]
pub(crate) enum Produced {
    Acknowledged(Write, Offset),
    OutOfOrder(Write),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fetch {
    /// Stands for the connection and correlation id, which bring a reply to its own request alone.
    pub(crate) request: u64,
    pub(crate) node: NodeId,
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) at: FetchPosition,
}

#[derive(Clone, Debug)]
pub(crate) struct Fetched {
    pub(crate) request: u64,
    pub(crate) grant: FetchGrant,
    pub(crate) records: Vec<Rc<Record>>,
    pub(crate) log_start: Offset,
    pub(crate) high_watermark: Offset,
}

#[derive(Clone, Debug)]
pub(crate) enum ToController {
    Request(Request),
    Answer { recovery: u64, answer: Answer },
    Commit(Entry),
}

/// The controller's operations, in a form that the network can repeat.
#[derive(Clone, Debug)]
pub(crate) enum Request {
    Register(Box<Node>, Option<BrokerEpoch>),
    Fence(Vec<(NodeId, BrokerEpoch)>),
    Unfence(Vec<(NodeId, BrokerEpoch)>),
    Stop(NodeId, BrokerEpoch),
    AlterIsr(NodeId, BrokerEpoch, IsrChange),
    FailReplica(NodeId, BrokerEpoch),
    Recover(RecoveryRound),
    /// A reassignment, which `None` cancels.
    Move(Option<Vec<NodeId>>),
    SetMinimum(usize),
    ElectPreferred,
    Reconcile,
}

/// The reports that one round of a recovery has gathered.
#[derive(Clone, Debug)]
pub(crate) struct RecoveryRound {
    pub(crate) answers: Vec<Answer>,
    pub(crate) strategy: ElectionStrategy,
}

/// The controller sees only the report. The rest is the truth behind it, for the checks.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) report: LogReport,
    pub(crate) process: IncarnationId,
    pub(crate) log: Rc<Log>,
}

/// A decision on its way through Raft.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) term: u64,
    pub(crate) based_on: u64,
    pub(crate) changes: Vec<Change>,
    /// The recovery that led to the entry, and who was heartbeating as it was decided.
    pub(crate) round: Option<(RecoveryRound, BTreeSet<IncarnationId>)>,
}
