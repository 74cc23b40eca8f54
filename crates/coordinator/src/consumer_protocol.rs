//! The metadata and assignments of consumers, which are opaque for any other type of group.
//!
//! Each version adds fields at the end only, so the start of a version yet to come can be read too.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};
use raftsman_ids::TopicPartition;

use crate::reader::{MalformedRecord, Reader};
use crate::writer::put_string;

pub(crate) const TYPE: &str = "consumer";
const WRITTEN_VERSION: i16 = 0;
const NO_USER_DATA: i32 = -1;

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

pub(crate) fn subscription(topics: &BTreeSet<&str>) -> Bytes {
    encode(topics.iter(), |out, topic| put_string(out, Some(topic)))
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
