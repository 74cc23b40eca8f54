//! The APIs that can be decoded: their versions, which are Kafka 4.3's and a few older, and the shapes of their requests.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::shape::{
    BOOL, BYTES, FLOAT64, Field, INT8, INT16, INT32, INT64, STRING, UUID, array, nullable, structs, structure,
};

const INT32S: Field = array(&INT32);
const STRINGS: Field = array(&STRING);
/// Topics, each with the indexes of some of its partitions.
const PARTITIONS: Field = structs(&[STRING, INT32S]);
/// Topics by id, each with partitions and their batches of acknowledgements.
const ACKNOWLEDGEMENTS: Field = structs(&[UUID, structs(&[INT32, structs(&[INT64, INT64, array(&INT8)])])]);
/// An ACL, or a filter of them.
const ACL: &[Field] = &[INT8, STRING, INT8, STRING, STRING, INT8, INT8];

/// Each API's versions and request shape. Fields stand in the order of Kafka's message definitions, which also give
/// their names.
#[rustfmt::skip]
static APIS: &[Api] = &[
    api::<ProduceRequest>(3..=13, &[
        STRING, INT16, INT32, structs(&[STRING.until(12), UUID.since(13), structs(&[INT32, BYTES])]),
    ]),
    api::<FetchRequest>(4..=18, &[
        INT32.until(14), INT32, INT32, INT32, INT8, INT32.since(7), INT32.since(7),
        structs(&[STRING.until(12), UUID.since(13), structs(&[
            INT32, INT32.since(9), INT64, INT32.since(12), INT64.since(5), INT32, UUID.since(17).tagged(0),
            INT64.since(18).tagged(1),
        ])]),
        structs(&[STRING.until(12), UUID.since(13), INT32S]).since(7),
        STRING.since(11),
        STRING.since(12).tagged(0),
        structure(&[INT32, INT64]).since(15).tagged(1),
    ]),
    api::<ListOffsetsRequest>(0..=11, &[
        INT32, INT8.since(2), structs(&[STRING, structs(&[INT32, INT32.since(4), INT64, INT32.until(0)])]),
        INT32.since(10),
    ]),
    api::<MetadataRequest>(0..=13, &[
        structs(&[UUID.since(10), STRING]), BOOL.since(4), BOOL.since(8).until(10), BOOL.since(8),
    ]),
    api::<ApiVersionsRequest>(0..=4, &[STRING.since(3), STRING.since(3)]),
    api::<OffsetForLeaderEpochRequest>(2..=4, &[INT32.since(3), structs(&[STRING, structs(&[INT32, INT32, INT32])])]),
    api::<InitProducerIdRequest>(0..=5, &[STRING, INT32, INT64.since(3), INT16.since(3)]),

    // Older librdkafka uses lz4 only if FindCoordinator 0 is on offer, and groups only if version 0 of the
    // next four is too.
    api::<FindCoordinatorRequest>(0..=6, &[STRING.until(3), INT8.since(1), STRINGS.since(4)]),
    api::<JoinGroupRequest>(0..=9, &[
        STRING, INT32, INT32.since(1), STRING, STRING.since(5), STRING, structs(&[STRING, BYTES]), STRING.since(8),
    ]),
    api::<SyncGroupRequest>(0..=5, &[
        STRING, INT32, STRING, STRING.since(3), STRING.since(5), STRING.since(5), structs(&[STRING, BYTES]),
    ]),
    api::<HeartbeatRequest>(0..=4, &[STRING, INT32, STRING, STRING.since(3)]),
    api::<LeaveGroupRequest>(0..=5, &[STRING, STRING.until(2), structs(&[STRING, STRING, STRING.since(5)]).since(3)]),
    api::<ConsumerGroupHeartbeatRequest>(0..=1, &[
        STRING, STRING, INT32, STRING, STRING, INT32, STRINGS, STRING.since(1), STRING, structs(&[UUID, INT32S]),
    ]),
    api::<ConsumerGroupDescribeRequest>(0..=1, &[STRINGS, BOOL]),
    api::<OffsetCommitRequest>(1..=10, &[
        STRING, INT32, STRING, STRING.since(7), INT64.since(2).until(4),
        structs(&[STRING.until(9), UUID.since(10), structs(&[INT32, INT64, INT32.since(6), INT64.until(1), STRING])]),
    ]),
    api::<OffsetFetchRequest>(1..=10, &[
        STRING.until(7), PARTITIONS.until(7),
        structs(&[STRING, STRING.since(9), INT32.since(9), structs(&[STRING.until(9), UUID.since(10), INT32S])]).since(8),
        BOOL.since(7),
    ]),
    api::<OffsetDeleteRequest>(0..=0, &[STRING, structs(&[STRING, structs(&[INT32])])]),
    api::<ListGroupsRequest>(0..=5, &[STRINGS.since(4), STRINGS.since(5)]),
    api::<DescribeGroupsRequest>(0..=6, &[STRINGS, BOOL.since(3)]),
    api::<DeleteGroupsRequest>(0..=2, &[STRINGS]),

    api::<ShareGroupHeartbeatRequest>(1..=1, &[STRING, STRING, INT32, STRING, STRINGS]),
    api::<ShareGroupDescribeRequest>(1..=1, &[STRINGS, BOOL]),
    api::<ShareFetchRequest>(1..=2, &[
        STRING, STRING, INT32, INT32, INT32, INT32, INT32, INT32, INT8.since(2), BOOL.since(2),
        ACKNOWLEDGEMENTS, structs(&[UUID, INT32S]),
    ]),
    api::<ShareAcknowledgeRequest>(1..=2, &[STRING, STRING, INT32, BOOL.since(2), ACKNOWLEDGEMENTS]),
    api::<DescribeShareGroupOffsetsRequest>(0..=1, &[structs(&[STRING, PARTITIONS])]),
    api::<AlterShareGroupOffsetsRequest>(0..=0, &[STRING, structs(&[STRING, structs(&[INT32, INT64])])]),
    api::<DeleteShareGroupOffsetsRequest>(0..=0, &[STRING, structs(&[STRING])]),

    // Later versions of AddPartitionsToTxn are for brokers, which here call each other over the peer listener.
    api::<AddPartitionsToTxnRequest>(0..=3, &[STRING, INT64, INT16, PARTITIONS]),
    api::<AddOffsetsToTxnRequest>(0..=4, &[STRING, INT64, INT16, STRING]),
    api::<EndTxnRequest>(0..=5, &[STRING, INT64, INT16, BOOL]),
    api::<TxnOffsetCommitRequest>(0..=5, &[
        STRING, STRING, INT64, INT16, INT32.since(3), STRING.since(3), STRING.since(3),
        structs(&[STRING, structs(&[INT32, INT64, INT32.since(2), STRING])]),
    ]),
    api::<WriteTxnMarkersRequest>(1..=2, &[structs(&[INT64, INT16, BOOL, PARTITIONS, INT32, INT8.since(2)])]),
    api::<ListTransactionsRequest>(0..=2, &[STRINGS, array(&INT64), INT64.since(1), STRING.since(2)]),
    api::<DescribeTransactionsRequest>(0..=0, &[STRINGS]),
    api::<DescribeProducersRequest>(0..=0, &[PARTITIONS]),

    api::<CreateTopicsRequest>(2..=7, &[
        structs(&[STRING, INT32, INT16, structs(&[INT32, INT32S]), structs(&[STRING, STRING])]), INT32, BOOL,
    ]),
    api::<DeleteTopicsRequest>(1..=6, &[structs(&[STRING, UUID]).since(6), STRINGS.until(5), INT32]),
    api::<CreatePartitionsRequest>(0..=3, &[structs(&[STRING, INT32, structs(&[INT32S])]), INT32, BOOL]),
    api::<DeleteRecordsRequest>(0..=2, &[structs(&[STRING, structs(&[INT32, INT64])]), INT32]),
    api::<DescribeConfigsRequest>(0..=4, &[structs(&[INT8, STRING, STRINGS]), BOOL.since(1), BOOL.since(3)]),
    api::<AlterConfigsRequest>(0..=2, &[structs(&[INT8, STRING, structs(&[STRING, STRING])]), BOOL]),
    api::<IncrementalAlterConfigsRequest>(0..=1, &[structs(&[INT8, STRING, structs(&[STRING, INT8, STRING])]), BOOL]),
    api::<ListConfigResourcesRequest>(0..=1, &[array(&INT8).since(1)]),
    api::<DescribeClusterRequest>(0..=2, &[BOOL, INT8.since(1), BOOL.since(2)]),
    api::<DescribeTopicPartitionsRequest>(0..=0, &[structs(&[STRING]), INT32, nullable(&[STRING, INT32])]),
    api::<DescribeLogDirsRequest>(1..=5, &[PARTITIONS]),
    api::<DescribeQuorumRequest>(0..=2, &[structs(&[STRING, structs(&[INT32])])]),
    api::<UnregisterBrokerRequest>(0..=0, &[INT32]),
    api::<ElectLeadersRequest>(0..=2, &[INT8.since(1), PARTITIONS, INT32]),
    api::<AlterPartitionReassignmentsRequest>(0..=1, &[INT32, BOOL.since(1), structs(&[STRING, structs(&[INT32, INT32S])])]),
    api::<ListPartitionReassignmentsRequest>(0..=0, &[INT32, PARTITIONS]),

    api::<SaslHandshakeRequest>(0..=1, &[STRING]),
    api::<SaslAuthenticateRequest>(0..=2, &[BYTES]),
    api::<DescribeAclsRequest>(1..=3, ACL),
    api::<CreateAclsRequest>(1..=3, &[structs(ACL)]),
    api::<DeleteAclsRequest>(1..=3, &[structs(ACL)]),
    api::<DescribeClientQuotasRequest>(0..=1, &[structs(&[STRING, INT8, STRING]), BOOL]),
    api::<AlterClientQuotasRequest>(0..=1, &[
        structs(&[structs(&[STRING, STRING]), structs(&[STRING, FLOAT64, BOOL])]), BOOL,
    ]),
    api::<DescribeUserScramCredentialsRequest>(0..=0, &[structs(&[STRING])]),
    api::<AlterUserScramCredentialsRequest>(0..=0, &[
        structs(&[STRING, INT8]), structs(&[STRING, INT8, INT32, BYTES, BYTES]),
    ]),
];

/// The versions of an API that can be decoded, if any can.
pub fn served(key: ApiKey) -> Option<RangeInclusive<i16>> {
    find(key as i16).map(|api| api.versions.clone())
}

/// The versions to offer in an ApiVersions reply.
pub fn advertised(key: ApiKey) -> Option<RangeInclusive<i16>> {
    // Older librdkafka compresses only if Produce 0 is on offer. It then sends the highest version that it knows.
    served(key).map(|versions| if key == ApiKey::Produce { 0..=*versions.end() } else { versions })
}

#[derive(Debug)]
pub(crate) struct Api {
    key: i16,
    pub(crate) versions: RangeInclusive<i16>,
    pub(crate) shape: &'static [Field],
    header_version: fn(i16) -> i16,
    #[cfg(test)]
    recode: tests::Recode,
}

impl Api {
    /// Whether this version has compact lengths and tagged fields.
    pub(crate) fn is_flexible(&self, version: i16) -> bool {
        (self.header_version)(version) >= 2
    }
}

pub(crate) fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key == key)
}

const fn api<T: Request>(versions: RangeInclusive<i16>, shape: &'static [Field]) -> Api {
    Api {
        key: T::KEY,
        versions,
        shape,
        header_version: T::header_version,
        #[cfg(test)]
        recode: tests::recode::<T>,
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;
    use crate::shape::{Walk, sample};

    /// Decodes a request, and encodes it again.
    pub(super) type Recode = fn(&crate::Request) -> Result<Vec<u8>, crate::DecodeError>;

    pub(super) fn recode<T: Request>(request: &crate::Request) -> Result<Vec<u8>, crate::DecodeError> {
        let mut body = Vec::new();
        let decoded = request.decode::<T>()?;
        if crate::is_legacy(request.key, request.version) {
            // The encoder no longer knows this version.
            return Ok(request.body.to_vec());
        }
        decoded.encode(&mut body, request.version).unwrap();
        Ok(body)
    }

    fn every_version() -> impl Iterator<Item = (&'static Api, i16, Vec<u8>)> {
        APIS.iter().flat_map(|api| {
            api.versions
                .clone()
                .map(move |version| (api, version, sample(api.shape, version, api.is_flexible(version))))
        })
    }

    fn through_the_codec(api: &Api, version: i16, body: &[u8]) -> Result<Vec<u8>, crate::DecodeError> {
        let mut frame = [api.key, version, 0, 7, -1].map(i16::to_be_bytes).concat();
        frame.put_bytes(0, api.is_flexible(version).into());
        frame.put_slice(body);
        (api.recode)(&crate::Request::parse(frame.into())?)
    }

    #[test]
    fn every_shape_is_what_the_encoder_writes() {
        for (api, version, body) in every_version() {
            let name = format!("API {} version {version}", api.key);
            assert_eq!(through_the_codec(api, version, &body).expect(&name), body, "{name}");
            let mut walk = Walk::new(&body, version, api.is_flexible(version));
            assert_eq!((walk.structure(api.shape), walk.remaining()), (Ok(()), 0), "{name}");
        }
    }

    #[test]
    fn every_cut_off_body_is_refused() {
        for (api, version, body) in every_version() {
            for length in 0..body.len() {
                assert!(through_the_codec(api, version, &body[..length]).is_err(), "{} {version} {length}", api.key);
            }
        }
    }

    #[test]
    fn a_garbled_body_is_refused_or_decodes_to_no_more_than_it_held() {
        let mut random = fastrand::Rng::with_seed(1);
        for (api, version, body) in every_version().filter(|(_, _, body)| !body.is_empty()) {
            for _ in 0..300 {
                let mut garbled = body.clone();
                let at = random.usize(..body.len());
                let noise: [&[u8]; 5] =
                    [&[random.u8(..)], &[0], &[0xff; 4], &[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x07]];
                garbled.splice(at..at + random.usize(..2), random.choice(noise).unwrap().iter().copied());
                if let Ok(recoded) = through_the_codec(api, version, &garbled) {
                    assert!(recoded.len() <= garbled.len(), "{} {version} {garbled:?}", api.key);
                }
            }
        }
    }

    #[test]
    fn produce_is_advertised_from_versions_that_it_does_not_serve() {
        assert_eq!((advertised(ApiKey::Produce), served(ApiKey::Produce)), (Some(0..=13), Some(3..=13)));
        assert_eq!(advertised(ApiKey::Fetch), Some(4..=18));
        assert_eq!(advertised(ApiKey::Vote), None);
    }
}
