//! The record of a classic group, in Kafka's format.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use raftsman_ids::Timestamp;

use crate::Record;
use crate::groups::classic_member::MemberInfo;
use crate::record::reader::{MalformedRecord, Reader};
use crate::record::writer::put_string;
use crate::record::{known_time, millis};

pub(crate) const GROUP_KEY: i16 = 2;
const WRITTEN_VALUE: i16 = 3;
const FLEXIBLE_VALUE: i16 = 4;

/// A classic group at the end of a rebalance: Kafka's `GroupMetadataValue`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupMetadata {
    pub(crate) protocol_type: Arc<str>,
    pub(crate) number: i32,
    pub(crate) protocol: Option<Arc<str>>,
    pub(crate) leader: Option<Arc<str>>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) members: Vec<MemberMetadata>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberMetadata {
    pub(crate) info: MemberInfo,
    pub(crate) subscription: Bytes,
    pub(crate) assignment: Bytes,
}

pub(crate) fn group_metadata_record(group: &str, generation: Option<&GroupMetadata>) -> Record {
    let mut key = GROUP_KEY.to_be_bytes().to_vec();
    put_string(&mut key, Some(group));
    Record::new(key, generation.map(encode_group_metadata))
}

fn encode_group_metadata(generation: &GroupMetadata) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(WRITTEN_VALUE);
    put_string(&mut out, Some(&generation.protocol_type));
    out.put_i32(generation.number);
    put_string(&mut out, generation.protocol.as_deref());
    put_string(&mut out, generation.leader.as_deref());
    out.put_i64(generation.since.map_or(-1, |since| since.0));
    out.put_i32(generation.members.len() as i32);
    for MemberMetadata { info, subscription, assignment } in &generation.members {
        put_string(&mut out, Some(&info.id));
        put_string(&mut out, info.instance_id.as_deref());
        put_string(&mut out, Some(&info.client_id));
        put_string(&mut out, Some(&info.client_host));
        out.put_i32(info.rebalance_timeout.as_millis() as i32);
        out.put_i32(info.session_timeout.as_millis() as i32);
        for bytes in [subscription, assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
    out
}

pub(crate) fn decode_group_metadata(value: &[u8]) -> Result<GroupMetadata, MalformedRecord> {
    let (version, mut value) = Reader::versioned(value, FLEXIBLE_VALUE)?;
    Ok(GroupMetadata {
        protocol_type: value.string()?.into(),
        number: value.i32()?,
        protocol: value.nullable_string()?.map(Arc::from),
        leader: value.nullable_string()?.map(Arc::from),
        since: if version >= 2 { known_time(value.i64()?) } else { None },
        members: value.array(|value| decode_member(value, version))?,
    })
}

fn decode_member(value: &mut Reader, version: i16) -> Result<MemberMetadata, MalformedRecord> {
    let id = value.string()?.into();
    let instance_id = if version >= 3 { value.nullable_string()?.map(Arc::from) } else { None };
    let (client_id, client_host) = (value.string()?.into(), value.string()?.into());
    let rebalance_timeout = if version >= 1 { millis(value.i32()?) } else { None };
    let session_timeout = millis(value.i32()?).ok_or(MalformedRecord::Invalid("session timeout"))?;
    let rebalance_timeout = rebalance_timeout.unwrap_or(session_timeout);
    let member = MemberMetadata {
        info: MemberInfo { id, instance_id, client_id, client_host, rebalance_timeout, session_timeout },
        subscription: Bytes::copy_from_slice(value.bytes()?),
        assignment: Bytes::copy_from_slice(value.bytes()?),
    };
    value.skip_tagged_fields()?;
    Ok(member)
}
