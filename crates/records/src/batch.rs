//! Views of one batch, and of a run of batches.

use crate::{Allowance, Codec, Header, Malformed, Records};

/// A view of one whole batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: Header,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`. Its checksum and its records are not looked at.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let header = Header::parse(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size()).ok_or(Malformed::Torn)? })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn check_crc(&self) -> Result<(), Malformed> {
        let (stored, computed) = (self.header.crc(), self.header.checksum(self.body()));
        if stored == computed { Ok(()) } else { Err(Malformed::Checksum { stored, computed }) }
    }

    /// The batch, if it passes its checksum.
    pub fn checked(self) -> Result<Self, Malformed> {
        self.check_crc().map(|()| self)
    }

    pub fn records(&self) -> Records<'a> {
        self.records_within(Allowance::FULL)
    }

    /// As [`Self::records`], but reading fails with [`Malformed::OverAllowance`] once it has used up the allowance.
    pub fn records_within(&self, allowance: Allowance) -> Records<'a> {
        Records::new(self.header, self.body(), allowance, Codec::decoder)
    }

    pub(crate) fn body(&self) -> &'a [u8] {
        &self.bytes[Header::SIZE..]
    }
}

/// The batches in a run of bytes. An error is the last item, and [`Malformed::Torn`] if the run ends in a batch.
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    rest: &'a [u8],
}

impl<'a> Batches<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let batch = Batch::parse(self.rest);
        self.rest = batch.as_ref().map_or(&[], |batch| &self.rest[batch.bytes.len()..]);
        Some(batch)
    }
}
