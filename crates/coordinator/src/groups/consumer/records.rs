//! The records of such a group, in Kafka's formats.

use std::sync::Arc;

use bytes::BufMut;
use raftsman_ids::{PartitionId, Timestamp};

use super::holding::{Holding, Progress};
use super::{Epoch, Member, Partitions, Subscription};
use crate::Record;
use crate::record::millis;
use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::{put_length, put_string, put_text, put_varint};

// Type 4 is Kafka's copy of the topics' metadata. A load looks at the topics themselves, and has no need of it.
const EPOCH_KEY: i16 = 3;
const MEMBER_KEY: i16 = 5;
const TARGET_EPOCH_KEY: i16 = 6;
const TARGET_KEY: i16 = 7;
const HOLDING_KEY: i16 = 8;
const VALUE_VERSION: i16 = 0;
/// When an epoch began, from which an empty group's offsets expire. Kafka's own tags count up from 0.
const BEGAN_TAG: usize = 10_000;
/// An empty field that marks a member which is starting.
const STARTING_TAG: usize = 10_001;
const NO_TAGS: u8 = 0;

/// What one record says. `None` deletes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Epoch(Option<Epoch>),
    Member(Arc<str>, Option<Member>),
    TargetEpoch(Option<i32>),
    Target(Arc<str>, Option<Partitions>),
    Holding(Arc<str>, Option<Holding>),
}

type Read<T> = Result<T, MalformedRecord>;

impl Entry {
    pub(crate) fn encode(&self, group: &str) -> Record {
        let (kind, member, value) = match self {
            Self::Epoch(epoch) => (EPOCH_KEY, None, encode(epoch, put_epoch)),
            Self::Member(id, member) => (MEMBER_KEY, Some(id), encode(member, put_member)),
            Self::TargetEpoch(epoch) => (TARGET_EPOCH_KEY, None, encode(epoch, put_target_epoch)),
            Self::Target(id, target) => (TARGET_KEY, Some(id), encode(target, put_target)),
            Self::Holding(id, holding) => (HOLDING_KEY, Some(id), encode(holding, put_holding)),
        };
        let mut key = kind.to_be_bytes().to_vec();
        [group].into_iter().chain(member.map(|id| &**id)).for_each(|name| put_string(&mut key, Some(name)));
        Record::new(key, value)
    }

    /// `key` has been read as far as its type. Returns the group and its entry, or `None` for another type.
    pub(crate) fn decode<'a>(kind: i16, mut key: Reader<'a>, value: Option<&[u8]>) -> Read<Option<(&'a str, Self)>> {
        Ok(Some(match kind {
            EPOCH_KEY => (key.string()?, Self::Epoch(decode(value, epoch)?)),
            MEMBER_KEY => (key.string()?, Self::Member(key.string()?.into(), decode(value, member)?)),
            TARGET_EPOCH_KEY => (key.string()?, Self::TargetEpoch(decode(value, |value| value.i32())?)),
            TARGET_KEY => (key.string()?, Self::Target(key.string()?.into(), decode(value, partitions)?)),
            HOLDING_KEY => (key.string()?, Self::Holding(key.string()?.into(), decode(value, holding)?)),
            _ => return Ok(None),
        }))
    }
}

fn encode<T>(value: &Option<T>, put: fn(&mut Vec<u8>, &T)) -> Option<Vec<u8>> {
    let value = value.as_ref()?;
    let mut out = VALUE_VERSION.to_be_bytes().to_vec();
    put(&mut out, value);
    Some(out)
}

fn decode<T>(value: Option<&[u8]>, read: fn(&mut Reader) -> Read<T>) -> Read<Option<T>> {
    let Some(mut value) = value.map(Reader::new) else { return Ok(None) };
    value.set_flexible(true);
    match value.i16()? {
        VALUE_VERSION => read(&mut value).map(Some),
        version => Err(MalformedRecord::UnknownVersion(version)),
    }
}

fn put_epoch(out: &mut Vec<u8>, epoch: &Epoch) {
    out.put_i32(epoch.number);
    let Some(began) = epoch.began else { return out.put_u8(NO_TAGS) };
    [1, BEGAN_TAG, size_of::<i64>()].into_iter().for_each(|number| put_varint(out, number));
    out.put_i64(began.0);
}

fn epoch(value: &mut Reader) -> Read<Epoch> {
    let number = value.i32()?;
    let began = value.tagged_field(BEGAN_TAG)?.map(|mut field| field.i64()).transpose()?;
    Ok(Epoch { number, began: began.map(Timestamp) })
}

fn put_member(out: &mut Vec<u8>, member: &Member) {
    put_text(out, member.instance_id.as_deref());
    put_text(out, member.rack.as_deref());
    put_text(out, Some(&member.client_id));
    put_text(out, Some(&member.client_host));
    put_length(out, member.subscription.names.len());
    member.subscription.names.iter().for_each(|name| put_text(out, Some(name)));
    put_text(out, member.subscription.pattern.as_deref());
    out.put_i32(member.rebalance_timeout.as_millis() as i32);
    put_text(out, member.assignor.as_deref());
    out.put_u8(NO_TAGS);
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
    })
}

fn put_target_epoch(out: &mut Vec<u8>, epoch: &i32) {
    out.put_i32(*epoch);
    out.put_u8(NO_TAGS);
}

fn put_target(out: &mut Vec<u8>, target: &Partitions) {
    put_partitions(out, target);
    out.put_u8(NO_TAGS);
}

fn put_holding(out: &mut Vec<u8>, holding: &Holding) {
    out.put_i32(holding.epoch);
    out.put_i32(holding.previous_epoch);
    out.put_i8(holding.progress as i8);
    put_partitions(out, &holding.assigned);
    put_partitions(out, &holding.revoking);
    if holding.is_starting {
        [1, STARTING_TAG, 0].into_iter().for_each(|number| put_varint(out, number));
    } else {
        out.put_u8(NO_TAGS);
    }
}

fn holding(value: &mut Reader) -> Read<Holding> {
    let (epoch, previous_epoch, state) = (value.i32()?, value.i32()?, value.i8()?);
    let progress =
        [Progress::Settled, Progress::Revoking, Progress::Waiting].into_iter().find(|one| *one as i8 == state);
    let progress = progress.ok_or(MalformedRecord::Invalid("member state"))?;
    let (assigned, revoking) = (partitions(value)?, partitions(value)?);
    let is_starting = value.tagged_field(STARTING_TAG)?.is_some();
    Ok(Holding { epoch, previous_epoch, progress, assigned, revoking, is_starting })
}

fn put_partitions(out: &mut Vec<u8>, partitions: &Partitions) {
    let topics = super::by_topic(partitions);
    put_length(out, topics.len());
    for (topic, indexes) in topics {
        out.put_slice(topic.0.as_bytes());
        put_length(out, indexes.len());
        indexes.into_iter().for_each(|index| out.put_i32(index));
        out.put_u8(NO_TAGS);
    }
}

fn partitions(value: &mut Reader) -> Read<Partitions> {
    let topics = value.array(|value| {
        let topic = value.topic_id()?;
        let partitions = value.array(|value| Ok(PartitionId { topic, index: value.i32()? }))?;
        value.skip_tagged_fields()?;
        Ok(partitions)
    })?;
    Ok(topics.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use raftsman_ids::TopicId;

    use super::*;
    use crate::groups::stored::Change;
    use crate::groups::stored::tests::hex;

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
        };
        let progress = Progress::Revoking;
        let holding = Holding {
            epoch: 5,
            previous_epoch: 4,
            progress,
            assigned: some(&[]),
            revoking: some(&[7]),
            is_starting: false,
        };
        let starting = Holding { revoking: some(&[]), is_starting: true, ..holding.clone() };
        let epoch = |began| Entry::Epoch(Some(Epoch { number: 5, began }));
        #[rustfmt::skip]
        let rows = [
            (epoch(None), "0003 000167", "0000 00000005 00"),
            (epoch(Some(Timestamp(9))), "0003 000167", "0000 00000005 01 904e 08 0000000000000009"),
            (Entry::Member("m".into(), Some(member)), "0005 000167 00016d",
                "0000 0269 00 0263 0268 02 0274 0270 00000020 0272 00"),
            (Entry::TargetEpoch(Some(5)), "0006 000167", "0000 00000005 00"),
            (Entry::Target("m".into(), Some(some(&[1, 2]))), "0007 000167 00016d",
                "0000 02 00000000000000000000000000000009 03 00000001 00000002 00 00"),
            (Entry::Holding("m".into(), Some(holding)), "0008 000167 00016d",
                "0000 00000005 00000004 01 01 02 00000000000000000000000000000009 02 00000007 00 00"),
            (Entry::Holding("m".into(), Some(starting)), "0008 000167 00016d",
                "0000 00000005 00000004 01 01 01 01 914e 00"),
            (Entry::Holding("m".into(), None), "0008 000167 00016d", ""),
        ];
        for (entry, key, value) in rows {
            let record = Record::new(hex(key), (!value.is_empty()).then(|| hex(value)));
            assert_eq!(entry.encode("g"), record);
            let decoded = Change::decode(&record.key, record.value.as_deref());
            assert_eq!(decoded, Ok(Some(("g", Change::Incremental(entry)))));
        }
    }
}
