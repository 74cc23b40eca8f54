//! Versions that Kafka 4.0 dropped, and so `kafka-protocol` too, but that deployed clients still send: OffsetCommit 1
//! and DescribeConfigs 0 (sarama before 1.41), and ListOffsets 0 (Burrow).
//!
//! Each differs little from the next version, so its bytes are rewritten to and from that one, and no handler knows of it.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::ApiKey;

const FROM_TOPIC: i8 = 1;
const FROM_DEFAULT: i8 = 5;

pub fn is_legacy(key: ApiKey, version: i16) -> bool {
    matches!((key, version), (ApiKey::OffsetCommit, 1) | (ApiKey::DescribeConfigs | ApiKey::ListOffsets, 0))
}

/// A request's body in a version that can be decoded, and that version. The body's shape has been checked.
pub(crate) fn upgrade_request(key: ApiKey, version: i16, body: Bytes) -> (Bytes, i16) {
    if !is_legacy(key, version) {
        return (body, version);
    }
    let mut rewriter = Rewriter { from: &body, to: Vec::new() };
    match key {
        ApiKey::OffsetCommit => {
            // The group, generation and member, and then the default retention.
            rewriter.string().copy(4).string().to.put_i64(-1);
            // A partition loses its commit time, as retention goes by the broker's clock.
            rewriter.partitions(|partition| _ = partition.copy(12).skip(8).string());
        }
        // A partition loses its limit on the number of offsets, since it gets one at most.
        ApiKey::ListOffsets => rewriter.copy(4).partitions(|partition| _ = partition.copy(12).skip(4)),
        _ => {
            rewriter.each(|resource| resource.copy(1).string().each(|key| _ = key.string()));
            rewriter.to.put_u8(false.into());
        }
    }
    (rewriter.to.into(), version + 1)
}

/// Rewrites a response's body from the version after a legacy one.
pub(crate) fn downgrade_response(key: ApiKey, body: &[u8]) -> Vec<u8> {
    let mut rewriter = Rewriter { from: body, to: Vec::new() };
    match key {
        // A timestamp and an offset become a list of offsets.
        ApiKey::ListOffsets => rewriter.partitions(|partition| {
            let offset = Some(partition.copy(6).skip(8).from.get_i64()).filter(|offset| *offset >= 0);
            partition.to.put_i32(offset.is_some().into());
            offset.into_iter().for_each(|offset| partition.to.put_i64(offset));
        }),
        // A config's source becomes whether it is a default, and its empty list of synonyms goes.
        ApiKey::DescribeConfigs => rewriter.copy(4).each(|result| {
            let is_topic = result.copy(2).string().from[0] == 2;
            result.copy(1).string().each(|config| {
                let source = config.string().string().copy(1).from.get_i8();
                config.to.put_u8((if is_topic { source != FROM_TOPIC } else { source == FROM_DEFAULT }).into());
                config.copy(1).skip(4);
            });
        }),
        _ => _ = rewriter.copy(body.len()),
    }
    rewriter.to
}

/// Copies a well-formed message field by field.
struct Rewriter<'a> {
    from: &'a [u8],
    to: Vec<u8>,
}

impl Rewriter<'_> {
    fn copy(&mut self, length: usize) -> &mut Self {
        self.to.put_slice(&self.from[..length]);
        self.skip(length)
    }

    fn skip(&mut self, length: usize) -> &mut Self {
        self.from.advance(length);
        self
    }

    fn string(&mut self) -> &mut Self {
        let length = { self.from }.get_i16();
        self.copy(2 + length.max(0) as usize)
    }

    fn each(&mut self, element: impl Fn(&mut Self)) {
        let count = { self.from }.get_i32();
        self.copy(4);
        (0..count).for_each(|_| element(self));
    }

    /// Goes through topics, each with its name and partitions.
    fn partitions(&mut self, partition: impl Fn(&mut Self)) {
        self.each(|topic| topic.string().each(&partition));
    }
}
