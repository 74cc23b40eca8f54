//! The memory that each of a consumer group's records takes once it is applied, with its indexes and timers.

use super::current_assignment::CurrentAssignment;
use super::{Member, Partitions};
use crate::groups::classic_member::bytes_of_protocols;

const MEMBER_BYTES: usize = 600;
/// A topic in a subscription, without its name.
const SUBSCRIBED_TOPIC_BYTES: usize = 64;
/// The first node of a set of partitions, and the set's place in a map.
const SET_BYTES: usize = 350;
/// A partition in a set whose nodes are half full.
const PARTITION_BYTES: usize = 40;
/// A partition in the index of owners.
const OWNER_BYTES: usize = 75;
/// A partition in the map of assignment epochs.
const EPOCH_BYTES: usize = 45;

pub(super) fn of_member(id: &str, member: &Member) -> usize {
    let Member { instance_id, rack, client_id, client_host, subscription, classic, .. } = member;
    let names = [client_id, client_host].into_iter().chain(instance_id).chain(rack).chain(&subscription.pattern);
    let topics = subscription.names.iter().map(|name| SUBSCRIBED_TOPIC_BYTES + name.len());
    let protocols = classic.as_ref().map_or(0, |classic| bytes_of_protocols(&classic.protocols));
    MEMBER_BYTES + id.len() + protocols + names.map(|name| name.len()).chain(topics).sum::<usize>()
}

pub(super) fn of_target(id: &str, target: &Partitions) -> usize {
    SET_BYTES + id.len() + target.len() * PARTITION_BYTES
}

pub(super) fn of_current_assignment(id: &str, current: &CurrentAssignment) -> usize {
    let partitions = current.assigned.len() + current.revoking.len();
    2 * SET_BYTES + id.len() + partitions * (PARTITION_BYTES + OWNER_BYTES + EPOCH_BYTES)
}
