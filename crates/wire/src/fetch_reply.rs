//! The Fetch response, encoded here because the library's encoder needs the records in memory, and copies them.

use std::io;

use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::protocol::{HeaderVersion, StrBytes};
use raftsman_ids::{LeaderEpoch, NodeId, Offset, ProducerId};
use uuid::Uuid;

use crate::{Outbox, RecordRange};

const DIVERGING_EPOCH_TAG: usize = 0;
const CURRENT_LEADER_TAG: usize = 1;
const NODE_ENDPOINTS_TAG: usize = 0;

/// A Fetch response whose records are still in their files. What a version cannot carry is left out of it.
#[derive(Clone, Debug, Default)]
pub struct FetchReply {
    pub throttle_time_ms: i32,
    pub error: Option<ResponseError>,
    pub session_id: i32,
    pub topics: Vec<FetchedTopic>,
    /// Where to find the nodes that `current_leader` names.
    pub node_endpoints: Vec<NodeEndpoint>,
}

#[derive(Clone, Debug, Default)]
pub struct FetchedTopic {
    /// The topic's name, which is sent up to version 12.
    pub name: StrBytes,
    /// The topic's id, which is sent from version 13.
    pub id: Uuid,
    pub partitions: Vec<FetchedPartition>,
}

#[derive(Clone, Debug)]
pub struct FetchedPartition {
    pub index: i32,
    pub error: Option<ResponseError>,
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    /// The aborted transactions among the records, or `None` unless the fetch is `read_committed`.
    pub aborted_transactions: Option<Vec<AbortedTransaction>>,
    pub diverging_epoch: Option<EpochEnd>,
    pub current_leader: Option<CurrentLeader>,
    /// The follower that the consumer should read from instead (KIP-392).
    pub preferred_read_replica: Option<NodeId>,
    /// The record batches, as ranges of files that are sent end to end.
    pub records: Vec<RecordRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer: ProducerId,
    pub first_offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end_offset: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CurrentLeader {
    pub id: NodeId,
    pub epoch: LeaderEpoch,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeEndpoint {
    pub id: NodeId,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
}

impl FetchedPartition {
    /// A partition with no records, no error and unknown offsets.
    pub fn new(index: i32) -> Self {
        Self {
            index,
            error: None,
            high_watermark: Offset(-1),
            last_stable_offset: Offset(-1),
            log_start_offset: Offset(-1),
            aborted_transactions: None,
            diverging_epoch: None,
            current_leader: None,
            preferred_read_replica: None,
            records: Vec::new(),
        }
    }
}

impl Outbox {
    /// Queues a Fetch response. Its first small ranges are read now, and it fails if one cannot be.
    pub fn push_fetch(&mut self, correlation_id: i32, version: i16, reply: &FetchReply) -> io::Result<()> {
        self.push_frame(|outbox| {
            outbox.put_response_header(correlation_id, FetchResponse::header_version(version));
            reply.encode(outbox, version)
        })
    }
}

impl FetchReply {
    fn encode(&self, outbox: &mut Outbox, version: i16) -> io::Result<()> {
        let format = Format { version };
        let out = outbox.bytes();
        out.put_i32(self.throttle_time_ms);
        if version >= 7 {
            out.put_i16(self.error.map_or(0, |error| error.code()));
            out.put_i32(self.session_id);
        }
        format.length(out, Some(self.topics.len()));
        for topic in &self.topics {
            let out = outbox.bytes();
            if version >= 13 {
                out.put_slice(topic.id.as_bytes());
            } else {
                format.string(out, Some(&topic.name));
            }
            format.length(out, Some(topic.partitions.len()));
            for partition in &topic.partitions {
                format.before_records(outbox.bytes(), partition);
                partition.records.iter().try_for_each(|range| outbox.put_range(range))?;
                format.after_records(outbox.bytes(), partition);
            }
            format.tag_count(outbox.bytes(), 0);
        }
        format.node_endpoints(outbox.bytes(), &self.node_endpoints);
        Ok(())
    }
}

/// The encoding of one version of Fetch.
#[derive(Clone, Copy)]
struct Format {
    version: i16,
}

impl Format {
    fn before_records(self, out: &mut Vec<u8>, partition: &FetchedPartition) {
        out.put_i32(partition.index);
        out.put_i16(partition.error.map_or(0, |error| error.code()));
        out.put_i64(partition.high_watermark.0);
        out.put_i64(partition.last_stable_offset.0);
        if self.version >= 5 {
            out.put_i64(partition.log_start_offset.0);
        }
        self.length(out, partition.aborted_transactions.as_ref().map(Vec::len));
        for aborted in partition.aborted_transactions.iter().flatten() {
            out.put_i64(aborted.producer.0);
            out.put_i64(aborted.first_offset.0);
            self.tag_count(out, 0);
        }
        if self.version >= 11 {
            out.put_i32(partition.preferred_read_replica.map_or(-1, |node| node.0));
        }
        // Empty and never null, which some clients cannot read.
        self.length(out, Some(partition.records.iter().map(|range| range.length).sum()));
    }

    fn after_records(self, out: &mut Vec<u8>, partition: &FetchedPartition) {
        if !self.is_flexible() {
            return;
        }
        let FetchedPartition { diverging_epoch, current_leader, .. } = partition;
        self.tag_count(out, usize::from(diverging_epoch.is_some()) + usize::from(current_leader.is_some()));
        if let Some(EpochEnd { epoch, end_offset }) = diverging_epoch {
            put_tagged(out, DIVERGING_EPOCH_TAG, &[&epoch.0.to_be_bytes(), &end_offset.0.to_be_bytes(), NO_TAGS]);
        }
        if let Some(CurrentLeader { id, epoch }) = current_leader {
            put_tagged(out, CURRENT_LEADER_TAG, &[&id.0.to_be_bytes(), &epoch.0.to_be_bytes(), NO_TAGS]);
        }
    }

    fn node_endpoints(self, out: &mut Vec<u8>, endpoints: &[NodeEndpoint]) {
        if self.version < 16 || endpoints.is_empty() {
            return self.tag_count(out, 0);
        }
        let mut field = Vec::new();
        self.length(&mut field, Some(endpoints.len()));
        for endpoint in endpoints {
            field.put_i32(endpoint.id.0);
            self.string(&mut field, Some(&endpoint.host));
            field.put_i32(endpoint.port.into());
            self.string(&mut field, endpoint.rack.as_deref());
            self.tag_count(&mut field, 0);
        }
        self.tag_count(out, 1);
        put_tagged(out, NODE_ENDPOINTS_TAG, &[&field]);
    }

    fn is_flexible(self) -> bool {
        self.version >= 12
    }

    /// Writes the length of an array or of bytes. A length too large for its field makes the frame too large as well,
    /// and that is refused.
    fn length(self, out: &mut Vec<u8>, length: Option<usize>) {
        if self.is_flexible() {
            put_varint(out, length.map_or(0, |length| length + 1));
        } else {
            out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    /// Writes a string. The only strings in the older versions are topic names, which came in a field as wide as this
    /// one.
    fn string(self, out: &mut Vec<u8>, text: Option<&str>) {
        if self.is_flexible() {
            self.length(out, text.map(str::len));
        } else {
            out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        out.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn tag_count(self, out: &mut Vec<u8>, count: usize) {
        if self.is_flexible() {
            put_varint(out, count);
        }
    }
}

/// The empty list of tags that ends a struct inside a tagged field.
const NO_TAGS: &[u8] = &[0];

fn put_tagged(out: &mut Vec<u8>, tag: usize, parts: &[&[u8]]) {
    put_varint(out, tag);
    put_varint(out, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| out.put_slice(part));
}

fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[cfg(test)]
mod tests;
