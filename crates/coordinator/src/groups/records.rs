//! The records of `__consumer_offsets`, in Kafka's formats, which lag monitors read for themselves.

use bytes::BufMut;
use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId, TopicPartition};

use crate::Record;
use crate::groups::CommittedOffset;
use crate::groups::classic::records::{GROUP_KEY, GroupMetadata, decode_group_metadata, group_metadata_record};
use crate::groups::consumer::ConsumerGroupRecord;
use crate::groups::share::ShareGroupRecord;
use crate::record::known_time;
use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::put_string;

// A key's version is its type. Version 0 is an offset too, and those above 2 belong to consumer and share groups.
const OFFSET_KEY: i16 = 1;
const WRITTEN_VALUE: i16 = 3;
/// The only version of an offset's value that can say when it expires.
const EXPIRING_VALUE: i16 = 1;
const FLEXIBLE_VALUE: i16 = 4;
const NO_EPOCH: i32 = -1;
/// Stands for the leader epoch of an offset that a mirror copied. It too is read as none.
const MIRRORED: i32 = -2;

/// One decoded record of `__consumer_offsets`. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum GroupRecord {
    Offset(TopicPartition, Option<CommittedOffset>),
    Classic(Option<GroupMetadata>),
    Consumer(ConsumerGroupRecord),
    Share(ShareGroupRecord),
}

impl GroupRecord {
    pub(crate) fn encode(&self, group: &str) -> Record {
        let mut key = Vec::new();
        match self {
            Self::Offset(partition, committed) => {
                key.put_i16(OFFSET_KEY);
                put_string(&mut key, Some(group));
                put_string(&mut key, Some(&partition.topic));
                key.put_i32(partition.index);
                let topic_id = committed.as_ref().and_then(|committed| committed.topic_id);
                Record { key, value: committed.as_ref().map(encode_offset), topic_id }
            }
            Self::Classic(generation) => group_metadata_record(group, generation.as_ref()),
            Self::Consumer(entry) => entry.encode(group),
            Self::Share(entry) => entry.encode(group),
        }
    }

    /// Decodes a record and its group id, or returns `None` for a record of an unknown type.
    pub(crate) fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Result<Option<(&'a str, Self)>, MalformedRecord> {
        let mut key = Reader::new(key);
        Ok(match key.i16()? {
            0 | OFFSET_KEY => {
                let (group, partition) = (key.string()?, TopicPartition { topic: key.topic()?, index: key.i32()? });
                Some((group, Self::Offset(partition, value.map(decode_offset).transpose()?)))
            }
            GROUP_KEY => Some((key.string()?, Self::Classic(value.map(decode_group_metadata).transpose()?))),
            kind if ShareGroupRecord::has_type(kind) => {
                let (group, entry) = ShareGroupRecord::decode(kind, key, value)?;
                Some((group, Self::Share(entry)))
            }
            kind => ConsumerGroupRecord::decode(kind, key, value)?.map(|(group, entry)| (group, Self::Consumer(entry))),
        })
    }

    /// Adds the topic id from the record's header.
    pub(crate) fn with_topic_id(mut self, topic_id: Option<TopicId>) -> Self {
        if let Self::Offset(_, Some(committed)) = &mut self {
            committed.topic_id = topic_id;
        }
        self
    }
}

fn encode_offset(committed: &CommittedOffset) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(if committed.expires.is_some() { EXPIRING_VALUE } else { WRITTEN_VALUE });
    out.put_i64(committed.offset.0);
    if committed.expires.is_none() {
        let none = if committed.is_mirrored { MIRRORED } else { NO_EPOCH };
        out.put_i32(committed.leader_epoch.map_or(none, |epoch| epoch.0));
    }
    put_string(&mut out, Some(&committed.metadata));
    out.put_i64(committed.at.0);
    committed.expires.iter().for_each(|expires| out.put_i64(expires.0));
    out
}

fn decode_offset(value: &[u8]) -> Result<CommittedOffset, MalformedRecord> {
    let (version, mut value) = Reader::versioned(value, FLEXIBLE_VALUE)?;
    let (offset, epoch) = (Offset(value.i64()?), if version >= 3 { value.i32()? } else { NO_EPOCH });
    Ok(CommittedOffset {
        offset,
        leader_epoch: (epoch >= 0).then_some(LeaderEpoch(epoch)),
        is_mirrored: epoch == MIRRORED,
        metadata: value.string()?.into(),
        at: Timestamp(value.i64()?),
        expires: if version == EXPIRING_VALUE { known_time(value.i64()?) } else { None },
        topic_id: None,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::groups::classic::records::MemberMetadata;
    use crate::groups::classic_member::MemberInfo;
    use crate::record::hex;

    const OFFSET_KEY_BYTES: &str = "0001 0001 67 0001 74 00000007";
    const GROUP_KEY_BYTES: &str = "0002 0001 67";

    fn offset(leader_epoch: Option<i32>, expires: Option<i64>) -> GroupRecord {
        let (leader_epoch, expires) = (leader_epoch.map(LeaderEpoch), expires.map(Timestamp));
        let committed = CommittedOffset {
            offset: Offset(42),
            leader_epoch,
            metadata: "n".into(),
            at: Timestamp(9),
            expires,
            is_mirrored: false,
            topic_id: None,
        };
        GroupRecord::Offset(TopicPartition::parse("t-7").unwrap(), Some(committed))
    }

    fn generation(since: Option<i64>, instance_id: Option<&str>, rebalance_timeout: u64) -> GroupRecord {
        let info = MemberInfo {
            id: "m".into(),
            instance_id: instance_id.map(Arc::from),
            client_id: "c".into(),
            client_host: "h".into(),
            rebalance_timeout: Duration::from_millis(rebalance_timeout),
            session_timeout: Duration::from_millis(16),
        };
        GroupRecord::Classic(Some(GroupMetadata {
            protocol_type: "t".into(),
            number: 5,
            protocol: Some("p".into()),
            leader: Some("m".into()),
            since: since.map(Timestamp),
            members: vec![MemberMetadata { info, subscription: "s".into(), assignment: "a".into() }],
        }))
    }

    /// Example records: the decoded form, whether this release writes that version, and the key and value.
    fn examples() -> Vec<(GroupRecord, bool, Record)> {
        let (head, tail) = ("000174 00000005 000170 00016d", "00000010 0000000173 0000000161");
        let (o, g) = (OFFSET_KEY_BYTES, GROUP_KEY_BYTES);
        #[rustfmt::skip]
        let rows = [
            (offset(None, None), false, "0000 0001 67 0001 74 00000007",
                "0000 000000000000002a 00016e 0000000000000009".into()),
            (offset(None, Some(10)), true, o, "0001 000000000000002a 00016e 0000000000000009 000000000000000a".into()),
            (offset(None, None), false, o, "0002 000000000000002a 00016e 0000000000000009".into()),
            (offset(None, None), true, o, "0003 000000000000002a ffffffff 00016e 0000000000000009".into()),
            (offset(Some(3), None), true, o, "0003 000000000000002a 00000003 00016e 0000000000000009".into()),
            (offset(Some(3), None), false, o, "0004 000000000000002a 00000003 026e 0000000000000009 00".into()),
            (GroupRecord::Offset(TopicPartition::parse("t-7").unwrap(), None), true, o, String::new()),
            (generation(None, None, 16), false, g, format!("0000 {head} 00000001 00016d 000163 000168 {tail}")),
            (generation(None, None, 32), false, g,
                format!("0001 {head} 00000001 00016d 000163 000168 00000020 {tail}")),
            (generation(Some(9), None, 32), false, g,
                format!("0002 {head} 0000000000000009 00000001 00016d 000163 000168 00000020 {tail}")),
            (generation(Some(9), Some("i"), 32), true, g,
                format!("0003 {head} 0000000000000009 00000001 00016d 000169 000163 000168 00000020 {tail}")),
            (generation(Some(9), None, 32), false, g,
                "0004 0274 00000005 0270 026d 0000000000000009 02 026d 00 0263 0268 00000020 00000010 0273 0261 \
                 01 8101 02 eeee 00".into()),
            (GroupRecord::Classic(None), true, g, String::new()),
        ];
        let record = |key, value: String| Record::new(hex(key), (!value.is_empty()).then(|| hex(&value)));
        rows.into_iter().map(|(decoded, written, key, value)| (decoded, written, record(key, value))).collect()
    }

    #[test]
    fn records_are_in_kafkas_formats() {
        for (decoded, written, record) in examples() {
            assert_eq!(decoded.encode("g") == record, written, "{record:x?}");
            assert_eq!(GroupRecord::decode(&record.key, record.value.as_deref()), Ok(Some(("g", decoded))));
        }
    }

    #[test]
    fn an_unknown_type_is_skipped_and_an_unknown_value_is_an_error() {
        assert_eq!(GroupRecord::decode(&hex("0063 0001 67"), Some(b"anything")), Ok(None));
        assert_eq!(
            GroupRecord::decode(&hex(GROUP_KEY_BYTES), Some(&hex("0005"))),
            Err(MalformedRecord::UnknownVersion(5))
        );
    }

    #[test]
    fn whatever_a_garbled_record_reads_as_can_be_written_again() {
        let mut random = fastrand::Rng::with_seed(1);
        for (_, _, Record { key, value, .. }) in examples() {
            let Some(value) = value else { continue };
            for _ in 0..500 {
                let mut garbled = value.clone();
                garbled[random.usize(..value.len())] = random.choice([0, 0x7f, 0x80, 0xff]).unwrap();
                if let Ok(Some((group, record))) = GroupRecord::decode(&key, Some(&garbled)) {
                    let again = record.encode(group);
                    assert_eq!(GroupRecord::decode(&again.key, again.value.as_deref()), Ok(Some((group, record))));
                }
            }
        }
    }
}
