//! The frames of the replication stream, which `proto/raftsman/internal/v2/replication.proto` describes.
//!
//! A follower starts a fetch for each partition. The leader then sends records as they are appended, without being asked
//! again, and the follower says how far it has got and what it has synced. A fetch that meets any trouble ends, and the
//! follower starts another from wherever its log then is.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use prost::Message;
use raftsman_codec::{MalformedProto, Proto, oneofs, pb, structs};
use raftsman_ids::{BrokerEpoch, NodeId, Offset, PartitionId, Removals};
use raftsman_replication::{DivergingEpoch, FetchPosition};
use raftsman_wire::{FrameReader, Outbox, RecordRange};
use tokio::io::AsyncRead;

/// How long either end may be silent beyond its due. A cut network closes no socket, so only this ends the connection.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// The number of a fetch on its connection.
pub(crate) type FetchId = usize;

#[derive(Clone)]
pub(crate) struct FollowerHello {
    pub(crate) cluster: String,
    pub(crate) node: NodeId,
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) max_partition_bytes: usize,
    pub(crate) window_bytes: usize,
    pub(crate) max_silence: Duration,
}

#[derive(Default)]
pub(crate) struct FollowerFrame {
    pub(crate) received_bytes: usize,
    pub(crate) answers: Duration,
    pub(crate) stops: Vec<FetchId>,
    pub(crate) starts: Vec<FetchStart>,
    pub(crate) progress: Vec<FetchProgress>,
}

pub(crate) struct FetchStart {
    pub(crate) fetch: FetchId,
    pub(crate) partition: PartitionId,
    pub(crate) at: FetchPosition,
    pub(crate) offer: Option<ReadOffer>,
}

pub(crate) struct FetchProgress {
    pub(crate) fetch: FetchId,
    pub(crate) at: FetchPosition,
    pub(crate) offer: Option<ReadOffer>,
}

/// A follower's word to its leader that it serves a partition's consumers (KIP-392).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReadOffer {
    /// Consumers read there now, so the follower must hear of each high watermark at once.
    pub(crate) has_consumers: bool,
}

#[derive(Default)]
pub(crate) struct LeaderFrame {
    pub(crate) sent_at: Duration,
    pub(crate) pieces: Vec<FetchPiece>,
    pub(crate) ends: Vec<FetchEnd>,
}

#[derive(Clone, Copy)]
pub(crate) struct FetchPiece {
    pub(crate) fetch: FetchId,
    pub(crate) record_bytes: usize,
    pub(crate) end: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) log_start: Offset,
    /// The start of the leader's epoch, until the follower reports that it has reached it (rule 7).
    pub(crate) epoch_start: Option<Offset>,
    /// Whether the follower's records count only once they are on its disk (rule 12).
    pub(crate) awaits_syncs: bool,
    /// What compaction has removed, if the follower's log ends below that (rule 15).
    pub(crate) removals: Option<Removals>,
}

pub(crate) struct FetchEnd {
    pub(crate) fetch: FetchId,
    pub(crate) cause: FetchEndCause,
}

#[derive(Clone, Copy)]
pub(crate) enum FetchEndCause {
    Refused { code: i16 },
    Diverged { divergence: DivergingEpoch },
    BelowStart { log_start: Offset },
    Overtaken,
}

structs! {
    FollowerHello { cluster, node, broker_epoch, max_partition_bytes, window_bytes, max_silence };
    FollowerFrame { received_bytes, answers, stops, starts, progress };
    FetchStart { fetch, partition, at, offer };
    FetchProgress { fetch, at, offer };
    ReadOffer { has_consumers };
    LeaderFrame { sent_at, pieces, ends };
    FetchPiece { fetch, record_bytes, end, high_watermark, log_start, epoch_start, awaits_syncs, removals };
    FetchEnd { fetch, cause };
}

oneofs! {
    FetchEndCause in fetch_end_cause { Refused { code }, Diverged { divergence }, BelowStart { log_start }, Overtaken }
}

impl From<ResponseError> for FetchEndCause {
    fn from(error: ResponseError) -> Self {
        Self::Refused { code: error.code() }
    }
}

impl FollowerHello {
    pub(crate) fn encode(&self, output: &mut impl BufMut) {
        put_frame::<pb::FollowerHello>(&self.to_proto(), output);
    }

    pub(crate) fn decode(frame: &[u8]) -> Result<Self, MalformedProto> {
        Self::from_proto(raftsman_codec::decode::<pb::FollowerHello>(frame)?)
    }
}

impl FollowerFrame {
    pub(crate) fn encode(&self, output: &mut impl BufMut) {
        put_frame::<pb::FollowerFrame>(&self.to_proto(), output);
    }

    pub(crate) fn decode(frame: &[u8]) -> Result<Self, MalformedProto> {
        Self::from_proto(raftsman_codec::decode::<pb::FollowerFrame>(frame)?)
    }
}

impl LeaderFrame {
    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.ends.is_empty()
    }

    /// Queues the frame, with the records of its pieces.
    pub(crate) fn encode(&self, records: &[RecordRange], outbox: &mut Outbox) -> io::Result<()> {
        let message: pb::LeaderFrame = self.to_proto();
        outbox.push_ranges(|output| message.encode_length_delimited(output).expect("a vector grows"), records)
    }

    /// Returns the frame, and the records of its pieces.
    pub(crate) fn decode(mut frame: &[u8]) -> Result<(Self, &[u8]), MalformedProto> {
        let message = pb::LeaderFrame::decode_length_delimited(&mut frame).map_err(MalformedProto::new)?;
        let decoded = Self::from_proto(message)?;
        match decoded.pieces.iter().try_fold(frame.len(), |left, piece| left.checked_sub(piece.record_bytes)) {
            Some(0) => Ok((decoded, frame)),
            _ => Err(MalformedProto::new("a frame's pieces and its records differ in length")),
        }
    }
}

fn put_frame<M: Message>(message: &M, output: &mut impl BufMut) {
    output.put_u32(message.encoded_len() as u32);
    message.encode(output).expect("the buffer grows");
}

/// Waits for the next frame. Safe to cancel.
pub(crate) async fn next_frame(reader: &mut FrameReader, socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    loop {
        if let Some(frame) = reader.next_frame().map_err(io::Error::other)? {
            return Ok(frame);
        }
        if reader.fill(socket).await? == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other node closed the connection"));
        }
    }
}
