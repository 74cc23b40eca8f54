//! The metadata and assignments of consumers, which are opaque for any other type of group.
//!
//! Each version adds fields at the end only, so the start of a version yet to come can be read too.

use raftsman_ids::TopicPartition;

use crate::reader::{MalformedRecord, Reader};

pub(crate) const TYPE: &str = "consumer";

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
