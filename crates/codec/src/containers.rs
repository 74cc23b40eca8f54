//! Options, collections, tuples and results, for any types that convert.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::pb;
use crate::proto::{MalformedProto, Proto};

impl<P, T: Proto<P>> Proto<Option<P>> for Option<T> {
    fn to_proto(&self) -> Option<P> {
        self.as_ref().map(T::to_proto)
    }

    fn from_proto(field: Option<P>) -> Result<Self, MalformedProto> {
        field.map(T::from_proto).transpose()
    }
}

impl<P, T: Proto<P>> Proto<P> for Arc<T> {
    fn to_proto(&self) -> P {
        T::to_proto(self)
    }

    fn from_proto(proto: P) -> Result<Self, MalformedProto> {
        T::from_proto(proto).map(Self::new)
    }
}

impl<P, T: Proto<P>> Proto<Vec<P>> for Vec<T> {
    fn to_proto(&self) -> Vec<P> {
        self.iter().map(T::to_proto).collect()
    }

    fn from_proto(items: Vec<P>) -> Result<Self, MalformedProto> {
        // `collect` would keep the larger allocation of the messages, or leave room to spare, in every image.
        let mut converted = Self::with_capacity(items.len());
        for item in items {
            converted.push(T::from_proto(item)?);
        }
        Ok(converted)
    }
}

impl<P, T: Proto<P> + Ord> Proto<Vec<P>> for BTreeSet<T> {
    fn to_proto(&self) -> Vec<P> {
        self.iter().map(T::to_proto).collect()
    }

    fn from_proto(items: Vec<P>) -> Result<Self, MalformedProto> {
        items.into_iter().map(T::from_proto).collect()
    }
}

impl Proto<Self> for BTreeMap<String, String> {
    fn to_proto(&self) -> Self {
        self.clone()
    }

    fn from_proto(map: Self) -> Result<Self, MalformedProto> {
        Ok(map)
    }
}

/// A message of two fields, which stands for a tuple, an entry of a map, or a result.
pub trait Pair {
    type First;
    type Second;

    fn new(first: Self::First, second: Self::Second) -> Self;

    fn split(self) -> (Self::First, Self::Second);
}

impl<P: Pair, A: Proto<P::First>, B: Proto<P::Second>> Proto<P> for (A, B) {
    fn to_proto(&self) -> P {
        P::new(self.0.to_proto(), self.1.to_proto())
    }

    fn from_proto(pair: P) -> Result<Self, MalformedProto> {
        let (first, second) = pair.split();
        Ok((A::from_proto(first)?, B::from_proto(second)?))
    }
}

impl<P: Pair, K: Proto<P::First> + Ord, V: Proto<P::Second>> Proto<Vec<P>> for BTreeMap<K, V> {
    fn to_proto(&self) -> Vec<P> {
        self.iter().map(|(key, value)| P::new(key.to_proto(), value.to_proto())).collect()
    }

    fn from_proto(entries: Vec<P>) -> Result<Self, MalformedProto> {
        entries.into_iter().map(<(K, V)>::from_proto).collect()
    }
}

/// A result is a value and an optional error.
impl<F, P: Pair<First: Default, Second = Option<F>>, T: Proto<P::First>, E: Proto<F>> Proto<P> for Result<T, E> {
    fn to_proto(&self) -> P {
        P::new(self.as_ref().map(T::to_proto).unwrap_or_default(), self.as_ref().err().map(E::to_proto))
    }

    fn from_proto(pair: P) -> Result<Self, MalformedProto> {
        match pair.split() {
            (value, None) => T::from_proto(value).map(Ok),
            (_, Some(error)) => E::from_proto(error).map(Err),
        }
    }
}

/// A result without a value is an optional error.
impl<F, E: Proto<F>> Proto<Option<F>> for Result<(), E> {
    fn to_proto(&self) -> Option<F> {
        self.as_ref().err().map(E::to_proto)
    }

    fn from_proto(error: Option<F>) -> Result<Self, MalformedProto> {
        Ok(error.map(E::from_proto).transpose()?.map_or(Ok(()), Err))
    }
}

macro_rules! pairs {
    ($($message:ident { $first:ident: $a:ty, $second:ident: $b:ty })+) => {$(
        impl Pair for pb::$message {
            type First = $a;
            type Second = $b;

            fn new($first: $a, $second: $b) -> Self {
                Self { $first, $second }
            }

            fn split(self) -> ($a, $b) {
                (self.$first, self.$second)
            }
        }
    )+};
}

pairs! {
    ApiLatency { api: String, latency: Option<pb::Distribution> }
    BrokerConfigs { node: Option<i32>, configs: BTreeMap<String, String> }
    BrokerInEpoch { node: i32, epoch: i64 }
    ClippedHeader { name: Option<pb::Clipped>, value: Option<pb::Clipped> }
    ClockReading { node: i32, time: i64 }
    CutLink { caller: i32, callee: i32 }
    EntityQuotas { entity: Option<pb::QuotaEntity>, rates: Vec<pb::QuotaRate> }
    FoundRecord { position: Option<pb::RecordPosition>, failure: Option<pb::Failure> }
    FailedUpload { partition: Option<pb::PartitionId>, cause: String }
    GroupConfigs { group: String, configs: BTreeMap<String, String> }
    HeaderCriterion { name: String, value: Option<bytes::Bytes> }
    KeyValue { key: String, value: String }
    LagSample { time: i64, lag: i64 }
    LastRebalance { began: i64, cause: String }
    LocatedOffsets { offsets: Option<pb::Range>, failure: Option<pb::Failure> }
    Member { key: Option<pb::NodeKey>, address: Option<pb::Address> }
    NamedConfigEdit { key: String, edit: Option<pb::ConfigEdit> }
    NamedPartitionLag { partition: Option<pb::TopicPartition>, lag: Option<pb::PartitionLag> }
    NamedUser { name: String, user: Option<pb::User> }
    PartitionInEpoch { partition: Option<pb::PartitionId>, leader_epoch: i32 }
    PartitionOffset { partition: Option<pb::TopicPartition>, offset: i64 }
    PartitionProblem { partition: Option<pb::TopicPartition>, problem: String }
    PartitionQuery { partition: Option<pb::PartitionId>, query: Option<pb::RecordQuery> }
    ShareStateOutcome { stored: Option<pb::StoredShareState>, error_code: Option<i32> }
    PartitionResult { partition: Option<pb::PartitionId>, refusal: Option<pb::Refusal> }
    PartitionShareState { partition: Option<pb::TopicPartition>, state: bytes::Bytes }
    PartitionStrays { index: i32, paths: Vec<pb::StrayPath> }
    PeerReply { reply: bytes::Bytes, failure: Option<pb::Failure> }
    QuotaEdit { key: String, rate: Option<f64> }
    QuotaRate { kind: i32, rate: f64 }
    RecordPosition { offset: i64, timestamp: i64 }
    ScramCredential { mechanism: i32, credential: Option<pb::Credential> }
    SickNode { node: i32, sickness: i32 }
    StrayPath { node: i32, path: String }
    TrafficInSlot { slot: i64, traffic: Option<pb::Traffic> }
    UnansweredNode { node: i32, silence: u64 }
    UncheckedPartition { index: i32, offset: i64 }
    Verification { time: i64, error_code: Option<i32> }
}

crate::required!(Result<raftsman_ids::Timestamp, i16>, Verification);

/// Protobuf has no optional lists, and no lists of lists, so such a list is a message with the one field `items`.
macro_rules! lists {
    ($($message:ident: $collection:ident<$item:ty>),+ $(,)?) => {$(
        impl<T> Proto<pb::$message> for $collection<T>
        where
            Self: Proto<Vec<$item>>,
        {
            fn to_proto(&self) -> pb::$message {
                pb::$message { items: Proto::<Vec<$item>>::to_proto(self) }
            }

            fn from_proto(list: pb::$message) -> Result<Self, MalformedProto> {
                Proto::<Vec<$item>>::from_proto(list.items)
            }
        }
    )+};
}

lists! {
    Acls: Vec<pb::Acl>,
    Assignment: Vec<pb::Replicas>,
    LagHistory: Vec<pb::LagSample>,
    PartitionIds: Vec<pb::PartitionId>,
    Replicas: Vec<i32>,
    Voters: BTreeSet<pb::NodeKey>,
}
