//! Nodes coming and going.

use raftsman_ids::{BrokerEpoch, IncarnationId, NodeId};
use raftsman_metadata::{Change, Image, Node, NodeState};

use super::{Cause, Draft, Operation, Refusal, levels, listed, placement};

/// A node's process has started. Its `epoch`, `state` and `draining` are the controller's to fill in.
#[derive(Clone, Debug)]
pub struct Register {
    pub node: Node,
    /// The epoch in which the node last ran, if it then stopped with everything synced.
    pub clean_stop: Option<BrokerEpoch>,
    pub earlier: Registrations,
}

/// What a data directory remembers of its node's earlier runs.
#[derive(Clone, Debug, Default)]
pub struct Registrations {
    /// The epoch of the last run that stored one.
    pub epoch: Option<BrokerEpoch>,
    /// The runs since then. Each may have been registered, and have ended before it could store its epoch.
    pub attempts: Vec<IncarnationId>,
}

impl Registrations {
    /// Whether the node has run since this was written, which makes the directory an old copy (rule 14).
    fn predate(&self, registered: &Node) -> bool {
        // A node of format 1 stored no epoch.
        registered.release.is_some()
            && self.epoch < Some(registered.epoch)
            && !self.attempts.contains(&registered.incarnation)
    }
}

impl Operation for Register {
    type Reply = BrokerEpoch;

    fn decide(&self, draft: &mut Draft<'_>) -> Result<BrokerEpoch, Refusal> {
        let id = self.node.id;
        let former = draft.image.node(id).cloned();
        if let Some(repeated) = former.as_ref().filter(|former| former.incarnation == self.node.incarnation) {
            return Ok(repeated.epoch);
        }
        self.check(draft, former.as_ref())?;
        levels::admit(draft, &self.node)?;

        let mut same_disk = former.as_ref().filter(|former| former.directory == self.node.directory);
        if same_disk.take_if(|former| self.clean_stop != Some(former.epoch) && self.earlier.predate(former)).is_some() {
            draft.warnings.push(format!(
                "node {id} was started on an old copy of its data directory, so its replicas count as those of a new disk"
            ));
        }
        let clean = same_disk.is_some_and(|former| self.clean_stop == Some(former.epoch));
        let epoch = BrokerEpoch(draft.image.version().cast_signed() + 1);
        let draining = former.as_ref().is_some_and(|former| former.draining);
        draft.push(Change::PutNode(Node { epoch, state: NodeState::Active, draining, ..self.node.clone() }));
        draft.edit_where(
            |_, partition| partition.replicas.contains(&id),
            |partition| {
                partition.leave_isr(&[id]);
                partition.readmit(id);
                if same_disk.is_none() {
                    partition.revoke_claims(id);
                } else if !clean {
                    partition.distrust(id);
                }
            },
        );
        Ok(epoch)
    }

    fn reason(&self) -> String {
        format!("node {} started", self.node.id)
    }
}

impl Register {
    fn check(&self, draft: &Draft<'_>, former: Option<&Node>) -> Result<(), Refusal> {
        let id = self.node.id;
        if draft.image.is_retired(self.node.directory) {
            let message = format!("node {id} was decommissioned; to add it again, empty its data directory");
            return Err(Cause::RetiredNode.because(message));
        }
        // The same directory means that the former process is gone, since the new one holds its lock. It may
        // be a copy, though, so even then the heartbeats must have stopped.
        if let Some(former) = former.filter(|former| draft.facts.heartbeating.contains(&former.incarnation)) {
            let message = format!("node {id} is already running, at {}; give this one another id", former.peer_address);
            return Err(Cause::DuplicateNode.because(message));
        }
        if !draft.facts.heartbeating.contains(&self.node.incarnation) {
            return Err(Cause::Unavailable.because(format!("the Raft leader has no heartbeat from node {id} yet")));
        }
        if !self.node.roles.broker && draft.image.partitions().any(|(_, _, partition)| partition.replicas.contains(&id))
        {
            let message = format!("node {id} holds replicas, so it needs the broker role until they are moved");
            return Err(Cause::Unsafe.because(message));
        }
        Ok(())
    }
}

/// These nodes' heartbeats have stopped.
#[derive(Debug)]
pub struct Fence(pub Vec<(NodeId, BrokerEpoch)>);

impl Operation for Fence {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let fenced = set_state(draft, &self.0, &[NodeState::Active], NodeState::Fenced);
        take_work_from(draft, &fenced);
        Ok(())
    }

    fn reason(&self) -> String {
        format!("the heartbeats of node {} stopped", ids(&self.0))
    }
}

/// These nodes' heartbeats have resumed. They never stopped running, so they lost nothing.
#[derive(Debug)]
pub struct Unfence(pub Vec<(NodeId, BrokerEpoch)>);

impl Operation for Unfence {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        set_state(draft, &self.0, &[NodeState::Fenced], NodeState::Active);
        draft.edit_where(|_, partition| partition.leader.is_none(), |_| {});
        Ok(())
    }

    fn reason(&self) -> String {
        format!("the heartbeats of node {} resumed", ids(&self.0))
    }
}

/// A node is about to stop, and gives up its leads and its places in ISRs.
#[derive(Debug)]
pub struct ControlledShutdown(pub NodeId, pub BrokerEpoch);

impl Operation for ControlledShutdown {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        draft.check_sender(self.0, self.1)?;
        let stopped =
            set_state(draft, &[(self.0, self.1)], &[NodeState::Active, NodeState::Fenced], NodeState::Stopped);
        take_work_from(draft, &stopped);
        Ok(())
    }

    fn reason(&self) -> String {
        format!("node {} is stopping", self.0)
    }
}

/// Moves every replica off a node. Once they are gone it loses its vote, and is then retired.
#[derive(Debug)]
pub struct Decommission {
    pub node: NodeId,
    pub throttle: Option<u64>,
}

impl Operation for Decommission {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        let id = self.node;
        let node = draft.image.node(id).cloned();
        let node = node.ok_or_else(|| Cause::UnknownNode.because(format!("node {id} is not in the cluster")))?;
        if node.roles.controller {
            check_quorum_without(draft, id)?;
        }
        draft.push(Change::PutNode(Node { draining: true, ..node }));

        let staying: Vec<_> = draft.image.brokers().filter(|node| !node.draining && draft.is_live(node.id)).collect();
        let moves = placement::drain(&draft.image, id, &staying).map_err(|(partition, replicas)| {
            let left = staying.len();
            Cause::Unsafe.because(format!(
                "{partition} has {replicas} replicas, and without node {id} there are {left} live brokers to hold \
                 them; add a broker or lower the replication factor first"
            ))
        })?;
        for (partition, to) in moves {
            draft.try_edit(partition, |partition| {
                partition.move_to(to, self.throttle);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn reason(&self) -> String {
        format!("node {} is being decommissioned", self.node)
    }
}

fn check_quorum_without(draft: &Draft<'_>, id: NodeId) -> Result<(), Refusal> {
    let others = draft.image.nodes().filter(|node| node.roles.controller && !node.draining && node.id != id);
    let (total, live) = (others.clone().count(), others.filter(|node| draft.is_live(node.id)).count());
    if live * 2 > total {
        return Ok(());
    }
    Err(Cause::Unsafe.because(format!(
        "without node {id} there would be {total} controllers, {live} of them up, which is no quorum; \
         start or add a controller first"
    )))
}

/// Returns the nodes that were in the given epoch and in one of the states `from`.
fn set_state(draft: &mut Draft<'_>, nodes: &[(NodeId, BrokerEpoch)], from: &[NodeState], to: NodeState) -> Vec<NodeId> {
    let mut changed = Vec::new();
    for &(id, epoch) in nodes {
        if let Some(node) = draft.image.node(id).filter(|node| node.epoch == epoch && from.contains(&node.state)) {
            draft.push(Change::PutNode(Node { state: to, ..node.clone() }));
            changed.push(id);
        }
    }
    changed
}

fn take_work_from(draft: &mut Draft<'_>, gone: &[NodeId]) {
    draft.edit_where(
        |_, partition| partition.isr.iter().any(|n| gone.contains(n)),
        |partition| partition.leave_isr(gone),
    );
}

fn ids(nodes: &[(NodeId, BrokerEpoch)]) -> String {
    listed(&nodes.iter().map(|(id, _)| *id).collect::<Vec<_>>())
}

/// Ends a decommission. The node must have lost its vote first: it exits now, and that change may need it.
#[derive(Debug)]
pub struct Unregister(pub NodeId);

impl Operation for Unregister {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        if draft.image.node(self.0).is_some_and(|node| is_drained(&draft.image, node)) {
            draft.push(Change::RemoveNode(self.0));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "it was decommissioned".to_owned()
    }
}

/// Whether a node that is being decommissioned holds no more replicas.
pub(crate) fn is_drained(image: &Image, node: &Node) -> bool {
    node.draining && !image.partitions().any(|(_, _, partition)| partition.replicas.contains(&node.id))
}
