//! ClassicGroup clients that act at random, checked against a replay of the log.

use super::*;

const NAMES: [&str; 6] = ["ann", "bob", "cy", "static1", "static1-again", "static2"];

#[test]
fn in_any_order_of_events_the_log_tells_the_same_story_and_every_request_is_answered() {
    let mut stable_seen = 0;
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::with(|config| {
            config.initial_rebalance_delay = Duration::from_secs(random.u64(..3));
            config.max_group_size = random.usize(1..6);
            config.max_batch_bytes = random.usize(400..1000);
        });
        for _ in 0..150 {
            act(&mut world, &mut random);
            let replayed = world.replayed();
            assert_eq!(replayed.offsets(GROUP), world.shard.offsets(GROUP), "seed {seed}");
            if world.state() == Some(GroupState::Stable) {
                let live = GroupDescription { last_rebalance: None, ..world.described() };
                assert_eq!(replayed.describe(GROUP).value, Some(live), "seed {seed}");
                stable_seen += 1;
            }
        }
        world.pass(3 * REBALANCE, &[]);
        assert!(world.held.is_empty(), "seed {seed}: {:?} have no reply", world.held);
        assert!(matches!(world.state(), None | Some(GroupState::Empty)), "seed {seed}");
    }
    assert!(stable_seen > 1000, "the groups were stable in only {stable_seen} steps");
}

fn act(world: &mut World, random: &mut fastrand::Rng) {
    let name = random.choice(NAMES).unwrap();
    match random.u8(..20) {
        0..4 => world.join_with(name, |join| {
            join.require_member_id = random.bool();
            join.rebalance_timeout_ms = random.choice([-1, 0, 3000, 60_000]).unwrap();
            join.protocols.push(("sticky", b"other"));
            random.shuffle(&mut join.protocols);
            join.protocols.truncate(random.usize(1..4));
        }),
        4..6 => {
            for name in NAMES {
                if world.heartbeat(name) == Err(GroupError::RebalanceInProgress) {
                    world.join(name);
                }
            }
        }
        6..8 => world.sync(name),
        8..11 => NAMES.into_iter().for_each(|name| world.sync(name)),
        11 => _ = world.leave(name),
        12 => _ = world.clients.remove(name),
        13..15 => _ = world.commit(name, random.choice(["a-0", "a-1", "b-0"]).unwrap(), random.i64(0..100)),
        15 => world.fail_over(),
        16 => _ = world.shard.handle_delete_group(world.now, GROUP),
        _ => world.pass(Duration::from_secs(random.u64(..12)), &NAMES[random.usize(..NAMES.len())..]),
    }
    world.settle();
}
