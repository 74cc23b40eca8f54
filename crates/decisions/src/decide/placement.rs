//! Which brokers get a new replica.

use std::collections::BTreeMap;

use raftsman_ids::{NodeId, PartitionId, TopicPartition};
use raftsman_metadata::{Image, Node};

use super::{Cause, Draft, Refusal};

/// The most steps that one placement takes, since every other decision waits for it. It allows the largest topic with three
/// replicas on 100 brokers.
const MAX_STEPS: usize = 200_000_000;

/// The brokers that may be given replicas, whether up or down.
pub(super) fn open_brokers(image: &Image) -> impl Iterator<Item = &Node> + Clone {
    image.brokers().filter(|node| !node.draining)
}

/// Replicas for new partitions: on as many racks as can be, and then evenly.
pub(super) fn place(draft: &Draft<'_>, partitions: usize, factor: usize) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let ring = interleave_racks(pool(draft, factor)?);
    let size = ring.len();
    let most = MAX_STEPS / (factor * factor * size);
    if partitions > most {
        let message =
            format!("with {factor} replicas, a request places at most {most} partitions; add the rest afterwards");
        return Err(Cause::InvalidPartitions.because(message));
    }
    // Carrying on from the partitions that exist spreads many small topics as it would one large.
    let first = draft.image.partition_count();
    let mut placed: Vec<Vec<usize>> = (0..partitions).map(|index| vec![(first + index) % size]).collect();
    let mut load = vec![0_usize; size];
    placed.iter().for_each(|replicas| load[replicas[0]] += 1);

    for column in 0..factor - 1 {
        for (index, replicas) in placed.iter_mut().enumerate() {
            // Each lap of the ring takes followers from further on, so a leader's load falls on all the others.
            let lap = first / size + index / size;
            let onward = (0..size - 1).map(|step| (replicas[0] + 1 + (lap + column + step) % (size - 1)) % size);
            let in_rack = |candidate: usize| rack_mates(ring[candidate], replicas.iter().map(|&held| ring[held]));
            let chosen = onward.filter(|at| !replicas.contains(at)).min_by_key(|&at| (in_rack(at), load[at]));
            let chosen = chosen.expect("the pool is no smaller than the replication factor");
            load[chosen] += 1;
            replicas.push(chosen);
        }
    }
    Ok(placed.iter().map(|replicas| replicas.iter().map(|&at| ring[at].id).collect()).collect())
}

/// The brokers that are well. If the replication factor needs more, the live ones, and then as many others as it needs.
fn pool<'a>(draft: &'a Draft<'_>, factor: usize) -> Result<Vec<&'a Node>, Refusal> {
    let mut brokers: Vec<&Node> = open_brokers(&draft.image).collect();
    let refuse = |message: String| Err(Cause::InvalidReplicationFactor.because(message));
    if factor == 0 {
        return refuse("the replication factor must be at least 1".to_owned());
    }
    if factor > brokers.len() {
        return refuse(format!(
            "a replication factor of {factor} needs as many brokers, and there are {}",
            brokers.len()
        ));
    }
    if !brokers.iter().any(|node| node.is_active()) {
        return refuse("every broker is down".to_owned());
    }
    brokers.sort_by_key(|node| (!draft.is_well(node.id), !draft.is_live(node.id), !node.is_active()));
    let well = brokers.iter().filter(|node| draft.is_well(node.id)).count();
    let live = brokers.iter().filter(|node| draft.is_live(node.id)).count();
    brokers.truncate(if well >= factor { well } else { factor.max(live) });
    Ok(brokers)
}

/// The first broker of each rack, then the second of each, and so on.
fn interleave_racks(mut brokers: Vec<&Node>) -> Vec<&Node> {
    let all = brokers.clone();
    let rank_in_rack = |node: &Node| all.iter().filter(|other| other.rack == node.rack && other.id < node.id).count();
    brokers.sort_by_cached_key(|node| (rank_in_rack(node), node.rack.clone()));
    brokers
}

/// How many of `others` would fail with `node`'s rack. A node without one stands alone.
pub(crate) fn rack_mates<'a>(node: &Node, others: impl Iterator<Item = &'a Node>) -> usize {
    others.filter(|other| node.rack.is_some() && other.rack == node.rack).count()
}

/// New replicas for every partition that `leaving` holds. Fails with a partition that has nowhere to go, and its
/// replication factor.
pub(super) fn drain(
    image: &Image,
    leaving: NodeId,
    staying: &[&Node],
) -> Result<BTreeMap<PartitionId, Vec<NodeId>>, (TopicPartition, usize)> {
    let mut load: BTreeMap<NodeId, usize> = BTreeMap::new();
    for node in image.partitions().flat_map(|(_, _, partition)| partition.target_replicas()) {
        *load.entry(*node).or_default() += 1;
    }
    let mut moves = BTreeMap::new();
    for (topic, id, partition) in image.partitions() {
        let mut to = partition.target_replicas().to_vec();
        let Some(vacated) = to.iter().position(|node| *node == leaving) else { continue };
        let others = || to.iter().filter(|node| **node != leaving).filter_map(|node| image.node(*node));
        let candidates = staying.iter().filter(|node| !to.contains(&node.id));
        match candidates.min_by_key(|node| (rack_mates(node, others()), load.get(&node.id))) {
            Some(chosen) => {
                *load.entry(chosen.id).or_default() += 1;
                to[vacated] = chosen.id;
            }
            None => return Err((topic.partition_name(id.index), to.len())),
        }
        moves.insert(id, to);
    }
    Ok(moves)
}
