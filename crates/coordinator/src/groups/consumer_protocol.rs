//! Kafka's `ConsumerProtocol`: the subscriptions and assignments that consumers embed in the classic protocol.
//!
//! Each version adds fields at the end only, so the start of a version yet to come can be read too.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};
use raftsman_ids::{PartitionId, TopicPartition};
use raftsman_metadata::Image;

use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::put_string;

pub(crate) const TYPE: &str = "consumer";
const WRITTEN_VERSION: i16 = 0;
const NO_USER_DATA: i32 = -1;
const FIRST_WITH_OWNED: i16 = 1;
const FIRST_WITH_RACK: i16 = 3;

/// Partitions by the name of their topic, which a client wrote and may not exist.
type NamedPartitions<'a> = Vec<(&'a str, Vec<i32>)>;

pub(crate) struct EmbeddedSubscription<'a> {
    pub(crate) topics: Vec<&'a str>,
    /// The partitions that the member goes on reading while it joins. An eager member has none.
    pub(crate) owned: NamedPartitions<'a>,
    pub(crate) rack: Option<&'a str>,
}

pub(crate) struct EmbeddedAssignment<'a> {
    pub(crate) partitions: NamedPartitions<'a>,
    pub(crate) user_data: &'a [u8],
}

pub(crate) fn decode_subscription(metadata: &[u8]) -> Result<EmbeddedSubscription<'_>, MalformedRecord> {
    let mut reader = Reader::new(metadata);
    let (version, topics, _user_data) = (reader.i16()?, reader.array(Reader::string)?, reader.bytes()?);
    let owned = if version >= FIRST_WITH_OWNED { named_partitions(&mut reader)? } else { Vec::new() };
    let mut rack = None;
    if version >= FIRST_WITH_RACK {
        let _generation = reader.i32()?;
        rack = reader.nullable_string()?.filter(|rack| !rack.is_empty());
    }
    Ok(EmbeddedSubscription { topics, owned, rack })
}

pub(crate) fn decode_assignment(assignment: &[u8]) -> Result<EmbeddedAssignment<'_>, MalformedRecord> {
    let mut reader = Reader::new(assignment);
    let _version = reader.i16()?;
    Ok(EmbeddedAssignment { partitions: named_partitions(&mut reader)?, user_data: reader.bytes()? })
}

fn named_partitions<'a>(reader: &mut Reader<'a>) -> Result<NamedPartitions<'a>, MalformedRecord> {
    reader.array(|reader| Ok((reader.string()?, reader.array(Reader::i32)?)))
}

pub(crate) fn subscribed_topics(metadata: &[u8]) -> Result<Vec<&str>, MalformedRecord> {
    let mut reader = Reader::new(metadata);
    let _version = reader.i16()?;
    reader.array(Reader::string)
}

pub(crate) fn assigned_partitions(assignment: &[u8]) -> Result<Vec<TopicPartition>, MalformedRecord> {
    let mut reader = Reader::new(assignment);
    let _version = reader.i16()?;
    let topics = reader.array(|reader| {
        let topic = reader.topic()?;
        reader.array(|reader| Ok(TopicPartition { topic: topic.clone(), index: reader.i32()? }))
    })?;
    Ok(topics.concat())
}

/// Removes the topics that fail `is_shown` from the metadata and assignment of each of a group's members.
///
/// If any topic is hidden, every member's user data and owned partitions go too, since assignors name topics in them.
pub fn hide_topics(protocol_type: &str, mut members: Vec<(&mut Bytes, &mut Bytes)>, is_shown: impl Fn(&str) -> bool) {
    let hides_some = |(metadata, assigned): &(&mut Bytes, &mut Bytes)| {
        subscribed_topics(metadata).is_ok_and(|topics| !topics.into_iter().all(&is_shown))
            || assigned_partitions(assigned).is_ok_and(|all| !all.iter().all(|one| is_shown(&one.topic)))
    };
    if protocol_type != TYPE || !members.iter().any(hides_some) {
        return;
    }
    for (metadata, assigned) in &mut members {
        let topics = subscribed_topics(metadata).unwrap_or_default();
        **metadata = subscription(&topics.into_iter().filter(|topic| is_shown(topic)).collect());
        let (partitions, mut shown) = (assigned_partitions(assigned).unwrap_or_default(), BTreeMap::<_, Vec<_>>::new());
        for partition in partitions.iter().filter(|partition| is_shown(&partition.topic)) {
            shown.entry(&*partition.topic).or_default().push(partition.index);
        }
        **assigned = assignment(&shown);
    }
}

pub(crate) fn subscription(topics: &BTreeSet<&str>) -> Bytes {
    encode(topics.iter(), |out, topic| put_string(out, Some(topic)))
}

/// Encodes partitions as a classic member reads them, without those of topics that have been deleted.
pub(crate) fn assignment_of<'a>(partitions: impl Iterator<Item = &'a PartitionId>, image: &Image) -> Bytes {
    let mut topics = BTreeMap::<&str, Vec<i32>>::new();
    for PartitionId { topic, index } in partitions {
        image.topic(*topic).into_iter().for_each(|topic| topics.entry(&topic.name).or_default().push(*index));
    }
    assignment(&topics)
}

pub(crate) fn assignment(topics: &BTreeMap<&str, Vec<i32>>) -> Bytes {
    encode(topics.iter(), |out, (topic, indexes)| {
        put_string(out, Some(topic));
        out.put_i32(indexes.len() as i32);
        indexes.iter().for_each(|index| out.put_i32(*index));
    })
}

fn encode<T>(topics: impl ExactSizeIterator<Item = T>, put: impl Fn(&mut Vec<u8>, T)) -> Bytes {
    let mut out = WRITTEN_VERSION.to_be_bytes().to_vec();
    out.put_i32(topics.len() as i32);
    topics.for_each(|topic| put(&mut out, topic));
    out.put_i32(NO_USER_DATA);
    out.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_topic_is_taken_out_of_every_member() {
        let member = |topics: &[&str], trailer: &[u8]| {
            let assigned = assignment(&topics.iter().map(|topic| (*topic, vec![0, 1])).collect());
            (Bytes::from([&subscription(&topics.iter().copied().collect()), trailer].concat()), assigned)
        };
        let group = [member(&["open", "secret"], b""), member(&["open"], b"it once owned secret-0")];
        let seen = |protocol_type, hidden| {
            let mut group = group.clone();
            hide_topics(protocol_type, group.iter_mut().map(|(one, other)| (one, other)).collect(), |name| {
                name != hidden
            });
            group
        };
        assert_eq!(seen(TYPE, "secret"), [member(&["open"], b""), member(&["open"], b"")]);
        assert_eq!([seen(TYPE, "other"), seen("connect", "secret")], [group.clone(), group.clone()]);
    }
}
