//! Decoding a request's header, and then its body.

use std::fmt;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{self, StrBytes};

use crate::apis::{self, Api};
use crate::legacy;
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
    #[error("{0}")]
    Unserved(Unserved),
    #[error("the request is malformed: {0}")]
    Malformed(#[from] ShapeError),
    #[error("the request holds an invalid value: {0}")]
    Invalid(String),
}

/// A request whose API, or version of it, is not served.
#[derive(Debug, PartialEq, Eq)]
pub struct Unserved {
    pub key: i16,
    pub version: i16,
    /// A client that is too new for ApiVersions expects an answer in version 0, and so needs its correlation id.
    pub correlation_id: i32,
    pub client_id: String,
}

const MAX_QUOTED_CHARS: usize = 200;

impl fmt::Display for Unserved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(key) = ApiKey::try_from(self.key) else { return write!(f, "API {} is not served", self.key) };
        match apis::served(key).map(|versions| versions.into_inner()) {
            Some((first, last)) => {
                write!(f, "it sent version {} of {key:?}, and {first} to {last} are served", self.version)
            }
            None => write!(f, "{key:?} is not served"),
        }
    }
}

impl Request {
    /// Reads the header of a frame, which comes without its length prefix.
    pub fn parse(mut frame: Bytes) -> Result<Self, DecodeError> {
        if frame.len() < size_of::<(i16, i16, i32)>() {
            return Err(ShapeError::Truncated.into());
        }
        let (code, version, correlation_id) = (frame.get_i16(), frame.get_i16(), frame.get_i32());
        let client_id = client_id(&mut frame);
        let served = apis::find(code).filter(|api| api.versions.contains(&version));
        let Some((api, key)) = served.zip(ApiKey::try_from(code).ok()) else {
            let client_id = client_id.unwrap_or_default().chars().take(MAX_QUOTED_CHARS).collect();
            return Err(DecodeError::Unserved(Unserved { key: code, version, correlation_id, client_id }));
        };
        let client_id = client_id?;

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
        let (mut body, version) = legacy::upgrade_request(self.key, self.version, self.body.clone());
        T::decode(&mut body, version).map_err(|error| DecodeError::Invalid(error.to_string()))
    }
}

fn client_id(frame: &mut Bytes) -> Result<StrBytes, DecodeError> {
    let length = frame.try_get_i16().map_err(|_| ShapeError::Truncated)?.max(0) as usize;
    if length > frame.len() {
        return Err(ShapeError::Truncated.into());
    }
    let bytes = frame.split_to(length);
    // Kafka reads any bytes too. Replies quote the id, so it must still fit a string once they are replaced.
    Ok(StrBytes::from_utf8(bytes.clone()).unwrap_or_else(|_| {
        let text = String::from_utf8_lossy(&bytes);
        StrBytes::from_string(text[..text.floor_char_boundary(i16::MAX as usize)].to_owned())
    }))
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
        let unsupported =
            |key, version| DecodeError::Unserved(Unserved { key, version, correlation_id: 7, client_id: "me".into() });
        for (request, error) in [
            (Request::parse(Bytes::from_static(b"\0")), ShapeError::Truncated.into()),
            (Request::parse(Bytes::from_static(b"\0\x03\0\0\0\0\0\0\0\x09me")), ShapeError::Truncated.into()),
            (parse(9999, 0, b""), unsupported(9999, 0)),
            (parse(0, 2, b""), unsupported(0, 2)),
            (parse(18, 99, b""), unsupported(18, 99)),
            (parse(3, 9, b"\xff\xff\xff\xff\x07"), ShapeError::TooManyElements(250_000).into()),
        ] {
            assert_eq!(request.unwrap_err(), error);
        }
    }

    #[test]
    fn a_client_id_may_hold_any_bytes() {
        let request = Request::parse(Bytes::from_static(b"\0\x03\0\0\0\0\0\0\0\x02m\xff")).unwrap();
        assert_eq!(&*request.client_id, "m\u{fffd}");
    }

    #[test]
    fn claimed_lengths_are_not_believed() {
        let topics = |count| MetadataRequest::default().with_topics(Some(vec![MetadataRequestTopic::default(); count]));
        for (version, body, outcome) in [
            (1, b"\x7f\xff\xff\xff".to_vec(), Err(ShapeError::TooManyElements(250_000))),
            (9, b"\0\xff\xff\xff\xff\x07".to_vec(), Err(ShapeError::TooManyElements(250_000))),
            (1, b"\0\0\xff\xff".to_vec(), Err(ShapeError::Truncated)),
            (1, b"\xff\xff\xff\xfe".to_vec(), Err(ShapeError::BadLength)),
            (1, encoded(&topics(250_001), 1), Err(ShapeError::TooManyElements(250_000))),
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
