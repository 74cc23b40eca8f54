//! Share groups: their members, and the fencing of the leaders that store their partitions' states.

use raftsman_ids::{LeaderEpoch, PartitionId};

use super::*;
use crate::shares::ShareState;

const SHARE_SESSION: Duration = Duration::from_secs(45);

impl World {
    /// A heartbeat of a member that reads topic `a`. Returns its epoch, and its partitions if it is told them.
    fn share_heartbeat(&mut self, member: &str, epoch: i32) -> Result<(i32, Option<Vec<i32>>), GroupError> {
        let request = ShareHeartbeatRequest {
            group: GROUP,
            member_id: member,
            member_epoch: epoch,
            rack: None,
            client_id: member,
            client_host: "/10.0.0.1",
            topics: (epoch == 0).then(|| vec!["a"]),
        };
        let answer = self.shard.handle_share_heartbeat(self.now, &request).value;
        self.settle();
        let heard = answer.map_err(|refusal| refusal.error)?;
        Ok((heard.member_epoch, heard.assignment.map(|all| all.iter().map(|partition| partition.index).collect())))
    }

    fn first_of_a(&self) -> PartitionId {
        PartitionId { topic: self.image.topic_named("a").unwrap().id, index: 0 }
    }

    /// Reads the state of `a-0`, and returns the state epoch and the start offset.
    fn read_state(&mut self, leader_epoch: i32) -> Result<(u64, Option<i64>), GroupError> {
        let asked = [(self.first_of_a(), LeaderEpoch(leader_epoch))];
        let read = self.shard.handle_read_share_state(self.now, GROUP, &asked).value.remove(0);
        self.settle();
        read.map(|read| (read.state_epoch, read.state.map(|state| state.start_offset().0)))
    }

    fn write_state(&mut self, state_epoch: u64, sequence: u64, start: i64) -> bool {
        let state = Some(ShareState::starting_at(Offset(start)));
        let write = ShareStateWrite { partition: self.first_of_a(), state_epoch, sequence, state };
        let answer = self.shard.handle_write_share_state(self.now, GROUP, vec![write]);
        self.settle();
        assert!(answer.wait_for_commit);
        answer.value[0]
    }

    fn start_offsets(&self) -> Vec<Option<i64>> {
        let states = self.shard.share_states(GROUP).value;
        states.into_iter().map(|(_, state)| state.map(|state| state.start_offset().0)).collect()
    }
}

#[test]
fn members_divide_the_partitions_and_a_silent_one_is_removed() {
    let mut world = World::new();
    assert_eq!(world.share_heartbeat("ann", 0), Ok((1, Some(vec![0, 1, 2, 3]))));
    assert_eq!(world.share_heartbeat("bob", 0), Ok((2, Some(vec![2, 3]))));
    assert_eq!(world.share_heartbeat("ann", 1), Ok((2, Some(vec![0, 1]))));
    assert_eq!(world.share_heartbeat("ann", 3), Err(GroupError::FencedMemberEpoch));
    assert_eq!(world.share_heartbeat("stranger", 2), Err(GroupError::UnknownMemberId));

    world.pass(SHARE_SESSION - MOMENT, &[]);
    assert_eq!(world.share_heartbeat("ann", 2), Ok((2, None)));
    world.pass(MOMENT, &[]);
    assert_eq!(world.share_heartbeat("bob", 2), Err(GroupError::UnknownMemberId));
    assert_eq!(world.share_heartbeat("ann", 2), Ok((3, Some(vec![0, 1, 2, 3]))));
}

#[test]
fn members_outlive_a_failover_and_hear_of_what_changed_during_it() {
    let mut world = World::new();
    world.share_heartbeat("ann", 0).unwrap();
    set_topic(&mut world.image, "a", 5);
    world.compact(world.log.len());
    world.fail_over();
    assert_eq!(world.share_heartbeat("ann", 1), Ok((2, Some(vec![0, 1, 2, 3, 4]))));
    assert_eq!(world.start_offsets(), [None, None, None, None, Some(0)]);
}

#[test]
fn rule_20_a_read_fences_every_earlier_reader_through_a_failover() {
    let mut world = World::new();
    world.share_heartbeat("ann", 0).unwrap();
    let (first, start) = world.read_state(3).unwrap();
    assert!(start.is_none() && world.write_state(first, 1, 10));
    let (second, start) = world.read_state(4).unwrap();
    assert_eq!(start, Some(10));

    world.compact(world.log.len());
    world.fail_over();
    assert!(!world.write_state(first, 2, 20));
    assert_eq!(world.read_state(3), Err(GroupError::FencedLeaderEpoch));
    assert!(world.write_state(second, 1, 30));
    assert_eq!(world.read_state(4).unwrap().1, Some(30));
    assert!(!world.write_state(second, 2, 40));
}

#[test]
fn a_write_that_was_held_up_undoes_no_later_one() {
    let mut world = World::new();
    world.share_heartbeat("ann", 0).unwrap();
    let (epoch, _) = world.read_state(0).unwrap();
    world.write_state(epoch, 2, 20);
    world.fail_over();
    world.write_state(epoch, 1, 10);
    assert_eq!(world.start_offsets()[0], Some(20));
}

#[test]
fn a_reset_fences_the_leader_and_the_state_lasts_as_long_as_its_topic() {
    let mut world = World::new();
    world.share_heartbeat("ann", 0).unwrap();
    let (epoch, _) = world.read_state(0).unwrap();
    world.share_heartbeat("ann", -1).unwrap();
    let reset = vec![(world.first_of_a(), Some(ShareState::starting_at(Offset(7))))];
    assert!(world.shard.handle_alter_share_offsets(world.now, GROUP, reset).value.is_ok());
    assert!(!world.write_state(epoch, 1, 10));

    world.pass(2 * RETENTION, &[]);
    assert_eq!(world.start_offsets(), [Some(7), None, None, None]);
    world.set_topic("a", 0);
    world.fail_over();
    assert_eq!(world.start_offsets(), []);
}
