//! The records of a consumer group, in Kafka's formats.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use raftsman_ids::{PartitionId, Timestamp};

use super::classic_members::ClassicMetadata;
use super::current_assignment::{CurrentAssignment, MemberState};
use super::{GroupEpoch, Member, Partitions, Subscription};
use crate::Record;
use crate::record::millis;
use crate::record::reader::{MalformedRecord, Read, Reader};
use crate::record::value::{decode, encode};
use crate::record::writer::{NO_TAGS, put_compact_length, put_compact_string, put_string, put_varint};

// Type 4 is Kafka's copy of the topics' metadata. A load looks at the topics themselves, and has no need of it.
const GROUP_EPOCH_KEY: i16 = 3;
const MEMBER_KEY: i16 = 5;
const TARGET_EPOCH_KEY: i16 = 6;
const TARGET_ASSIGNMENT_KEY: i16 = 7;
const CURRENT_ASSIGNMENT_KEY: i16 = 8;
/// Our own tag for the time at which an epoch began, from which an empty group's offsets expire. Kafka's tags count up
/// from 0.
const BEGAN_TAG: usize = 10_000;
/// Our own tag, an empty field, for [`CurrentAssignment::is_starting`].
const STARTING_TAG: usize = 10_001;
/// Kafka's tag for what a classic member has, and the byte that says that this struct is not null.
const CLASSIC_TAG: usize = 0;
const PRESENT: i8 = 1;
/// Kafka's tag for the assignment epochs of one topic's partitions.
const ASSIGNMENT_EPOCHS_TAG: usize = 0;

/// One decoded record of a consumer group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ConsumerGroupRecord {
    GroupEpoch(Option<GroupEpoch>),
    Member(Arc<str>, Option<Member>),
    TargetEpoch(Option<i32>),
    TargetAssignment(Arc<str>, Option<Partitions>),
    CurrentAssignment(Arc<str>, Option<CurrentAssignment>),
}

impl ConsumerGroupRecord {
    pub(crate) fn encode(&self, group: &str) -> Record {
        let (kind, member, value) = match self {
            Self::GroupEpoch(epoch) => (GROUP_EPOCH_KEY, None, encode(epoch, put_epoch)),
            Self::Member(id, member) => (MEMBER_KEY, Some(id), encode(member, put_member)),
            Self::TargetEpoch(epoch) => (TARGET_EPOCH_KEY, None, encode(epoch, put_target_epoch)),
            Self::TargetAssignment(id, target) => (TARGET_ASSIGNMENT_KEY, Some(id), encode(target, put_target)),
            Self::CurrentAssignment(id, current) => {
                (CURRENT_ASSIGNMENT_KEY, Some(id), encode(current, put_current_assignment))
            }
        };
        let mut key = kind.to_be_bytes().to_vec();
        [group].into_iter().chain(member.map(|id| &**id)).for_each(|name| put_string(&mut key, Some(name)));
        Record::new(key, value)
    }

    /// Decodes a record and its group id, or returns `None` for another type. `key` has been read as far as its type.
    pub(crate) fn decode<'a>(kind: i16, mut key: Reader<'a>, value: Option<&[u8]>) -> Read<Option<(&'a str, Self)>> {
        Ok(Some(match kind {
            GROUP_EPOCH_KEY => (key.string()?, Self::GroupEpoch(decode(value, epoch)?)),
            MEMBER_KEY => (key.string()?, Self::Member(key.string()?.into(), decode(value, member)?)),
            TARGET_EPOCH_KEY => (key.string()?, Self::TargetEpoch(decode(value, |value| value.i32())?)),
            TARGET_ASSIGNMENT_KEY => {
                (key.string()?, Self::TargetAssignment(key.string()?.into(), decode(value, target)?))
            }
            CURRENT_ASSIGNMENT_KEY => {
                (key.string()?, Self::CurrentAssignment(key.string()?.into(), decode(value, current_assignment)?))
            }
            _ => return Ok(None),
        }))
    }
}

fn put_epoch(out: &mut Vec<u8>, epoch: &GroupEpoch) {
    out.put_i32(epoch.number);
    let Some(began) = epoch.began else { return out.put_u8(NO_TAGS) };
    put_only_tag(out, BEGAN_TAG, |field| field.put_i64(began.0));
}

fn epoch(value: &mut Reader) -> Read<GroupEpoch> {
    let number = value.i32()?;
    let began = value.tagged_field(BEGAN_TAG)?.map(|mut field| field.i64()).transpose()?;
    Ok(GroupEpoch { number, began: began.map(Timestamp) })
}

fn put_member(out: &mut Vec<u8>, member: &Member) {
    put_compact_string(out, member.instance_id.as_deref());
    put_compact_string(out, member.rack.as_deref());
    put_compact_string(out, Some(&member.client_id));
    put_compact_string(out, Some(&member.client_host));
    put_compact_length(out, member.subscription.names.len());
    member.subscription.names.iter().for_each(|name| put_compact_string(out, Some(name)));
    put_compact_string(out, member.subscription.pattern.as_deref());
    out.put_i32(member.rebalance_timeout.as_millis() as i32);
    put_compact_string(out, member.assignor.as_deref());
    let Some(classic) = &member.classic else { return out.put_u8(NO_TAGS) };
    put_only_tag(out, CLASSIC_TAG, |field| {
        field.put_i8(PRESENT);
        field.put_i32(classic.session_timeout.as_millis() as i32);
        put_compact_length(field, classic.protocols.len());
        for (name, metadata) in &classic.protocols {
            put_compact_string(field, Some(name));
            put_compact_length(field, metadata.len());
            field.put_slice(metadata);
            field.put_u8(NO_TAGS);
        }
        field.put_u8(NO_TAGS);
    });
}

/// Ends a struct with one tagged field.
fn put_only_tag(out: &mut Vec<u8>, tag: usize, put: impl FnOnce(&mut Vec<u8>)) {
    let mut field = Vec::new();
    put(&mut field);
    [1, tag, field.len()].into_iter().for_each(|number| put_varint(out, number));
    out.put_slice(&field);
}

fn member(value: &mut Reader) -> Read<Member> {
    Ok(Member {
        instance_id: value.nullable_string()?.map(Arc::from),
        rack: value.nullable_string()?.map(Arc::from),
        client_id: value.string()?.into(),
        client_host: value.string()?.into(),
        subscription: Subscription {
            names: value.array(Reader::string)?.into_iter().map(Arc::from).collect(),
            pattern: value.nullable_string()?.filter(|pattern| !pattern.is_empty()).map(Arc::from),
        },
        rebalance_timeout: millis(value.i32()?).ok_or(MalformedRecord::Invalid("rebalance timeout"))?,
        assignor: value.nullable_string()?.map(Arc::from),
        classic: value.tagged_field(CLASSIC_TAG)?.map_or(Ok(None), classic_metadata)?,
    })
}

fn classic_metadata(mut field: Reader) -> Read<Option<Box<ClassicMetadata>>> {
    if field.i8()? != PRESENT {
        return Ok(None);
    }
    let session_timeout = millis(field.i32()?).ok_or(MalformedRecord::Invalid("session timeout"))?;
    let protocols = field.array(|field| {
        let protocol = (field.string()?.into(), Bytes::copy_from_slice(field.bytes()?));
        field.skip_tagged_fields().map(|()| protocol)
    })?;
    if protocols.is_empty() {
        return Err(MalformedRecord::Invalid("list of protocols"));
    }
    Ok(Some(Box::new(ClassicMetadata { session_timeout, protocols })))
}

fn put_target_epoch(out: &mut Vec<u8>, epoch: &i32) {
    out.put_i32(*epoch);
    out.put_u8(NO_TAGS);
}

fn put_target(out: &mut Vec<u8>, target: &Partitions) {
    put_partitions(out, target, None);
    out.put_u8(NO_TAGS);
}

fn target(value: &mut Reader) -> Read<Partitions> {
    Ok(partitions(value)?.into_keys().collect())
}

fn put_current_assignment(out: &mut Vec<u8>, current: &CurrentAssignment) {
    out.put_i32(current.epoch);
    out.put_i32(current.previous_epoch);
    out.put_i8(current.state as i8);
    put_partitions(out, &current.assigned, Some(&current.assignment_epochs));
    put_partitions(out, &current.revoking, Some(&current.assignment_epochs));
    if current.is_starting {
        put_only_tag(out, STARTING_TAG, |_| {});
    } else {
        out.put_u8(NO_TAGS);
    }
}

fn current_assignment(value: &mut Reader) -> Read<CurrentAssignment> {
    let (epoch, previous_epoch, code) = (value.i32()?, value.i32()?, value.i8()?);
    let state = [MemberState::Stable, MemberState::UnrevokedPartitions, MemberState::UnreleasedPartitions]
        .into_iter()
        .find(|one| *one as i8 == code);
    let state = state.ok_or(MalformedRecord::Invalid("member state"))?;
    let (assigned, revoking) = (partitions(value)?, partitions(value)?);
    let is_starting = value.tagged_field(STARTING_TAG)?.is_some();
    // A record with no assignment epochs vouches only for the member's present epoch.
    let with_epoch = |(partition, since): (&PartitionId, &Option<i32>)| (*partition, since.unwrap_or(epoch.max(0)));
    let assignment_epochs = assigned.iter().chain(&revoking).map(with_epoch).collect();
    let (assigned, revoking) = (assigned.into_keys().collect(), revoking.into_keys().collect());
    Ok(CurrentAssignment { epoch, previous_epoch, state, assigned, revoking, assignment_epochs, is_starting })
}

fn put_partitions(out: &mut Vec<u8>, partitions: &Partitions, epochs: Option<&BTreeMap<PartitionId, i32>>) {
    let topics = super::by_topic(partitions);
    put_compact_length(out, topics.len());
    for (topic, indexes) in topics {
        out.put_slice(topic.0.as_bytes());
        put_compact_length(out, indexes.len());
        indexes.iter().for_each(|index| out.put_i32(*index));
        match epochs {
            Some(epochs) => put_only_tag(out, ASSIGNMENT_EPOCHS_TAG, |field| {
                put_compact_length(field, indexes.len());
                indexes.iter().for_each(|&index| field.put_i32(epochs[&PartitionId { topic, index }]));
            }),
            None => out.put_u8(NO_TAGS),
        }
    }
}

/// Reads partitions, each with its assignment epoch if the record has one.
fn partitions(value: &mut Reader) -> Read<BTreeMap<PartitionId, Option<i32>>> {
    let topics = value.array(|value| {
        let (topic, indexes) = (value.topic_id()?, value.array(Reader::i32)?);
        let epochs =
            value.tagged_field(ASSIGNMENT_EPOCHS_TAG)?.map(|mut field| field.array(Reader::i32)).transpose()?;
        let epochs = epochs.filter(|epochs| epochs.len() == indexes.len()).unwrap_or_default();
        let with_epoch = |(at, index): (usize, i32)| (PartitionId { topic, index }, epochs.get(at).copied());
        Ok(indexes.into_iter().enumerate().map(with_epoch).collect::<Vec<_>>())
    })?;
    Ok(topics.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use raftsman_ids::TopicId;

    use super::*;
    use crate::groups::records::GroupRecord;
    use crate::record::hex;

    #[test]
    fn records_are_in_kafkas_formats() {
        let topic = TopicId::from_u128(9);
        let some = |indexes: &[i32]| indexes.iter().map(|&index| PartitionId { topic, index }).collect::<Partitions>();
        let member = Member {
            instance_id: Some("i".into()),
            rack: None,
            client_id: "c".into(),
            client_host: "h".into(),
            subscription: Subscription { names: ["t".into()].into(), pattern: Some("p".into()) },
            rebalance_timeout: Duration::from_millis(32),
            assignor: Some("r".into()),
            classic: None,
        };
        let protocols = vec![("r".into(), "s".into())];
        let classic = Some(Box::new(ClassicMetadata { session_timeout: Duration::from_millis(16), protocols }));
        let classic = Member { classic, ..member.clone() };
        let state = MemberState::UnrevokedPartitions;
        let current = CurrentAssignment {
            epoch: 5,
            previous_epoch: 4,
            state,
            assigned: some(&[]),
            revoking: some(&[7]),
            assignment_epochs: [(PartitionId { topic, index: 7 }, 3)].into(),
            is_starting: false,
        };
        let starting = CurrentAssignment {
            revoking: some(&[]),
            assignment_epochs: [].into(),
            is_starting: true,
            ..current.clone()
        };
        let epoch = |began| ConsumerGroupRecord::GroupEpoch(Some(GroupEpoch { number: 5, began }));
        #[rustfmt::skip]
        let rows = [
            (epoch(None), "0003 000167", "0000 00000005 00"),
            (epoch(Some(Timestamp(9))), "0003 000167", "0000 00000005 01 904e 08 0000000000000009"),
            (ConsumerGroupRecord::Member("m".into(), Some(member)), "0005 000167 00016d",
                "0000 0269 00 0263 0268 02 0274 0270 00000020 0272 00"),
            (ConsumerGroupRecord::Member("m".into(), Some(classic)), "0005 000167 00016d",
                "0000 0269 00 0263 0268 02 0274 0270 00000020 0272 01 00 0c 01 00000010 02 0272 0273 00 00"),
            (ConsumerGroupRecord::TargetEpoch(Some(5)), "0006 000167", "0000 00000005 00"),
            (ConsumerGroupRecord::TargetAssignment("m".into(), Some(some(&[1, 2]))), "0007 000167 00016d",
                "0000 02 00000000000000000000000000000009 03 00000001 00000002 00 00"),
            (ConsumerGroupRecord::CurrentAssignment("m".into(), Some(current)), "0008 000167 00016d",
                "0000 00000005 00000004 01 01 02 00000000000000000000000000000009 02 00000007 01 00 05 02 00000003 00"),
            (ConsumerGroupRecord::CurrentAssignment("m".into(), Some(starting)), "0008 000167 00016d",
                "0000 00000005 00000004 01 01 01 01 914e 00"),
            (ConsumerGroupRecord::CurrentAssignment("m".into(), None), "0008 000167 00016d", ""),
        ];
        for (expected, key, value) in rows {
            let record = Record::new(hex(key), (!value.is_empty()).then(|| hex(value)));
            assert_eq!(expected.encode("g"), record);
            let decoded = GroupRecord::decode(&record.key, record.value.as_deref());
            assert_eq!(decoded, Ok(Some(("g", GroupRecord::Consumer(expected)))));
        }
    }

    #[test]
    fn a_record_without_assignment_epochs_gives_each_partition_the_members_epoch() {
        let value = hex("0000 00000005 00000004 00 02 00000000000000000000000000000009 02 00000007 00 01 00");
        let current = decode(Some(&value), current_assignment).unwrap().unwrap();
        assert_eq!(current.assignment_epochs, [(PartitionId { topic: TopicId::from_u128(9), index: 7 }, 5)].into());
    }
}
