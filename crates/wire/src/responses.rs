//! The shapes of the responses that a mirror reads from another cluster, which is trusted no more than a client is.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{HeaderVersion, Request};

use crate::shape::{
    BOOL, BYTES, Field, INT8, INT16, INT32, INT64, STRING, ShapeError, UUID, Walk, array, structs, structure,
};

/// The most array elements in a response. The metadata of 140,000 partitions with three replicas fits.
const MAX_ELEMENTS: usize = 1_000_000;
const INT32S: Field = array(&INT32);

/// Each response, in versions that Kafka 2.8 and all its successors have. Only Fetch has a later one too, with topic ids.
#[rustfmt::skip]
static RESPONSES: &[Response] = &[
    response::<ApiVersionsRequest>(0..=0, &[INT16, structs(&[INT16, INT16, INT16])]),
    response::<SaslHandshakeRequest>(1..=1, &[INT16, array(&STRING)]),
    response::<SaslAuthenticateRequest>(1..=1, &[INT16, STRING, BYTES, INT64]),
    response::<MetadataRequest>(10..=10, &[
        INT32, structs(&[INT32, STRING, INT32, STRING]), STRING, INT32,
        structs(&[INT16, STRING, UUID, BOOL, structs(&[INT16, INT32, INT32, INT32, INT32S, INT32S, INT32S]), INT32]),
        INT32,
    ]),
    response::<FetchRequest>(12..=13, &[
        INT32, INT16, INT32,
        structs(&[STRING.until(12), UUID.since(13), structs(&[
            INT32, INT16, INT64, INT64, INT64, structs(&[INT64, INT64]), INT32, BYTES,
            structure(&[INT32, INT64]).tagged(0), structure(&[INT32, INT32]).tagged(1), structure(&[INT64, INT32]).tagged(2),
        ])]),
    ]),
    response::<ListOffsetsRequest>(5..=5, &[INT32, structs(&[STRING, structs(&[INT32, INT16, INT64, INT64, INT32])])]),
    response::<DescribeConfigsRequest>(2..=2, &[
        INT32,
        structs(&[INT16, STRING, INT8, STRING, structs(&[STRING, STRING, BOOL, INT8, BOOL, structs(&[STRING, STRING, INT8])])]),
    ]),
    response::<ListConfigResourcesRequest>(1..=1, &[INT32, INT16, structs(&[STRING, INT8])]),
    response::<ListGroupsRequest>(4..=4, &[INT32, INT16, structs(&[STRING, STRING, STRING])]),
    response::<OffsetFetchRequest>(7..=7, &[INT32, structs(&[STRING, structs(&[INT32, INT64, INT32, STRING, INT16])]), INT16]),
    response::<DescribeShareGroupOffsetsRequest>(1..=1, &[
        INT32, structs(&[STRING, structs(&[STRING, UUID, structs(&[INT32, INT64, INT32, INT64, INT16, STRING])]), INT16, STRING]),
    ]),
    response::<DescribeAclsRequest>(2..=2, &[
        INT32, INT16, STRING, structs(&[INT8, STRING, INT8, structs(&[STRING, STRING, INT8, INT8])]),
    ]),
    response::<DescribeLogDirsRequest>(2..=2, &[
        INT32, structs(&[INT16, STRING, structs(&[STRING, structs(&[INT32, INT64, INT64, BOOL])])]),
    ]),
    response::<DescribeUserScramCredentialsRequest>(0..=0, &[
        INT32, INT16, STRING, structs(&[STRING, INT16, STRING, structs(&[INT8, INT32])]),
    ]),
];

struct Response {
    key: i16,
    versions: RangeInclusive<i16>,
    shape: &'static [Field],
    header_version: fn(i16) -> i16,
    #[cfg(test)]
    recode: fn(&[u8], i16) -> Vec<u8>,
}

/// The versions of an API whose responses can be read from an untrusted peer.
pub fn checked_versions(key: i16) -> Option<RangeInclusive<i16>> {
    find(key).map(|response| response.versions.clone())
}

/// Proves every length in a response, its header included.
///
/// # Panics
/// If the version is not among [`checked_versions`].
pub(crate) fn check(key: i16, version: i16, frame: &[u8]) -> Result<(), ShapeError> {
    let response = find(key).filter(|response| response.versions.contains(&version)).expect("the version has a shape");
    let mut walk = Walk::new(frame, version, (response.header_version)(version) >= 1).allowing(MAX_ELEMENTS);
    walk.structure(&[INT32])?;
    walk.structure(response.shape)
}

fn find(key: i16) -> Option<&'static Response> {
    RESPONSES.iter().find(|response| response.key == key)
}

const fn response<T: Request>(versions: RangeInclusive<i16>, shape: &'static [Field]) -> Response {
    Response {
        key: T::KEY,
        versions,
        shape,
        header_version: T::Response::header_version,
        #[cfg(test)]
        recode: tests::recode::<T>,
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::{Decodable, Encodable};

    use super::*;
    use crate::shape::sample;

    pub(super) fn recode<T: Request>(body: &[u8], version: i16) -> Vec<u8> {
        let (decoded, mut again) = (T::Response::decode(&mut bytes::Bytes::copy_from_slice(body), version), Vec::new());
        decoded.unwrap().encode(&mut again, version).unwrap();
        again
    }

    #[test]
    fn every_shape_is_what_the_encoder_writes_and_no_part_of_it_passes() {
        for Response { key, versions, shape, header_version, recode } in RESPONSES {
            for version in versions.clone() {
                let [header, body] =
                    [&[INT32], *shape].map(|fields| sample(fields, version, header_version(version) >= 1));
                assert_eq!(recode(&body, version), body, "API {key} version {version}");
                let frame = [header, body].concat();
                assert_eq!(check(*key, version, &frame), Ok(()));
                assert!((0..frame.len()).all(|length| check(*key, version, &frame[..length]).is_err()));
            }
        }
    }

    #[test]
    fn a_few_bytes_cannot_claim_a_vast_array() {
        let frame = [0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff];
        assert_eq!(check(ApiVersionsRequest::KEY, 0, &frame), Err(ShapeError::TooManyElements(MAX_ELEMENTS)));
    }
}
