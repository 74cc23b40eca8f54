//! The records of a share group. Its epoch and its members are in Kafka's formats, and its partitions in our own.

use std::sync::Arc;

use bytes::BufMut;
use raftsman_ids::{LeaderEpoch, PartitionId};

use super::{Member, StoredPartition};
use crate::Record;
use crate::record::reader::{Read, Reader};
use crate::record::value::{decode, encode};
use crate::record::writer::{NO_TAGS, put_compact_length, put_compact_string, put_string};
use crate::shares::ShareState;

const MEMBER_KEY: i16 = 10;
const GROUP_EPOCH_KEY: i16 = 11;
/// Far above Kafka's types, whose tools skip what they do not know.
const PARTITION_KEY: i16 = 100;
/// Stands for Kafka's hash of the topics' metadata. A load begins a new epoch, and has no need of it.
const NO_HASH: i64 = 0;
const NO_STATE_EPOCH: i64 = -1;

/// One decoded record of a share group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ShareGroupRecord {
    GroupEpoch(Option<i32>),
    Member(Arc<str>, Option<Member>),
    Partition(PartitionId, Option<StoredPartition>),
}

impl ShareGroupRecord {
    pub(crate) fn encode(&self, group: &str) -> Record {
        let (kind, value) = match self {
            Self::GroupEpoch(epoch) => (GROUP_EPOCH_KEY, encode(epoch, put_epoch)),
            Self::Member(_, member) => (MEMBER_KEY, encode(member, put_member)),
            Self::Partition(_, stored) => (PARTITION_KEY, encode(stored, put_partition)),
        };
        let mut key = kind.to_be_bytes().to_vec();
        put_string(&mut key, Some(group));
        match self {
            Self::GroupEpoch(_) => {}
            Self::Member(id, _) => put_string(&mut key, Some(id)),
            Self::Partition(PartitionId { topic, index }, _) => {
                key.put_slice(topic.0.as_bytes());
                key.put_i32(*index);
            }
        }
        Record::new(key, value)
    }

    pub(crate) fn has_type(kind: i16) -> bool {
        matches!(kind, MEMBER_KEY | GROUP_EPOCH_KEY | PARTITION_KEY)
    }

    /// Decodes a record of one of these types, and its group id. `key` has been read as far as its type.
    pub(crate) fn decode<'a>(kind: i16, mut key: Reader<'a>, value: Option<&[u8]>) -> Read<(&'a str, Self)> {
        let group = key.string()?;
        let record = match kind {
            GROUP_EPOCH_KEY => Self::GroupEpoch(decode(value, |value| value.i32())?),
            MEMBER_KEY => Self::Member(key.string()?.into(), decode(value, member)?),
            _ => Self::Partition(PartitionId { topic: key.topic_id()?, index: key.i32()? }, decode(value, partition)?),
        };
        Ok((group, record))
    }
}

fn put_epoch(out: &mut Vec<u8>, epoch: &i32) {
    out.put_i32(*epoch);
    out.put_i64(NO_HASH);
    out.put_u8(NO_TAGS);
}

fn put_member(out: &mut Vec<u8>, member: &Member) {
    put_compact_string(out, member.rack.as_deref());
    put_compact_string(out, Some(&member.client_id));
    put_compact_string(out, Some(&member.client_host));
    put_compact_length(out, member.topics.len());
    member.topics.iter().for_each(|topic| put_compact_string(out, Some(topic)));
    out.put_u8(NO_TAGS);
}

fn member(value: &mut Reader) -> Read<Member> {
    Ok(Member {
        rack: value.nullable_string()?.map(Arc::from),
        client_id: value.string()?.into(),
        client_host: value.string()?.into(),
        topics: value.array(|topic| topic.string().map(Arc::from))?.into_iter().collect(),
    })
}

fn put_partition(out: &mut Vec<u8>, stored: &StoredPartition) {
    out.put_i32(stored.leader_epoch.0);
    out.put_i64(stored.state_epoch.map_or(NO_STATE_EPOCH, u64::cast_signed));
    out.put_u64(stored.sequence);
    let state = stored.state.as_ref().map(ShareState::encode).unwrap_or_default();
    put_compact_length(out, state.len());
    out.put_slice(&state);
    out.put_u8(NO_TAGS);
}

fn partition(value: &mut Reader) -> Read<StoredPartition> {
    Ok(StoredPartition {
        leader_epoch: LeaderEpoch(value.i32()?),
        state_epoch: value.i64()?.try_into().ok(),
        sequence: value.i64()?.cast_unsigned(),
        state: Some(value.bytes()?).filter(|state| !state.is_empty()).map(ShareState::decode).transpose()?,
    })
}
