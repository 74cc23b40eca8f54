//! Tests of both assignors.

use super::*;

/// Runs an assignor. Topic `n` has `sizes[n]` partitions, and each member is a list of the topics that it reads.
fn assign(assignor: Assignor, sizes: &[usize], members: &[Vec<usize>], previous: &[Partitions]) -> Vec<Partitions> {
    let mut alike = BTreeMap::<&[usize], Vec<usize>>::new();
    members.iter().enumerate().for_each(|(place, topics)| alike.entry(topics).or_default().push(place));
    let cohort = |(topics, members): (&[usize], _)| Cohort {
        topics: topics.iter().map(|&topic| (id(topic), sizes[topic])).collect(),
        members,
    };
    let nothing = Partitions::new();
    let previous: Vec<_> = (0..members.len()).map(|place| previous.get(place).unwrap_or(&nothing)).collect();
    assignor.assign(&alike.into_iter().map(cohort).collect::<Vec<_>>(), &previous)
}

fn id(topic: usize) -> TopicId {
    TopicId::from_u128(topic as u128)
}

fn shown(assignments: &[Partitions]) -> Vec<String> {
    let one =
        |partition: &PartitionId| format!("{}{}", (b'a' + partition.topic.0.as_u128() as u8) as char, partition.index);
    assignments.iter().map(|share| share.iter().map(one).collect::<Vec<_>>().join(" ")).collect()
}

fn moved(before: &[Partitions], after: &[Partitions]) -> usize {
    before.iter().zip(after).map(|(before, after)| before.difference(after).count()).sum()
}

#[test]
fn range_gives_a_member_the_same_run_of_topics_that_are_alike() {
    let assignments = assign(Assignor::Range, &[4, 4, 1], &[vec![0, 1], vec![0, 1, 2], vec![0, 1, 2]], &[]);
    assert_eq!(shown(&assignments), ["a0 a1 b0 b1", "a2 b2 c0", "a3 b3"]);
}

#[test]
fn uniform_hands_a_newcomer_some_of_each_topic() {
    let alone = assign(Assignor::Uniform, &[2, 2], &[vec![0, 1]], &[]);
    assert_eq!(shown(&assign(Assignor::Uniform, &[2, 2], &vec![vec![0, 1]; 2], &alone)), ["a0 b0", "a1 b1"]);
}

#[test]
fn uniform_moves_no_more_than_it_must_in_a_large_group() {
    let (sizes, topics) = ([500; 100], (0..100).collect::<Vec<_>>());
    let mut assignments = assign(Assignor::Uniform, &sizes, &vec![topics.clone(); 2000], &[]);
    for (members, must_move, loads) in [(2001, 24, 24..=25), (2500, 499 * 20, 20..=20), (1000, 0, 50..=50)] {
        let next = assign(Assignor::Uniform, &sizes, &vec![topics.clone(); members], &assignments);
        assert_eq!(moved(&assignments, &next), must_move, "{members} members");
        assert!(next.iter().all(|share| loads.contains(&share.len())), "{members} members");
        assignments = next;
    }
}

#[test]
fn whatever_came_before_each_partition_goes_to_one_reader_and_stays_there() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes: Vec<_> = (0..4).map(|_| random.usize(1..12)).collect();
        let members: Vec<Vec<_>> =
            (0..random.usize(1..8)).map(|_| (0..4).filter(|_| random.bool()).collect()).collect();
        let mut any = || PartitionId { topic: id(random.usize(..5)), index: random.i32(-1..14) };
        let previous: Vec<Partitions> = members.iter().map(|_| (0..8).map(|_| any()).collect()).collect();
        let reads = |member: usize, one: &PartitionId| members[member].iter().any(|&topic| id(topic) == one.topic);
        let read = (0..4).filter(|topic| members.iter().any(|topics| topics.contains(topic)));
        let wanted: Vec<_> =
            read.flat_map(|n| (0..sizes[n] as i32).map(move |index| PartitionId { topic: id(n), index })).collect();

        for assignor in [Assignor::Uniform, Assignor::Range] {
            let assignments = assign(assignor, &sizes, &members, &previous);
            let mut given: Vec<_> = assignments.iter().flatten().copied().collect();
            given.sort();
            assert_eq!(given, wanted, "seed {seed}");
            assert_eq!(assign(assignor, &sizes, &members, &assignments), assignments, "seed {seed}");
            for (member, share) in assignments.iter().enumerate() {
                assert!(share.iter().all(|partition| reads(member, partition)), "seed {seed}");
                let mut lighter = (0..members.len()).filter(|&other| assignments[other].len() + 1 < share.len());
                let could_be_evener = lighter.any(|other| share.iter().any(|partition| reads(other, partition)));
                assert!(assignor == Assignor::Range || !could_be_evener, "seed {seed}: {:?}", shown(&assignments));
            }
        }
    }
}
