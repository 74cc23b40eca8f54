//! Calls about groups. Each is for their coordinator.

use bytes::Bytes;
use raftsman_codec::structs;
use raftsman_ids::{Offset, Timestamp, TopicPartition};

/// Lists the groups that a broker coordinates.
pub struct ListGroups;

/// As [`ListGroups`], but it leaves out each shard that is loading, has failed or cannot commit.
pub struct ListAvailableGroups;

pub struct AvailableGroups {
    pub groups: Vec<GroupListing>,
    /// No shard was left out.
    pub is_complete: bool,
}

#[derive(Clone, Debug)]
pub struct GroupListing {
    pub id: String,
    /// The group's state, as the Kafka protocol spells it.
    pub state: String,
    pub protocol_type: String,
    pub group_protocol: String,
}

pub struct DescribeGroup(pub String);

#[derive(Clone, Debug)]
pub struct GroupReport {
    pub listing: GroupListing,
    pub generation: i32,
    /// The assignment strategy. Empty while a classic group is not stable.
    pub protocol: String,
    pub members: Vec<MemberReport>,
    /// The committed offsets, or a share group's start offsets.
    pub offsets: Vec<(TopicPartition, Offset)>,
    /// When the last rebalance began and why, if this coordinator saw it.
    pub last_rebalance: Option<(Timestamp, String)>,
    /// A share group's state in each partition of `offsets`, as it is stored.
    pub share_states: Vec<(TopicPartition, Bytes)>,
    pub dead_letter_topic: Option<DeadLetterTopic>,
}

#[derive(Clone, Debug)]
pub struct DeadLetterTopic {
    pub name: String,
    /// Why it cannot take records.
    pub problem: Option<String>,
}

#[derive(Clone, Debug)]
pub struct MemberReport {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub partitions: Vec<TopicPartition>,
}

/// Sets the offsets of a group that has no members.
pub struct CommitOffsets {
    pub group: String,
    pub offsets: Vec<(TopicPartition, Offset)>,
    pub is_share_group: bool,
}

/// Deletes a group's offsets in one topic.
pub struct DeleteOffsets {
    pub group: String,
    pub topic: String,
}

pub struct DeleteGroup(pub String);

structs! {
    ListGroups;
    ListAvailableGroups;
    AvailableGroups { groups, is_complete };
    GroupListing { id, state, protocol_type, group_protocol };
    DescribeGroup(id);
    GroupReport { listing, generation, protocol, members, offsets, last_rebalance, share_states, dead_letter_topic };
    DeadLetterTopic { name, problem };
    MemberReport { member_id, instance_id, client_id, client_host, partitions };
    CommitOffsets { group, offsets, is_share_group };
    DeleteOffsets { group, topic };
    DeleteGroup(id);
}
