//! What every plan must achieve.

use std::sync::Arc;

use fastrand::Rng;
use raftsman_ids::TopicId;
use raftsman_metadata::settings::Configs;
use raftsman_metadata::{Change, Node, NodeState, Partition, Roles};

use super::*;

const SEEDS: u64 = 300;
const TOPIC: TopicId = TopicId::from_u128(1);

/// Brokers from 0 up, and one topic.
#[derive(Clone)]
struct Cluster {
    brokers: Vec<Node>,
    replicas: Vec<Vec<NodeId>>,
    sizes: BTreeMap<PartitionId, u64>,
}

impl Cluster {
    /// With no `racks`, the brokers have none. Otherwise they take turns.
    fn new(brokers: i32, racks: i32, replicas: impl IntoIterator<Item = Vec<i32>>) -> Self {
        let broker = |id: i32| Node {
            id: NodeId(id),
            roles: Roles { broker: true, controller: false },
            rack: id.checked_rem(racks).map(|rack| rack.to_string()),
            ..Node::default()
        };
        let replicas = replicas.into_iter().map(|ids| ids.into_iter().map(NodeId).collect()).collect();
        Self { brokers: (0..brokers).map(broker).collect(), replicas, sizes: BTreeMap::new() }
    }

    /// The partitions crowd on the first brokers, with no regard to racks.
    fn random(rng: &mut Rng, racks: i32, partitions: usize) -> Self {
        let brokers = rng.i32(3..10);
        let (used, factor) = (rng.i32(3..=brokers), rng.usize(1..=3));
        let mut replicas = || {
            let mut ids: Vec<i32> = (0..used).collect();
            rng.shuffle(&mut ids);
            ids[..factor].to_vec()
        };
        let mut cluster = Self::new(brokers, racks, (0..partitions).map(|_| replicas()));
        // The first broker's partitions are the large ones.
        let size = |replicas: &Vec<NodeId>| rng.u64(..1 << 30) * if replicas[0] == NodeId(0) { 20 } else { 1 };
        cluster.sizes =
            (0..).map(|index| PartitionId { topic: TOPIC, index }).zip(cluster.replicas.iter().map(size)).collect();
        cluster
    }

    fn image(&self) -> Image {
        let mut image = Image::default();
        self.brokers.iter().for_each(|node| image.apply(&Change::PutNode(node.clone())));
        let partition = |replicas: &Vec<NodeId>| {
            let leader = replicas.iter().copied().find(|node| image.active_epoch(*node).is_some());
            Arc::new(Partition { replicas: replicas.clone(), leader, ..Partition::default() })
        };
        let (name, partitions) = ("t".parse().unwrap(), self.replicas.iter().map(partition).collect());
        let topic = Topic {
            id: TOPIC,
            name,
            configs: Configs::new(),
            min_insync_replicas: 1,
            partitions,
            restoring_from: None,
        };
        image.apply(&Change::CreateTopic(Arc::new(topic)));
        image
    }

    fn generate(&self, brokers: impl IntoIterator<Item = i32>) -> Result<Plan, Refusal> {
        let image = self.image();
        generate(&image, &[image.topic(TOPIC).unwrap()], &brokers.into_iter().map(NodeId).collect::<Vec<_>>())
    }

    fn rebalance(&self) -> Plan {
        rebalance(&self.image(), &self.sizes)
    }

    /// Carries out a plan, and returns how many replicas that copies.
    fn apply(&mut self, plan: &Plan) -> usize {
        let mut copies = 0;
        for (id, to) in &plan.moves {
            let from = std::mem::replace(&mut self.replicas[id.index as usize], to.clone());
            assert_eq!(to.iter().collect::<BTreeSet<_>>().len(), from.len(), "{from:?} to {to:?}");
            copies += to.iter().filter(|node| !from.contains(node)).count();
        }
        copies
    }

    fn spans_all_it_can_of(&self, racks: usize) -> bool {
        let rack = |node: &NodeId| &self.brokers[node.0 as usize].rack;
        self.replicas.iter().all(|held| held.iter().map(rack).collect::<BTreeSet<_>>().len() == racks.min(held.len()))
    }
}

fn spread(plan: &Plan, of: impl Fn(&Load) -> usize) -> usize {
    plan.after.values().map(&of).max().unwrap() - plan.after.values().map(&of).min().unwrap()
}

/// What the brokers lack of an even share, which no plan can avoid copying.
fn fewest_copies(plan: &Plan) -> usize {
    let sorted = |loads: &BTreeMap<NodeId, Load>| {
        let mut counts: Vec<usize> = loads.values().map(|load| load.replicas).collect();
        counts.sort_unstable();
        counts
    };
    sorted(&plan.after).into_iter().zip(sorted(&plan.before)).map(|(after, before)| after.saturating_sub(before)).sum()
}

#[test]
fn generate_keeps_the_replica_that_can_stay_and_lets_it_lead() {
    let plan = Cluster::new(4, 0, [vec![3, 2]]).generate([1, 2]).unwrap();
    assert_eq!(plan.moves.into_values().collect::<Vec<_>>(), [[NodeId(2), NodeId(1)]]);
}

#[test]
fn generate_refuses_brokers_that_will_not_do() {
    let cluster = Cluster::new(3, 0, [vec![0, 1]]);
    for (brokers, why) in
        [(&[][..], "no broker"), (&[1], "t-0 has 2 replicas"), (&[1, 1], "twice"), (&[1, 7], "7 is not a broker")]
    {
        let refusal = cluster.generate(brokers.iter().copied()).unwrap_err();
        assert!(refusal.message.contains(why), "{refusal}");
    }
}

#[test]
fn generate_spreads_evenly_with_the_fewest_copies() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let partitions = rng.usize(1..80);
        let mut cluster = Cluster::random(&mut rng, 0, partitions);
        let brokers = 0..cluster.brokers.len() as i32;
        let plan = cluster.generate(brokers.clone()).unwrap();
        assert_eq!(cluster.apply(&plan), fewest_copies(&plan), "seed {seed}");
        assert!(spread(&plan, |load| load.replicas) <= 1, "seed {seed}");
        assert!(spread(&plan, |load| load.preferred_leaders) <= 1, "seed {seed}");
        assert!(cluster.generate(brokers).unwrap().moves.is_empty(), "seed {seed}");
    }
}

#[test]
fn generate_empties_the_brokers_left_out_and_respects_racks() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let racks = rng.i32(1..=3);
        let mut cluster = Cluster::random(&mut rng, racks, 40);
        let count = cluster.brokers.len() as i32;
        let first = rng.i32(0..=count - 3);
        cluster.apply(&cluster.generate(first..count).unwrap());
        assert!(cluster.replicas.iter().flatten().all(|node| node.0 >= first), "seed {seed}");
        assert!(cluster.spans_all_it_can_of(racks as usize), "seed {seed}");
    }
}

#[test]
fn rebalance_respects_racks_and_has_nothing_to_add_to_its_own_work() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (racks, partitions) = (rng.i32(0..=3), rng.usize(1..80));
        let mut cluster = Cluster::random(&mut rng, racks, partitions);
        let plan = cluster.rebalance();
        cluster.apply(&plan);
        if racks == 0 {
            assert!(spread(&plan, |load| load.replicas) <= 1, "seed {seed}");
            assert!(spread(&plan, |load| load.preferred_leaders) <= 1, "seed {seed}");
        } else {
            assert!(cluster.spans_all_it_can_of(racks as usize), "seed {seed}");
        }
        let again = cluster.rebalance();
        assert!(again.moves.is_empty() && again.before == plan.after, "seed {seed}");
    }
}

#[test]
fn rebalance_brings_bytes_within_a_tenth_of_the_mean() {
    for (seed, partitions) in (0..20).map(|seed| (seed, 500)).chain([(20, 30_000)]) {
        let plan = Cluster::random(&mut Rng::with_seed(seed), 0, partitions).rebalance();
        let mean = plan.after.values().map(|load| load.bytes as usize).sum::<usize>() / plan.after.len();
        assert!(spread(&plan, |load| load.bytes as usize) <= mean / 10, "seed {seed}");
    }
}

#[test]
fn rebalance_leaves_alone_what_is_down_draining_or_offline() {
    for seed in 0..SEEDS {
        let mut cluster = Cluster::random(&mut Rng::with_seed(seed), 0, 40);
        cluster.brokers[0].state = NodeState::Fenced;
        cluster.brokers[1].draining = true;
        let before = cluster.replicas.clone();
        cluster.apply(&cluster.rebalance());
        for (before, after) in before.iter().zip(&cluster.replicas) {
            assert!([0, 1].map(NodeId).iter().all(|node| before.contains(node) == after.contains(node)), "seed {seed}");
        }
    }
}
