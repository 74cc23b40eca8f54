//! The records of `__consumer_offsets`, in Kafka's formats, which lag monitors read for themselves.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use raftsman_ids::{LeaderEpoch, Offset, Timestamp, TopicId, TopicPartition};

use crate::Record;
use crate::groups::CommittedOffset;
use crate::groups::consumer::Entry;
use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::put_string;
use crate::record::{known_time, millis};

// A key's version is its type. Version 0 is an offset too, and those above 2 belong to newer group protocols.
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const WRITTEN_VALUE: i16 = 3;
/// The only version of an offset's value that can say when it expires.
const EXPIRING_VALUE: i16 = 1;
const FLEXIBLE_VALUE: i16 = 4;

/// What one record says of its group. `None` deletes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Offset(TopicPartition, Option<CommittedOffset>),
    Generation(Option<Generation>),
    Incremental(Entry),
}

/// A classic group at the end of a rebalance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Generation {
    pub(crate) protocol_type: Arc<str>,
    pub(crate) number: i32,
    pub(crate) protocol: Option<Arc<str>>,
    pub(crate) leader: Option<Arc<str>>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) members: Vec<StoredMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredMember {
    pub(crate) profile: Profile,
    pub(crate) subscription: Bytes,
    pub(crate) assignment: Bytes,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    pub(crate) id: Arc<str>,
    pub(crate) instance_id: Option<Arc<str>>,
    pub(crate) client_id: Arc<str>,
    pub(crate) client_host: Arc<str>,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) session_timeout: Duration,
}

impl Change {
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
            Self::Generation(generation) => generation_record(group, generation.as_ref()),
            Self::Incremental(entry) => entry.encode(group),
        }
    }

    /// The group and its change, or `None` for a record of an unknown type.
    pub(crate) fn decode<'a>(key: &'a [u8], value: Option<&[u8]>) -> Result<Option<(&'a str, Self)>, MalformedRecord> {
        let mut key = Reader::new(key);
        Ok(match key.i16()? {
            0 | OFFSET_KEY => {
                let (group, partition) = (key.string()?, TopicPartition { topic: key.topic()?, index: key.i32()? });
                Some((group, Self::Offset(partition, value.map(decode_offset).transpose()?)))
            }
            GROUP_KEY => Some((key.string()?, Self::Generation(value.map(decode_generation).transpose()?))),
            kind => Entry::decode(kind, key, value)?.map(|(group, entry)| (group, Self::Incremental(entry))),
        })
    }

    /// Adds what the record's header says.
    pub(crate) fn with_topic_id(mut self, topic_id: Option<TopicId>) -> Self {
        if let Self::Offset(_, Some(committed)) = &mut self {
            committed.topic_id = topic_id;
        }
        self
    }
}

pub(crate) fn generation_record(group: &str, generation: Option<&Generation>) -> Record {
    let mut key = GROUP_KEY.to_be_bytes().to_vec();
    put_string(&mut key, Some(group));
    Record::new(key, generation.map(encode_generation))
}

fn encode_offset(committed: &CommittedOffset) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(if committed.expires.is_some() { EXPIRING_VALUE } else { WRITTEN_VALUE });
    out.put_i64(committed.offset.0);
    if committed.expires.is_none() {
        out.put_i32(committed.leader_epoch.map_or(-1, |epoch| epoch.0));
    }
    put_string(&mut out, Some(&committed.metadata));
    out.put_i64(committed.at.0);
    committed.expires.iter().for_each(|expires| out.put_i64(expires.0));
    out
}

fn decode_offset(value: &[u8]) -> Result<CommittedOffset, MalformedRecord> {
    let (version, mut value) = versioned(value)?;
    Ok(CommittedOffset {
        offset: Offset(value.i64()?),
        leader_epoch: if version >= 3 { Some(value.i32()?).filter(|&epoch| epoch >= 0).map(LeaderEpoch) } else { None },
        metadata: value.string()?.into(),
        at: Timestamp(value.i64()?),
        expires: if version == EXPIRING_VALUE { known_time(value.i64()?) } else { None },
        topic_id: None,
    })
}

fn encode_generation(generation: &Generation) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(WRITTEN_VALUE);
    put_string(&mut out, Some(&generation.protocol_type));
    out.put_i32(generation.number);
    put_string(&mut out, generation.protocol.as_deref());
    put_string(&mut out, generation.leader.as_deref());
    out.put_i64(generation.since.map_or(-1, |since| since.0));
    out.put_i32(generation.members.len() as i32);
    for StoredMember { profile, subscription, assignment } in &generation.members {
        put_string(&mut out, Some(&profile.id));
        put_string(&mut out, profile.instance_id.as_deref());
        put_string(&mut out, Some(&profile.client_id));
        put_string(&mut out, Some(&profile.client_host));
        out.put_i32(profile.rebalance_timeout.as_millis() as i32);
        out.put_i32(profile.session_timeout.as_millis() as i32);
        for bytes in [subscription, assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
    out
}

fn decode_generation(value: &[u8]) -> Result<Generation, MalformedRecord> {
    let (version, mut value) = versioned(value)?;
    Ok(Generation {
        protocol_type: value.string()?.into(),
        number: value.i32()?,
        protocol: value.nullable_string()?.map(Arc::from),
        leader: value.nullable_string()?.map(Arc::from),
        since: if version >= 2 { known_time(value.i64()?) } else { None },
        members: value.array(|value| decode_member(value, version))?,
    })
}

fn decode_member(value: &mut Reader, version: i16) -> Result<StoredMember, MalformedRecord> {
    let id = value.string()?.into();
    let instance_id = if version >= 3 { value.nullable_string()?.map(Arc::from) } else { None };
    let (client_id, client_host) = (value.string()?.into(), value.string()?.into());
    let rebalance_timeout = if version >= 1 { millis(value.i32()?) } else { None };
    let session_timeout = millis(value.i32()?).ok_or(MalformedRecord::Invalid("session timeout"))?;
    let rebalance_timeout = rebalance_timeout.unwrap_or(session_timeout);
    let member = StoredMember {
        profile: Profile { id, instance_id, client_id, client_host, rebalance_timeout, session_timeout },
        subscription: Bytes::copy_from_slice(value.bytes()?),
        assignment: Bytes::copy_from_slice(value.bytes()?),
    };
    value.skip_tagged_fields()?;
    Ok(member)
}

fn versioned(value: &[u8]) -> Result<(i16, Reader<'_>), MalformedRecord> {
    let mut value = Reader::new(value);
    let version = value.i16()?;
    value.set_flexible(version == FLEXIBLE_VALUE);
    if (0..=FLEXIBLE_VALUE).contains(&version) {
        Ok((version, value))
    } else {
        Err(MalformedRecord::UnknownVersion(version))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const OFFSET_KEY_BYTES: &str = "0001 0001 67 0001 74 00000007";
    const GROUP_KEY_BYTES: &str = "0002 0001 67";

    pub(crate) fn hex(text: &str) -> Vec<u8> {
        let digits = text.replace(' ', "");
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
    }

    fn offset(leader_epoch: Option<i32>, expires: Option<i64>) -> Change {
        let (leader_epoch, expires) = (leader_epoch.map(LeaderEpoch), expires.map(Timestamp));
        let committed = CommittedOffset {
            offset: Offset(42),
            leader_epoch,
            metadata: "n".into(),
            at: Timestamp(9),
            expires,
            topic_id: None,
        };
        Change::Offset(TopicPartition::parse("t-7").unwrap(), Some(committed))
    }

    fn generation(since: Option<i64>, instance_id: Option<&str>, rebalance_timeout: u64) -> Change {
        let profile = Profile {
            id: "m".into(),
            instance_id: instance_id.map(Arc::from),
            client_id: "c".into(),
            client_host: "h".into(),
            rebalance_timeout: Duration::from_millis(rebalance_timeout),
            session_timeout: Duration::from_millis(16),
        };
        Change::Generation(Some(Generation {
            protocol_type: "t".into(),
            number: 5,
            protocol: Some("p".into()),
            leader: Some("m".into()),
            since: since.map(Timestamp),
            members: vec![StoredMember { profile, subscription: "s".into(), assignment: "a".into() }],
        }))
    }

    /// The change, whether this is the form that it is written in, and its key and value.
    fn examples() -> Vec<(Change, bool, Record)> {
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
            (Change::Offset(TopicPartition::parse("t-7").unwrap(), None), true, o, String::new()),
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
            (Change::Generation(None), true, g, String::new()),
        ];
        let record = |key, value: String| Record::new(hex(key), (!value.is_empty()).then(|| hex(&value)));
        rows.into_iter().map(|(change, written, key, value)| (change, written, record(key, value))).collect()
    }

    #[test]
    fn records_are_in_kafkas_formats() {
        for (change, written, record) in examples() {
            assert_eq!(change.encode("g") == record, written, "{record:x?}");
            assert_eq!(Change::decode(&record.key, record.value.as_deref()), Ok(Some(("g", change))));
        }
    }

    #[test]
    fn an_unknown_type_is_skipped_and_an_unknown_value_is_an_error() {
        assert_eq!(Change::decode(&hex("0063 0001 67"), Some(b"anything")), Ok(None));
        assert_eq!(Change::decode(&hex(GROUP_KEY_BYTES), Some(&hex("0005"))), Err(MalformedRecord::UnknownVersion(5)));
    }

    #[test]
    fn whatever_a_garbled_record_reads_as_can_be_written_again() {
        let mut random = fastrand::Rng::with_seed(1);
        for (_, _, Record { key, value, .. }) in examples() {
            let Some(value) = value else { continue };
            for _ in 0..500 {
                let mut garbled = value.clone();
                garbled[random.usize(..value.len())] = random.choice([0, 0x7f, 0x80, 0xff]).unwrap();
                if let Ok(Some((group, change))) = Change::decode(&key, Some(&garbled)) {
                    let again = change.encode(group);
                    assert_eq!(Change::decode(&again.key, again.value.as_deref()), Ok(Some((group, change))));
                }
            }
        }
    }
}
