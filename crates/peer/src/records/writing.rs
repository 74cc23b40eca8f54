//! The call with which the admin API has a partition's leader write a record.

use raftsman_codec::{oneofs, structs};
use raftsman_ids::{Offset, PartitionId};

use super::Requester;

/// Has a leader append a record and commit it. The call is not idempotent: after `Failure::Unavailable` the record may
/// be in the log.
#[derive(Clone)]
pub struct WriteRecord {
    pub requester: Requester,
    pub partition: PartitionId,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<WrittenHeader>,
}

#[derive(Clone)]
pub struct WrittenHeader {
    pub name: String,
    pub value: Option<Vec<u8>>,
}

pub enum WriteOutcome {
    Committed(Offset),
    /// The broker cannot take the record just now, and has not touched its log. Only this outcome may be retried.
    NotAppended(String),
}

impl WriteRecord {
    /// About the size of the record's batch.
    pub fn size(&self) -> usize {
        let length = |field: &Option<Vec<u8>>| field.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter().map(|header| 2 + header.name.len() + length(&header.value));
        raftsman_records::Header::SIZE + length(&self.key) + length(&self.value) + headers.sum::<usize>()
    }
}

structs! {
    WriteRecord { requester, partition, key, value, headers };
    WrittenHeader { name, value };
}

oneofs! {
    WriteOutcome in write_outcome { Committed(offset), NotAppended(cause) }
}
