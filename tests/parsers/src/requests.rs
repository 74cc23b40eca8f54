//! A client's bytes, from the socket to a decoded request.
//!
//! An input is one byte that sets the size of the socket's reads, and then what the client sends.

use std::hint::black_box;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;
use kafka_protocol::messages::*;
use raftsman_wire::{DecodeError, FrameReader, Request, served};

use crate::input::Input;
use crate::within_memory;

/// Checks that frames are cut where their prefixes say, and that neither this nor decoding takes undue memory.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let read_size = input.pick(&[usize::MAX, 4096, 61, 3]);
    let stream = input.0;
    within_memory(FIXED_BYTES + FRAMING_FACTOR * stream.len(), || check_framing(stream, read_size));

    // The frame is decoded whatever its prefix says, so that a mutation of the length still reaches the decoder.
    let frame = Bytes::copy_from_slice(stream.get(PREFIX..).unwrap_or_default());
    let _refused_or_not = within_memory(FIXED_BYTES + DECODING_FACTOR * frame.len(), || decode(frame));
}

const PREFIX: usize = size_of::<i32>();
/// A broker's default limit on a request's size.
const FRAME_LIMIT: usize = 100 << 20;
/// The memory that any input may take: an idle connection's buffer, or an error with its backtrace.
const FIXED_BYTES: usize = 16 << 10;
/// A full buffer is copied into one of twice its size.
const FRAMING_FACTOR: usize = 3;
/// At worst, four bytes make an array element with a tagged field, whose map takes a node of some 400 bytes.
const DECODING_FACTOR: usize = 160;

fn check_framing(stream: &[u8], read_size: usize) {
    let (mut reader, mut unframed) = (FrameReader::new(FRAME_LIMIT), stream);
    for mut arrived in stream.chunks(read_size) {
        while !arrived.is_empty() {
            let read = reader.fill(&mut arrived).now_or_never().expect("a slice is always ready");
            assert_ne!(read.unwrap(), 0, "an open connection is taken for closed");
            loop {
                match reader.next_frame() {
                    Ok(Some(frame)) => assert_eq!(take_frame(&mut unframed), Some(&frame[..])),
                    Ok(None) => break,
                    Err(_) => return assert!(announced(unframed) > Some(FRAME_LIMIT), "a good prefix is refused"),
                }
            }
        }
    }
    assert_eq!(reader.buffered(), unframed.len());
    assert_eq!(take_frame(&mut unframed), None, "a whole frame is held back");
}

fn announced(stream: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*stream.first_chunk()?) as usize)
}

fn take_frame<'a>(stream: &mut &'a [u8]) -> Option<&'a [u8]> {
    Some(&stream.split_off(..PREFIX + announced(stream)?)?[PREFIX..])
}

fn decode(frame: Bytes) -> Result<(), DecodeError> {
    let request = Request::parse(frame)?;
    macro_rules! as_one_of {
        ($($message:ty),* $(,)?) => {$(
            if request.key as i16 == <$message as kafka_protocol::protocol::Request>::KEY {
                return black_box(request.decode::<$message>()).map(drop);
            }
        )*};
    }
    as_one_of! {
        ProduceRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, ApiVersionsRequest,
        OffsetForLeaderEpochRequest, InitProducerIdRequest,

        FindCoordinatorRequest, JoinGroupRequest, SyncGroupRequest, HeartbeatRequest, LeaveGroupRequest,
        OffsetCommitRequest, OffsetFetchRequest, OffsetDeleteRequest, ListGroupsRequest, DescribeGroupsRequest,
        DeleteGroupsRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupDescribeRequest,

        ShareGroupHeartbeatRequest, ShareGroupDescribeRequest, ShareFetchRequest, ShareAcknowledgeRequest,
        DescribeShareGroupOffsetsRequest, AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest,

        AddPartitionsToTxnRequest, AddOffsetsToTxnRequest, EndTxnRequest, TxnOffsetCommitRequest,
        ListTransactionsRequest, DescribeTransactionsRequest, DescribeProducersRequest, WriteTxnMarkersRequest, UnregisterBrokerRequest,

        CreateTopicsRequest, DeleteTopicsRequest, CreatePartitionsRequest, DeleteRecordsRequest,
        DescribeConfigsRequest, AlterConfigsRequest, IncrementalAlterConfigsRequest, DescribeClusterRequest,
        DescribeTopicPartitionsRequest, DescribeLogDirsRequest, DescribeQuorumRequest, ElectLeadersRequest,
        AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest, ListConfigResourcesRequest,

        SaslHandshakeRequest, SaslAuthenticateRequest, DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest,
        DescribeClientQuotasRequest, AlterClientQuotasRequest, DescribeUserScramCredentialsRequest,
        AlterUserScramCredentialsRequest,
    }
    panic!("{:?} is served, so add its request to the list above", request.key)
}

/// A request of each version of each API that is served.
pub fn seeds() -> Vec<Vec<u8>> {
    let versions = |key| served(key).into_iter().flatten().map(move |version| seed(key, version));
    ApiKey::iter().flat_map(versions).collect()
}

/// Small random bytes often make a request, whatever its shape. Of those that do, this takes the one with most arrays.
fn seed(key: ApiKey, version: i16) -> Vec<u8> {
    let mut random = Rng::with_seed(1);
    let is_flexible = key.request_header_version(version) >= 2;
    let alphabet: &[u8] = if is_flexible { &[0, 1, 1, 2, 2] } else { &[0, 0, 0, 0, 0, 0, 0, 1] };
    let header = [key as i16, version, 0, 7, -1].map(i16::to_be_bytes).concat();
    let candidates = (0..100).filter_map(|_| {
        let body = (0..160).map(|_| alphabet[random.usize(..alphabet.len())]);
        let frame: Bytes = header.iter().copied().chain(body).collect();
        let mut decodes = false;
        let allocations = allocation_counter::measure(|| decodes = decode(frame.clone()).is_ok()).count_total;
        decodes.then_some((allocations, frame))
    });
    let (_, frame) = candidates.max().unwrap_or_else(|| panic!("nothing decodes as version {version} of {key:?}"));
    [&[version as u8], &(frame.len() as u32).to_be_bytes()[..], &frame].concat()
}
