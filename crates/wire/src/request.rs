//! Decoding a request's header, and then its body.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{self, StrBytes};

use crate::apis::{self, Api};
use crate::shape::{ShapeError, Walk};

/// A request whose header has been read, of an API and version that can be decoded.
///
/// It and all that is decoded from it are slices of the connection's buffer. Copy whatever is kept for long.
#[derive(Debug)]
pub struct Request {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    /// The client id, which is empty if the client gave none.
    pub client_id: StrBytes,
    pub body: Bytes,
    api: &'static Api,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("API {0} is not served")]
    UnknownApi(i16),
    /// A client that is too new for ApiVersions expects an answer in version 0, and so needs its correlation id.
    #[error("version {version} of {key:?} is not served")]
    UnsupportedVersion { key: ApiKey, version: i16, correlation_id: i32 },
    #[error("the request is malformed: {0}")]
    Malformed(#[from] ShapeError),
    #[error("the request holds an invalid value: {0}")]
    Invalid(String),
}

impl Request {
    /// Reads the header of a frame, which comes without its length prefix.
    pub fn parse(mut frame: Bytes) -> Result<Self, DecodeError> {
        if frame.len() < size_of::<(i16, i16, i32)>() {
            return Err(ShapeError::Truncated.into());
        }
        let (code, version, correlation_id) = (frame.get_i16(), frame.get_i16(), frame.get_i32());
        let (api, key) = apis::find(code).zip(ApiKey::try_from(code).ok()).ok_or(DecodeError::UnknownApi(code))?;
        if !api.versions.contains(&version) {
            return Err(DecodeError::UnsupportedVersion { key, version, correlation_id });
        }
        let client_id = client_id(&mut frame)?;

        // What is left of the header is its tagged fields, if this version has them.
        let mut walk = Walk::new(&frame, version, api.is_flexible(version));
        walk.structure(&[])?;
        frame.advance(frame.len() - walk.remaining());
        Ok(Self { key, version, correlation_id, client_id, body: frame, api })
    }

    /// Decodes the body, with no copy of its records or strings. Bytes after its end are ignored, as in Kafka.
    ///
    /// # Panics
    /// If `T` is not the request of `self.key`.
    pub fn decode<T: protocol::Request>(&self) -> Result<T, DecodeError> {
        assert_eq!(T::KEY, self.key as i16, "decoding a request as that of another API");
        Walk::new(&self.body, self.version, self.api.is_flexible(self.version)).structure(self.api.shape)?;
        T::decode(&mut self.body.clone(), self.version).map_err(|error| DecodeError::Invalid(error.to_string()))
    }
}

fn client_id(frame: &mut Bytes) -> Result<StrBytes, DecodeError> {
    let length = frame.try_get_i16().map_err(|_| ShapeError::Truncated)?.max(0) as usize;
    if length > frame.len() {
        return Err(ShapeError::Truncated.into());
    }
    StrBytes::from_utf8(frame.split_to(length)).map_err(|_| DecodeError::Invalid("the client id is not UTF-8".into()))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{FetchRequest, MetadataRequest, ProduceRequest};
    use kafka_protocol::protocol::Encodable;

    use super::*;

    fn parse(key: i16, version: i16, rest: &[u8]) -> Result<Request, DecodeError> {
        let header = [key, version, 0, 7, 2].map(i16::to_be_bytes).concat();
        Request::parse([&header, &b"me"[..], rest].concat().into())
    }

    fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
        let mut body = Vec::new();
        message.encode(&mut body, version).unwrap();
        body
    }

    #[test]
    fn a_header_that_cannot_be_served_says_why() {
        let unsupported = |key, version| DecodeError::UnsupportedVersion { key, version, correlation_id: 7 };
        for (request, error) in [
            (Request::parse(Bytes::from_static(b"\0")), ShapeError::Truncated.into()),
            (Request::parse(Bytes::from_static(b"\0\x03\0\0\0\0\0\0\0\x09me")), ShapeError::Truncated.into()),
            (parse(9999, 0, b""), DecodeError::UnknownApi(9999)),
            (parse(0, 2, b""), unsupported(ApiKey::Produce, 2)),
            (parse(18, 99, b""), unsupported(ApiKey::ApiVersions, 99)),
            (parse(3, 9, b"\xff\xff\xff\xff\x07"), ShapeError::TooManyElements.into()),
        ] {
            assert_eq!(request.unwrap_err(), error);
        }
    }

    #[test]
    fn claimed_lengths_are_not_believed() {
        let topics = |count| MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default(); count]));
        for (version, body, outcome) in [
            (1, b"\x7f\xff\xff\xff".to_vec(), Err(ShapeError::TooManyElements)),
            (9, b"\0\xff\xff\xff\xff\x07".to_vec(), Err(ShapeError::TooManyElements)),
            (1, b"\0\0\xff\xff".to_vec(), Err(ShapeError::Truncated)),
            (1, b"\xff\xff\xff\xfe".to_vec(), Err(ShapeError::BadLength)),
            (1, encoded(&topics(250_001), 1), Err(ShapeError::TooManyElements)),
            (1, encoded(&topics(100_000), 1), Ok(())),
            (1, b"\xff\xff\xff\xff and more".to_vec(), Ok(())),
        ] {
            let decoded = parse(3, version, &body).unwrap().decode::<MetadataRequest>();
            assert_eq!(decoded.map(drop), outcome.map_err(DecodeError::from));
        }
    }

    #[test]
    fn a_known_tag_must_be_as_long_as_it_claims() {
        let mut body = encoded(&FetchRequest::default().with_cluster_id(Some("c".into())), 12);
        let size = body.len() - 3;
        body[size] = 1;
        let request = parse(1, 12, &[&[0], &body[..]].concat()).unwrap();
        assert_eq!(request.decode::<FetchRequest>(), Err(ShapeError::BadLength.into()));
    }

    #[test]
    fn records_are_a_slice_of_the_frame() {
        let partition = PartitionProduceData::default().with_records(Some(vec![7; 100].into()));
        let topic = TopicProduceData::default().with_partition_data(vec![partition]);
        let request = parse(0, 8, &encoded(&ProduceRequest::default().with_topic_data(vec![topic]), 8)).unwrap();
        assert_eq!((request.key, request.correlation_id, &*request.client_id), (ApiKey::Produce, 7, "me"));
        let records = request.decode::<ProduceRequest>().unwrap().topic_data[0].partition_data[0].records.clone();
        assert!(request.body.as_ptr_range().contains(&records.unwrap().as_ptr()));
    }
}
