//! Numbers, text, bytes and ids.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use raftsman_ids::*;
use raftsman_metadata::{Level, Secret};

use crate::proto::{MalformedProto, Proto};
use crate::{enums, pb, required, structs};

/// Each row gives a type, its protobuf type, and the way there and back.
macro_rules! scalars {
    ($($($type:ty),+ as $proto:ty: |$value:ident| $to:expr, |$field:ident| $from:expr;)+) => {$($(
        impl Proto<$proto> for $type {
            fn to_proto(&self) -> $proto {
                let $value = self;
                $to
            }

            fn from_proto($field: $proto) -> Result<Self, MalformedProto> {
                $from
            }
        }
    )+)+};
}

scalars! {
    bool as bool: |flag| *flag, |flag| Ok(flag);
    i32 as i32: |number| *number, |number| Ok(number);
    i64 as i64: |number| *number, |number| Ok(number);
    u32 as u32: |number| *number, |number| Ok(number);
    u64 as u64: |number| *number, |number| Ok(number);
    f64 as f64: |number| *number, |number| Ok(number);
    i16 as i32: |number| (*number).into(), |number| number.try_into().map_err(MalformedProto::new);
    u16 as u32: |number| (*number).into(), |number| number.try_into().map_err(MalformedProto::new);
    usize as u64: |number| *number as u64, |number| number.try_into().map_err(MalformedProto::new);
    Duration as u64: |span| span.as_nanos().try_into().unwrap_or(u64::MAX), |nanos| Ok(Self::from_nanos(nanos));

    NodeId, LeaderEpoch, PartitionEpoch as i32: |number| number.0, |number| Ok(Self(number));
    Offset, BrokerEpoch, ProducerId, Timestamp as i64: |number| number.0, |number| Ok(Self(number));
    ProducerEpoch as i32: |epoch| epoch.0.into(), |number| i16::from_proto(number).map(Self);
    Level as u32: |level| level.0, |number| Ok(Self(number));

    String as String: |text| text.clone(), |text| Ok(text);
    Secret as String: |secret| secret.expose().to_owned(), |text| Ok(text.into());
    TopicName, IpAddr as String: |value| value.to_string(), |text| text.parse().map_err(MalformedProto::new);

    Bytes as Bytes: |bytes| bytes.clone(), |bytes| Ok(bytes);
    Vec<u8> as Bytes: |bytes| Bytes::copy_from_slice(bytes), |bytes| Ok(bytes.to_vec());
    TopicId, ClusterId, ClaimId, DirectoryId, IncarnationId, RequestId as Bytes:
        |id| Bytes::copy_from_slice(id.0.as_bytes()),
        |bytes| bytes[..].try_into().map(|bits| Self::from_u128(u128::from_be_bytes(bits))).map_err(MalformedProto::new);

    Range<i64>, Range<Offset> as pb::Range:
        |range| pb::Range { start: range.start.to_proto(), end: range.end.to_proto() },
        |range| Ok(Proto::from_proto(range.start)?..Proto::from_proto(range.end)?);
}

required!(Range<i64>, Range);
required!(Range<Offset>, Range);

structs! {
    PartitionId { topic, index };
    TopicPartition { topic, index };
}

enums! {
    TxnResult { Abort, Commit }
}
